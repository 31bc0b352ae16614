"""Gathers what attempts log and report, from any thread, into batches for the server."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Container
from contextlib import suppress

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Context

from .lines import Lines
from .outbox import Outbox

MAX_ATTEMPT_CHARS = 16 * 2**20
MAX_SUBTASK_CHARS = 2**20
#: What the worker holds that the server has yet to acknowledge.
MAX_BACKLOG_CHARS = 32 * 2**20
#: What a line counts for beside its text, so that empty ones are bounded too.
LINE_OVERHEAD = 64
#: The server decodes and stores a part in one step, which must not hold up dispatch.
_PART_CHARS = 64 * 1024
#: Each batch costs the server a commit.
_PAUSE = 0.1


class Book(Lines):
    def __init__(self, shelf: "Logbooks", attempt_id: int, subtask: int | None) -> None:
        super().__init__()
        self._shelf, self.attempt_id, self.subtask = shelf, attempt_id, subtask
        self._limit = self._room = MAX_ATTEMPT_CHARS if subtask is None else MAX_SUBTASK_CHARS
        self._dropping = False
        self.lines: list[tuple[int, str, str]] = []
        self.unsent_progress: tuple[float | None, str | None] | None = None
        #: The outbox's count of reports just after this book's last progress.
        self.progress_sent = 0

    def put(self, source: str, line: str) -> None:
        shelf, size = self._shelf, len(line) + LINE_OVERHEAD
        if self._room < 0 or not shelf.collect:
            return
        with shelf.lock:
            crowded = shelf.backlog > MAX_BACKLOG_CHARS
            if crowded and self._dropping:
                return
            self._dropping, self._room = crowded, self._room - size
            if self._room < 0:
                source, line = "worker", f"[log cut: it is over {self._limit // 2**20} MiB]"
            elif crowded:
                source, line = "worker", "[lines dropped: the server is away or behind]"
            self.lines.append((time.time_ns() // 1000, source, line))
            shelf.backlog += len(line) + LINE_OVERHEAD
            if len(self.lines) == 1:
                shelf.stir(self)

    def put_progress(self, fraction: float | None, note: str | None) -> None:
        if self.subtask is None:  # A distributed node's progress is its count of subtasks.
            with self._shelf.lock:
                self.unsent_progress = fraction, note
                self._shelf.stir(self)


class Logbooks:
    def __init__(self, outbox: Outbox, running: Container[int], *, collect: bool) -> None:
        self._outbox, self._running, self.collect = outbox, running, collect
        self._loop = asyncio.get_running_loop()
        # Reentrant, since a signal handler or a finaliser can print at any point.
        self.lock = threading.RLock()
        self.backlog = 0
        #: The books that have something to send, by attempt or parcel.
        self.pending: dict[int, dict[Book, None]] = {}
        self._unacknowledged: deque[tuple[int, int]] = deque()
        self._armed = False
        outbox.on_acknowledged = self._release

    def open(self, attempt_id: int, context: Context) -> Book:
        return Book(self, attempt_id, context.subtask)

    def stir(self, book: Book) -> None:
        """With the lock held."""
        self.pending.setdefault(book.attempt_id, {})[book] = None
        if not self._armed:
            self._armed = True
            with suppress(RuntimeError):  # The loop closed while the job ran on.
                self._loop.call_soon_threadsafe(
                    self._loop.call_later, _PAUSE, self._tick, context=contextvars.Context()
                )

    def send(self, attempt_id: int, *, last: bool = True) -> None:
        """Report what an attempt or a parcel has gathered."""
        with self.lock:
            for book in self.pending.pop(attempt_id, ()):
                lines, book.lines = book.lines, []
                if attempt_id not in self._running:  # A thread or a task has outlived it.
                    self.backlog -= sum(len(line[2]) + LINE_OVERHEAD for line in lines)
                    continue
                self._send_lines(book, lines)
                if book.unsent_progress is None:
                    continue
                if last or self._outbox.acknowledged >= book.progress_sent:
                    self._outbox.report(wire.Progress(attempt_id, 0, *book.unsent_progress))
                    book.unsent_progress, book.progress_sent = None, self._outbox.reported
                else:
                    self.stir(book)

    def _send_lines(self, book: Book, lines: list[tuple[int, str, str]]) -> None:
        first = size = 0
        for count, line in enumerate(lines, 1):
            size += len(line[2]) + LINE_OVERHEAD
            if size > _PART_CHARS or count == len(lines):
                self._outbox.report(wire.Log(book.attempt_id, 0, book.subtask, lines[first:count]))
                self._unacknowledged.append((self._outbox.reported, size))
                first, size = count, 0

    def _tick(self) -> None:
        with self.lock:
            self._armed = False
            for attempt_id in list(self.pending):
                self.send(attempt_id, last=False)

    def _release(self) -> None:
        while self._unacknowledged and self._unacknowledged[0][0] <= self._outbox.acknowledged:
            with self.lock:
                self.backlog -= self._unacknowledged.popleft()[1]
