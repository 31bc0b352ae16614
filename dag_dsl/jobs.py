"""Apps and their jobs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from . import origin, values
from .calendars import Calendar
from .chain import Chain
from .errors import DefinitionError
from .options import JobOptions, NodeOptions, RunOptions, calendars_of, to_policy
from .spec import JobSpec, NodeSpec, Options, Spec, check_option_names

P = ParamSpec("P")
R = TypeVar("R")


class Job(Chain, Generic[P, R]):
    """A unit of work in an app. Calling it calls the plain function."""

    def __init__(
        self,
        node: NodeSpec,
        spec: Spec | None = None,
        function: Callable[P, R] | None = None,
        *,
        base: "Job[P, R] | None" = None,
        lone_options: tuple[str, ...] = (),
        calendars: tuple[Calendar, ...] = (),
    ) -> None:
        if function and not base:
            functools.update_wrapper(self, function, updated=())
        super().__init__((self,), (self,))
        self.node = node
        #: The job as it is published; None if another code base publishes it.
        self.spec = spec
        self.function = function
        #: The job that `named` was called on, or this one.
        self.base: Job[P, R] = base or self
        #: The options given that only make sense outside a workflow.
        self.lone_options = lone_options
        self.calendars = calendars
        self.origin = origin.here()

    @property
    def name(self) -> str:
        return self.node.name

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.function is None:
            raise DefinitionError(f"The code of {self.node.key} is elsewhere; a worker calls it.")
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Job {self.node.app}/{self.name}>"

    def named(self, name: str, **options: Unpack[NodeOptions]) -> "Job[P, R]":
        """The same job as another node, with any options changed for that node alone."""
        overrides = self.node.overrides | {key: values.plain(new) for key, new in options.items()}
        node = NodeSpec(values.plain(name), self.node.app, self.node.job, (), overrides)
        return Job(node, self.spec, self.function, base=self.base)


class App:
    """A group of jobs that the same workers run."""

    def __init__(self, name: str) -> None:
        self.name = values.check_name("app", name)
        self.jobs: list[Job[..., Any]] = []
        self._remote: dict[str, Job[..., Any]] = {}

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    @overload
    def job(self, target: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, target: str, /, **options: Unpack[JobOptions]) -> Job[..., Any]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> Callable[[Callable[P, R]], Job[P, R]]: ...
    def job(self, target: Any = None, /, **options: Any) -> Any:
        """Make a job of a function, as a decorator, or of a `module:function` path."""
        check_option_names(options, tuple(JobOptions.__annotations__))
        if target is None:
            return functools.partial(self.job, **options)
        target, options = values.plain(target), {key: values.plain(options[key]) for key in options}
        if isinstance(target, str):
            path, function, name = target or ":", None, target.rpartition(":")[2] or "job"
        else:
            takes_context(target)
            path, function, name = "", target, getattr(target, "__name__", "<unnamed>")
            if name.startswith("<") and "name" not in options:
                raise DefinitionError("This function has no name; pass name=... to app.job.")
            if inspect.isfunction(target) and target.__doc__:
                summary = inspect.cleandoc(target.__doc__)[: values.MAX_DESCRIPTION_CHARS]
                options.setdefault("description", summary)
        name = options.get("name", name)
        own = Options(**{key: options[key] for key in Options.__struct_fields__ if key in options})
        job_spec, node = JobSpec(self.name, name, path, own), NodeSpec(name, self.name, name)
        spec = Spec(name, (node,), self.name, jobs=(job_spec,), policy=to_policy(options))
        lone = tuple(key for key in options if key in RunOptions.__annotations__)
        job = Job(node, spec, function, lone_options=lone, calendars=calendars_of(options))
        self.jobs.append(job)
        return job

    def remote(self, name: str) -> Job[..., Any]:
        """A job of this app whose code and options live in another code base."""
        name = values.check_name("job", name)
        if name not in self._remote:
            self._remote[name] = Job(NodeSpec(name, self.name, name))
        return self._remote[name]


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether a job's function wants `ctx`. Refuses one that a worker could not call."""
    if not callable(function):
        raise DefinitionError(f"A job is a function or a 'module:function' path, not {function!r}.")
    name = getattr(function, "__name__", "This function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{name} yields, so its body would never run. Return a result.")
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()), None)
    # `def job(limit=10)` keeps its default rather than being handed the context.
    wanted = first is not None and (
        first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        and (first.default is first.empty or first.name in ("ctx", "context"))
    )
    try:
        signature.bind(*[None] * wanted)
    except TypeError:
        raise DefinitionError(
            f"{name}{signature} can't be a job: a job takes no argument or one, ctx. "
            "Read parents' results from ctx.upstream and settings from ctx.params or ctx.input."
        ) from None
    return wanted
