"""Runs the subtasks that one distributed node sends to this worker.

A few lanes take subtasks in turn from the parcels that have arrived. Lanes may be threads: they
share only iterators and deques, whose steps are atomic, and all reporting happens on the loop.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from operator import length_hint
from typing import Any

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Context
from headrace.dag_dsl.context import RunInfo, current
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.subtasks import ShardInfo, decode_item, ranges_of

from . import children, chunks
from .functions import Code
from .isolation.hosts import Away
from .strands import Strand, strand_for
from .verdicts import Verdict, failure, success
from .workshop import Workshop

#: A lane whose subtasks never suspend lets the loop run this often, in nanoseconds.
_BREATH = 1_000_000


class Parcel:
    def __init__(self, order: wire.Parcel, pages: list[wire.Items], owner: "Spread") -> None:
        self.order, self.owner = order, owner
        self.items: list[str] = []
        self.handlers: list[str] = []
        for page in pages:
            self.items += (lines := page.items.split("\n"))
            self.handlers += (
                [""] * len(lines) if page.handlers is None else page.handlers.split("\n")
            )
        self.untaken = iter(range(len(self.items)))
        self.unsettled = len(self.items)
        #: Ended subtasks, each with its verdict (None if handed back), children and nanoseconds.
        self.ended: deque[tuple[int, Verdict | None, list[children.Line] | None, int]] = deque()
        self.open_logbook = partial(owner.shop.logbooks.open, order.attempt_id)
        self.recalled = False

    def stop(self) -> None:
        self.owner.recall(self, stop=True)

    def hand_back(self) -> None:
        """A broadcast's part is kept, since no other worker could run it."""
        if self.owner.mode.kind != "broadcast":
            self.owner.recall(self)


class _Lane:
    def __init__(self, strand: Strand) -> None:
        self.strand = strand
        self.current: tuple[Parcel, Context] | None = None
        #: Its subtask was reported as timed out while still running, so another lane replaces it.
        self.abandoned = self.late = False
        #: Its subtask is waiting for a process, and can be handed back.
        self.waiting = False
        #: Under a timeout: its timer, and when it last ended such a wait.
        self.timer: asyncio.TimerHandle | None = None
        self.resumed = 0


