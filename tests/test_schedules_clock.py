"""The driver on a wall clock that is set back and forward. There is no worker."""

import asyncio
from contextlib import asynccontextmanager

from headrace.api.namespaces import Namespaces
from headrace.client.wire.resources import BackfillRequest
from headrace.dag_dsl import App, Cron, FixedRate
from headrace.dag_dsl.loading import collect
from headrace.dag_dsl.spec import Key
from headrace.engine.journal import SECOND, Moment
from headrace.storage import connect

START = 1_700_000_000 // 86400 * 86400
HOUR, DAY = 3600, 86400


class Server:
    """It is its own Clock. Times are seconds since START."""

    wall = 0

    def now(self):
        return Moment(round((START + self.wall) * SECOND), 0)

    def alarm(self, delay, ring):
        pass

    async def start(self):
        self.namespaces = Namespaces(self.database, clock=self)
        self.namespace = await self.namespaces.get_or_create("default")
        self.namespaces.start_ticking()

    async def apply(self, **schedules):
        app = App("app")
        for name, schedule in schedules.items():
            app.job(lambda: 1, name=name, schedule=schedule, concurrency=None)
        await self.namespace.definitions.apply([collect(app).source("flows.py")])

    async def at(self, *times):
        """One batch at each of these times."""
        for self.wall in times:
            await self.namespace.driver.durable(lambda: None)

    async def runs(self, name="job", state=None):
        page = await self.namespace.runs.page(key=Key("app", name), state=state, limit=10**6)
        return page.items[::-1]

    async def ticks(self, name="job", state="running"):
        return [run.scheduled_time.timestamp() - START for run in await self.runs(name, state)]


@asynccontextmanager
async def serving(**schedules):
    server = Server()
    server.database = await connect(None)
    await server.start()
    try:
        await server.apply(**schedules)
        yield server
    finally:
        await server.namespaces.stop()
        await server.database.close()


async def test_after_a_step_back_no_tick_fires_twice_whatever_else_happens():
    async with serving(job=FixedRate(2, missed="all")) as server:
        await server.at(2, 4, 6, -HOUR, 1, 2)
        await server.apply(job=Cron("*/2 * * * * ?"))
        await server.at(3, 4)
        for enabled in (False, True):
            await server.namespace.definitions.switch(Key("app", "job"), enabled=enabled)
        await server.namespaces.stop()
        await server.start()
        await server.at(5, 6, 7, 8)
        assert await server.ticks(state=None) == [2, 4, 6, 8]


async def test_a_step_forward_is_downtime_but_a_short_delay_is_not():
    async with serving(job=Cron("* * * * * ?")) as server:
        await server.at(1, 4.5, 3650 * DAY + 0.5, 3650 * DAY + 1)
        assert await server.ticks() == [1, 2, 3, 4, 3650 * DAY, 3650 * DAY + 1]
        assert await server.ticks(state="skipped") == [5]


async def test_an_edit_never_fires_a_past_tick():
    async with serving(job=FixedRate(HOUR, missed="all")) as server:
        await server.at(100.5)
        await server.apply(job=FixedRate(2, missed="all"))
        await server.at(101, 102)
        assert await server.ticks(state=None) == [102]


async def test_a_schedule_too_fast_to_keep_up_with_delays_no_other():
    async with serving(fast=FixedRate(0.000001), job=FixedRate(1)) as server:
        await server.at(1)
        assert await server.ticks() == [1]
        await server.namespace.definitions.switch(Key("app", "fast"), enabled=False)


async def test_many_schedules_catch_up_in_batches_of_bounded_size():
    schedules = {f"job{n}": FixedRate(1, missed="all") for n in range(12)}
    async with serving(**schedules) as server:
        runs, sizes = server.namespace.driver.engine.admission.runs, [0]
        for step in range(5):
            await server.at(1000.5 + step / 1000)
            sizes.append(len(runs))
        assert sizes[1] < sizes[-1] == 12_000


async def test_ticks_with_no_worker_stay_bounded_without_a_concurrency_limit():
    async with serving(job=FixedRate(0.001)) as server:
        await server.at(0.5, 1, 1.01)
        assert len(await server.ticks()) == 1000
        assert [run.reason for run in await server.runs(state="skipped")] == [
            "1,000 runs were already waiting for a worker."
        ] * 10


async def test_a_backfill_of_a_damaged_version_fails_at_its_next_run():
    async with serving(job=FixedRate(DAY)) as server:
        asked = BackfillRequest("2000-01-01", "2020-01-01")
        begun = await server.namespace.backfills.start(Key("app", "job"), asked)
        await server.namespaces.stop()
        await server.database.change("UPDATE hr_versions SET spec = '{'")
        await server.start()
        ended = await asyncio.wait_for(server.namespace.backfills.get(begun.id, wait=None), 60)
        assert (ended.state, ended.failed) == ("failed", 1)
        assert "is damaged" in (await server.runs())[-1].reason
