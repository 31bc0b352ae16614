"""What each mode and each of its options does on real workers."""

import asyncio
import json
import threading
import time
from collections import Counter

import pytest

from headrace import local
from headrace.dag_dsl import (
    App,
    Broadcast,
    Cluster,
    DefinitionError,
    MapReduce,
    Shard,
    Standalone,
    Subtask,
    Workflow,
)
from tests.support.site import EXAMPLES, eventually, states
from tests.support.stage import Gauge

KINDS = ["broadcast", "shard", "map_reduce", "cluster"]
each_mode = pytest.mark.parametrize("kind", KINDS)


def spread(app, kind, work, count=6, mode=None, **options):
    """A job `job` whose subtasks each call `work(ctx)`. Its result is how many succeeded."""
    mode = mode or {}
    if kind in ("broadcast", "shard"):
        made = Broadcast(**mode) if kind == "broadcast" else Shard(range(count), **mode)
        job = app.job(work, name="job", mode=made, **options)
    elif kind == "map_reduce":
        job = app.job(lambda: range(count), name="job", mode=MapReduce(**mode), **options)
        job.map(lambda ctx, item: work(ctx))
    else:
        job = app.job(lambda: range(count), name="job", mode=Cluster(**mode), **options)
        job.read(lambda ctx, chunk, checkpoint: work(ctx) and None)
    close = job.after if kind == "broadcast" else job.reduce
    close(lambda results: sum(result.state == "succeeded" for result in results))
    return job


def held(stage, kind, names, count, mode=None, **options):
    """Start a run whose subtasks wait for the gate, or until they are stopped.

    With `retries` they also wait for the whole split, which makes each worker's share exact.
    """
    gauge, ran = Gauge(), []

    def define(app, name):
        def work(ctx):
            ran.append(ctx.subtask)
            with gauge(name):
                while not (stage.gate.wait(0.01) or ctx.cancelled):
                    pass

        spread(app, kind, work, count, mode, **options)

    ids = stage.crew(define, names)
    return stage.client.trigger("job", app="shop"), gauge, ran, ids


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Standalone(subtask_retries=1), "subtask_retries= does not apply to Standalone"),
        (lambda: Broadcast(failover=True), "failover= does not apply to Broadcast"),
        (lambda: Shard("0=a", dispatch="pull"), "dispatch= does not apply to Shard"),
        (lambda: MapReduce(max_skips=1), "max_skips= does not apply to MapReduce"),
        (lambda: Cluster(strategy="load"), "strategy= does not apply to Cluster"),
        (lambda: MapReduce(batch_size=3), 'only with dispatch="pull"'),
        (lambda: MapReduce(dispatch="pull", strategy="load"), 'only with dispatch="push"'),
        (lambda: MapReduce(subtask_retry=1), "Did you mean 'subtask_retries'"),
        (lambda: MapReduce(subtask_concurrency=0), "from 1 to 10,000"),
        (lambda: MapReduce(dispatch_rate="fast"), "600/min"),
        (lambda: Shard("0=a,0=b"), "index 0 is repeated"),
        (lambda: Shard("north,south"), "is not INDEX=VALUE"),
        (lambda: Shard("0=a;1=b"), "one shard or several"),
        (lambda: Shard("0=a\uff1b1=b"), "one shard or several"),
        (lambda: Shard("0=a|1=b"), "one shard or several"),
        (lambda: Shard(b"0=a"), "a list of strings"),
        (lambda: Shard([]), "from 1 to 10,000"),
        (lambda: Shard(range(10**12)), "from 1 to 10,000"),
        (lambda: Subtask(1, to=5), "a handler or its name"),
    ],
)
def test_an_option_that_does_not_apply_or_is_wrong_is_refused(make, message):
    with pytest.raises(DefinitionError, match=message):
        make()


