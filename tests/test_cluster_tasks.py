"""Cluster tasks: chunks that read, process and write, under limits and with checkpoints."""

import json
import threading
import time

import pytest

from headrace import local
from headrace.dag_dsl import App, Cluster, DefinitionError, Fail, Subtask
from headrace.dag_dsl.errors import ConflictError
from tests.support.site import eventually
from tests.support.stage import Gauge

BATCH = 5


def copying(app, chunks, written, process=None, write=None, mode=None, **options):
    """A job `job` that copies the numbers in its chunks to `written`."""
    job = app.job(lambda: chunks, name="job", mode=Cluster(**mode or {}), **options)

    @job.read
    def read(chunk, checkpoint):
        start = checkpoint or 0
        return chunk[start : start + BATCH], start + BATCH

    job.write(write or (lambda records: written.extend(records)))
    if process:
        job.process(process)
    return job


def test_splits_at_several_levels_make_chunks_that_loop_between_their_hooks():
    app, events = App("shop"), {}

    @app.job(mode=Cluster())
    def job():
        yield from (Subtask(base, to=tables) for base in (0, 100))

    @job.split
    def tables(base):
        yield from (Subtask(base + offset, to="pages") for offset in (0, 10))

    @job.split
    async def pages(base):
        yield range(base, base + 4)

    @job.read
    async def read(chunk, checkpoint):
        start = checkpoint or 0
        return chunk[start : start + 2], start + 2

    job.before(lambda ctx, chunk: events.setdefault(ctx.subtask, ["before"]))
    job.process(lambda record: None if record % 10 == 3 else -record)
    job.write(lambda ctx, records: events[ctx.subtask].append(records))
    job.after(lambda ctx, chunk: events[ctx.subtask].append("after") or chunk.start)
    job.reduce(lambda results: sorted(result.value for result in results if not result.handler))
    node = local.run(job, workers=2).nodes["job"]
    assert json.loads(node.result) == [0, 10, 100, 110]
    assert sorted(events.values()) == [
        ["before", [-base, -base - 1], [-base - 2], "after"] for base in (110, 100, 10, 0)
    ]
    assert (node.subtasks.records.read, node.subtasks.records.written) == (16, 12)


@pytest.mark.parametrize(
    ("x", "y", "each", "in_all"), [(None, None, 5, 15), (2, 30, 2, 6), (5, 7, 2, 6), (5, 2, 1, 2)]
)
def test_each_of_m_workers_runs_at_most_x_and_y_over_m_chunks(stage, x, y, each, in_all):
    gauge, written = Gauge(), []

    def define(app, name):
        def process(record):
            with gauge(name):
                return stage.gate.wait() and record

        mode = {"subtask_concurrency": x, "global_concurrency": y} if x else {}
        copying(app, [range(n, n + 1) for n in range(30)], written, process, mode=mode)

    stage.crew(define, "abc")
    run = stage.client.trigger("job", app="shop")
    gauge.reaches(in_all)
    assert stage.counts(run, total=30).running == in_all
    stage.gate.set()
    stage.ended(run)
    assert sorted(written) == list(range(30))
    assert (max(gauge.peak[name] for name in "abc"), gauge.peak[None]) == (each, in_all)


def test_a_chunk_skips_as_many_records_as_it_may_and_each_is_recorded(stage):
    written = []

    def process(record):
        if record in (1, 21, 26, 27):
            raise ValueError(f"can't read {record}")
        return record

    def write(records):
        if 7 in records:
            raise OSError("can't write 7")
        written.extend(records)

    chunks = [range(10), range(20, 30)]
    stage.crew(lambda app, name: copying(app, chunks, [], process, write, {"max_skips": 2}), "a")
    run, node = stage.finish("job")
    good, bad = (stage.client.subtask(run.id, "job", number) for number in (0, 1))
    assert (good.state, good.result, good.records.skipped) == ("succeeded", "8", 2)
    assert [(skip.record, skip.error) for skip in good.skips] == [
        ("1", "ValueError: can't read 1"),
        ("7", "OSError: can't write 7"),
    ]
    assert (bad.state, bad.error, bad.checkpoint) == ("failed", "ValueError: can't read 27", 5)
    assert sorted(written) == [0, 2, 3, 4, 5, 6, 8, 9, 20, 22, 23, 24]
    assert (node.subtasks.records.written, node.subtasks.records.skipped) == (12, 3)


@pytest.mark.parametrize(("error", "mode"), [(ValueError, {}), (Fail, {"max_skips": 9})])
def test_by_default_or_on_fail_no_record_is_skipped(error, mode):
    def process(record):
        raise error("bad")

    node = local.run(copying(App("shop"), [range(3)], [], process, mode=mode)).nodes["job"]
    assert (node.state, node.subtasks.records.skipped) == ("failed", 0)


@pytest.mark.parametrize("batch", [[1, 2], ("text", 1), ({"id": 1}, 1), 5])
def test_a_read_that_returns_something_else_is_told_what_to_return(stage, batch):
    def define(app, name):
        job = app.job(lambda: [0], name="job", mode=Cluster())
        job.read(lambda chunk, checkpoint: None if checkpoint else batch)

    stage.crew(define, "a")
    run, _ = stage.finish("job")
    assert "read must return (records, checkpoint)" in stage.client.subtask(run.id, "job", 0).error


