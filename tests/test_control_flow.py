"""Trigger rules, branches, gates, sensors, limits and typed input, on virtual time."""

import itertools
import runpy
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import pytest

from headrace import local
from headrace.dag_dsl import (
    App,
    DefinitionError,
    Fail,
    Pool,
    Workflow,
    approval,
    delay,
    input_model,
    wait_for,
)
from headrace.dag_dsl.errors import ConflictError
from headrace.local import Simulation
from tests.support.site import EXAMPLES, states

RULES = "all_succeeded", "all_done", "any_succeeded", "any_failed", "none_failed"


@pytest.fixture
def app():
    return App("shop")


def simulate(*flows, **details):
    return Simulation(*flows, start="2024-01-01", **details)


def make(app, name, result=None, **options):
    def work(ctx):
        if result is Fail:
            raise Fail("no")
        return result(ctx) if callable(result) else result

    return app.job(name=name, **options)(work)


def finish(sim, flow, **details):
    run = sim.trigger(flow, **details)
    sim.advance(10_000)
    return sim.run(run.id)


def began(run, node):
    return (run.nodes[node].started_at - run.scheduled_time).total_seconds()


@pytest.mark.parametrize(
    ("ends", "wanted"),
    [
        ("ok ok", "run run run skip run"),
        ("ok skip", "run run run skip run"),
        ("skip skip", "skip run skip skip run"),
        ("bad skip", "block run block run block"),
        ("ok bad skip", "block run run run block"),
    ],
)
def test_every_order_of_parents_gives_each_rule_the_same_end(app, ends, wanted):
    """Each parent ends when its own delay does."""
    ok, bad, join = make(app, "ok"), make(app, "bad", Fail), make(app, "join")
    kinds = {"ok": (ok, {}), "bad": (bad, {}), "skip": (ok, {"when": "any_failed"})}
    flows = []
    for order in itertools.permutations(range(1, len(ends.split()) + 1)):
        joins = [join.named(rule, when=rule) for rule in RULES]
        chains = [
            delay(f"d{at}", seconds) >> kinds[end][0].named(f"p{at}", **kinds[end][1]) >> joins
            for at, (end, seconds) in enumerate(zip(ends.split(), order, strict=True))
        ]
        flows.append(Workflow(str(order), *chains))
    words = {"succeeded": "run", "skipped": "skip", "upstream_failed": "block"}
    with simulate(*flows) as sim:
        for flow in flows:
            run = finish(sim, flow)
            assert " ".join(words[run.nodes[rule].state] for rule in RULES) == wanted
            assert run.state == ("failed" if "bad" in ends else "succeeded")


def test_a_branch_skips_the_rest_and_the_join_still_runs(app):
    pick = make(app, "pick", lambda ctx: ctx.branch(*ctx.input["go"]))
    left, right, below, join = (make(app, name) for name in ("left", "right", "below", "join"))
    flow = Workflow("f", pick >> [left, right, join], left >> join, right >> below >> join)
    with simulate(flow) as sim:
        run = finish(sim, flow, input={"go": ["left"]})
        assert {n for n, state in states(run).items() if state == "skipped"} == {"right", "below"}
        assert run.nodes["join"].state == "succeeded"
        run = finish(sim, flow, input={"go": []})
        assert (run.state, run.nodes["join"].state) == ("succeeded", "skipped")
        assert "'left'" in finish(sim, flow, input={"go": ["lefts"]}).nodes["pick"].error


