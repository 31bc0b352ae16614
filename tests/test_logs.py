"""What jobs log, print and report: captured for the right attempt, bounded and masked."""

import asyncio
import json
import logging
import subprocess
import sys
import threading

import pytest

from headrace import local
from headrace.client.wire import protocol as wire
from headrace.dag_dsl import App, MapReduce
from headrace.worker import logbooks
from headrace.worker.executor import Executor
from headrace.worker.functions import code_of
from headrace.worker.lines import MAX_LINE_CHARS
from tests.support.site import COMMAND, eventually


def log_of(client, run, node, **which):
    lines, cursor = [], "0"
    while cursor:
        page = client.log(run.id, node, cursor=cursor, wait=30, **which)
        lines, cursor = lines + page.items, page.next
    return lines


def texts(stage, job, **details):
    run, _ = stage.finish(job, **details)
    return [line.text for line in log_of(stage.client, run, job)]


async def offline(function, **options):
    """An executor that has begun a job, and whose reports no server acknowledges."""
    app = App("shop")
    app.job(function, name="job")
    executor = Executor("shop", code_of("shop", app.jobs), **options)
    executor.receive([wire.Run(1, None, "api", "{}", 0, 0, "UTC"), start(1)])
    return executor


def start(attempt_id):
    return wire.Start("job", "job", "", "", [], None, attempt_id, 1)


async def ended(executor):
    while executor.running:
        await asyncio.sleep(0.01)
    return list(executor.outbox.unacknowledged)


def lines_in(reports):
    return [line[2] for report in reports if type(report) is wire.Log for line in report.lines]


@pytest.mark.parametrize("style", ["def", "async def"])
def test_overlapping_jobs_each_get_their_own_lines_once(stage, capsys, style):
    app, library = App("shop"), logging.Logger("library")
    both, both_async = threading.Barrier(2), asyncio.Barrier(2)

    def steps(ctx):
        name = ctx.input["name"]
        yield print(name, end=" ")
        yield print("printed")
        yield ctx.log.info("%s by ctx", name)
        yield library.warning("%s by logging", name)
        yield sys.stderr.write(f"{name} unfinished")

    def plain(ctx):
        for _ in steps(ctx):
            both.wait()

    async def asynchronous(ctx):
        for _ in steps(ctx):
            await both_async.wait()

    app.job(plain if style == "def" else asynchronous, name="talk", concurrency=2)
    stage.host(app)
    library.addHandler(logging.StreamHandler(sys.stderr))
    runs = {name: stage.client.trigger("talk", app="shop", input={"name": name}) for name in "ab"}
    for name, run in runs.items():
        print("not a job's")
        assert [(line.source, line.text) for line in log_of(stage.client, run, "talk")] == [
            ("stdout", f"{name} printed"),
            ("INFO", f"{name} by ctx"),
            ("WARNING", f"{name} by logging"),
            ("stderr", f"{name} unfinished"),
        ]
    shown = capsys.readouterr()
    assert (shown.out.count("printed"), shown.err.count("by logging")) == (2, 2)


def test_each_attempt_step_and_subtask_has_its_own_log(stage):
    app = App("shop")

    @app.job(mode=MapReduce(subtask_retries=1))
    def spread():
        for number in range(20):
            print("split")
            yield number

    @spread.map
    def each(ctx, item):
        print(item, ctx.attempt, end="")
        assert item != 7 or ctx.attempt == 2

    @spread.reduce
    def last(ctx, results):
        thread = threading.Thread(target=ctx.log.info, args=["reduce"])
        thread.start()
        thread.join()

    stage.host(app)
    run, node = stage.finish("spread")
    assert node.subtasks.succeeded == 20
    lines = log_of(stage.client, run, "spread")
    assert [line.text for line in lines if line.subtask is None] == ["split"] * 20 + ["reduce"]
    subtasks = [line for line in lines if line.subtask is not None]
    assert [line.text for line in subtasks] == [f"{s.subtask} {s.attempt}" for s in subtasks]
    assert len(subtasks) == 21
    assert [line.text for line in log_of(stage.client, run, "spread", subtask=7)] == ["7 1", "7 2"]