def test_a_hook_that_does_not_apply_or_is_missing_is_refused():
    app = App("shop")
    with pytest.raises(DefinitionError, match="does not apply"):
        app.job(lambda: 1, name="shard", mode=Shard("0=a")).map(lambda item: 1)
    job = app.job(lambda: [1], name="job", mode=MapReduce())
    with pytest.raises(DefinitionError, match=r"should take \(ctx, item\)"):
        job.map(lambda ctx: 1)
    with pytest.raises(DefinitionError, match=r"@job\.map"):
        local.run(job)


@pytest.mark.parametrize(
    "typed", ["0=a,1=b", " 1 = b ,\n\n0=a, ", "\ufeff0=a\r\n1=b\r\n", "0=a\uff0c1=b", ["a", "b"]]
)
def test_shards_are_read_as_people_type_them(typed):
    assert Shard(typed).spec.shards == ((0, "a"), (1, "b"))


@each_mode
def test_subtasks_see_upstream_and_data_time_and_the_result_goes_downstream(kind):
    app, seen = App("shop"), []
    first = app.job(lambda: "hello", name="first")
    job = spread(app, kind, lambda ctx: seen.append((ctx.upstream[0].data, ctx.data_time.day)), 3)
    last = app.job(lambda ctx: ctx.upstream["job"].value + 1, name="last")
    run = local.run(Workflow("flow", first >> job >> last), data_time="2024-05-17", workers=3)
    assert seen == [("hello", 17)] * 3
    assert run.nodes["last"].result == "4"


def test_a_job_with_no_reduce_has_no_result_to_read():
    app = App("shop")
    job = app.job(lambda: 1, name="job", mode=Shard("0=a"))
    last = app.job(lambda ctx: ctx.upstream[0].data, name="last")
    assert "no reduce or after" in local.run(Workflow("flow", job >> last)).nodes["last"].error


def test_a_broadcast_runs_before_once_then_everywhere_at_once_then_after(stage):
    events, together = [], threading.Barrier(3, timeout=30)

    def define(app, name):
        @app.job(mode=Broadcast())
        def flush(ctx):
            together.wait()
            events.append("flush")
            if name == ctx.input.get("bad"):
                raise OSError("stuck")
            return name

        flush.before(lambda: events.append("before"))
        flush.after(lambda results: events.append({r.worker: r.error or r.data for r in results}))

    ids = stage.crew(define, "abc")
    assert stage.finish("flush")[0].state == "succeeded"
    assert events == ["before", *["flush"] * 3, {ids[name]: name for name in "abc"}]
    assert stage.finish("flush", input={"bad": "b"})[0].state == "failed"
    assert events[-1] == {ids["a"]: "a", ids["b"]: "OSError: stuck", ids["c"]: "c"}


def test_a_failed_before_stops_the_broadcast():
    ran = []
    job = spread(App("shop"), "broadcast", lambda ctx: ran.append(1))
    job.before(lambda: 1 / 0)
    assert "ZeroDivisionError" in local.run(job, workers=2).nodes["job"].error
    assert ran == []


def test_a_broadcast_names_a_worker_that_has_gone_and_a_new_one_stands_in(stage):
    run, gauge, _, ids = held(stage, "broadcast", "ab", 0, {"subtask_retries": 1})
    gauge.reaches(2)
    stage.lose(ids["b"])
    stage.gate.set()
    assert stage.ended(run)[0].state == "failed"
    [failed] = stage.client.subtasks(run.id, "job", state="failed").items
    assert failed.worker == ids["b"]
    stage.crew(lambda app, name: spread(app, "broadcast", lambda ctx: name), "c")
    assert stage.ended(stage.client.retry(run.id))[1].result == "2"
    assert stage.client.subtask(run.id, "job", failed.number).result == "c"


