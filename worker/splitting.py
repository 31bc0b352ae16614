"""Streams what a split yields to the server, no faster than the server stores it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Collection, Iterable

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Context
from headrace.dag_dsl.errors import DefinitionError

from . import children
from .outbox import Outbox
from .strands import Strand

#: A split may be this many reports ahead of the database.
_LEAD = 16


class Splitter:
    def __init__(
        self, attempt_id: int, context: Context, handlers: Collection[str], outbox: Outbox
    ) -> None:
        self._id, self._context, self._handlers, self._outbox = (
            attempt_id,
            context,
            handlers,
            outbox,
        )
        self._lines: deque[children.Line] = deque()
        self._count = self._size = 0

    async def stream(self, strand: Strand, source: object) -> None:
        if isinstance(source, AsyncIterable):
            await strand.wait(self._stream_async(source))
        elif isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
            for child in source:
                if self._add(child):
                    await strand.wait(self._catch_up())
        elif source is not None:
            raise DefinitionError(
                f"A split must yield its items or return a list, not {source!r:.80}."
            )
        await strand.wait(self._catch_up())

    async def _stream_async(self, source: AsyncIterable[object]) -> None:
        async for child in source:
            if self._add(child):
                await self._catch_up()

    def _add(self, child: object) -> bool:
        """Says whether it is time to catch up."""
        line = children.encode(child, self._handlers)
        self._lines.append(line)
        if len(self._lines) == 1:  # The split may now block for a long time.
            self._outbox.gather_soon(self._gather)
        self._count += 1
        self._size += len(line if isinstance(line, str) else line[0])
        return (
            self._count >= wire.MAX_RANGE
            or self._size >= wire.PAGE_BYTES
            or self._context.cancelled
        )

    async def _catch_up(self) -> None:
        if self._context.cancelled:
            raise InterruptedError("The split was stopped.")
        self._count = self._size = 0
        self._gather()
        await asyncio.sleep(0)
        await self._outbox.durable(but=_LEAD)

    def _gather(self) -> None:
        while self._lines:
            for block in children.blocks(self._lines):
                self._outbox.report(wire.Emit(self._id, 0, block))
