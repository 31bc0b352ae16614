"""Subtasks: how they are yielded, retried and reduced, and how people find them."""

import functools
import json
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from headrace import local
from headrace.dag_dsl import App, DefinitionError, Fail, MapReduce, Shard, Subtask, Workflow
from headrace.dag_dsl.errors import ConflictError, NotFoundError
from tests.support.site import eventually, node_in, states
from tests.support.stage import Gauge


def mapping(app, items, work, mode=None, **options):
    """A job `job` that maps `work(ctx, item)` over the items, and sums the results."""
    job = app.job(lambda: items, name="job", mode=MapReduce(**mode or {}), **options)
    job.map(work)
    job.reduce(lambda results: sum(result.value for result in results))
    return job


def flaky(ran, broken):
    def work(ctx, item):
        ran[item] += 1
        if item in broken:
            raise OSError(f"item {item} is broken")
        return item

    return work


def numbers(stage, run, **asked):
    """The numbers on all the pages."""
    found, cursor = [], None
    while True:
        page = stage.client.subtasks(run.id, "job", cursor=cursor, **asked)
        found += [subtask.number for subtask in page.items]
        if not (cursor := page.next):
            return found


def test_a_retried_split_or_subtask_never_doubles_its_children():
    app, leaves = App("shop"), []

    @app.job(mode=MapReduce(subtask_retries=1), retries=1, retry_interval=0)
    def tree(ctx):
        yield from range(1500 if ctx.attempt == 1 else 3)
        if ctx.attempt == 1:
            raise OSError("the split broke")

    @tree.map
    def trunk(ctx, item):
        for number in range(4):
            yield Subtask([item, number], to="branch")
        if ctx.attempt == 1:
            raise OSError("the trunk broke")
        return "grown"

    @tree.map
    async def branch(ctx, item):
        for number in range(5):
            yield Subtask([*item, number], to=leaf)
            if ctx.attempt == 1 and number == item[1]:
                raise OSError("the branch broke")

    @tree.map
    def leaf(item):
        leaves.append(tuple(item))

    @tree.reduce
    async def count(results):
        assert [r.data for r in results if not r.handler] == ["grown"] * 3
        return Counter([result.handler async for result in results])

    node = local.run(tree, workers=2).nodes["tree"]
    assert json.loads(node.result) == {"": 3, "branch": 12, "leaf": 60}
    assert len(leaves) == len(set(leaves)) == 60