def test_eight_shards_on_three_workers_are_three_three_and_two(stage):
    seen = []

    def define(app, name):
        mode = Shard(list("abcdefgh"), subtask_concurrency=1)
        app.job(lambda ctx: seen.append((name, tuple(ctx.shard))), name="job", mode=mode)

    stage.crew(define, "xyz")
    stage.finish("job")
    assert sorted(Counter(name for name, _ in seen).values()) == [2, 3, 3]
    assert sorted(shard for _, shard in seen) == [(n, v, 8) for n, v in enumerate("abcdefgh")]

    seen.clear()
    stage.finish("job", shards="7=east\n3=west")
    assert sorted(shard for _, shard in seen) == [(3, "west", 2), (7, "east", 2)]
    with pytest.raises(DefinitionError, match="repeated"):
        stage.finish("job", shards="1=a,1=b")


@pytest.mark.parametrize(
    ("kind", "mode", "each", "in_all"),
    [
        ("map_reduce", {}, 5, 10),
        ("shard", {"subtask_concurrency": 2}, 2, 4),
        ("map_reduce", {"dispatch": "pull", "subtask_concurrency": 3}, 3, 6),
        ("map_reduce", {"dispatch": "pull", "global_concurrency": 4}, 4, 4),
        ("map_reduce", {"global_concurrency": 4}, 4, 4),
    ],
)
def test_concurrency_reaches_its_limit_and_never_passes_it(stage, kind, mode, each, in_all):
    run, gauge, ran, _ = held(stage, kind, "ab", 60, mode)
    gauge.reaches(in_all)
    stage.gate.set()
    assert stage.ended(run)[1].result == "60"
    assert sorted(ran) == list(range(60))
    assert gauge.peak[None] == in_all
    assert max(gauge.peak["a"], gauge.peak["b"]) <= each


@pytest.mark.parametrize(("mode", "holds"), [({}, 15), ({"queue_size": 3, "batch_size": 4}, 8)])
def test_a_pulling_worker_holds_what_it_runs_and_its_queue(stage, mode, holds):
    run, gauge, _, _ = held(stage, "map_reduce", "a", 60, {"dispatch": "pull", **mode}, retries=1)
    gauge.reaches(5)
    assert stage.counts(run, total=60, splitting=False).running == holds


@pytest.mark.parametrize(
    ("mode", "quick"),
    [({}, 50), ({"dispatch": "pull"}, 85), ({"strategy": "load"}, 95)],
    ids=["push", "pull", "load"],
)
def test_beside_a_slow_worker_pull_and_load_get_more_done_than_push(stage, mode, quick):
    done = Counter()

    def define(app, name):
        def work(ctx):
            if name == "slow":
                stage.gate.wait()
            done[name, ctx.subtask] += 1

        spread(app, "map_reduce", work, 100, mode, retries=1)

    stage.crew(define, ["quick", "slow"])
    run = stage.client.trigger("job", app="shop")
    stage.counts(run, succeeded=quick)
    stage.gate.set()
    assert stage.ended(run)[1].result == "100"
    assert Counter(name for name, _ in done) == {"quick": quick, "slow": 100 - quick}


@pytest.mark.parametrize("rate", [40, "2400/min"])
def test_the_dispatch_rate_spaces_the_subtasks(rate):
    job = spread(App("shop"), "map_reduce", lambda ctx: 1, 21, {"dispatch_rate": rate})
    began = time.monotonic()
    assert local.run(job, workers=2).nodes["job"].result == "21"
    assert time.monotonic() - began >= 19 / 40


def test_a_master_that_does_not_work_waits_for_a_second_worker(stage):
    steps = {"split": set(), "map": set(), "reduce": set()}

    def define(app, name):
        @app.job(mode=MapReduce(master_works=False))
        def job():
            steps["split"].add(name)
            return range(20)

        job.map(lambda item: steps["map"].add(name))
        job.reduce(lambda results: steps["reduce"].add(name))

    stage.crew(define, "a")
    run = stage.client.trigger("job", app="shop")
    stage.counts(run, total=20, splitting=False)
    assert "a second worker" in stage.client.run(run.id).nodes["job"].waiting.detail
    stage.crew(define, "b")
    assert stage.ended(run)[0].state == "succeeded"
    assert steps == {"split": {"a"}, "map": {"b"}, "reduce": {"a"}}


