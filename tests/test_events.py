"""`after=` and named events, on virtual time."""

from datetime import timedelta

import pytest

from headrace.dag_dsl import App, Cron, DefinitionError, Workflow
from headrace.dag_dsl.errors import NotFoundError
from headrace.local import Simulation


def flow(name, **options):
    def step(ctx):
        assert not ctx.input.get("fail")
        return ctx.input

    job = App(name).job(step)
    return Workflow(name, job >> job.named("last"), **options)


def test_after_fires_once_when_all_have_succeeded_in_one_period():
    sales, stock = flow("sales"), flow("stock")
    report = flow("report", after=[sales, "stock"], per="day")
    with Simulation(sales, stock, report, start="2024-06-01") as sim:
        sim.trigger(sales, data_time="2024-01-01 01:00")
        sim.trigger(stock, data_time="2024-01-02 01:00")
        sim.trigger(stock, data_time="2024-01-01 05:00", input={"fail": True})
        assert sim.runs(report) == []
        for again in (stock, sales, stock):
            sim.trigger(again, data_time="2024-01-01 23:59")
        (run,) = sim.runs(report)
    assert (run.trigger, run.data_time.isoformat()) == ("after", "2024-01-01T00:00:00+00:00")


def test_a_period_is_in_the_zone_of_the_first_awaited_workflow():
    early = flow("early", schedule=Cron("0 2 * * *", tz="Asia/Shanghai"))
    late = flow("late", schedule=Cron("0 10 * * *", tz="Asia/Shanghai"))
    report = flow("report", after=[early, late])
    with Simulation(early, late, report, start="2024-01-01", tz="Asia/Shanghai") as sim:
        sim.advance(timedelta(days=1))
        (run,) = sim.runs(report)
    assert run.data_time.isoformat() == "2024-01-01T00:00:00+08:00"
    assert run.scheduled_time.isoformat() == "2024-01-01T10:00:00+08:00"


@pytest.mark.parametrize(
    ("per", "start"), [("hour", "05-16 13:00"), ("week", "05-13 00:00"), ("Month", "05-01 00:00")]
)
def test_the_run_is_for_the_start_of_the_period(per, start):
    first = flow("first")
    second = flow("second", after=first, per=per, tz="Asia/Kolkata")
    with Simulation(first, second, start="2024-06-01") as sim:
        sim.trigger(first, data_time="2024-05-16T13:45:10+05:30")
        assert [f"{run.data_time:%m-%d %H:%M}" for run in sim.runs(second)] == [start]


def test_an_event_starts_its_listeners_with_the_payload_over_their_defaults():
    one = flow("one", on_event="file.arrived", input={"path": "none", "keep": 1})
    two, deaf = flow("two", on_event=["other", "file.arrived"], enabled=False), flow("deaf")
    with Simulation(one, two, deaf, start="2024-06-01") as sim:
        started, disabled = sim.post_event("file.arrived", {"path": "a.csv"})
        assert sim.runs(deaf) == []
        with pytest.raises(NotFoundError, match=r"Did you mean 'file\.arrived'"):
            sim.post_event("file.arived")
    assert (started.trigger, started.nodes["last"].result) == ("event", '{"path":"a.csv","keep":1}')
    assert (disabled.state, disabled.reason) == ("skipped", "It is disabled.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": "self"}, "after itself"),
        ({"after": "other", "schedule": Cron("@daily")}, "Keep one"),
        ({"after": "other", "per": "daily"}, "must be one of"),
        ({"per": "hour"}, "add after="),
        ({"after": 3}, "takes workflows"),
        ({"schedule": "0 2 * * *"}, r"Try schedule=Cron\('0 2"),
    ],
)
def test_a_mistake_is_refused_with_the_fix(options, message):
    with pytest.raises(DefinitionError, match=message):
        flow("self", **options)


def test_a_chain_of_followers_keeps_the_zone_and_so_the_day():
    first = flow("first", tz="Asia/Shanghai")
    second = flow("second", after=first)
    third = flow("third", after=second)
    with Simulation(first, second, third, start="2024-06-01") as sim:
        sim.trigger(first, data_time="2024-01-01 09:00")
        assert sim.runs(third)[0].data_time.isoformat() == "2024-01-01T00:00:00+08:00"
