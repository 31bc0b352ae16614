"""The functions that a worker can call."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from headrace.dag_dsl import Context, Job
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.hooks import hook_takes_context, takes_context
from headrace.dag_dsl.runner_spec import RunnerSpec, XxlSpec

from . import runners
from .capture import echo
from .settings import Loader, find_loader


class Function:
    """A user's function, called with the context first whether or not it takes one."""

    def __init__(self, function: Callable[..., Any], wants_context: bool) -> None:
        self.call: Callable[..., Any] = (
            function if wants_context else lambda _, *args: function(*args)
        )
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        inner = inspect.unwrap(function)
        self.yields = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


class Code:
    """All the functions of one job."""

    #: Set if it was imported by its path, or if it stands for a script or a request.
    path = ""
    runner: RunnerSpec | None = None

    def __init__(self, main: Callable[..., Any], job: Job[..., Any] | None = None) -> None:
        self.job = job
        mode = job.spec.jobs[0].mode if job and job.spec else None
        self.main = Function(main, takes_context(main, may_yield=True))
        self.hooks: dict[str, Function] = {}
        #: By name. The empty name is for subtasks that name none.
        self.handlers = {"": self.main}
        if job and mode:
            for hook, function in job.hooks.items():
                self.hooks[hook] = Function(function, hook_takes_context(mode.kind, hook, function))
            for name, function in job.handlers.items():
                self.handlers[name] = Function(
                    function, hook_takes_context(mode.kind, "map", function)
                )
            if mode.kind == "map_reduce":
                self.handlers[""] = self.handlers[next(iter(job.handlers))]

    def hook(self, name: str) -> Function:
        if name not in self.hooks:
            raise DefinitionError(
                f"This worker's code has no {name} for the job. Restart it with the new code."
            )
        return self.hooks[name]

    def handler(self, name: str) -> Function:
        if name not in self.handlers:
            raise DefinitionError(
                f"This worker's code has no handler {name!r}. Restart it with the new code."
            )
        return self.handlers[name]


def runner_code(spec: RunnerSpec) -> Code:
    async def run(ctx: Context) -> object:
        return await runners.run(spec, ctx, partial(_write_log, ctx))

    code = Code(run)
    code.runner = spec
    return code


def _write_log(context: Context, source: str, text: str) -> None:
    context.logbook.add(source, text)
    echo(source, text + "\n")


def code_for(job: Job[..., Any]) -> Code | None:
    """None if the job has no code here: it is remote, named by its path, or an executor's."""
    if job.function:
        return Code(job.function, job.base)
    runner = job.spec and job.spec.jobs[0].runner
    return runner_code(runner) if runner and not isinstance(runner, XxlSpec) else None


def code_of(app: str, jobs: Iterable[Job[..., Any]]) -> dict[str, Code]:
    """The app's functions, scripts and requests, by name."""
    return {job.node.job: code for job in jobs if job.node.app == app and (code := code_for(job))}


def import_code(path: str, loader: Loader | str | None = None) -> Code:
    try:
        target = find_loader(loader)(path)
    except (ImportError, AttributeError) as error:
        raise DefinitionError(
            f"The worker can't load {path!r}: {error}. Check the path, and that the module is "
            "installed or lies in the worker's folder."
        ) from error
    if isinstance(target, Job) and target.function:
        code = Code(target.function, target.base)
    else:
        takes_context(target)
        code = Code(target)
    code.path = path
    return code