def test_a_log_is_followed_live_and_progress_is_shown(stage):
    app = App("shop")

    @app.job
    def slow(ctx):
        print("first")
        for done in range(1, 251):
            ctx.progress(done, 1000, f"row {done}")
        stage.gate.wait()
        print("last")

    stage.host(app)
    run = stage.client.trigger("slow", app="shop")
    env = stage.site.env | {"HEADRACE_NAMESPACE": stage.namespace}
    command = [*COMMAND, "logs", run.id, "-f", "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["text"] == "first"
            eventually(lambda: stage.client.run(run.id).nodes["slow"].progress == 0.25)
            assert stage.client.run(run.id).nodes["slow"].note == "row 250"
        finally:
            stage.gate.set()
        assert [json.loads(line)["text"] for line in follower.stdout] == ["last"]
    assert follower.returncode == 0


def test_the_last_lines_of_a_timed_out_attempt_are_kept(stage):
    app = App("shop")

    @app.job(timeout=0.3, retries=1, retry_interval=0)
    async def stuck(ctx):
        try:
            await asyncio.sleep(999 if ctx.attempt == 1 else 0)
        finally:
            print("leaving")

    stage.host(app)
    run, _ = stage.finish("stuck")
    lines = log_of(stage.client, run, "stuck")
    assert [(line.attempt, line.text) for line in lines] == [(1, "leaving"), (2, "leaving")]


def test_long_lines_and_long_logs_are_cut_with_a_mark(stage, monkeypatch):
    monkeypatch.setattr(logbooks, "MAX_ATTEMPT_CHARS", 2**20)
    app = App("shop")

    @app.job
    def flood():
        for _ in range(30):
            sys.stdout.write("x" * 10_000)
        for number in range(20_000):
            print(number)

    stage.host(app)
    first, *middle, last = texts(stage, "flood")
    assert first == "x" * MAX_LINE_CHARS + f" [{300_001 - MAX_LINE_CHARS:,} characters cut]"
    assert middle == [str(number) for number in range(1, len(middle) + 1)]
    assert (len(middle) > 10_000, last) == (True, "[log cut: it is over 1 MiB]")


async def test_with_no_server_logs_and_progress_stay_bounded_and_then_resume(monkeypatch):
    monkeypatch.setattr(logbooks, "MAX_BACKLOG_CHARS", 10_000)
    monkeypatch.setattr(logbooks, "_PAUSE", 0.001)

    async def chatty(ctx):
        for number in range(50):
            ctx.log.info("x" * 1000)
            ctx.progress(number, 49)
            await asyncio.sleep(0.002)

    executor = await offline(chatty)
    for attempt_id in (2, 3):
        reports = await ended(executor)
        assert lines_in(reports) == ["x" * 1000] * 10 + [
            "[lines dropped: the server is away or behind]"
        ]
        fractions = [report.fraction for report in reports if type(report) is wire.Progress]
        assert (len(fractions), fractions[-1]) == (2, 1)
        assert [report.number for report in reports[:-1]] == list(range(1, len(reports)))
        executor.receive([wire.Ack(len(reports)), start(attempt_id)])
    await executor.close()


async def test_with_collection_off_lines_are_shown_but_not_sent(capsys):
    executor = await offline(lambda ctx: print("hello") or ctx.progress(1), logs=False)
    assert [type(report) for report in await ended(executor)] == [wire.Progress, wire.End]
    await executor.close()
    assert capsys.readouterr().out == "hello\n"


@pytest.mark.parametrize("arguments", [(50,), (-1, 10), (float("nan"),), ("half",)])
def test_progress_refuses_what_is_no_fraction(arguments):
    job = App("shop").job(lambda ctx: ctx.progress(*arguments), name="job")
    assert "ctx.progress(40, 100)" in local.run(job).nodes["job"].error


def test_secrets_are_masked_in_the_log_the_error_and_the_workers_output(stage, capsys, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "marker-7c1f-password")
    app, library = App("shop"), logging.Logger("library")

    @app.job
    def leaky(ctx):
        secret = ctx.secret("SHOP_PASSWORD")
        print("x" * (MAX_LINE_CHARS - 10) + secret + "y" * 100)
        library.error("with %s", secret, exc_info=OSError(secret))
        ctx.progress(0, note=secret)
        raise OSError("z" * 1980 + secret + "z" * 5000)

    stage.host(app)
    library.addHandler(logging.StreamHandler(sys.stderr))
    run, node = stage.finish("leaky")
    places = [*(line.text for line in log_of(stage.client, run, "leaky")), *capsys.readouterr()]
    for text in (*places, node.error, node.traceback, node.note):
        assert "***" in text
        assert "marker" not in text


def test_unstorable_text_is_escaped_and_harms_no_neighbour(each_site):
    each_site.write(
        "flows.py",
        r"""
        import os
        from headrace.dag_dsl import App, Workflow
        app, BAD = App("shop"), "a\0b\ud800c"

        @app.job
        def logs(ctx):
            print(BAD)
            ctx.log.info(BAD)
            ctx.progress(1, note=BAD)
            os.write(1, b"\xff\0\n")
            return "a\0b"

        @app.job
        def raises():
            raise OSError(BAD)

        @app.job
        def returns():
            return BAD

        jobs = [logs, raises, returns]
        twins = [job.named(job.name + "2", isolation="process") for job in jobs]
        flow = Workflow("flow", app.job(lambda: 1, name="first") >> [*jobs, *twins])
        """,
    )
    each_site.serve(each_site.flows)
    run, escaped = each_site.client.trigger("flow", wait=60), r"a\x00b\ud800c"
    for twin, raw in (("", []), ("2", [r"\xff\x00"])):
        logs, raises, returns = (run.nodes[name + twin] for name in ("logs", "raises", "returns"))
        assert (logs.result, logs.note, raises.error) == ("a\0b", escaped, f"OSError: {escaped}")
        assert "lone surrogate" in returns.error
        lines = log_of(each_site.client, run, "logs" + twin)
        assert [line.text for line in lines] == [escaped, escaped, *raw]


def test_an_applications_logging_is_left_as_it_is(stage):
    script = """if True:
        import logging, sys
        from headrace.worker import Worker

        def state():
            job = logging.getLogger("headrace.job")
            return sys.stdout, sys.stderr, logging.Logger.callHandlers, job.level

        before = state()
        first, second = Worker("a").start(), Worker("b").start()
        assert (logging.root.handlers, logging.root.level) == ([], logging.WARNING)
        logging.basicConfig(format="mine: %(message)s")
        logging.warning("hello")
        first.stop()
        assert state() != before
        second.stop()
        assert state() == before
    """
    env = stage.site.env | {"HEADRACE_NAMESPACE": stage.namespace}
    done = subprocess.run([sys.executable, "-P", "-c", script], env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"mine: hello\n")
