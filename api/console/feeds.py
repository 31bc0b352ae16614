"""Tells the pages that are open on a run what has changed in it.

However many pages there are, the run is looked at once for each round of changes, and all get the
same bytes: the nodes that differ from the look before. A page that is new, or has fallen behind,
gets all the nodes.
"""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import ClassVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from headrace.client.wire import resources as wire
from headrace.dag_dsl.values import printable
from headrace.engine.plan import Plan
from headrace.engine.states import QUEUED, RUNNING

from ..diagram.content import gist, progress
from ..diagram.critical import critical_path
from ..operations import Namespace
from .streams import QUIET_SECONDS

#: The rest after a look, for each node and each byte sent. It keeps the feed to a few percent of
#: the server's time.
_NODE_SECONDS, _BYTE_SECONDS = 2e-4, 4e-8
#: Runs larger than this take turns, so that many of them cost no more than one. Their changes come
#: in bursts, so a look first waits for the rest of a burst.
_LARGE, _GATHER_SECONDS = 200, 0.1
#: Why a node waits can change with no commit, as when a worker connects.
_LOOK_AGAIN_SECONDS = 3
_GIST_CHARS = 200

_encode = msgspec.json.Encoder().encode


class Card(Struct, array_like=True, gc=False):
    """What the diagram and the timeline show of a node. Times are seconds since 1970."""

    at: int
    state: str
    gist: str
    attempts: int
    held: bool
    started: float | None
    ended: float | None
    progress: float | None


class News(Struct):
    head: int
    version: str
    now: float
    started: float | None
    ended: float | None
    critical: list[int]
    nodes: list[Card]


def head_of(run: wire.Run) -> int:
    """Changes when the top of the page must be drawn again."""
    return zlib.crc32(_encode([run.state, run.version, run.started_at, run.ended_at, run.waiting]))


class _Feed:
    def __init__(self, namespace: Namespace, run_id: int, turn: asyncio.Lock) -> None:
        self._namespace, self._id, self._turn = namespace, run_id, turn
        self.run: wire.Run | None = None
        self.pages = self.number = 0
        #: What leads from the look before to this one.
        self.change = b""
        self._whole: bytes | None = None
        self._critical: list[int] = []
        self.moved = asyncio.Event()
        self.task = asyncio.create_task(self._follow(), name=f"feed of run {run_id}")
        self.task.add_done_callback(lambda _: self.moved.set())

    @property
    def whole(self) -> bytes:
        self._whole = self._whole or self._news(None)
        return self._whole

    async def _follow(self) -> None:
        with await self._namespace.watcher.changes(None, self._id, None) as reader:
            await reader.take(0)
            run = await self._look()
            while not reader.closed:
                changed, large = await reader.take(_LOOK_AGAIN_SECONDS), len(run.nodes) > _LARGE
                if not changed and ((large and self._turn.locked()) or not _wants_room(run)):
                    continue
                await asyncio.sleep(_GATHER_SECONDS * large)
                async with self._turn if large else nullcontext():
                    await reader.take(0)  # This look covers those changes too.
                    number, run = self.number, await self._look()
                    sent = self.pages * len(self.change) if self.number > number else 0
                    await asyncio.sleep(_NODE_SECONDS * len(run.nodes) + _BYTE_SECONDS * sent)

    async def _look(self) -> wire.Run:
        run = await self._namespace.runs.get(str(self._id))
        if run != self.run:
            plan = await self._namespace.driver.plan(run.version)
            before, self.run, self._critical = self.run, run, _critical(plan, run)
            self._whole, self.number = None, self.number + 1
            self.change = self._news(before) if before else self.whole
            self.moved.set()
            self.moved = asyncio.Event()
        return run

    def _news(self, before: wire.Run | None) -> bytes:
        run = self.run
        assert run
        old = before.nodes if before and before.version == run.version else {}
        nodes = enumerate(run.nodes.items())
        cards = [_card(at, node) for at, (name, node) in nodes if node != old.get(name)]
        times = datetime.now(UTC).timestamp(), _seconds(run.started_at), _seconds(run.ended_at)
        return _encode(News(head_of(run), run.version, *times, self._critical, cards))


class Feeds:
    """Those of one namespace."""

    _of: ClassVar["WeakKeyDictionary[Namespace, Feeds]"] = WeakKeyDictionary()

    def __init__(self) -> None:
        self._open: dict[int, _Feed] = {}
        self._turn = asyncio.Lock()

    @classmethod
    def of(cls, namespace: Namespace) -> "Feeds":
        return cls._of.setdefault(namespace, Feeds())

    def latest(self, run_id: int) -> wire.Run | None:
        """The run as its open pages know it."""
        return self._open[run_id].run if run_id in self._open else None

    async def follow(self, namespace: Namespace, run_id: int) -> AsyncGenerator[bytes | None, None]:
        feed = self._open.get(run_id) or _Feed(namespace, run_id, self._turn)
        self._open[run_id], seen = feed, 0
        feed.pages += 1
        try:
            while not feed.task.done():
                if seen < feed.number:
                    message = feed.change if seen + 1 == feed.number else feed.whole
                    seen = feed.number
                    yield message
                elif not await _within(QUIET_SECONDS, feed.moved):
                    yield None
            feed.task.result()
        finally:
            feed.pages -= 1
            if not feed.pages:
                feed.task.cancel()
            if feed is self._open.get(run_id) and (feed.task.done() or not feed.pages):
                del self._open[run_id]


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _wants_room(run: wire.Run) -> bool:
    return run.state == QUEUED or any(
        node.waiting and node.state in (QUEUED, RUNNING) for node in run.nodes.values()
    )


def _critical(plan: Plan, run: wire.Run) -> list[int]:
    path = critical_path(plan.spec, run, run.ended_at or datetime.now(UTC))
    return [plan.positions[name] for name in path]


def _card(at: int, node: wire.Node) -> Card:
    times = _seconds(node.started_at), _seconds(node.ended_at)
    said = printable(gist(node), _GIST_CHARS)
    return Card(at, node.state, said, node.attempts, node.held, *times, progress(node))


def _seconds(when: datetime | None) -> float | None:
    return when.timestamp() if when else None
