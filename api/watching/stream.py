"""The changes of a namespace as server-sent events, for any number of readers.

Changes are gathered by run and published at most ten times a second, the first at once. An event
is encoded once and its bytes are shared, so a reader costs one write for each round. With no
reader, the stream does not even listen to the engine.
"""

import asyncio
import secrets
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import msgspec

from headrace.client.wire.watching import Change, Reset
from headrace.dag_dsl.errors import OverloadedError, UnavailableError
from headrace.engine.driver import Driver
from headrace.engine.journal import Batch
from headrace.engine.model import Run
from headrace.engine.records import NodeRecord, RunRecord, SpreadRecord

from .commits import columns, rows, runs_in

MAX_READERS = 1000
#: For the events kept to resume from, and also for those that wait for one reader.
MAX_BYTES = 4 * 1024 * 1024
#: It listens on for this long after the last reader, who may be about to come back.
LINGER = 60.0
_ROUND = 0.1

#: The id of a run or of a definition, which never coincide, or None for all.
Topic: TypeAlias = int | None

_encode = msgspec.json.Encoder().encode
_run_columns = columns(RunRecord, "id", "state", "reason")
_node_columns = columns(NodeRecord, "run_id", "position", "state")
_spread_columns = columns(SpreadRecord, "run_id", "position", "succeeded", "failed", "total")
_RESETS = {
    "start": Reset("start", "Changes from now on follow."),
    "restart": Reset("restart", "The stream has restarted, so changes may have been missed."),
    "gap": Reset("gap", "The changes since that id are no longer kept."),
}


class _Event(NamedTuple):
    number: int
    topics: tuple[Topic, ...]
    text: bytes


class Reader:
    def __init__(self) -> None:
        self.closed = False
        self._chunks: list[bytes] = []
        self._size = 0
        self._stirred = asyncio.Event()

    def push(self, chunk: bytes) -> None:
        if self._size and self._size + len(chunk) > MAX_BYTES:
            self.close()
        elif not self.closed:
            self._chunks.append(chunk)
            self._size += len(chunk)
            self._stirred.set()

    def close(self) -> None:
        self.closed, self._chunks = True, []
        self._stirred.set()

    async def take(self, seconds: float) -> bytes:
        """What has gathered, or nothing if that long passes first or it is closed."""
        if not self._stirred.is_set():
            alarm = asyncio.get_running_loop().call_later(seconds, self._stirred.set)
            try:
                await self._stirred.wait()
            finally:
                alarm.cancel()
        self._stirred.clear()
        chunks, self._chunks, self._size = self._chunks, [], 0
        return b"".join(chunks)


