"""One flow of users' code, as a task on the loop or in a thread.

The logic around users' functions is written once, as coroutines that reach the outside only through
a strand. In a thread those awaits block instead of suspending, so no event loop is needed there.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias, TypeVar

from .functions import Function
from .threads import Threads

T = TypeVar("T")
Body: TypeAlias = Coroutine[Any, Any, T]

#: Known not to be awaitable. Asking a type for an attribute that it lacks is slow.
_PLAIN = frozenset((type(None), bool, int, float, str, list, dict))


class Strand:
    """A task on the loop. Plain functions that it calls run in a thread."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._task: asyncio.Task[None] | None = None
        self._interruptible = self._interrupted = False

    def start(self, body: Body[T], then: Callable[[T], None]) -> None:
        """Run `body`, which must not raise, and call `then` on the loop."""
        self._task = asyncio.create_task(self._run(body, then))

    def interrupt(self) -> None:
        """Cancel what is being awaited. A plain function can't be, and is waited for."""
        if self._task and self._interruptible and not self._interrupted:
            self._interrupted = True
            self._task.cancel()

    def call(self, function: Function, *args: Any) -> Awaitable[Any]:
        if function.is_async and not function.yields:
            return self.wait(function.call(*args))  # The usual case, with no frame to spare.
        return self._call(function, *args)

    async def _call(self, function: Function, *args: Any) -> Any:
        if not function.is_async:
            value = await self._in_thread(partial(function.call, *args))
        else:
            value = function.call(*args)
        # A plain decorator around an `async def` hands back its coroutine.
        return await self.wait(value) if inspect.isawaitable(value) else value

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Await something on the loop."""
        self._interruptible = True
        try:
            return await awaitable
        finally:
            self._interruptible = False
            if self._interrupted and self._task:
                self._interrupted = False
                self._task.uncancel()

    async def breathe(self) -> None:
        """Let the loop serve others, when users' code has not suspended for a while."""
        await asyncio.sleep(0)

    async def _run(self, body: Body[T], then: Callable[[T], None]) -> None:
        outcome = await body
        self._task = None
        then(outcome)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        done: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.Future()
        context = contextvars.copy_context()

        def guarded() -> tuple[Any, BaseException | None]:
            try:
                return context.run(work), None
            except BaseException as error:
                return None, error

        self._threads.submit(
            guarded, lambda outcome: None if done.done() else done.set_result(outcome)
        )
        value, error = await done
        if error:
            raise error
        return value  # type: ignore[no-any-return]


class ThreadStrand(Strand):
    _waiting: concurrent.futures.Future[Any] | None = None

    def start(self, body: Body[T], then: Callable[[T], None]) -> None:
        self._threads.submit(partial(run_to_end, body), then)

    def interrupt(self) -> None:
        if waiting := self._waiting:
            waiting.cancel()

    async def call(self, function: Function, *args: Any) -> Any:
        value = function.call(*args)
        if type(value) in _PLAIN or not hasattr(type(value), "__await__"):
            return value
        return await self.wait(value)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        self._waiting = asyncio.run_coroutine_threadsafe(_await(awaitable), self._threads.loop)
        return self._waiting.result()  # type: ignore[no-any-return]

    async def breathe(self) -> None:
        pass


def strand_for(threads: Threads, *, is_async: bool) -> Strand:
    return Strand(threads) if is_async else ThreadStrand(threads)


def run_to_end(body: Body[T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        body.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a coroutine suspended outside the loop")


async def _await(awaitable: Awaitable[T]) -> T:
    return await awaitable