def test_the_release_example_takes_each_path_and_always_cleans_up():
    release = runpy.run_path(EXAMPLES / "release.py")["release"]
    with simulate(release) as sim:
        assert sim.trigger(release).nodes["deploy"].result == "deployed 1.0.0 after smoke_test"
        run = sim.trigger(release, input={"migrations": 1})
        assert sim.approve(run.id, "sign_off").state == "succeeded"
        with pytest.raises(ConflictError, match="not waiting for approval"):
            sim.reject(run.id, "sign_off")
        run = sim.reject(sim.trigger(release, input={"migrations": 1}).id, "sign_off", "Friday")
        assert (run.state, run.nodes["clean_up"].state) == ("failed", "succeeded")
        assert "Friday" in run.nodes["sign_off"].error
        run = sim.trigger(release, input={"migrations": 1})
        sim.advance(4 * 3600)
        assert "deadline" in sim.run(run.id).nodes["sign_off"].error


def test_an_event_reaches_only_the_run_that_it_matches_even_if_early(app):
    flow = Workflow(
        "f", delay("nap", 60) >> wait_for("paid", match="order", deadline=30), concurrency=None
    )
    with simulate(flow) as sim:
        first, second = (sim.trigger(flow, input={"order": n}) for n in (1, 2))
        assert [run.id for run in sim.post_event("paid", {"order": 1})] == [first.id]
        sim.advance(89)
        assert sim.run(first.id).nodes["paid"].result == '{"order":1}'
        assert sim.run(second.id).state == "running"
        sim.advance(1)
        assert sim.run(second.id).state == "failed"


@pytest.mark.parametrize("gate", [approval("g"), wait_for("e", name="g", deadline=3600)])
def test_with_no_server_a_gate_that_no_one_can_open_fails_at_once(app, gate):
    inner = Workflow("inner", delay("nap", 0.01) >> gate)
    assert "no server" in local.run(inner).nodes["g"].error
    assert local.run(Workflow("outer", inner >> make(app, "a"))).state == "failed"


def test_a_sensor_frees_its_slot_between_checks_and_has_a_deadline():
    app, answers = App("shop", limit=1), iter([False, None, "found"])
    sensor = make(app, "a", lambda _: next(answers, False), poll_interval=60, deadline=150)
    flow = Workflow("f", sensor, delay("nap", 1) >> make(app, "other"))
    with simulate(flow) as sim:
        run = finish(sim, flow)
        assert (run.nodes["a"].result, run.nodes["a"].attempts) == ("found", 1)
        assert began(run, "other") == 1
        assert (run.ended_at - run.scheduled_time).total_seconds() == 120
        assert "deadline of 150 s" in finish(sim, flow).nodes["a"].error


def test_a_pool_queues_the_excess_by_priority_and_blocks_no_one_else(app):
    work, free = make(app, "work", pool=Pool("db", 1)), make(app, "free", priority=-9)
    flow = Workflow(
        "f", make(app, "go") >> [free, *(work.named(f"p{n}", priority=n) for n in (1, 3, 2))]
    )
    with simulate(flow, durations={work: 10}) as sim:
        run = finish(sim, flow)
        assert [began(run, name) for name in ("p3", "p2", "p1", "free")] == [0, 10, 20, 0]


def test_an_apps_cap_holds_across_workflows_in_order_of_their_priority():
    work = make(App("shop", limit=1), "work")
    flows = [Workflow(f"f{n}", work >> delay("nap", 1), priority=n) for n in (0, 1, 2)]
    with simulate(*flows, durations={work: 10}) as sim:
        runs = [sim.trigger(flow) for flow in flows]
        sim.advance(30)
        assert [began(sim.run(run.id), "work") for run in runs] == [0, 20, 10]


@pytest.mark.parametrize("how", ["cancel", "timeout", "workflow timeout"])
def test_a_run_that_is_cut_short_frees_its_place_and_its_pool(app, how):
    work = make(app, "work", pool=Pool("db", 1), timeout=5 if how == "timeout" else None)
    flow = Workflow("f", work >> delay("nap", 1), timeout=5 if how == "workflow timeout" else None)
    with simulate(flow, durations={work: 100}) as sim:
        first, second = sim.trigger(flow), sim.trigger(flow)
        assert second.state == "queued"
        if how == "cancel":
            sim.cancel(first.id)
        sim.advance(6)
        assert sim.run(first.id).state == ("cancelled" if how == "cancel" else "failed")
        assert sim.run(second.id).nodes["work"].state == "running"


