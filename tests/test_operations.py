"""Operations on runs, nodes and limits, and their record, on a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.api.operations.audit import TRIGGERS_A_MINUTE
from headrace.dag_dsl import App, Cron, Fail, Pool, Workflow, approval
from headrace.dag_dsl.errors import ConflictError, NotFoundError
from tests.support.site import eventually, kill, node_in, results, states
from tests.support.stage import Gauge


@pytest.fixture
def start(stage):
    """Starts first >> middle >> last, whose middle blocks or fails as its input says."""
    app = App("shop")

    @app.job
    def first(ctx):
        return ctx.attempt

    @app.job(retries=2)
    def middle(ctx):
        if ctx.input.get("block"):
            stage.gate.wait()
        if ctx.attempt <= ctx.input.get("fail", 0):
            raise Fail(f"attempt {ctx.attempt}")
        return "real"

    @app.job
    def last(ctx):
        return [up.value for up in ctx.upstream]

    stage.host(app, Workflow("flow", first >> middle >> last))

    def started(**input):
        run = stage.client.trigger("flow", input=input, wait=0 if "block" in input else 60)
        if "block" in input:
            node_in(stage.client, run.id, "middle", "running")
        return run.id

    return started


def test_retry_and_rerun_keep_earlier_attempts(stage, start):
    client, run = stage.client, start(fail=1)
    client.retry(run)
    assert results(client.wait(run)) == {"first": "1", "middle": "real", "last": '["real"]'}
    client.rerun_node(run, "middle")
    assert [n.attempts for _, n in sorted(client.wait(run).nodes.items())] == [1, 2, 3]
    client.rerun(run)
    assert client.wait(run).nodes["first"].result == "2"
    earlier = client.attempts(run, "middle").items
    assert [each.result for each in earlier] == [None, "real", "real"]
    assert "attempt 1" in earlier[0].error
    listed = json.loads(stage.cli("node", "attempts", run, "middle", "--json").stdout)
    assert "attempt 1" in str(listed)


def test_marking_and_skipping_let_a_failed_run_go_on(stage, start):
    client, run = stage.client, start(fail=9)
    client.succeed_node(run, "middle", {"rows": 3})
    assert client.wait(run).nodes["last"].result == '[{"rows":3}]'
    assert "attempt 1" in client.attempts(run, "middle").items[0].error
    (record,) = client.operations(type=" Node.Succeed", target=f"runs/{run}").items
    assert (record.before["state"], record.after["state"]) == ("failed", "succeeded")
    assert (record.actor, record.after["node"]) == ("administrator", "middle")
    client.skip_node(run := start(fail=9), "middle")
    assert (client.wait(run).state, client.run(run).nodes["last"].state) == ("succeeded", "skipped")


def test_a_kill_forgoes_retries(stage, start):
    run = stage.client.kill_node(start(block=True), "middle")
    assert (run.state, run.nodes["middle"].attempts) == ("failed", 1)


def test_a_pause_and_a_hold_each_keep_a_node_back(stage, start):
    client, run = stage.client, start(block=True)
    assert client.hold_node(run, "last").nodes["last"].held
    client.pause(run)
    stage.gate.set()
    node_in(client, run, "middle", "succeeded")
    assert client.release_node(run, "last").nodes["last"].waiting.reason == "paused"
    client.hold_node(run, "last")
    assert client.resume(run).nodes["last"].waiting.reason == "held"
    client.release_node(run, "last")
    assert client.wait(run).state == "succeeded"


def test_what_the_state_forbids_gets_a_409_that_says_why_and_leaves_no_record(stage, start):
    ended, going = start(), start(block=True)
    queued = stage.client.trigger("flow").id
    before = stage.client.operations().items
    refused = [
        *((ended, verb, "succeeded") for verb in ("cancel", "pause", "resume", "retry")),
        *((going, verb, "is running") for verb in ("retry", "rerun")),
        *((queued, verb, "is queued") for verb in ("pause", "resume", "retry", "rerun")),
        *(
            (queued, f"nodes/first/{verb}", "has not started")
            for verb in ("rerun", "succeed", "skip", "kill", "hold", "release")
        ),
        *(
            (run, f"nodes/first/{verb}", "is succeeded")
            for verb in ("succeed", "skip", "kill", "hold")
            for run in (ended, going)
        ),
        (going, "nodes/first/rerun", "'middle' is running"),
        (going, "nodes/middle/rerun", "is running"),
        (going, "nodes/middle/hold", "is running"),
        (going, "nodes/last/kill", "is pending"),
        (going, "nodes/last/release", "not held"),
        (going, "nodes/middle/approve", "not waiting for approval"),
        (queued, "nodes/middle/reject", "not waiting for approval"),
    ]
    for run, path, why in refused:
        answer = stage.http("POST", f"/runs/{run}/{path}")
        assert (answer.status, why in answer.json["detail"]) == (409, True), (path, answer.json)
    assert stage.client.operations().items == before
    with pytest.raises(NotFoundError, match="'middle'"):
        stage.client.skip_node(going, "midle")
    assert (
        stage.http("POST", f"/runs/{going}/nodes/last/succeed", {"result": "x" * 1001}).status
        == 422
    )
    stage.gate.set()
    assert [stage.client.wait(run).state for run in (ended, going, queued)] == ["succeeded"] * 3


def test_the_commands(stage, start):
    def do(*args):
        done = stage.cli(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run = start(block=True)
    assert "paused" in do("pause", run)
    assert "running" in do("resume", run)
    assert json.loads(do("node", "hold", run, "last", "--json"))["nodes"]["last"]["held"]
    do("node", "release", run, "last")
    assert "cancelled" in do("cancel", run)
    do("retry", run)
    node_in(stage.client, run, "middle", "running", 2)
    assert "Killed" in do("node", "kill", run, "middle")
    do("node", "skip", run, "middle")
    do("node", "succeed", run, "middle", "--result", "7")
    assert stage.client.wait(run).nodes["last"].result == "[7]"
    stage.gate.set()
    do("node", "rerun", run, "last")
    stage.client.wait(run)
    do("rerun", run)
    assert "db" in do("pools", "db", 2)
    assert "node.kill" in do("operations", "--target", f"runs/{run}")
    assert "need a NAME" in stage.cli("pools", "--remove").stderr


def test_a_full_pool_starves_no_one_and_can_be_resized(stage):
    app = App("shop")
    held = app.job(name="held", pool=Pool("db", 0), priority=9)(lambda: 1)
    app.job(name="free")(lambda: 2)
    many = Workflow("many", [held.named(f"n{n}") for n in range(9_999)] >> held.named("end"))
    stage.host(app, many, Workflow("one", held >> held.named("end")))
    client = stage.client
    crowd, one = client.trigger("many"), client.trigger("one")
    assert stage.finish("free")[0].state == "succeeded"
    client.cancel(crowd.id)
    assert client.run(one.id).nodes["held"].state == "queued"
    client.set_limit("db", 1)
    assert client.wait(one.id).state == "succeeded"
    client.set_limit("shop", 3, of_app=True)
    assert [(x.name, x.size, x.running) for x in client.limits()] == [("shop", 3, 0), ("db", 1, 0)]
    assert len(client.set_limit("shop", None, of_app=True)) == 1
    with pytest.raises(NotFoundError, match="'db'"):
        client.set_limit("dbs", None)
    changes = client.operations(target="pools/db").items
    assert [(each.before, each.after) for each in changes] == [(0, 1), (None, 0)]


def test_ticks_triggers_and_backfills_together_never_overlap_and_are_on_record(stage):
    app, gauge = App("shop"), Gauge()

    @app.job(schedule=Cron("* * * * * ?", overlap="queue"))
    def work():
        with gauge():
            stage.gate.wait()

    stage.host(app)
    client = stage.client
    with ThreadPoolExecutor(8) as threads:
        asked = threads.map(lambda _: client.trigger("work", app="shop"), range(30))
        backfill = client.start_backfill(
            "work", "2024-01-01", "2024-01-05", app="shop", time="00:00", parallelism=5
        )
        runs = list(asked)
    eventually(lambda: any(r.trigger == "schedule" for r in client.runs().items))
    stage.gate.set()
    assert client.backfill(backfill.id, wait=60).state == "succeeded"
    assert {client.wait(run.id).state for run in runs} == {"succeeded"}
    assert gauge.peak[None] == 1
    triggers = client.operations(type="definition.run", target="jobs/shop/work").items
    assert len(triggers) == TRIGGERS_A_MINUTE
    assert triggers[0].after["last_recorded_this_minute"]
    assert {each.after["run"] for each in triggers} <= {run.id for run in runs}
    assert client.operations(type="backfill.start").items[0].after["backfill"] == backfill.id


def test_a_cancelled_backfill_is_on_record(stage):
    stage.publish(Workflow("flow", approval("ok") >> approval("too")))
    backfill = stage.client.start_backfill("flow", "2024-01-01", "2024-01-05", time="00:00")
    stage.client.cancel_backfill(backfill.id)
    (record,) = stage.client.operations(target=f"backfills/{backfill.id}").items
    assert (record.before, record.after) == ({"state": "running"}, {"state": "cancelled"})


def test_a_lost_worker_frees_the_run_and_the_pool(stage):
    app = App("shop")
    app.job(name="work", pool=Pool("db", 1))(lambda ctx: ctx.input and stage.gate.wait())
    worker = stage.host(app)
    first = stage.client.trigger("work", app="shop", input={"block": True})
    second = stage.client.trigger("work", app="shop")
    node_in(stage.client, first.id, "work", "running")
    stage.lose(worker)
    stage.worker(app)
    assert [stage.ended(run)[0].state for run in (first, second)] == ["failed", "succeeded"]


def test_a_parent_workflow_needs_no_slot_of_its_own(stage):
    app = App("shop", limit=1)
    work = app.job(name="work")(lambda: 1)
    inner = Workflow("inner", work >> work.named("again"))
    stage.host(app, Workflow("outer", work >> [inner, inner.named("twin")]), slots=1)
    assert stage.client.trigger("outer", wait=60).state == "succeeded"


def test_gates_and_holds_survive_a_killed_server(each_site):
    site, client = each_site, each_site.client
    site.write(
        "gates.py",
        """
        from headrace.dag_dsl import Workflow, approval, delay, wait_for

        inner = Workflow("inner", approval("deep") >> delay("end", 0.01))
        flow = Workflow(
            "flow",
            [inner, wait_for("paid"), delay("nap", 2), approval("late", deadline=2)],
            approval("yes") >> wait_for("early") >> delay("held", 0.01),
            approval("no"),
        )
        """,
    )
    server = site.serve()
    site.apply()
    run = client.trigger("flow")
    client.post_event("early", {"n": 1})
    child = client.hold_node(run.id, "held").nodes["inner"].child_run
    kill(server)
    site.serve()
    assert site.cli("node", "approve", run.id, "yes", "--note", "fine").returncode == 0
    assert site.cli("node", "reject", run.id, "no").returncode == 0
    with pytest.raises(ConflictError, match="not waiting"):
        client.reject(run.id, "yes")
    client.approve(child, "deep")
    client.post_event("paid", {"n": 2})
    assert node_in(client, run.id, "held", "queued").held
    client.release_node(run.id, "held")
    ended = client.wait(run.id)
    assert {name for name, state in states(ended).items() if state != "succeeded"} == {"late", "no"}
    assert json.loads(ended.nodes["yes"].result) == {"by": "administrator", "note": "fine"}
    assert (ended.nodes["early"].result, ended.nodes["paid"].result) == ('{"n":1}', '{"n":2}')
    assert ended.nodes["nap"].started_at == run.nodes["nap"].started_at
