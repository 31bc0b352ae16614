"""Handles a worker's signals without passing the handlers on to what its jobs fork.

A forked child would ignore SIGTERM and, through the loop's wake-up socket, pass it to the worker.
So a job that merely closed a multiprocessing.Pool would hang, and would drain its worker.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

_STOPS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


def on_stop_signals(action: Callable[[], None]) -> None:
    for number in _STOPS:
        asyncio.get_running_loop().add_signal_handler(number, action)
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_reset)


class _Termination:
    """Where SIGTERM would kill an application outright, its workers are shut down first.

    An application that handles the signal is left to stop them itself.
    """

    def __init__(self) -> None:
        self._workers: dict[asyncio.Task[None], Callable[[], None]] = {}
        self._pid = 0

    def add(self, task: "asyncio.Task[None]", shut_down: Callable[[], None]) -> None:
        self._workers[task], self._pid = shut_down, os.getpid()
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGTERM, self._handle)

    def tidy(self) -> None:
        """A worker has stopped."""
        self._workers = {task: stop for task, stop in self._workers.items() if not task.done()}
        if not self._workers and signal.getsignal(signal.SIGTERM) == self._handle:
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _handle(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        live = [task for task in self._workers if not task.done() and self._pid == os.getpid()]

        def die_if_last(_: object = None) -> None:
            if all(task.done() for task in live):
                os.kill(os.getpid(), signal.SIGTERM)

        die_if_last()
        for task in live:
            task.get_loop().call_soon_threadsafe(task.add_done_callback, die_if_last)
            task.get_loop().call_soon_threadsafe(self._workers[task])


termination = _Termination()


def _hold() -> None:
    """The child may be signalled before it has dropped the handlers."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _release()
