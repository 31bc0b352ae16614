"""The immutable value that `>>` builds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .errors import DefinitionError
from .unused import refuse_if_discarded

if TYPE_CHECKING:
    from .jobs import Job

# A list of chains. mypy infers list[object] for jobs whose signatures differ.
Operand: TypeAlias = "Chain | Sequence[object]"


class Chain:
    """Jobs and the dependencies between them. A job is the smallest chain.

    A chain points at its parts rather than copying them, so a loop of `>>` takes linear time.
    """

    def __init__(
        self,
        first: Sequence["Job[..., Any]"],
        last: Sequence["Job[..., Any]"],
        parts: Sequence["Chain"] = (),
        *,
        ordered: bool = False,
    ) -> None:
        self._first, self._last, self._parts, self._ordered = first, last, parts, ordered

    def __rshift__(self, other: Operand) -> "Chain":
        return _then(self, group(other))

    def __rrshift__(self, other: Operand) -> "Chain":
        return _then(group(other), self)


def group(*members: Operand) -> Chain:
    """Jobs side by side, for where Python has no `>>`: `group(a, b) >> [c, d]`."""
    parts = tuple(_flatten(members))
    if not parts:
        raise DefinitionError(
            "An empty list would break the chain, and what follows it would not wait. "
            "Put a job in it, or leave it out."
        )
    if len(parts) == 1:
        return parts[0]
    first = tuple(job for part in parts for job in part._first)
    last = tuple(job for part in parts for job in part._last)
    return Chain(first, last, parts)


def links(
    members: Sequence[Operand],
) -> Iterator[tuple[Sequence["Job[..., Any]"], Sequence["Job[..., Any]"]]]:
    """Pairs of (parents, children). Every job is also yielded once with no parents."""
    stack = list(_flatten(members))[::-1]
    seen: set[int] = set()
    while stack:
        chain = stack.pop()
        if id(chain) in seen:
            continue
        seen.add(id(chain))
        if not chain._parts:
            yield (), chain._first
        elif chain._ordered:
            yield chain._parts[0]._last, chain._parts[1]._first
        stack.extend(reversed(chain._parts))


def _then(before: Chain, after: Chain) -> Chain:
    refuse_if_discarded(">>")
    return Chain(before._first, after._last, (before, after), ordered=True)


def _flatten(members: Sequence[object]) -> Iterator[Chain]:
    for member in members:
        if isinstance(member, Chain):
            yield member
        elif isinstance(member, list | tuple):
            yield from _flatten(member)
        else:
            name = getattr(member, "__name__", None) or type(member).__name__
            fix = "Decorate it with @app.job" if callable(member) else "Use a job or a list of jobs"
            raise DefinitionError(f"{name!r} is not a job. {fix}, and don't call the job.")