class Stream:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._readers: dict[Topic, set[Reader]] = {}
        self.count = 0
        #: Names an unbroken series of events; None while the stream is not listening.
        self._series: str | None = None
        self._epoch = self._number = self._size = 0
        self._kept: deque[_Event] = deque()
        self._gathered: dict[int, tuple[Run, Change]] = {}
        self._round: asyncio.TimerHandle | asyncio.Handle | None = None
        self._linger: asyncio.TimerHandle | None = None

    @contextmanager
    def reading(self, topic: Topic, last_id: str | None) -> Iterator[Reader]:
        if not self._driver.ready:
            raise UnavailableError("The server can't reach its database. Try again shortly.")
        if self.count >= MAX_READERS:
            raise OverloadedError(f"A namespace has at most {MAX_READERS:,} open streams.")
        if self._linger:
            self._linger.cancel()
        if self._series is None:
            self._begin()
            self._driver.on_commit.append(self._committed)
        reader = Reader()
        if opening := self._since(topic, last_id):
            reader.push(opening)
        self._readers.setdefault(topic, set()).add(reader)
        self.count += 1
        try:
            yield reader
        finally:
            self.count -= 1
            self._readers[topic].remove(reader)
            if not self._readers[topic]:
                del self._readers[topic]
            if not self.count:
                self._linger = asyncio.get_running_loop().call_later(LINGER, self.close)

    def bookmark(self) -> bytes:
        """For a reader who has taken everything: an id with no event, which moves its place on."""
        return f"id: {self._series}-{self._number}\n\n".encode()

    def close(self) -> None:
        if self._series is not None:
            self._driver.on_commit.remove(self._committed)
            self._begin()
            self._series = None
        for reader in self._all_readers():
            reader.close()

    def _all_readers(self) -> Iterator[Reader]:
        return (reader for readers in self._readers.values() for reader in readers)

    def _begin(self) -> None:
        self._series, self._number, self._size = secrets.token_hex(6), 0, 0
        self._epoch = self._driver.engine.epoch if self._driver.ready else 0
        self._kept.clear()
        self._gathered.clear()

    def _since(self, topic: Topic, last_id: str | None) -> bytes:
        series, _, number = (last_id or "").strip().partition("-")
        if series != self._series or not (number.isdecimal() and len(number) < 19):
            return self._frame("reset", _RESETS["restart" if series else "start"])
        seen = int(number)
        if not self._number - len(self._kept) <= seen <= self._number:
            return self._frame("reset", _RESETS["gap"])
        missed = []
        for event in reversed(self._kept):
            if event.number <= seen:
                break
            if topic in event.topics:
                missed.append(event.text)
        return b"".join(reversed(missed))

    def _frame(self, kind: str, document: Change | Reset) -> bytes:
        head = f"id: {self._series}-{self._number}\nevent: {kind}\ndata: "
        return b"".join((head.encode(), _encode(document), b"\n\n"))

    def _committed(self, batch: Batch) -> None:
        if self._driver.engine.epoch != self._epoch:
            # The engine was reloaded, after a commit that may have landed unheard.
            self._begin()
            for reader in self._all_readers():
                reader.push(self._frame("reset", _RESETS["restart"]))
        gathered, find = self._gathered, runs_in(batch, self._driver)

        def gather(run_id: int) -> tuple[Run, Change] | None:
            if run := find(run_id):
                of = run.of
                workflow, job = (None, of.name) if of.app else (of.name, None)
                change = Change(str(run_id), workflow, of.app or None, job, None, None, {}, {})
                gathered[run_id] = run, change
            return gathered.get(run_id)

        for run_id, state, reason in map(_run_columns, rows(batch, RunRecord)):
            if entry := gathered.get(run_id) or gather(run_id):
                entry[1].state, entry[1].reason = state, reason
        for run_id, position, state in map(_node_columns, rows(batch, NodeRecord)):
            if entry := gathered.get(run_id) or gather(run_id):
                entry[1].nodes[entry[0].plan.steps[position].name] = state
        for run_id, position, *counts in map(_spread_columns, rows(batch, SpreadRecord)):
            if entry := gathered.get(run_id) or gather(run_id):
                entry[1].subtasks[entry[0].plan.steps[position].name] = tuple(counts)
        if gathered and self._round is None:
            self._round = asyncio.get_running_loop().call_soon(self._publish)

    def _publish(self) -> None:
        gathered, self._gathered, self._round = self._gathered, {}, None
        if not gathered:
            return
        self._round = asyncio.get_running_loop().call_later(_ROUND, self._publish)
        by_topic: defaultdict[Topic, list[bytes]] = defaultdict(list)
        for run, change in gathered.values():
            self._number += 1
            topics = None, run.id, run.definition
            event = _Event(self._number, topics, self._frame("change", change))
            self._kept.append(event)
            self._size += len(event.text)
            for topic in filter(self._readers.__contains__, topics):
                by_topic[topic].append(event.text)
        while self._size > MAX_BYTES:
            self._size -= len(self._kept.popleft().text)
        for topic, texts in by_topic.items():
            chunk = b"".join(texts)
            for reader in self._readers[topic]:
                reader.push(chunk)
