"""Bounds the attempts that run at once, in all or for each job, below the worker's slots."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable


class Pools:
    def __init__(self, size: int, *, per_job: bool) -> None:
        self._size, self._per_job = size, per_job
        self._pool_of: dict[int, str] = {}
        self._running = Counter[str]()
        self._queues = defaultdict[str, OrderedDict[int, Callable[[], None]]](OrderedDict)

    def enter(self, attempt_id: int, job: str, begin: Callable[[], None]) -> bool:
        """Says whether there is room. If not, `begin` is called once there is."""
        pool = self._pool_of[attempt_id] = job if self._per_job else ""
        if self._running[pool] < self._size:
            self._running[pool] += 1
            return True
        self._queues[pool][attempt_id] = begin
        return False

    def leave(self, attempt_id: int) -> Callable[[], None] | None:
        """An attempt has ended, begun or not. Returns the `begin` of one that takes its place."""
        pool = self._pool_of.pop(attempt_id, None)
        if pool is None or self._queues[pool].pop(attempt_id, None) is not None:
            return None
        if self._queues[pool]:
            return self._queues[pool].popitem(last=False)[1]
        self._running[pool] -= 1
        return None