@pytest.mark.parametrize(("fail_fast", "slow"), [(False, "succeeded"), (True, "cancelled")])
def test_fail_fast_stops_the_other_nodes(app, fail_fast, slow):
    flow = Workflow(
        "f", make(app, "go") >> [make(app, "bad", Fail), make(app, "slow")], fail_fast=fail_fast
    )
    with simulate(flow, durations={"slow": 100, "bad": 1}) as sim:
        run = finish(sim, flow)
        assert (run.state, run.nodes["slow"].state) == ("failed", slow)


def test_a_workflow_as_a_node_gets_the_input_gives_its_result_and_ends_with_its_parent(app):
    inner = Workflow(
        "inner", make(app, "go") >> make(app, "double", lambda ctx: ctx.input["n"] * 2)
    )
    outer = Workflow("outer", inner >> make(app, "next", lambda ctx: ctx.upstream[0].value + 1))
    with simulate(outer, durations={"double": 10}) as sim:
        assert finish(sim, outer, input={"n": 4}).nodes["next"].result == "9"
        failed = finish(sim, outer)
        assert failed.nodes["inner"].child_run in failed.nodes["inner"].error
        run = sim.trigger(outer, input={"n": 4})
        sim.cancel(run.id)
        assert sim.run(run.nodes["inner"].child_run).state == "cancelled"


@dataclass
class AsDataclass:
    region: str
    batch: int = 100
    skip: list[str] = field(default_factory=list)


class AsTypedDict(TypedDict):
    region: str
    batch: NotRequired[int]


def as_pydantic():
    class Model(pytest.importorskip("pydantic").BaseModel):
        region: str
        batch: int = 100

    return Model


@pytest.mark.parametrize(
    ("model", "batch"),
    [(lambda: AsDataclass, "100"), (lambda: AsTypedDict, ""), (as_pydantic, "100")],
)
def test_typed_input_is_checked_at_the_trigger(app, model, batch):
    flow = make(app, "a", lambda ctx: ctx.input.get("batch"), input=model())
    with simulate(flow) as sim:
        for given, why in [
            ({}, "'region' is a required"),
            ({"region": "n", "batch": "5"}, r"input\.batch"),
            ({"region": "n", "bacth": 5}, "'batch'"),
        ]:
            with pytest.raises(DefinitionError, match=why):
                sim.trigger(flow, input=given)
        assert sim.runs() == []
        assert sim.trigger(flow, input={"region": "n"}).nodes["a"].result == batch


def test_a_schema_that_never_ends_is_explained():
    with pytest.raises(DefinitionError, match="refers to itself"):
        input_model.check_input('{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/a"}}}', "{}")


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: delay("d", -1), "delay"),
        (lambda: delay("d", None), "delay"),
        (lambda: approval("a", retries=1), "Unknown option"),
        (lambda: approval("a").named("b", pool="db"), "only description"),
        (lambda: Workflow("f", approval("a") >> approval("b"), input=int), "dataclass"),
    ],
)
def test_a_bad_gate_or_model_is_refused_when_built(build, why):
    with pytest.raises(DefinitionError, match=why):
        build()


def test_a_retry_runs_the_clean_up_again_after_what_it_mends():
    app, ran = App("app"), []

    def step(ctx):
        ran.append(ctx.node)
        assert ran != ["first", "fragile"]

    job = app.job(step)
    chain = job.named("first") >> job.named("fragile") >> job.named("tidy", when="all_done")
    flow = Workflow("flow", chain)
    with Simulation(flow, start="2024-01-01") as sim:
        assert sim.retry(sim.trigger(flow).id).state == "succeeded"
    assert ran == ["first", "fragile", "tidy", "fragile", "tidy"]
