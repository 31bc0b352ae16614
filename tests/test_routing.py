"""Which worker gets a job."""

from collections import Counter

import pytest

from headrace.dag_dsl import App, Broadcast, DefinitionError, MapReduce, Shard, Standalone
from tests.support.site import eventually
from tests.support.stage import Gauge


def where(stage, names, **options):
    """Workers with a job `where` that returns the worker's name."""

    def define(app, name):
        app.job(lambda: name, name="where", **options)

    return stage.crew(define, names)


def visit(stage, **input):
    return stage.finish("where", input=input)[1].result


def test_by_default_every_worker_gets_jobs_in_no_fixed_order(stage):
    where(stage, "ab")
    visits = "".join(visit(stage) for _ in range(40))
    assert set(visits) == {"a", "b"}
    assert "aa" in visits or "bb" in visits


def test_round_robin_takes_the_workers_in_turn(stage):
    where(stage, "abc", mode=Standalone("Round-Robin"))
    visits = [visit(stage) for _ in range(9)]
    assert sorted(visits[:3]) == ["a", "b", "c"]
    assert visits == visits[:3] * 3


def test_sticky_keeps_to_one_worker_until_it_is_gone(stage):
    ids = where(stage, "abc", mode=Standalone("sticky"))
    [first] = {visit(stage) for _ in range(8)}
    stage.lose(ids[first])
    [second] = {visit(stage) for _ in range(8)}
    where(stage, first, mode=Standalone("sticky"))
    assert {visit(stage) for _ in range(8)} == {second}


def test_least_load_avoids_the_busy_workers(stage):
    gauge = Gauge()

    def define(app, name):
        @app.job(mode=Standalone("least_load"), concurrency=None)
        def hold():
            with gauge(name):
                stage.gate.wait()

        app.job(lambda: name, name="where", mode=Standalone("least_load"))

    stage.crew(define, "abc")
    for _ in range(8):
        stage.client.trigger("hold", app="shop")
    gauge.reaches(8)
    assert sorted(gauge.now[name] for name in "abc") == [2, 3, 3]
    assert {gauge.now[visit(stage)] for _ in range(8)} == {2}


def test_a_hash_keeps_each_key_on_its_worker_and_a_loss_moves_only_that_workers_keys(stage):
    mode = Standalone("hash", key="user")
    ids = where(stage, "abc", mode=mode)

    def homes():
        return [visit(stage, user=user) for user in range(15)]

    before = homes()
    assert set(before) == {"a", "b", "c"}
    stage.lose(ids["c"])
    assert [now for was, now in zip(before, homes(), strict=True) if was != "c"] == [
        was for was in before if was != "c"
    ]
    where(stage, "c", mode=mode)
    assert homes() == before


def test_a_job_held_to_names_runs_only_there(stage):
    where(stage, "abc", workers="a, c", mode=Standalone("round_robin"))
    assert Counter(visit(stage) for _ in range(6)) == {"a": 3, "c": 3}


def test_a_job_waits_for_a_worker_with_all_its_labels_and_says_why(stage):
    def define(app, name):
        app.job(lambda: name, name="where", labels={"zone": "eu", "disk": "ssd"})

    stage.crew(define, ["half"], labels="zone=eu")
    run = stage.client.trigger("where", app="shop")
    waiting = eventually(lambda: stage.client.run(run.id).nodes["where"].waiting)
    assert waiting.reason == "no_worker"
    assert "disk=ssd, zone=eu" in waiting.detail
    stage.crew(define, ["whole"], labels="disk=ssd, gpu, zone=eu")
    assert stage.ended(run)[1].result == "whole"


def test_a_fallback_is_used_only_while_no_chosen_worker_is_there(stage):
    options = {"workers": ["main"], "fallback": True}
    where(stage, ["spare"], **options)
    assert visit(stage) == "spare"
    ids = where(stage, ["main"], **options)
    assert {visit(stage) for _ in range(10)} == {"main"}
    stage.lose(ids["main"])
    assert visit(stage) == "spare"


def test_labels_hold_subtasks_too_and_a_worker_may_decline_them(stage):
    seen = {"shard": set(), "broadcast": set(), "map": set()}

    def define(app, name):
        for job, mode in (("shard", Shard(range(6))), ("broadcast", Broadcast())):
            app.job(lambda ctx: seen[ctx.node].add(name), name=job, mode=mode, labels="eu")
        job = app.job(lambda: range(20), name="map", mode=MapReduce(), labels="eu")
        job.map(lambda item: seen["map"].add(name))

    stage.crew(define, "a", labels="eu")
    stage.crew(define, "b", labels="eu", subtasks=False)
    stage.crew(define, "c")
    assert {stage.finish(job)[0].state for job in seen} == {"succeeded"}
    assert seen == {"shard": {"a"}, "broadcast": {"a", "b"}, "map": {"a"}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"mode": Standalone("stiky")}, "Did you mean 'sticky'"),
        (lambda: {"mode": Standalone(key="user")}, 'only to route="hash"'),
        (lambda: {"fallback": True}, "only with workers= or labels="),
        (lambda: {"labels": 5}, "Give a list"),
        (lambda: {"mode": "broadcast"}, "mode takes Standalone"),
    ],
)
def test_a_placement_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(DefinitionError, match=message):
        App("shop").job(lambda: 1, name="job", **options())