def test_ranges_are_shown_as_chunks_and_as_checkpoints(stage):
    def define(app, name):
        job = app.job(lambda: [range(0, 9, 2)], name="job", mode=Cluster())
        job.read(lambda chunk, rest: (chunk[:2], chunk[2:]) if rest is None else None)

    stage.crew(define, "a")
    shown = stage.client.subtask(stage.finish("job")[0].id, "job", 0)
    assert shown.item == {"start": 0, "stop": 9, "step": 2}
    assert shown.checkpoint == {"start": 4, "stop": 10, "step": 2}


@pytest.mark.parametrize(
    "retry", [{"mode": {"subtask_retries": 1}}, {"retries": 1, "retry_interval": 0}]
)
def test_a_retry_resumes_from_the_checkpoint(retry):
    written = []

    def process(ctx, record):
        if (record, ctx.attempt) == (12, 1):
            raise OSError("once")
        return record

    node = local.run(copying(App("shop"), [range(20)], written, process, **retry)).nodes["job"]
    assert (node.state, written) == ("succeeded", list(range(20)))
    assert node.subtasks.records.read == 20


def stuck_at_twelve(stage, **mode):
    """Start a chunk of 30 records on worker "a", which waits for the gate in its third batch."""
    written, there = [], threading.Event()

    def define(app, name):
        def process(ctx, record):
            if record == 12 and name == "a":
                there.set()
                while not stage.gate.wait(0.01):
                    if ctx.cancelled:
                        return None
            return record

        copying(app, [range(30)], written, process, mode=mode)
        app.job(lambda: 1, name="ping")

    ids = stage.crew(define, "a")
    run = stage.client.trigger("job", app="shop")
    assert there.wait(60)
    return run, written, ids["a"], define


def test_a_pause_stops_a_chunk_at_its_next_checkpoint(stage):
    run, written, _, _ = stuck_at_twelve(stage)
    stage.client.pause(run.id)
    stage.finish("ping")  # So the worker has heard of the pause.
    stage.gate.set()
    assert stage.counts(run, running=0).records.written == len(written) == 15
    assert stage.client.subtask(run.id, "job", 0).checkpoint == 15
    assert stage.ended(stage.client.resume(run.id))[0].state == "succeeded"
    assert written == list(range(30))


@pytest.mark.parametrize("leave", ["lose", "drain"])
def test_another_worker_takes_a_chunk_up_from_its_checkpoint(stage, leave):
    run, written, first, define = stuck_at_twelve(stage, failover=leave == "lose")
    ids = stage.crew(define, "b")
    getattr(stage, leave)(first)
    stage.gate.set()
    assert stage.ended(run)[1].subtasks.records.written == 30
    assert written == list(range(30))
    assert stage.client.subtask(run.id, "job", 0).worker == ids["b"]


@pytest.mark.parametrize("hook", ["read", "process", "write"])
def test_a_hook_that_returns_early_on_a_timeout_loses_no_record(hook):
    app, written, ends = App("shop"), [], []

    def gives_up(ctx, name):
        if name == hook and ctx.attempt == 1:
            return eventually(lambda: ctx.cancelled)
        return False

    job = app.job(lambda: [0], name="job", mode=Cluster(subtask_timeout=0.3, subtask_retries=1))
    job.read(lambda ctx, chunk, done: None if gives_up(ctx, "read") or done else ([1], True))
    job.process(lambda ctx, record: None if gives_up(ctx, "process") else record)
    job.write(lambda ctx, records: gives_up(ctx, "write") or written.extend(records))
    job.after(lambda ctx, chunk: ends.append(ctx.attempt))
    assert local.run(job).state == "succeeded"
    assert (written, ends) == ([1], [2])


def test_the_chunks_on_a_worker_share_its_record_rate():
    written = []
    job = copying(App("shop"), [range(10)] * 4, written, mode={"record_rate": "4800/min"})
    began = time.monotonic()
    local.run(job)
    assert len(written) == 40
    assert time.monotonic() - began >= 38 / 80


def test_the_record_rate_can_be_changed_while_the_task_runs(stage):
    begun, written = threading.Event(), []

    def define(app, name):
        job = copying(app, [range(40)], written, mode={"record_rate": "0.01/min"})
        job.before(lambda chunk: begun.set())

    stage.crew(define, "a")
    run = stage.client.trigger("job", app="shop")
    assert begun.wait(60)
    assert (stage.client.run(run.id, wait=0.2).state, written) == ("running", [])
    with pytest.raises(DefinitionError, match="positive number"):
        stage.client.set_record_rate(run.id, "job", 0)
    began = time.monotonic()
    assert (
        stage.client.set_record_rate(run.id, "job", "80/s").nodes["job"].subtasks.records.rate == 80
    )
    assert stage.ended(run)[0].state == "succeeded"
    assert time.monotonic() - began >= 37 / 80
    with pytest.raises(ConflictError, match="under way"):
        stage.client.set_record_rate(run.id, "job", None)

    run = stage.client.trigger("job", app="shop")
    stage.counts(run, running=1)
    assert stage.cli("throttle", run.id, "job", "none").returncode == 0
    assert stage.ended(run)[1].subtasks.records.written == 40


def test_a_retry_under_the_latest_options_takes_the_new_record_rate(stage):
    stage.crew(lambda app, name: copying(app, [range(3)], [], mode={"record_rate": 0.001}), "a")
    run = stage.client.trigger("job", app="shop")
    stage.counts(run, running=1)
    stage.client.cancel(run.id)
    stage.publish(copying(App("shop"), [], [], mode={"record_rate": 1000}))
    assert stage.client.retry(run.id, latest=True).nodes["job"].subtasks.records.rate == 1000
    assert stage.ended(run)[0].state == "succeeded"
