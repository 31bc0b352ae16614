"""Runs one attempt: an `async def` on the loop, a plain function in a thread."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any

from headrace.client.wire.protocol import End
from headrace.dag_dsl import Context

from .handlers import Handler, Verdict, failure, success
from .threads import Threads

_STOPPED = Verdict(None, "Stopped before it began.")


class Attempt:
    """Calls `on_end` exactly once, on the loop, when the job has really returned."""

    def __init__(self, attempt_id: int, context: Context, on_end: Callable[[End], None]) -> None:
        self._id, self._context, self._on_end = attempt_id, context, on_end
        self._task: asyncio.Task[None] | None = None
        self._awaiting = False
        self._began = self._returned = 0

    def start(self, handler: Handler, threads: Threads) -> None:
        if handler.is_async:
            self._task = asyncio.create_task(self._await(handler.call))
        else:
            threads.submit(lambda: self._call(handler), self._called)

    def stop(self) -> None:
        self._context.cancelled = True
        # A task cancelled before its first step would never report.
        if self._task and self._awaiting:
            self._task.cancel()

    def end(self, verdict: Verdict) -> None:
        self._on_end(End(self._id, max(0, self._returned - self._began) // 1000, *verdict))

    def _call(self, handler: Handler) -> Verdict | Awaitable[Any]:
        if self._context.cancelled:
            return _STOPPED
        self._began = time.monotonic_ns()
        try:
            value = handler.call(self._context)
            # A plain decorator around an `async def` hands back its coroutine.
            return value if inspect.isawaitable(value) else success(value)
        except BaseException as error:
            return failure(error)
        finally:
            self._returned = time.monotonic_ns()

    def _called(self, outcome: Verdict | Awaitable[Any]) -> None:
        if isinstance(outcome, Verdict):
            self.end(outcome)
        else:
            self._task = asyncio.create_task(self._await(lambda _: outcome))

    async def _await(self, call: Callable[[Context], Awaitable[Any]]) -> None:
        verdict = _STOPPED
        if not self._context.cancelled:
            self._awaiting, self._began = True, self._began or time.monotonic_ns()
            try:
                verdict = success(await call(self._context))
            except BaseException as error:
                verdict = failure(error)
            self._returned = time.monotonic_ns()
        self._task = None
        self.end(verdict)