def test_a_decorated_handler_may_yield():
    def traced(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @traced
    async def halve(item):
        for _ in range(2 if item else 0):
            yield item - 1

    job = App("shop").job(lambda: [3], name="job", mode=MapReduce())
    job.map(halve)
    assert local.run(job).nodes["job"].subtasks.succeeded == 15


def test_subtasks_start_while_the_split_yields_and_a_retry_by_hand_splits_again(stage):
    mapped = threading.Event()

    def define(app, name):
        @app.job(mode=MapReduce())
        def job(ctx):
            yield 1
            assert mapped.wait(30)
            yield 2
            if ctx.attempt == 1:
                raise OSError("the split broke")

        job.map(lambda item: mapped.set())
        job.reduce(lambda results: [result.item for result in results])

    stage.crew(define, "a")
    run, node = stage.finish("job")
    assert node.error == "OSError: the split broke"
    assert stage.ended(stage.client.retry(run.id))[1].result == "[1,2]"
    assert numbers(stage, run) == [0, 1]


def test_a_failed_subtask_fails_the_job_after_the_others_and_reduce_does_not_run():
    ran = Counter()
    node = local.run(mapping(App("shop"), range(30), flaky(ran, {3, 7}))).nodes["job"]
    assert (node.state, node.result, len(ran)) == ("failed", None, 30)
    assert node.error.startswith("2 of 30 subtasks failed")


def test_the_error_of_a_job_gives_the_cause_of_a_failed_subtask():
    node = local.run(mapping(App("shop"), range(9), flaky(Counter(), {3}))).nodes["job"]
    assert "OSError: item 3 is broken" in node.error


def test_reduce_on_failure_sees_the_failures_and_cannot_take_one_for_a_result():
    app, seen = App("shop"), []
    job = app.job(lambda: range(3), name="job", mode=MapReduce(reduce_on_failure=True))
    job.map(flaky(Counter(), {1}))
    job.reduce(lambda results: seen.extend((r.item, r.state, r.error) for r in results))
    assert local.run(job).state == "failed"
    assert seen == [
        (0, "succeeded", None),
        (1, "failed", "OSError: item 1 is broken"),
        (2, "succeeded", None),
    ]
    unaware = mapping(App("shop"), range(3), flaky(Counter(), {1}), {"reduce_on_failure": True})
    assert "Subtask 1 failed, so it has no result" in local.run(unaware).nodes["job"].error


def test_subtask_retries_are_spaced_and_bounded_and_fail_forgoes_them():
    times = {"always": [], "final": []}

    def work(item):
        times[item].append(time.monotonic())
        raise (Fail if item == "final" else OSError)("no")

    mode = {"subtask_retries": 2, "subtask_retry_interval": 0.15}
    assert local.run(mapping(App("shop"), list(times), work, mode)).state == "failed"
    assert [len(each) for each in times.values()] == [3, 1]
    assert times["always"][-1] - times["always"][0] >= 0.29


def echo(*items):
    app, seen = App("shop"), []
    job = app.job(lambda: items, name="job", mode=MapReduce())
    job.map(lambda item: None)
    job.reduce(lambda results: seen.extend(result.item for result in results))
    return local.run(job).nodes["job"], seen


def test_items_arrive_as_they_were_yielded():
    items = [None, "", "a\nb\0\u2028", 2**80, 0.1, {"k": [False]}, range(2, 9, 3), "é" * 32767]
    items += ["x" * 65534] * 40
    assert echo(*items)[1] == items


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("x" * 65535, "65,537 bytes; the limit is 65,536"),
        ("é" * 32768, "65,538 bytes; the limit is 65,536"),
        (float("nan"), "can't be written as JSON"),
        ({1, 2}, "can't be written as JSON"),
        ("\ud800", "lone surrogate"),
        (Subtask(1, to="nowhere"), "no handler 'nowhere'"),
    ],
    ids=["long", "wide", "nan", "set", "surrogate", "handler"],
)
def test_an_item_that_cannot_travel_fails_the_split_and_says_why(item, message):
    assert message in echo(item)[0].error


@pytest.mark.parametrize(
    ("given", "kept"),
    [(None, ""), (0, "0"), (" Ann  Lee\r\n", "Ann Lee"), (".", "."), ("\0", r"\x00")],
)
def test_a_keyword_is_taken_as_it_comes_from_data(given, kept):
    assert Subtask(1, keyword=given).keyword == kept


def test_a_long_keyword_is_refused():
    with pytest.raises(DefinitionError, match="257 characters; the limit is 256"):
        Subtask(1, keyword="x" * 257)


def test_a_retry_of_the_job_repeats_only_what_failed():
    ran = Counter()

    def work(ctx, item):
        return flaky(ran, {2, 5} if ctx.attempt < 3 else ())(ctx, item)

    job = mapping(App("shop"), range(8), work, retries=2, retry_interval=0)
    node = local.run(job).nodes["job"]
    assert (node.result, node.attempts, node.error) == ("28", 3, None)
    assert ran == dict.fromkeys(range(8), 1) | {2: 3, 5: 3}


def test_a_subtask_that_fails_between_two_attempts_of_its_job_is_retried_too(stage):
    begun = threading.Event()

    def define(app, name):
        def work(item):
            if name == "a":
                begun.set()
                stage.gate.wait()  # It outstays the timeout, until its worker is lost.
            return item

        mapping(app, [7], work, timeout=1.5, retries=1, retry_interval=0)

    ids = stage.crew(define, "a")
    run = stage.client.trigger("job", app="shop")
    assert begun.wait(60)
    stage.drain(ids["a"])
    node_in(stage.client, run.id, "job", "queued")
    stage.lose(ids["a"])
    stage.crew(define, "b")
    assert stage.ended(run)[1].result == "7"


def test_a_retry_by_hand_repeats_only_what_failed_and_latest_takes_new_options(stage):
    ran = Counter()

    def define(app, name, **mode):
        def work(ctx, item):
            return flaky(ran, {2} if ctx.attempt < 4 else ())(ctx, item)

        mapping(app, range(5), work, mode)

    stage.crew(define, "a")
    run, _ = stage.finish("job")
    define(newer := App("shop"), "a", subtask_retries=5)
    stage.publish(newer)
    assert stage.ended(stage.client.retry(run.id))[0].state == "failed"
    assert ran[2] == 2
    assert stage.ended(stage.client.retry(run.id, latest=True))[1].result == "10"
    assert ran == {0: 1, 1: 1, 2: 4, 3: 1, 4: 1}


