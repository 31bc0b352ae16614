"""Handles a worker's signals without passing the handlers on to what its jobs fork.

A forked child would ignore SIGTERM and, through the loop's wake-up socket, pass it to the worker.
So a job that merely closed a multiprocessing.Pool would hang, and would drain its worker.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable

_STOPS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


def on_stop_signals(action: Callable[[], None]) -> None:
    for number in _STOPS:
        asyncio.get_running_loop().add_signal_handler(number, action)
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_reset)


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
