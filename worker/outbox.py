"""What a worker has to say, and the reports that the server has yet to acknowledge."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

from headrace.client.wire import protocol as wire


class Outbox:
    def __init__(self) -> None:
        self.unacknowledged: deque[wire.Report] = deque()
        self._loop = asyncio.get_running_loop()
        self._unsent: list[wire.Item] = []
        self._stirred = asyncio.Event()
        #: How many reports the server has acknowledged in all.
        self.acknowledged = 0
        self.on_acknowledged: Callable[[], None] = lambda: None
        self._parts: dict[int, int] = {}
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._gatherers: dict[Callable[[], None], None] = {}

    def say(self, item: wire.Item) -> None:
        """Send an item on this connection only."""
        self._unsent.append(item)
        self._stirred.set()

    @property
    def reported(self) -> int:
        return self.acknowledged + len(self.unacknowledged)

    def report(self, report: wire.Report) -> None:
        """A part is given its number here, since an attempt's parts have many sources."""
        if type(report) is wire.End:
            self._parts.pop(report.attempt_id, None)
        elif isinstance(report, wire.Part):
            key = report.attempt_id
            report.number = self._parts[key] = self._parts.get(key, 0) + 1
        self.unacknowledged.append(report)
        self._unsent.append(report)
        self._stirred.set()

    def gather_soon(self, gather: Callable[[], None]) -> None:
        """From any thread: have `gather` called on the loop, to report what has built up."""
        if gather not in self._gatherers:
            self._gatherers[gather] = None
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._gather, gather)

    async def durable(self, *, but: int = 0) -> None:
        """Wait until all the reports so far are acknowledged, but for the latest few."""
        if len(self.unacknowledged) > but:
            future = self._loop.create_future()
            self._waiters.append((self.reported - but, future))
            await future

    def acknowledge(self, count: int) -> None:
        for _ in range(count):
            self.unacknowledged.popleft()
        self.acknowledged += count
        self.on_acknowledged()
        for _ in range(len(self._waiters)):
            needed, future = self._waiters.popleft()
            if needed > self.acknowledged:
                self._waiters.append((needed, future))
            elif not future.done():
                future.set_result(None)

    def reconnect(self) -> list[int]:
        """Start over with every unacknowledged report. Returns the attempts that have ended."""
        self._unsent = list(self.unacknowledged)
        return [report.attempt_id for report in self.unacknowledged if type(report) is wire.End]

    async def messages(self) -> AsyncIterator[bytes]:
        while True:
            self._stirred.clear()
            unsent, self._unsent = self._unsent, []
            for message in wire.messages(unsent):
                yield message
            await self._stirred.wait()

    def _gather(self, gather: Callable[[], None]) -> None:
        self._gatherers.pop(gather, None)
        gather()