def test_a_retry_after_a_failed_reduce_repeats_only_the_reduce():
    app, ran = App("shop"), []
    job = app.job(lambda: ran.append(1), name="job", mode=Shard("0=a"), retries=1, retry_interval=0)
    job.reduce(lambda ctx, results: len(results) / (ctx.attempt - 1))
    assert (local.run(job).nodes["job"].result, ran) == ("1.0", [1])


def test_one_subtask_can_be_retried_while_the_others_run(stage):
    ran, broken = Counter(), {1}

    def work(ctx, item):
        if item == 2:
            stage.gate.wait()
        return flaky(ran, broken)(ctx, item)

    stage.crew(lambda app, name: mapping(app, range(3), work), "a")
    run = stage.client.trigger("job", app="shop")
    stage.counts(run, failed=1, succeeded=1)
    for number in (0, 2):
        with pytest.raises(ConflictError, match="has not failed"):
            stage.client.retry_subtask(run.id, "job", number)
    broken.clear()
    stage.client.retry_subtask(run.id, "job", 1)
    stage.counts(run, failed=0, succeeded=2)
    stage.gate.set()
    node = stage.ended(run)[1]
    assert (node.result, node.error, ran) == ("3", None, {0: 1, 1: 2, 2: 1})


def test_retrying_the_failed_subtasks_one_by_one_brings_a_failed_run_to_its_end(stage):
    ran, broken = Counter(), {1, 2, 3}

    def define(app, name):
        last = app.job(lambda ctx: ctx.upstream[0].value, name="last")
        return Workflow("flow", mapping(app, range(5), flaky(ran, broken)) >> last)

    ids = stage.crew(define, "a")
    run = stage.client.trigger("flow", wait=60)
    failed = stage.client.subtask(run.id, "job", 2)
    assert (failed.state, failed.worker, failed.attempts) == ("failed", ids["a"], 1)
    assert "item 2 is broken" in failed.traceback
    broken.clear()
    for number, left in ((2, [1, 3]), (1, [3])):
        run, _ = stage.ended(stage.client.retry_subtask(run.id, "job", number))
        assert states(run) == {"job": "failed", "last": "upstream_failed"}
        assert numbers(stage, run, state="failed") == left
    done = stage.cli("retry", run.id, "--node", "job", "--subtask", 3, "--wait", "--json")
    assert json.loads(done.stdout)["nodes"]["last"]["result"] == "10"
    assert ran == {0: 1, 1: 2, 2: 2, 3: 2, 4: 1}
    listed = json.loads(stage.cli("subtasks", run.id, "job", "--search", "3", "--json").stdout)
    assert [(each["attempts"], each["result"], each["error"]) for each in listed] == [
        (2, "3", None)
    ]


def test_retrying_a_subtask_of_a_timed_out_node_also_takes_up_those_that_awaited_a_retry(stage):
    def define(app, name):
        def work(ctx, item):
            if ctx.attempt == 1:
                raise (OSError if item else Fail)("not yet")
            return item

        mode = {"subtask_retries": 1, "subtask_retry_interval": 60}
        other = app.job(lambda: stage.gate.wait(), name="other")
        job = mapping(app, range(2), work, mode, timeout=1)
        return Workflow("flow", [job, other] >> other.named("last"))

    stage.crew(define, "a")
    run = stage.client.trigger("flow")
    node_in(stage.client, run.id, "job", "failed")
    stage.client.retry_subtask(run.id, "job", 0)
    stage.gate.set()
    assert stage.ended(run)[0].nodes["job"].result == "1"


