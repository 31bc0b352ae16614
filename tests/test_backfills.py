"""Backfills and `depends_on_past`, on virtual time."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from headrace.dag_dsl import App, Cron, DefinitionError, FixedDelay, FixedRate
from headrace.dag_dsl.times import to_micros
from headrace.local import Simulation

DAY = timedelta(days=1)


def lone(broken=(), **options):
    def job(ctx):
        assert ctx.data_time.day not in broken

    return App("app").job(job, **options)


def days(runs):
    return [(run.data_time.day, run.state) for run in sorted(runs, key=lambda run: run.data_time)]


def test_a_range_and_a_time_give_one_run_a_day_in_the_schedules_zone():
    job = lone(schedule=Cron("@yearly", tz="Asia/Shanghai", offset=-DAY))
    with Simulation(job, start="2024-06-01") as sim:
        backfill = sim.backfill(job, "2018.10.1", "2018-10-07", time="11:11:11")
        runs = sim.runs()
    assert (backfill.state, backfill.total, backfill.succeeded) == ("succeeded", 7, 7)
    assert [run.data_time.isoformat() for run in runs] == [
        f"2018-10-0{day}T11:11:11+08:00" for day in range(1, 8)
    ]
    assert {(run.scheduled_time, run.trigger, run.backfill) for run in runs} == {
        (sim.now, "backfill", backfill.id)
    }


def test_with_no_time_it_uses_the_schedules_ticks_and_a_dry_run_starts_nothing():
    job = lone(schedule=Cron("0 */12 * * MON"))
    with Simulation(job, start="2024-06-01") as sim:
        planned = sim.backfill(job, "2024-01-01", "2024-01-08", dry_run=True)
        assert sim.runs() == []
        sim.backfill(job, "2024-01-01", "2024-01-08")
        assert [run.data_time for run in sim.runs()] == planned.data_times
    assert [f"{time:%d %H}" for time in planned.data_times] == ["01 00", "01 12", "08 00", "08 12"]


@pytest.mark.parametrize(
    ("concurrency", "parallelism", "peak"), [(None, 3, 3), (2, 3, 2), (5, 1, 1)]
)
def test_it_keeps_within_its_parallelism_and_the_concurrency(concurrency, parallelism, peak):
    job = lone(concurrency=concurrency)
    with Simulation(job, start="2024-06-01", durations={job: 10}) as sim:
        sim.backfill(job, "2024-01-01", "2024-01-06", time="0:00", parallelism=parallelism)
        assert days(sim.runs()) == [(day + 1, "running") for day in range(peak)]
        sim.advance(60 / peak)
        assert days(sim.runs()) == [(day, "succeeded") for day in range(1, 7)]


def test_a_live_tick_that_it_blocks_goes_next_ahead_of_the_queue():
    job = lone(schedule=FixedRate(60))
    with Simulation(job, start="2024-06-01", durations={job: 25}) as sim:
        sim.backfill(job, "2024-01-01", "2024-01-04", time="0:00")
        sim.advance(55)
        sim.trigger(job)
        sim.advance(60)
        order = [run.trigger for run in sorted(sim.runs(), key=lambda run: run.started_at)]
    assert order == ["backfill"] * 3 + ["schedule", "api"]


def test_a_failure_fails_the_backfill_but_the_rest_still_run():
    job = lone(broken={2})
    with Simulation(job, start="2024-06-01") as sim:
        backfill = sim.backfill(job, "2024-01-01", "2024-01-03", time="0:00")
    assert (backfill.state, backfill.succeeded, backfill.failed) == ("failed", 2, 1)


@pytest.mark.parametrize("where", ["backfill", "definition"])
def test_depends_on_past_holds_the_rest_until_the_failed_day_is_mended(where):
    broken = {2}
    job = lone(broken, depends_on_past=where == "definition", concurrency=None)
    with Simulation(job, start="2024-06-01") as sim:
        held = sim.backfill(
            job,
            "2024-01-01",
            "2024-01-04",
            time="0:00",
            parallelism=4,
            depends_on_past=where == "backfill",
        )
        assert days(sim.runs()) == [(1, "succeeded"), (2, "failed")]
        assert "--data-time 2024-01-02T00:00:00+00:00" in held.waiting.detail
        broken.clear()
        sim.trigger(job, data_time="2024-01-02")
        assert [day for day, state in days(sim.runs()) if state == "succeeded"] == [1, 2, 3, 4]


def test_depends_on_past_queues_ticks_behind_a_failure():
    broken = {3}
    job = lone(broken, schedule=Cron("@daily"), depends_on_past=True)
    with Simulation(job, start="2024-01-01") as sim:
        sim.advance(4 * DAY)
        assert days(sim.runs()) == [(2, "succeeded"), (3, "failed"), (4, "queued"), (5, "queued")]
        assert sim.runs()[-1].waiting.reason == "past"
        broken.clear()
        sim.backfill(job, "2024-01-03", "2024-01-03")
        assert len(sim.runs(state="succeeded")) == 4


@pytest.mark.parametrize(
    ("schedule", "asked", "message"),
    [
        (None, {}, "Give a time of day"),
        (FixedDelay(5), {}, "Give a time of day"),
        (Cron("@monthly"), {}, "holds no tick"),
        (FixedRate(0.001), {}, "more than 1,000,000 runs"),
        (Cron("* * * * * ?"), {"end": "2999-01-01"}, "more than 1,000,000 runs"),
        (None, {"time": "0:00", "end": "2023-01-01"}, "before the start"),
        (None, {"time": "0:00", "start": "03/04/2024"}, "ambiguous"),
        (None, {"time": "0:00", "parallelism": 0}, "parallelism must be"),
    ],
)
def test_a_bad_request_names_its_fault(schedule, asked, message):
    job = lone(schedule=schedule)
    with Simulation(job, start="2024-06-01") as sim, pytest.raises(DefinitionError, match=message):
        sim.backfill(job, **{"start": "2024-01-02", "end": "2024-01-05"} | asked)


@pytest.mark.parametrize("where", ["backfill", "definition"])
@pytest.mark.parametrize("how", ["retry", "trigger"])
def test_a_backfill_whose_gap_is_mended_succeeds(where, how):
    broken = {2}
    job = lone(broken, depends_on_past=where == "definition")
    with Simulation(job, start="2024-06-01") as sim:
        held = sim.backfill(
            job, "2024-01-01", "2024-01-03", time="0:00", depends_on_past=where == "backfill"
        )
        broken.clear()
        if how == "retry":
            sim.retry(sim.runs(state="failed")[0].id)
        else:
            sim.trigger(job, data_time="2024-01-02")
        ended = sim.progress(held.id)
    assert (ended.state, ended.succeeded, ended.failed) == ("succeeded", 3, 0)


@pytest.mark.parametrize("tz", ["Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "UTC"])
@pytest.mark.parametrize("expr", ["*/30 * * * *", "30 2 * * *", "*/15 0-2 * * SUN", "0 2,3 * * *"])
def test_counting_ticks_by_the_day_agrees_with_listing_them(expr, tz):
    schedule, chance = Cron(expr, tz=tz), random.Random(expr + tz)
    for month in (3, 10):
        after = to_micros(datetime(2024, month, 1, tzinfo=UTC)) + chance.randrange(10**11)
        until = after + 40 * 86400 * 10**6 + chance.randrange(10**11)
        assert schedule.count(after, until, 10**6) == len(list(schedule.ticks(after, until)))
