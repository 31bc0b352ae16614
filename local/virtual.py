"""Time that moves only when it is told to."""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from headrace.client.wire import protocol as wire
from headrace.engine.journal import Moment


class VirtualClock:
    """The driver's Clock."""

    def __init__(self, start: int) -> None:
        self.time = start
        #: Set whenever the driver has run out of things to do.
        self.lull = asyncio.Event()
        self._alarm: tuple[int, Callable[[], None]] | None = None
        #: The attempts that only the passing of time will end.
        self.held: dict[int, Callable[[], None]] = {}
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def now(self) -> Moment:
        return Moment(self.time, self.time)

    def alarm(self, delay: int | None, ring: Callable[[], None]) -> None:
        self._alarm = None if delay is None else (self.time + delay, ring)
        self.lull.set()

    def later(self, delay: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.time + delay, next(self._order), action))

    def leap(self, delay: int) -> None:
        """Move on with the driver none the wiser. Jobs still end."""
        self.time += delay
        while self._agenda and self._agenda[0][0] <= self.time:
            heapq.heappop(self._agenda)[2]()

    def step(self, limit: int) -> bool:
        """Move to the next thing due by `limit` and set it off. False if there is none."""
        agenda = self._agenda[0][0] if self._agenda else limit + 1
        alarm = self._alarm[0] if self._alarm else limit + 1
        self.time = max(self.time, min(agenda, alarm, limit))
        if min(agenda, alarm) > limit:
            return False
        # A job that ends at the very instant of a tick or a timeout has ended in time.
        if agenda <= alarm:
            heapq.heappop(self._agenda)[2]()
        elif self._alarm:
            (_, ring), self._alarm = self._alarm, None
            ring()
        return True


class Pace:
    """Makes attempts take virtual time. A job runs at once, and its end is held back."""

    def __init__(self, clock: VirtualClock, durations: Mapping[str, int]) -> None:
        self._clock, self._durations = clock, durations
        self._owed: dict[int, int] = {}

    def sent(self, items: Iterable[wire.FromServer]) -> None:
        for item in items:
            if isinstance(item, wire.Start):
                self._owed[item.attempt_id] = 0 if item.step else self._durations.get(item.job, 0)
            elif isinstance(item, wire.Stop):
                for attempt_id in item.attempt_ids:
                    self._owed.pop(attempt_id, None)
                    self._release(attempt_id)

    def hold_back(
        self, items: Iterable[wire.FromWorker], deliver: Callable[[list[wire.FromWorker]], None]
    ) -> list[wire.FromWorker]:
        """The items to deliver now."""
        passed: list[wire.FromWorker] = []
        for item in items:
            if isinstance(item, wire.End):
                item.elapsed = self._owed.pop(item.attempt_id, 0)
                if item.elapsed:
                    self._clock.held[item.attempt_id] = partial(deliver, [item])
                    self._clock.later(item.elapsed, partial(self._release, item.attempt_id))
                    continue
            passed.append(item)
        return passed

    def _release(self, attempt_id: int) -> None:
        if deliver := self._clock.held.pop(attempt_id, None):
            deliver()