@pytest.mark.parametrize("seed", [1, 2])
def test_reduce_sees_each_leaf_once_whatever_befalls_the_run(stage, seed):
    chance, client = random.Random(seed), stage.client

    def define(app, name):
        mode = MapReduce(failover=True, subtask_retries=1, dispatch=["push", "pull"][seed % 2])
        job = app.job(lambda: [range(1024)], name="job", mode=mode)

        @job.map
        def halve(ctx, part):
            if not stage.gate.is_set():
                time.sleep(0.02)
            if len(part) > 1:
                yield from (part[: len(part) // 2], part[len(part) // 2 :])
            if ctx.attempt == 1 and part.start % 7 == 3:
                raise OSError("once")

        job.reduce(lambda all: sorted(r.item[0] for r in all if len(r.item) == 1) == [*range(1024)])

    ids = [*stage.crew(define, "ab").values()]
    run = client.trigger("job", app="shop")
    for blow in chance.sample(["lose", "drain", "pause", "cancel"] * 2, 8):
        client.run(run.id, wait=chance.uniform(0.05, 0.15))
        if blow in ("lose", "drain"):
            getattr(stage, blow)(ids.pop(0))
            ids += stage.crew(define, "c").values()
        else:
            with suppress(ConflictError):
                getattr(client, blow)(run.id)
                (client.resume if blow == "pause" else client.retry)(run.id)
    stage.gate.set()
    node = stage.ended(run)[1]
    assert (node.result, node.subtasks.succeeded) == ("true", 2047)


def test_the_running_filter_finds_a_retry_among_those_on_their_first_attempt(stage):
    gauge = Gauge()

    def work(ctx, item):
        if (item, ctx.attempt) == (1, 1):
            raise OSError("once")
        with gauge():
            return stage.gate.wait()

    stage.crew(lambda app, name: mapping(app, range(4), work, {"subtask_retries": 1}), "a")
    run = stage.client.trigger("job", app="shop")
    gauge.reaches(4)
    assert numbers(stage, run, state="running") == [0, 1, 2, 3]
    assert numbers(stage, run, state="running", limit=1) == [0, 1, 2, 3]


def test_a_list_has_no_gaps_while_the_split_is_yielding(stage):
    def items():
        for number in range(20_000):
            if stage.gate.wait(0.0005):
                return
            yield number

    stage.crew(lambda app, name: mapping(app, items(), lambda item: 0), "a")
    run = stage.client.trigger("job", app="shop")
    eventually(lambda: stage.counts(run).total)
    for _ in range(40):
        start = max(0, stage.counts(run).total - 5)
        page = stage.client.subtasks(run.id, "job", cursor=str(start), limit=1000)
        assert [each.item for each in page.items] == list(range(start, start + len(page.items)))
    stage.client.cancel(run.id)


def test_a_hundred_thousand_subtasks_can_be_listed_filtered_searched_and_retried(stage):
    broken = set(range(7, 100_000, 9973))

    async def work(item):
        if item in broken:
            raise OSError("broken")
        return item

    items = (Subtask(n, keyword=f"Order-{n:05}" if n % 2 else "") for n in range(100_000))
    ids = stage.crew(lambda app, name: mapping(app, items, work), "a")
    run, node = stage.finish("job")
    assert (node.subtasks.total, node.subtasks.failed) == (100_000, len(broken))

    assert numbers(stage, run, state="Failed", limit=4) == sorted(broken)
    assert numbers(stage, run, state="queued") == numbers(stage, run, state="running") == []
    page = stage.client.subtasks(run.id, "job", state="succeeded", limit=10)
    assert ([each.number for each in page.items], page.next) == ([*range(7), 8, 9, 10], "11")
    page = stage.client.subtasks(run.id, "job", cursor="98500", limit=1000)
    assert [each.result for each in page.items] == [str(n) for n in range(98_500, 99_500)]
    assert stage.client.subtasks(run.id, "job", cursor=page.next, limit=500).next is None

    assert numbers(stage, run, search=" ORDER-999", limit=7) == list(range(99_901, 100_000, 2))
    assert numbers(stage, run, search="order", state="failed") == sorted(n for n in broken if n % 2)
    assert numbers(stage, run, search="54320") == [54_320]
    assert numbers(stage, run, search="%") == []
    last = stage.client.subtask(run.id, "job", 99_999)
    assert (last.keyword, last.worker, last.attempts) == ("Order-99999", ids["a"], 1)

    with pytest.raises(NotFoundError, match="has 100,000"):
        stage.client.subtask(run.id, "job", 100_000)
    with pytest.raises(DefinitionError, match="Did you mean 'failed'"):
        stage.client.subtasks(run.id, "job", state="faild")
    broken.clear()
    assert stage.ended(stage.client.retry(run.id))[1].result == str(sum(range(100_000)))
