"""Threads for plain functions.

They are daemons, unlike those of concurrent.futures, so that a job which never returns can't
keep its process from exiting.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Work: TypeAlias = tuple[Callable[[], Any], Callable[[Any], None]]


class Threads:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._work: SimpleQueue[_Work | None] = SimpleQueue()
        self._threads = self._busy = 0

    def submit(self, work: Callable[[], T], then: Callable[[T], None]) -> None:
        """Call `work`, which must not raise, in a thread, and `then` on the loop."""
        self._busy += 1
        if self._busy > self._threads:
            self._threads += 1
            threading.Thread(target=self._serve, name="headrace-job", daemon=True).start()
        self._work.put((work, then))

    def close(self) -> None:
        for _ in range(self._threads):
            self._work.put(None)

    def _serve(self) -> None:
        for work, then in iter(self._work.get, None):
            outcome = contextvars.Context().run(work)
            with suppress(RuntimeError):  # The loop closed while the job ran on.
                self.loop.call_soon_threadsafe(self._done, then, outcome)

    def _done(self, then: Callable[[T], None], outcome: T) -> None:
        self._busy -= 1
        then(outcome)
