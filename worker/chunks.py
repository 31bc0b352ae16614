"""Runs one chunk of a cluster task: read, process and write, with a checkpoint after each batch."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

from headrace.dag_dsl import Context, Fail, secrets, values
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.subtasks import decode_item, encode_item

from .functions import Code, Function
from .strands import Strand
from .verdicts import failure

#: A checkpoint, with the records read, written and skipped up to it.
Position: TypeAlias = tuple[str, int, int, int]
#: Makes a position durable, given the records just read and written, and those just skipped.
Save: TypeAlias = Callable[[Position, tuple[int, int], list[tuple[str, str]]], Awaitable[None]]

START: Position = ("null", 0, 0, 0)
_SLICE = 0.1


class Recalled(BaseException):
    """The chunk stopped at a checkpoint, to go on later or elsewhere."""


class Throttle:
    """Spaces the records of all the chunks on this worker. Its rate can change at any time."""

    def __init__(self, rate: float | None) -> None:
        self.rate = rate
        self._last = time.monotonic()
        self._lock = threading.Lock()

    def take(self) -> float:
        """Take a record's turn and return 0, or return how long to wait before trying again."""
        if not (rate := self.rate):
            return 0
        with self._lock:
            now = time.monotonic()
            # A little lost time may be made up, or each sleep's overshoot would slow the rate.
            due = max(self._last + 1 / rate, now - _SLICE / 5)
            if due > now:
                return min(_SLICE, max(0.002, due - now))
            self._last = due
            return 0


class Chunk:
    def __init__(
        self, strand: Strand, code: Code, context: Context, throttle: Throttle, max_skips: int
    ) -> None:
        self._strand, self._context = strand, context
        self._hooks, self._read = code.hooks, code.hook("read")
        self._throttle, self._max_skips = throttle, max_skips
        self._skipped = 0
        self._skips: list[tuple[str, str]] = []

    async def run(
        self, chunk: Any, position: Position, save: Save, recalled: Callable[[], bool]
    ) -> Any:
        """Returns what `after` returns or, without one, the number of records written."""
        checkpoint, read, written, self._skipped = position
        await self._hook("before", chunk)
        while True:
            if recalled():
                raise Recalled
            batch = await self._call(self._read, chunk, decode_item(checkpoint))
            records, checkpoint = _unpack(batch, checkpoint)
            if not records:
                return await self._hook("after", chunk, written)
            count = await self._write(await self._process(records))
            read, written = read + len(records), written + count
            skips, self._skips = self._skips, []
            # Waiting for it to be durable means that a failover repeats one batch at most.
            await self._strand.wait(
                save((checkpoint, read, written, self._skipped), (len(records), count), skips)
            )

    async def _process(self, records: list[Any]) -> list[Any]:
        kept, process = [], self._hooks.get("process")
        for record in records:
            while wait := self._throttle.take():
                self._leave_if_stopped()
                await self._strand.wait(asyncio.sleep(wait))
            try:
                output = await self._call(process, record) if process else record
            except Exception as error:
                self._skip(record, error)
            else:
                if output is not None or not process:
                    kept.append(output)
        return kept

    async def _write(self, records: list[Any]) -> int:
        try:
            if records:
                await self._hook("write", records)
        except Exception as error:
            if len(records) == 1:
                self._skip(records[0], error)
                return 0
            if self._skipped >= self._max_skips or isinstance(error, Fail):
                raise
        else:
            return len(records)
        # One record spoiled the batch. Writing them singly finds it.
        return sum([await self._write([record]) for record in records])

    def _skip(self, record: Any, error: Exception) -> None:
        if self._skipped >= self._max_skips or isinstance(error, Fail) or self._context.cancelled:
            raise error
        self._skipped += 1
        self._skips.append(
            (
                values.printable(secrets.mask(repr(record)), 1000),
                values.printable(str(failure(error).error), 500),
            )
        )

    async def _hook(self, name: str, argument: Any, default: Any = None) -> Any:
        hook = self._hooks.get(name)
        return await self._call(hook, argument) if hook else default

    async def _call(self, function: Function, *args: Any) -> Any:
        self._leave_if_stopped()
        value = await self._strand.call(function, self._context, *args)
        # It may have returned early because it was told to, so its batch gets no checkpoint.
        self._leave_if_stopped()
        return value

    def _leave_if_stopped(self) -> None:
        if self._context.cancelled:
            raise Recalled


def _unpack(batch: object, before: str) -> tuple[list[Any], str]:
    if batch is None or batch == []:
        return [], before
    match batch:
        case tuple((Iterable() as records, after)) if not isinstance(records, str | bytes | dict):
            return list(records), encode_item(after)
    raise DefinitionError(
        f"read must return (records, checkpoint), or None at the end, not {batch!r:.80}."
    )
