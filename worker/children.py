"""The subtasks that a split or a handler yields, encoded for the server."""

from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterator
from typing import Any, NamedTuple

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Subtask
from headrace.dag_dsl.errors import DefinitionError, nearest
from headrace.dag_dsl.subtasks import encode_item

from .functions import Function

#: A subtask's children wait in memory until it has succeeded.
MAX_CHILDREN = 1_000_000
MAX_CHILDREN_CHARS = 64 * 1024 * 1024

#: An item, or an item with its handler and keyword.
Line = str | tuple[str, str, str]


class Yielded(NamedTuple):
    children: list[Line]
    value: Any


def encode(child: object, handlers: Collection[str]) -> Line:
    if not isinstance(child, Subtask):
        return encode_item(child)
    if child.handler not in handlers:
        hint = nearest(child.handler, handlers) or f" It has: {', '.join(filter(None, handlers))}."
        raise DefinitionError(f"The job has no handler {child.handler!r}.{hint}")
    return encode_item(child.item), child.handler, child.keyword


def blocks(lines: deque[Line]) -> Iterator[wire.Block]:
    """Take the lines that are there now. Another thread may go on appending."""
    left = len(lines)
    while left:
        items: list[str] = []
        extras: dict[int, tuple[str, ...]] = {}
        size = 0
        while left and len(items) < wire.MAX_RANGE and size < wire.PAGE_BYTES:
            line, left = lines.popleft(), left - 1
            if not isinstance(line, str):
                extras[len(items)], line = line[1:], line[0]
            items.append(line)
            size += len(line)
        columns = (
            "\n".join(extras[at][column] if at in extras else "" for at in range(len(items)))
            if any(extra[column] for extra in extras.values())
            else None
            for column in (0, 1)
        )
        yield wire.Block(len(items), "\n".join(items), *columns)


def collecting(handler: Function, handlers: Collection[str]) -> Function:
    """A handler that yields, as one that returns its children together with its result."""

    def collector() -> tuple[list[Line], Callable[[object], None]]:
        lines: list[Line] = []
        size = 0

        def add(child: object) -> None:
            nonlocal size
            lines.append(line := encode(child, handlers))
            size += len(line if isinstance(line, str) else line[0])
            if len(lines) > MAX_CHILDREN or size > MAX_CHILDREN_CHARS:
                raise DefinitionError(
                    f"One subtask may yield {MAX_CHILDREN:,} others, of 64 MiB in all. "
                    "Yield them through another level."
                )

        return lines, add

    def plain(*args: Any) -> Yielded | Awaitable[Yielded]:
        source = handler.call(*args)
        if isinstance(source, AsyncIterable):  # A plain decorator around an `async def`.
            return drain(source)
        (lines, add), generator = collector(), iter(source)
        while True:
            try:
                child = next(generator)
            except StopIteration as stop:
                return Yielded(lines, stop.value)
            add(child)

    async def asynchronous(*args: Any) -> Yielded:
        return await drain(handler.call(*args))

    async def drain(source: AsyncIterable[object]) -> Yielded:
        lines, add = collector()
        async for child in source:
            add(child)
        return Yielded(lines, None)

    if not handler.yields:
        return handler
    return Function(asynchronous if handler.is_async else plain, True)
