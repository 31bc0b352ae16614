"""Operations on the nodes of a run."""

from collections.abc import Callable

import msgspec

from headrace.client.wire import resources as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.times import from_micros
from headrace.engine.core import Engine
from headrace.engine.driver import Driver
from headrace.engine.journal import Batch
from headrace.engine.model import Run
from headrace.engine.records import LogRecord, NodeRecord, RunRecord
from headrace.engine.states import ENDED, SKIPPED, SUCCEEDED

from . import audit
from .common import parse_cursor, parse_id
from .finding import Finder

_LOG_ROWS = 50
_decode_lines = msgspec.json.Decoder(list[tuple[int, str, str]]).decode


class Nodes:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._finder = driver, Finder(driver)

    async def rerun(self, run_id: str, node: str) -> wire.Run:
        """Run a node again, with its descendants."""
        return await self._change(
            "rerun", run_id, node, lambda engine, run, at: engine.control.rerun(run, at)
        )

    async def succeed(self, run_id: str, node: str, result: object = None) -> wire.Run:
        """Mark a node as succeeded, with a result for the nodes after it."""
        encoded = values.encode_result(result)
        return await self._change(
            "succeed",
            run_id,
            node,
            lambda engine, run, at: engine.control.force(run, at, SUCCEEDED, encoded),
        )

    async def skip(self, run_id: str, node: str) -> wire.Run:
        return await self._change(
            "skip", run_id, node, lambda engine, run, at: engine.control.force(run, at, SKIPPED)
        )

    async def kill(self, run_id: str, node: str) -> wire.Run:
        return await self._change(
            "kill", run_id, node, lambda engine, run, at: engine.control.kill(run, at)
        )

    async def hold(self, run_id: str, node: str, *, held: bool = True) -> wire.Run:
        kind = "hold" if held else "release"
        return await self._change(
            kind, run_id, node, lambda engine, run, at: engine.control.hold(run, at, held=held)
        )

    async def decide(
        self, run_id: str, node: str, *, approved: bool, note: str | None = None
    ) -> wire.Run:
        actor = audit.actor.get()

        def event(engine: Engine, run: Run, at: int) -> None:
            gate = engine.admission.progress.node(run, at)
            engine.gates.decide(gate, approved=approved, actor=actor, note=note)

        return await self._change("approve" if approved else "reject", run_id, node, event)

    async def log(
        self,
        run_id: str,
        node: str,
        *,
        attempt: int | None = None,
        subtask: int | None = None,
        cursor: str | None = None,
        wait: float = 0,
    ) -> wire.Log:
        """The next lines of a node's log. With none yet, wait that long for some or for its end."""
        run = await self._finder.find(parse_id("run", run_id))
        key, after = (run.id, run.plan.position(node)), parse_cursor(cursor) or 0

        def concerns(batch: Batch) -> bool:
            writes = batch.changes.writes
            rows = (*writes.get(LogRecord.table, ()), *writes.get(NodeRecord.table, ()))
            return run.id in batch.endings or any((row[0], row[1]) == key for row in rows)

        async with self._driver.expecting(concerns) as news:
            # Its state is read first: lines are stored before the end, so then none can follow.
            over = await self._is_over(*key)
            rows = await self._driver.store.select(
                LogRecord.table,
                *key,
                between=("id", after + 1, 2**62),
                limit=_LOG_ROWS,
                attempt=attempt,
                subtask=subtask,
            )
            if wait and not (rows or over) and await news(wait):
                return await self.log(run_id, node, attempt=attempt, subtask=subtask, cursor=cursor)
        lines = [
            wire.LogLine(from_micros(at), stored.attempt, stored.subtask, source, text)
            for stored in (LogRecord(*row) for row in rows)
            for at, source, text in _decode_lines(stored.lines)
        ]
        whole = over and len(rows) < _LOG_ROWS
        return wire.Log(lines, None if whole else str(rows[-1][2] if rows else after))

    async def _is_over(self, run_id: int, position: int) -> bool:
        store = self._driver.store
        if any(
            NodeRecord(*row).state in ENDED
            for row in await store.select(NodeRecord.table, run_id, position)
        ):
            return True
        row = await store.row(RunRecord.table, run_id)
        return row is None or RunRecord(*row).ended is not None

    async def _change(
        self, kind: str, run_id: str, name: str, event: Callable[[Engine, Run, int], None]
    ) -> wire.Run:
        return await self._finder.change(
            f"node.{kind}",
            run_id,
            lambda engine, run: event(engine, run, run.plan.position(name)),
            node=name,
            revive=True,
        )