@each_mode
def test_cancel_stops_the_subtasks_and_a_retry_takes_them_up(stage, kind):
    run, gauge, ran, _ = held(stage, kind, "ab", 6, {"subtask_concurrency": 1})
    gauge.reaches(2)
    assert states(stage.client.cancel(run.id)) == {"job": "cancelled"}
    eventually(lambda: not gauge.now[None])
    total = stage.counts(run, running=0, succeeded=0).total
    assert len(stage.client.subtasks(run.id, "job", state="cancelled").items) == total
    assert len(ran) == 2
    stage.gate.set()
    assert stage.ended(stage.client.retry(run.id))[1].result == str(total)


@each_mode
def test_a_timeout_stops_the_subtasks(stage, kind):
    # A broadcast in a new namespace first gives workers 1.5 s to connect.
    run, gauge, ran, _ = held(stage, kind, "a", 6, timeout=2.5 if kind == "broadcast" else 1)
    assert "Timed out" in stage.ended(run)[1].error
    eventually(lambda: ran and not gauge.now[None])
    assert stage.counts(run).succeeded == 0


@each_mode
def test_a_pause_lets_begun_subtasks_finish_and_starts_nothing_until_resumed(stage, kind):
    run, gauge, ran, _ = held(stage, kind, "ab", 6, {"subtask_concurrency": 1})
    gauge.reaches(2)
    assert stage.client.pause(run.id).state == "paused"
    stage.gate.set()
    total = stage.counts(run, running=0, succeeded=2).total
    paused = stage.client.run(run.id, wait=0.1)
    assert (paused.state, paused.nodes["job"].result, len(ran)) == ("paused", None, 2)
    assert stage.ended(stage.client.resume(run.id))[1].result == str(total)
    assert sorted(ran) == list(range(total))


def test_a_pause_recalls_what_is_prefetched_and_stops_the_timeout(stage):
    run, gauge, ran, _ = held(stage, "map_reduce", "a", 40, {"dispatch": "pull"}, timeout=2)
    gauge.reaches(5)
    stage.client.pause(run.id)
    assert stage.client.run(run.id, wait=2.1).state == "paused"
    stage.gate.set()
    stage.counts(run, running=0, succeeded=5, queued=35)
    assert stage.ended(stage.client.resume(run.id))[1].result == "40"
    assert len(ran) == 40


def test_what_a_lost_worker_had_prefetched_fails_and_what_it_was_never_sent_moves(stage):
    run, gauge, _, ids = held(stage, "map_reduce", "a", 40, {"dispatch": "pull"})
    gauge.reaches(5)
    sent = stage.counts(run, total=40, splitting=False).running
    stage.lose(ids["a"])
    stage.crew(lambda app, name: spread(app, "map_reduce", lambda ctx: 1), "b")
    counts = stage.ended(run)[1].subtasks
    assert (counts.failed, counts.succeeded) == (sent, 40 - sent)
    assert sent > 5


def test_failover_gives_up_on_a_subtask_that_every_worker_is_lost_with(stage):
    def define(app, name):
        spread(app, "shard", lambda ctx: stage.gate.wait(), 1, {"failover": True})

    stage.publish(spread(App("shop"), "shard", lambda ctx: 1, 1, {"failover": True}))
    run = stage.client.trigger("job", app="shop")
    for name in "abcd":
        ids = stage.crew(define, name)
        stage.counts(run, running=1)
        stage.lose(ids[name])
    assert stage.ended(run)[0].state == "failed"
    assert "was lost" in stage.client.subtask(run.id, "job", 0).error


