"""The decorators that give a distributed job its other functions."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import DefinitionError

F = TypeVar("F", bound=Callable[..., Any])

#: What each hook takes after `ctx`. A cluster task's `before` and `after` take the chunk instead.
_ARGUMENTS = {
    "before": (),
    "after": ("results",),
    "reduce": ("results",),
    "map": ("item",),
    "split": ("item",),
    "read": ("chunk", "checkpoint"),
    "process": ("record",),
    "write": ("records",),
}


def takes_context(function: Callable[..., Any], *arguments: str, may_yield: bool = False) -> bool:
    """Whether a function wants `ctx` before these arguments. Refuses one that can't be called."""
    if not callable(function):
        raise DefinitionError(f"A job is a function or a 'module:function' path, not {function!r}.")
    name = getattr(function, "__name__", "This function")
    if not may_yield and (
        inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    ):
        raise DefinitionError(
            f"{name} yields, so its body would never run. Return a result, or use mode=MapReduce()."
        )
    signature = inspect.signature(function)
    positional = [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = sum(p.default is p.empty for p in positional)
    # `def job(limit=10)` keeps its default rather than being handed the context.
    wanted = required > len(arguments) or any(p.name in ("ctx", "context") for p in positional[:1])
    try:
        signature.bind(*[None] * (wanted + len(arguments)))
    except TypeError:
        if arguments:
            form = ", ".join(("ctx", *arguments))
            raise DefinitionError(f"{name}{signature} should take ({form}).") from None
        raise DefinitionError(
            f"{name}{signature} can't be a job: a job takes no argument or one, ctx. "
            "Read parents' results from ctx.upstream and settings from ctx.params or ctx.input."
        ) from None
    return wanted


def hook_takes_context(kind: str, hook: str, function: Callable[..., Any]) -> bool:
    per_chunk = kind == "cluster" and hook in ("before", "after")
    arguments = ("chunk",) if per_chunk else _ARGUMENTS[hook]
    return takes_context(function, *arguments, may_yield=hook in ("map", "split"))


class Hooks:
    """Each decorator returns its function unchanged."""

    def _add_hook(self, hook: str, function: F) -> F:
        raise NotImplementedError

    def map(self, function: F) -> F:
        """MapReduce: a handler `(ctx, item)`. The first takes the items that name no other."""
        return self._add_hook("map", function)

    def reduce(self, function: F) -> F:
        """`(ctx, results)` runs once, after the last subtask, and gives the job its result."""
        return self._add_hook("reduce", function)

    def before(self, function: F) -> F:
        """Broadcast: `(ctx)` runs once, first. Cluster: `(ctx, chunk)` runs before each chunk."""
        return self._add_hook("before", function)

    def after(self, function: F) -> F:
        """Broadcast: `(ctx, results)` gives the result. Cluster: `(ctx, chunk)` ends each chunk."""
        return self._add_hook("after", function)

    def split(self, function: F) -> F:
        """Cluster: a further level `(ctx, item)` that yields chunks, or items for another."""
        return self._add_hook("split", function)

    def read(self, function: F) -> F:
        """Cluster: `(ctx, chunk, checkpoint)` returns `(records, checkpoint)`, until no records."""
        return self._add_hook("read", function)

    def process(self, function: F) -> F:
        """Cluster: `(ctx, record)` returns the record to write, or None to leave it out."""
        return self._add_hook("process", function)

    def write(self, function: F) -> F:
        """Cluster: `(ctx, records)` stores a batch: all of it, or none."""
        return self._add_hook("write", function)
