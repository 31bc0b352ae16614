"""Retention on virtual time, on the real engine, workers and databases."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from headrace.api.namespaces import Namespaces
from headrace.client.wire.resources import BackfillRequest
from headrace.dag_dsl import App, Workflow, approval, delay
from headrace.dag_dsl.errors import ConflictError, NotFoundError
from headrace.dag_dsl.loading import collect
from headrace.dag_dsl.spec import Key
from headrace.engine import sweeper
from headrace.engine.journal import SECOND
from headrace.engine.records import TABLES
from headrace.engine.retention import DAY, HOUR, MINUTE
from headrace.engine.store import Changes, DeposedError
from headrace.local.virtual import VirtualClock
from headrace.storage import NamespaceStore, connect

FLOW = Key("", "flow")


def flow(name="flow", **options):
    """It needs no worker, and takes two seconds."""
    return Workflow(name, delay("a", 1) >> delay("b", 1), concurrency=None, **options)


class Server:
    def __init__(self, database):
        self.database, self.clock = database, VirtualClock(1_700_000_000 * SECOND)

    async def start(self):
        self.namespaces = Namespaces(self.database, clock=self.clock)
        self.ns = await self.namespaces.get_or_create("default")
        self.ns.sweeper.enabled = True
        self.namespaces.start_ticking()

    async def stop(self):
        await self.namespaces.stop()
        if self.ns.sweeper.task:
            await self.ns.sweeper.task

    async def apply(self, *things):
        assert not (await self.ns.definitions.apply([collect(things).source("flows.py")])).errors

    async def advance(self, micros):
        limit, driver = self.clock.time + micros, self.ns.driver
        while True:
            await driver.durable(lambda: None)
            while (task := self.ns.sweeper.task) and not task.done():
                await task
                await driver.durable(lambda: None)
            while not driver.idle:
                self.clock.lull.clear()
                await self.clock.lull.wait()
            if not self.clock.step(limit):
                return

    async def finish(self, count, key=FLOW, **details):
        runs = await asyncio.gather(*(self.ns.runs.trigger(key, **details) for _ in range(count)))
        await self.advance(5 * SECOND)
        return sorted(run.id for run in runs)

    async def kept(self, key=None):
        return sorted(run.id for run in (await self.ns.runs.page(key=key, limit=10**6)).items)

    async def count(self, table, where="1 = 1"):
        return (await self.database.read(f"SELECT count(*) FROM {table} WHERE {where}"))[0][0]

    async def fill(self, table, run_id, count):
        """Give a run this many rows in a table."""
        kinds = {str: "", bool: False}
        hints = {
            name: hint
            for base in table.record.__mro__
            for name, hint in getattr(base, "__annotations__", {}).items()
        }
        blank = {name: kinds.get(hints[name], 0 if hints[name] is int else None) for name in hints}
        rows = [
            [(blank | {"run_id": int(run_id), table.key[-1]: 10 + at})[c] for c in table.columns]
            for at in range(count)
        ]
        await self.ns.driver.store.commit(self.ns.driver.engine.epoch, Changes({table: rows}, {}))


@asynccontextmanager
async def serving(*things, db=None):
    async with AsyncExitStack() as stack:
        server = Server(await connect(db))
        stack.push_async_callback(server.database.close)
        await server.start()
        stack.push_async_callback(server.stop)
        await server.apply(*things)
        yield server


async def test_the_last_300_stay_by_default_and_none_goes_within_a_day(db):
    async with serving(flow(), flow("all", keep_runs=None), db=db) as server:
        ids, others = await server.finish(750), await server.finish(301, Key("", "all"))
        await server.advance(DAY - MINUTE)
        assert await server.kept(FLOW) == ids
        await server.advance(2 * HOUR)
        assert await server.kept() == ids[-300:] + others
        assert await server.count("hr_nodes") == 2 * 601
        assert await server.count("hr_purges") == 0
        with pytest.raises(NotFoundError):
            await server.ns.runs.get(ids[0])


async def test_runs_go_by_age_with_no_later_run_to_prompt_it_and_across_restarts():
    async with serving(flow(keep_seconds=10 * 86400), flow("brief", keep_seconds=1)) as server:
        await server.finish(250)
        await server.advance(4 * DAY)
        newer, brief = await server.finish(450), await server.finish(1, Key("", "brief"))
        await server.stop()
        await server.start()
        await server.advance(DAY - MINUTE)
        assert await server.kept(Key("", "brief")) == brief
        await server.advance(5 * DAY - HOUR)
        assert len(await server.kept()) == 700
        await server.advance(3 * HOUR)
        assert await server.kept() == newer
        await server.advance(4 * DAY)
        assert await server.kept() == []


async def test_lowering_keep_runs_takes_effect_after_an_hour_to_undo_it():
    async with serving(flow()) as server:
        ids = await server.finish(5)
        await server.advance(3 * DAY)
        await server.apply(flow(keep_runs=0))
        await server.advance(HOUR - MINUTE)
        await server.apply(flow(keep_runs=2))
        await server.advance(HOUR)
        assert await server.kept() == ids[-2:]


async def test_an_active_run_keeps_its_child_and_its_parent():
    child = Workflow("child", delay("a", 1) >> approval("ok"), keep_runs=0)
    parent = Workflow("flow", child >> approval("done"), keep_runs=0)
    async with serving(parent) as server:
        runs, nodes = server.ns.runs, server.ns.nodes
        ((top,), (below,)) = await server.finish(1), await server.kept(Key("", "child"))
        await runs.cancel(top)
        await runs.retry(below)
        await server.advance(3 * DAY)
        assert await server.kept() == [top, below]
        await runs.cancel(below)
        await server.advance(3 * DAY)
        assert await server.kept() == []

        ((top,), (below,)) = await server.finish(1), await server.kept(Key("", "child"))
        await nodes.decide(below, "ok", approved=True, note=None)
        await server.advance(3 * DAY)
        assert await server.kept() == [top, below]
        await runs.cancel(top)
        await server.advance(3 * DAY)
        assert await server.kept() == []


async def test_a_backfill_keeps_its_runs_while_it_goes_and_is_itself_kept_for_ninety_days():
    slow = Workflow("flow", delay("a", 86400) >> delay("b", 1), keep_runs=0)
    async with serving(slow) as server:
        asked = BackfillRequest("2020-01-01", "2020-01-05", time="00:00")
        await server.ns.backfills.start(FLOW, asked)
        await server.advance(4 * DAY + HOUR)
        assert len(await server.kept()) == 5
        await server.advance(3 * DAY)
        assert (await server.kept(), await server.count("hr_backfills")) == ([], 1)
        await server.advance(90 * DAY)
        assert await server.count("hr_backfills") == 0


async def test_a_key_outlives_its_run_by_seven_days_and_says_so(db):
    async with serving(flow(keep_runs=0), db=db) as server:
        (first,) = await server.finish(1, token="once")
        await server.advance(8 * DAY - HOUR)
        with pytest.raises(ConflictError, match=rf"started run {first}.*deleted.*No run"):
            await server.ns.runs.trigger(FLOW, token="once")
        assert await server.kept() == []
        await server.advance(2 * DAY)
        assert await server.finish(1, token="once") != [first]


async def test_a_large_run_goes_in_pieces_from_every_table_whenever_a_crash_comes(db, monkeypatch):
    monkeypatch.setattr(sweeper, "PIECE", 10)
    parts = sweeper.parts_of_runs()
    outliving = {t.name for t in TABLES if "run_id" in t.columns} - {t.name for t in parts}
    assert all(t.resident or t.name == "hr_idempotency" for t in TABLES if t.name in outliving)
    async with serving(flow(keep_runs=1), db=db) as server:
        old, new = await server.finish(2)
        for table in parts:
            await server.fill(table, old, 25)
            await server.fill(table, new, 1)
        pieces, stirred = [], asyncio.Event()

        def note(batch):
            if batch.changes.deletes:
                pieces.extend(map(len, batch.changes.deletes.values()))
                stirred.set()

        server.clock.time += DAY
        while await server.count("hr_runs") > 1 or await server.count("hr_purges"):
            stirred.clear()
            server.ns.driver.on_commit.append(note)
            server.clock.time += 2 * MINUTE
            server.ns.driver.act()
            await stirred.wait()
            await server.stop()
            await server.start()
            assert await server.kept() == [new]
        assert len(pieces) > 2 * len(parts)
        assert max(pieces) == 10
        for table in parts:
            assert await server.count(table.name, f"run_id = {old}") == 0
            assert await server.count(table.name, f"run_id = {new}") >= 1


@pytest.mark.parametrize("retry_first", [True, False])
async def test_a_retry_and_a_deletion_in_one_commit_leave_the_run_whole_or_gone(retry_first):
    async with serving(flow(keep_runs=0)) as server:
        run = await server.ns.runs.trigger(FLOW)
        await server.advance(SECOND * 3 // 2)
        await server.ns.runs.cancel(run.id)
        driver, retries = server.ns.driver, []
        between_commits = driver.between_commits

        async def with_a_retry(errand):
            """The retry's errand joins the sweeper's, just before or just after it."""
            driver.between_commits = between_commits
            gate = asyncio.Barrier(2)

            async def hold_the_driver():
                await gate.wait()
                await gate.wait()

            between_commits(hold_the_driver)
            await gate.wait()
            swept = None if retry_first else between_commits(errand)
            retries.append(asyncio.create_task(server.ns.runs.retry(run.id)))
            while len(driver._errands) < 3 - retry_first:
                await asyncio.sleep(0)
            swept = swept or between_commits(errand)
            await gate.wait()
            return await swept

        driver.between_commits = with_a_retry
        await server.advance(DAY + HOUR)
        if retry_first:
            await retries[0]
            ended = await server.ns.runs.get(run.id)
            assert [node.state for node in ended.nodes.values()] == ["succeeded"] * 2
        else:
            with pytest.raises(NotFoundError, match="retention"):
                await retries[0]
            assert (await server.kept(), await server.count("hr_nodes")) == ([], 0)


async def test_a_replaced_server_deletes_nothing():
    async with serving(flow(keep_runs=0)) as server:
        await server.finish(3)
        await server.advance(HOUR)
        await NamespaceStore(server.database, "default").acquire()
        server.clock.time += 2 * DAY
        server.ns.driver.act()
        assert isinstance(await server.namespaces.failure, DeposedError)
        assert (await server.count("hr_runs"), await server.count("hr_nodes")) == (3, 6)


async def test_an_idle_server_reads_nothing_for_definitions_that_have_not_run(monkeypatch):
    app = App("shop")
    for number in range(500):
        app.job(lambda: 1, name=f"job-{number}")
    async with serving(app, flow()) as server:
        await server.finish(1)
        await server.advance(2 * DAY)
        asked, read = [], server.database.read
        monkeypatch.setattr(server.database, "read", lambda *a: asked.append(a[0]) or read(*a))
        await server.advance(5 * DAY)
        assert 0 < len(asked) < 50
        assert not [sql for sql in asked if "hr_runs" in sql]


async def test_sqlite_reads_no_more_for_a_long_history_than_for_a_short_one():
    async with serving(flow(keep_runs=None), flow("rare")) as server:
        rare, steps = Key("", "rare"), []
        await server.finish(1, rare)
        definition = server.ns.driver.engine.catalog.find(rare)

        async def work():
            steps.clear()
            server.database._reader.set_progress_handler(lambda: steps.append(1), 50)
            await server.stop()
            await server.start()
            await server.ns.driver.store.queued(definition.id, 10)
            await server.ns.driver.store.history.ended_run(definition.id, 300)
            await server.ns.driver.store.history.latest_runs([definition.id], 5)
            for asked in ({"key": rare}, {"state": "failed"}, {"key": FLOW, "backfill": "1"}):
                await server.ns.runs.page(**asked)
            return len(steps)

        short = await work()
        await server.finish(1000)
        assert await work() < short + 20


async def test_operation_records_are_bounded_in_number_and_in_age(monkeypatch):
    monkeypatch.setattr(sweeper, "MAX_OPERATIONS", 3)
    async with serving(flow()) as server:
        for enabled in (False, True) * 3:
            await server.ns.definitions.switch(FLOW, enabled=enabled)
        await server.advance(89 * DAY)
        assert await server.count("hr_operations") == 3
        assert await server.count("hr_operations", "kind = 'definition.apply'") == 0
        await server.advance(3 * DAY)
        assert await server.count("hr_operations") == 0


async def test_versions_go_once_neither_the_history_nor_a_run_has_them(db, monkeypatch):
    monkeypatch.setattr(sweeper, "MAX_REVISIONS", 2)
    async with serving(flow(description="0"), db=db) as server:
        (run_id,) = await server.finish(1)
        for number in range(1, 6):
            await server.apply(flow(description=str(number)))
        await server.advance(3 * DAY)
        assert [v.number for v in (await server.ns.versions.page(FLOW)).items] == [6, 5]
        assert await server.count("hr_versions") == 3
        await server.stop()
        await server.start()
        assert list((await server.ns.runs.get(run_id)).nodes) == ["a", "b"]


async def test_a_deleted_definition_keeps_its_history_for_seven_days_and_then_leaves_no_row(db):
    async with serving(flow(keep_runs=0), flow("back", keep_runs=None), db=db) as server:
        back = Key("", "back")
        await server.ns.backfills.start(FLOW, BackfillRequest("2020-01-01", "2020-01-01", "00:00"))
        await server.finish(2, token="key")
        others = await server.finish(301, back)
        await server.ns.editing.delete([FLOW, back], force=True)
        await server.advance(7 * DAY - HOUR)
        assert len(await server.kept()) == 303
        await server.ns.versions.rollback(back)
        await server.advance(10 * DAY)
        assert await server.kept() == others
        left = {"hr_definitions": 1, "hr_versions": 1, "hr_revisions": 2}
        left |= {"hr_backfills": 0, "hr_idempotency": 0, "hr_nodes": 602}
        assert {table: await server.count(table) for table in left} == left


async def test_a_definition_whose_policy_is_damaged_loses_nothing():
    async with serving(flow(keep_runs=1000)) as server:
        ids = await server.finish(301)
        await server.stop()
        await server.database.change("UPDATE hr_versions SET spec = '{'")
        await server.start()
        await server.advance(3 * DAY)
        assert await server.kept() == ids