def test_a_draining_worker_hands_back_what_it_prefetched(stage):
    run, gauge, ran, ids = held(stage, "map_reduce", "ab", 40, {"dispatch": "pull"}, retries=1)
    stage.counts(run, running=30)
    gauge.reaches(10)
    stage.drain(ids["a"])
    stage.gate.set()
    assert stage.ended(run)[1].result == "40"
    assert (gauge.total["a"], sorted(ran)) == (5, list(range(40)))
    assert {subtask.attempts for subtask in stage.client.subtasks(run.id, "job").items} == {1}


@each_mode
def test_a_job_that_waits_for_its_subtasks_finishes_on_one_slot(stage, kind):
    def define(app, name):
        job = spread(app, kind, lambda ctx: 1, 20)
        return Workflow("flow", [job.named(f"job{n}") for n in range(3)] >> job)

    stage.crew(define, "a", slots=1)
    assert set(states(stage.client.trigger("flow", wait=60)).values()) == {"succeeded"}


def test_ten_thousand_subtasks_held_by_their_limit_hold_up_no_other_job(stage):
    def define(app, name):
        spread(app, "map_reduce", lambda ctx: stage.gate.wait(), 10_000, {"subtask_concurrency": 1})
        app.job(lambda: 1, name="plain")
        app.job(lambda: 1, name="sharded", mode=Shard(range(3)))

    stage.crew(define, "a", slots=2)
    run = stage.client.trigger("job", app="shop")
    stage.counts(run, queued=9_999)
    assert [stage.finish(job)[0].state for job in ("plain", "sharded")] == ["succeeded"] * 2
    assert stage.client.cancel(run.id).nodes["job"].subtasks.succeeded == 0


@pytest.mark.parametrize("kind", ["map_reduce", "cluster"])
def test_no_items_is_a_success_alone_or_chained(kind):
    job = spread(App("shop"), kind, lambda ctx: 1 / 0, 0)
    run = local.run(Workflow("flow", job >> job.named("second") >> job.named("third")))
    assert [(node.state, node.result) for node in run.nodes.values()] == [("succeeded", "0")] * 3
    assert local.run(job).state == "succeeded"


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("style", ["async", "plain"])
def test_a_subtask_that_runs_too_long_times_out_alone(stage, style, retries):
    gauge = Gauge()

    async def sleeping(ctx, item):
        with gauge(item):
            await asyncio.sleep(60 if (item, ctx.attempt) == (1, 1) else 0)

    def blocking(ctx, item):
        with gauge(item):
            # It overstays: for good if that is the end of it, else until after its timeout.
            while (item, ctx.attempt) == (1, 1) and not stage.gate.wait(0.05):
                if retries and ctx.cancelled:
                    return

    def define(app, name):
        mode = MapReduce(subtask_timeout=0.4, subtask_retries=retries, subtask_concurrency=1)
        app.job(lambda: range(4), name="job", mode=mode).map(
            sleeping if style == "async" else blocking
        )

    stage.crew(define, "a")
    run, node = stage.finish("job")
    late = stage.client.subtask(run.id, "job", 1)
    assert (node.subtasks.succeeded, late.attempts, gauge.peak[1]) == (3 + retries, 1 + retries, 1)
    assert run.state == "succeeded" if retries else "timeout of 0.4 s" in late.error


@pytest.mark.parametrize(
    ("example", "node", "result"),
    [
        ("word_count", "count_words", '{"water":6000,"the":4000}'),
        ("sharded_export", "export", '{"north":250,"south":250,"east":250,"west":250}'),
        ("table_migration", "verify", '{"migrated":1996,"left_behind":4}'),
        ("cache_flush", "flush", '{"workers":1,"removed":20}'),
    ],
)
def test_the_examples_do_their_work_and_clean_up(site, tmp_path, example, node, result):
    (scratch := tmp_path / "scratch").mkdir()
    done = site.cli("run", EXAMPLES / f"{example}.py", "--json", env={"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["nodes"][node]["result"] == result
    assert list(scratch.iterdir()) == []