class Spread:
    def __init__(self, run: RunInfo, order: wire.Open, shop: Workshop) -> None:
        self._run, self._order, self.mode = run, order, order.mode
        self.shop, self._outbox, self._threads = shop, shop.outbox, shop.threads
        #: The handlers that run in other processes.
        self._away: dict[str, Away] = {}
        self.throttle = chunks.Throttle(order.record_rate)
        self._parcels: list[Parcel] = []
        self._lanes: set[_Lane] = set()
        self.code: Code | Verdict | None = None

    def load(self, code: Code | Verdict) -> None:
        """The job's code or, if it can't be imported, the failure of every subtask."""
        try:
            self._away = self._place(code) if isinstance(code, Code) else {}
        except DefinitionError as error:
            code = failure(error)
        self.code, self._on_loop = code, True
        if isinstance(code, Code):
            self._handlers = {
                name: children.collecting(each, code.handlers)
                for name, each in code.handlers.items()
            }
            functions = list(self._handlers.values())
            if self.mode.kind == "cluster":
                functions = functions[1:] + [
                    hook for name, hook in code.hooks.items() if name != "reduce"
                ]
            self._on_loop = bool(self.mode.subtask_timeout or self._away) or any(
                each.is_async for each in functions
            )
        self._wake()

    def add(self, parcel: Parcel) -> None:
        self._parcels = [*self._parcels, parcel]  # Lanes read the list without a lock.
        self._wake()

    def recall(self, parcel: Parcel, *, stop: bool = False) -> None:
        parcel.recalled = True
        parcel.unsettled -= len(list(parcel.untaken))
        for lane in self._lanes if stop or self._away else ():
            if (stop or lane.waiting) and (taken := lane.current) and taken[0] is parcel:
                taken[1].cancelled = True
                lane.strand.interrupt()
        self._gather()

    def _place(self, code: Code) -> dict[str, Away]:
        """A chunk stays here, since each of its batches waits for the server."""
        choose, timeout = self.shop.hosts.choose, self.mode.subtask_timeout
        return {
            name: away
            for name, handler in code.handlers.items()
            if (name or self.mode.kind != "cluster")
            and (away := choose(self._order, code, handler, timeout=timeout))
        }

    def _wake(self) -> None:
        waiting = sum(length_hint(parcel.untaken) for parcel in self._parcels)
        for _ in range(
            min(waiting, self.mode.subtask_concurrency - len(self._lanes)) if self.code else 0
        ):
            lane = _Lane(strand_for(self._threads, is_async=self._on_loop))
            self._lanes.add(lane)
            lane.strand.start(self._work(lane), self._retire)

    def _retire(self, lane: _Lane) -> None:
        self._lanes.discard(lane)
        self._wake()

    def _untaken(self) -> Iterator[tuple[Parcel, int]]:
        while True:
            took = False
            for parcel in self._parcels:
                for at in parcel.untaken:
                    took = True
                    yield parcel, at
            if not took:
                return

    async def _work(self, lane: _Lane) -> _Lane:
        order, timeout = self._order, self.mode.subtask_timeout
        began = breathed = time.monotonic_ns()
        run, node, params, parents = self._run, order.node, order.params, order.parents
        enter, gather_soon, gather = current.set, self._outbox.gather_soon, self._gather
        for parcel, at in self._untaken():
            context = Context(run, node, parcel.order.attempt, params, parents, parcel.open_logbook)
            context.subtask = parcel.order.start + at
            enter(context)
            lane.current, yielded = (parcel, context), None
            if timeout:
                self._clock(lane, at, True)
            verdict: Verdict | None
            try:
                value = await self._call(lane, parcel, at, context)
                if type(value) is children.Yielded:
                    yielded, value = value
                verdict = success(value)
            except chunks.Recalled:
                verdict = None
            except BaseException as error:
                verdict = None if context.cancelled else failure(error)
            lane.current, now = None, time.monotonic_ns()
            if context.opened:
                context.opened.finish()
            if timeout:
                ran = 0 if lane.timer is None else now - lane.resumed
                self._clock(lane, at, False)
                if lane.abandoned:
                    break
                if lane.late or ran > timeout * 1e9:
                    verdict, lane.late = self._late(), False
            if context.cancelled and verdict and verdict.error is None:
                verdict = None  # It may have returned early because it was told to.
            parcel.ended.append((at, verdict, yielded, now - began))
            gather_soon(gather)
            if now - breathed > _BREATH:
                await lane.strand.breathe()
                now = breathed = time.monotonic_ns()
            began = now
        return lane

    def _call(self, lane: _Lane, parcel: Parcel, at: int, context: Context) -> Any:
        code, kind, strand = self.code, self.mode.kind, lane.strand
        if not isinstance(code, Code):
            raise DefinitionError(code and code.error)
        item, name = decode_item(parcel.items[at]), parcel.handlers[at]
        if kind == "map_reduce" or name:
            if name in self._away:
                return strand.wait(self._call_away(lane, at, context, name, parcel.items[at]))
            return strand.call(self._handlers.get(name) or code.handler(name), context, item)
        number = parcel.order.start + at
        if kind == "cluster":
            chunk = chunks.Chunk(strand, code, context, self.throttle, self.mode.max_skips)
            position = parcel.order.checkpoints.get(number, chunks.START)
            return chunk.run(
                item, position, partial(self._save, parcel, number), lambda: parcel.recalled
            )
        index, value = item or (number, "")
        context.shard = ShardInfo(index, value, self._order.total)
        if self._away:
            return strand.wait(self._call_away(lane, at, context, "", None))
        return strand.call(code.main, context)

    async def _call_away(
        self, lane: _Lane, at: int, context: Context, name: str, item: str | None
    ) -> Any:
        away = self._away[name]

        def clock(running: bool) -> None:
            lane.waiting = away.host.recallable and not running
            self._clock(lane, at, running)

        try:
            return await away.call(context, clock, handler=name, item=item)
        finally:
            lane.waiting = False

    def _clock(self, lane: _Lane, at: int, running: bool) -> None:
        if lane.timer:
            lane.timer.cancel()
        lane.timer, lane.resumed = None, time.monotonic_ns()
        if running and (timeout := self.mode.subtask_timeout):
            lane.timer = self._threads.loop.call_later(timeout, self._expire, lane, at)

    async def _save(
        self,
        parcel: Parcel,
        number: int,
        position: chunks.Position,
        added: tuple[int, int],
        skips: list[tuple[str, str]],
    ) -> None:
        part = parcel.order.attempt_id, 0
        self._outbox.report(wire.Checkpoint(*part, number, position[0], position[1:], added, skips))
        await self._outbox.durable()

    def _expire(self, lane: _Lane, at: int) -> None:
        assert lane.current
        parcel, context = lane.current
        context.cancelled = lane.late = True
        lane.strand.interrupt()
        # A thread can't be killed. A retry waits for it to return, but a final failure needn't.
        if not parcel.order.retried:
            lane.abandoned = True
            parcel.ended.append(
                (at, self._late(), None, int((self.mode.subtask_timeout or 0) * 1e9))
            )
            self._gather()
            self._retire(lane)

    def _late(self) -> Verdict:
        return Verdict(
            None,
            f"Timed out: the subtask ran past its timeout of {self.mode.subtask_timeout:g} s.",
        )

    def _gather(self) -> None:
        for parcel in self._parcels:
            while parcel.ended:
                self._report(parcel)
            if not parcel.unsettled:
                self._parcels = [other for other in self._parcels if other is not parcel]
                self.shop.logbooks.send(parcel.order.attempt_id)
                self.shop.on_end(wire.End(parcel.order.attempt_id, 0, None))

    def _report(self, parcel: Parcel) -> None:
        results: dict[int, str] = {}
        failures: list[tuple[int, str, str | None, bool]] = []
        lines: deque[children.Line] = deque()
        first, size, elapsed = parcel.order.start, 0, 0
        while parcel.ended and size < wire.PAGE_BYTES:
            at, verdict, yielded, took = parcel.ended.popleft()
            parcel.unsettled -= 1
            elapsed += took
            if verdict is None:
                continue
            result, error, traceback, final = verdict
            if result is not None:
                results[first + at] = result
                size += len(result)
                if yielded:
                    lines += yielded
            else:
                failures.append((first + at, error or "", traceback, final))
                size += len(error or "") + len(traceback or "")
        attempt_id = parcel.order.attempt_id
        self.shop.logbooks.send(attempt_id)
        for block in children.blocks(lines):
            self._outbox.report(wire.Children(attempt_id, block))
        self._outbox.report(wire.Done(attempt_id, 0, elapsed // 1000, _ranges(results), failures))


def _ranges(results: dict[int, str]) -> list[tuple[int, int, str]]:
    return [
        (start, stop, "\n".join(map(results.__getitem__, range(start, stop))))
        for start, stop in ranges_of(results)
    ]
