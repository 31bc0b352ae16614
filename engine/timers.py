"""A heap of things to do later."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any, NewType, TypeVar

T = TypeVar("T")
#: [when, order, action, subject]. The action is None once it has fired or been cancelled.
Timer = NewType("Timer", list[Any])

#: One flush fires no more than this, so that a burst is committed and started in parts.
_BURST = 1000


class Timers:
    def __init__(self) -> None:
        self._heap: list[Timer] = []
        self._order = itertools.count()
        self._cancelled = 0

    def add(self, when: int, action: Callable[[T], None], subject: T) -> Timer:
        timer = Timer([when, next(self._order), action, subject])
        heapq.heappush(self._heap, timer)
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer[2] is None:
            return
        timer[2] = timer[3] = None
        self._cancelled += 1
        # Quick jobs with long timeouts would otherwise fill the heap.
        if self._cancelled > 64 + len(self._heap) // 2:
            self._heap = [live for live in self._heap if live[2]]
            heapq.heapify(self._heap)
            self._cancelled = 0

    def earliest(self) -> int | None:
        while self._heap and self._heap[0][2] is None:
            heapq.heappop(self._heap)
            self._cancelled -= 1
        return self._heap[0][0] if self._heap else None

    def fire(self, now: int) -> None:
        for _ in range(_BURST):
            when = self.earliest()
            if when is None or when > now:
                return
            timer = heapq.heappop(self._heap)
            action, timer[2] = timer[2], None
            action(timer[3])
