"""The functions that a worker can call."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from headrace.dag_dsl import Job
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.hooks import hook_takes_context, takes_context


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

    def __init__(self, main: Callable[..., Any], job: Job[..., Any] | None = None) -> None:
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


def code_of(app: str, jobs: Iterable[Job[..., Any]]) -> dict[str, Code]:
    """The app's decorated jobs, by name."""
    return {
        job.node.job: Code(job.function, job)
        for job in jobs
        if job.node.app == app and job.function
    }


def import_code(path: str) -> Code:
    try:
        target = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise DefinitionError(
            f"The worker can't load {path!r}: {error}. Check the path, and that the module is "
            "installed or lies in the worker's folder."
        ) from error
    if isinstance(target, Job) and target.function:
        return Code(target.function, target.base)
    takes_context(target)
    return Code(target)
