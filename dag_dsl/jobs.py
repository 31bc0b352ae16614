"""Apps and their jobs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from msgspec.structs import replace

from . import origin, values
from .calendars import Calendar
from .chain import Chain
from .errors import DefinitionError
from .hooks import F, Hooks, hook_takes_context, takes_context
from .mode_spec import HOOKS, ModeSpec, Placement
from .modes import Mode
from .options import (
    JobOptions,
    NodeOptions,
    RunOptions,
    calendars_of,
    labels_of,
    take_pool,
    to_policy,
)
from .runner_spec import RunnerSpec, XxlSpec
from .runners import HttpOptions, ScriptOptions, http_job, script_job
from .spec import JobSpec, LimitSpec, NodeSpec, Options, Spec, check_option_names

P = ParamSpec("P")
R = TypeVar("R")


class Job(Chain, Hooks, Generic[P, R]):
    """A unit of work in an app. Calling it calls the plain function."""

    #: Set if this stands for a workflow that is a node of another.
    workflow: Any = None

    def __init__(
        self,
        node: NodeSpec,
        spec: Spec | None = None,
        function: Callable[P, R] | None = None,
        *,
        base: "Job[P, R] | None" = None,
        lone_options: tuple[str, ...] = (),
        calendars: tuple[Calendar, ...] = (),
        limits: tuple[LimitSpec, ...] = (),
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
        self.calendars, self.limits = calendars, limits
        #: The functions of a distributed job: its subtask handlers by name, and its other hooks.
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.hooks: dict[str, Callable[..., Any]] = {}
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
        limits = self.limits + take_pool(overrides)
        node = NodeSpec(
            values.plain(name), self.node.app, self.node.job, (), overrides, self.node.gate
        )
        return Job(node, self.spec, self.function, base=self.base, limits=limits)

    def _add_hook(self, hook: str, function: F) -> F:
        job = self.base
        mode = job.spec.jobs[0].mode if job.spec and job.function else None
        if not (job.spec and mode and hook in HOOKS[mode.kind]):
            kinds = " or ".join(kind for kind, hooks in HOOKS.items() if hook in hooks)
            raise DefinitionError(
                f"@{job.name}.{hook} does not apply: "
                f"it is for a decorated job whose mode is {kinds}."
            )
        hook_takes_context(mode.kind, hook, function)
        named = hook in ("map", "split")
        table, name = (job.handlers, function.__name__) if named else (job.hooks, hook)
        if table.setdefault(name, function) is not function:
            raise DefinitionError(f"Job {job.name!r} already has a {hook} function {name!r}.")
        mode = replace(mode, hooks=tuple(sorted({*mode.hooks, hook})))
        job.spec = replace(job.spec, jobs=(replace(job.spec.jobs[0], mode=mode),))
        return function


class App:
    """A group of jobs that the same workers run, at most `limit` of them at once."""

    def __init__(self, name: str, *, limit: int | None = None) -> None:
        self.name = values.check_name("app", name)
        self.limits = () if limit is None else (LimitSpec("app", self.name, limit),)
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
            return self._add(target.rpartition(":")[2] or "job", options, path=target or ":")
        mode = _mode_of(options)[0]
        takes_context(target, may_yield=bool(mode and mode.opening == "split"))
        name = getattr(target, "__name__", "<unnamed>")
        if name.startswith("<") and "name" not in options:
            raise DefinitionError("This function has no name; pass name=... to app.job.")
        if inspect.isfunction(target) and target.__doc__:
            summary = inspect.cleandoc(target.__doc__)[: values.MAX_DESCRIPTION_CHARS]
            options.setdefault("description", summary)
        return self._add(name, options, function=target)

    def script(
        self, name: str, source: str, language: str = "shell", **options: Unpack[ScriptOptions]
    ) -> Job[..., Any]:
        """A job that runs a script. The last line of its output is its result."""
        runner, rest = script_job(source, language, options)
        return self._add(name, rest, runner=runner)

    def http(self, name: str, url: str, **options: Unpack[HttpOptions]) -> Job[..., Any]:
        """A job that makes an HTTP request from one of the app's workers."""
        runner, rest = http_job(url, options)
        return self._add(name, rest, runner=runner)

    def xxl(self, handler: str, **options: Unpack[JobOptions]) -> Job[..., Any]:
        """A job that the app's XXL-JOB executors run."""
        check_option_names(dict(options), tuple(JobOptions.__annotations__))
        return self._add(handler, dict(options), runner=XxlSpec(values.plain(handler)))

    def remote(self, name: str) -> Job[..., Any]:
        """A job of this app whose code and options live in another code base."""
        name = values.check_name("job", name)
        if name not in self._remote:
            self._remote[name] = Job(NodeSpec(name, self.name, name))
        return self._remote[name]

    def _add(
        self,
        name: str,
        options: dict[str, Any],
        *,
        function: Callable[..., Any] | None = None,
        path: str = "",
        runner: RunnerSpec | None = None,
    ) -> Job[..., Any]:
        name, limits = values.plain(options.get("name", name)), self.limits + take_pool(options)
        own = Options(**{key: options[key] for key in Options.__struct_fields__ if key in options})
        jobs = (JobSpec(self.name, name, path, own, *_mode_of(options), runner),)
        node = NodeSpec(name, self.name, name)
        spec = Spec(
            name, (node,), self.name, jobs=jobs, policy=to_policy(options), **labels_of(options)
        )
        lone = tuple(key for key in options if key in RunOptions.__annotations__)
        if own.alerts and own.alerts.deadline:
            lone += ("the alerts' deadline",)
        job = Job(
            node, spec, function, lone_options=lone, calendars=calendars_of(options), limits=limits
        )
        self.jobs.append(job)
        return job


def _mode_of(options: dict[str, Any]) -> tuple[ModeSpec | None, Placement | None]:
    mode = options.get("mode") or Mode()
    if not isinstance(mode, Mode):
        raise DefinitionError(
            f"mode takes Standalone(), Broadcast(), Shard(...), MapReduce() or Cluster(), "
            f"not {mode!r}."
        )
    held = {key: options[key] for key in ("workers", "labels", "fallback") if key in options}
    placement = replace(mode.placement, **held)
    return mode.spec, None if placement == Placement() else placement
