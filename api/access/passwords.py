"""Hashes and checks passwords off the event loop, and slows down those who guess."""

import asyncio
import math
import time
import unicodedata
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from cachetools import TTLCache

from headrace.dag_dsl.errors import DefinitionError, OverloadedError

T = TypeVar("T")

MIN_PASSWORD_CHARS, MAX_PASSWORD_CHARS = 12, 256
WINDOW_SECONDS = 60
_MAX_WAITING = 32
_MAX_WINDOWS = 100_000


class ThrottledError(OverloadedError):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many failed logins. Try again in {seconds} s.")
        self.seconds = seconds


@dataclass
class Window:
    ends: float
    tries: int = 0


class Throttle:
    """Allows each key so many failures in a minute."""

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most, self._clock = most, clock
        self._windows = TTLCache[Hashable, Window](_MAX_WINDOWS, WINDOW_SECONDS, clock)

    def charge(self, key: Hashable) -> Window:
        """Count a try before its outcome is known, or parallel tries would all get through."""
        window = self._windows.setdefault(key, Window(self._clock() + WINDOW_SECONDS))
        if window.tries >= self._most:
            raise ThrottledError(max(1, math.ceil(window.ends - self._clock())))
        window.tries += 1
        return window


class Passwords:
    def __init__(self) -> None:
        # Each hash takes 64 MiB, so they are made one at a time.
        self._thread = ThreadPoolExecutor(1, "passwords")
        self._waiting = 0

    async def hash(self, password: str) -> str:
        if not MIN_PASSWORD_CHARS <= len(password) <= MAX_PASSWORD_CHARS:
            raise DefinitionError(
                f"A password has {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters, "
                f"not {len(password):,}."
            )
        return await self._in_turn(lambda: _hash(password))

    async def matches(self, stored: str | None, password: str) -> bool:
        return await self._in_turn(lambda: _matches(stored, password))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _in_turn(self, work: Callable[[], T]) -> T:
        if self._waiting >= _MAX_WAITING:
            raise OverloadedError("Too many passwords are waiting to be checked. Try again.")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1


def _hash(password: str) -> str:
    from argon2 import PasswordHasher

    return PasswordHasher().hash(_normal(password))


def _matches(stored: str | None, password: str) -> bool:
    from argon2 import PasswordHasher
    from argon2.exceptions import VerifyMismatchError

    if stored is None:
        _hash(password)  # An unknown name must take as long as a wrong password.
        return False
    try:
        return PasswordHasher().verify(stored, _normal(password))
    except VerifyMismatchError:
        return False


def _normal(password: str) -> str:
    """Keyboards differ in how they compose the same letters."""
    return unicodedata.normalize("NFKC", password)
