"""Workers that leave in order: what they finish, what they hand back, and their time limit."""

import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.dag_dsl import App, Broadcast, MapReduce, Workflow
from headrace.worker import WAIT_ALL, WAIT_RUNNING, Worker
from tests.support.site import TOKEN, eventually, results
from tests.support.stage import Gauge

FLOWS = """
    import os, signal, time, kit
    from headrace.dag_dsl import App
    app = App("shop")

    def held(ctx):
        kit.note(ctx)
        kit.gate()

    app.job(held, name="held")
    app.job(held, name="apart", isolation="process", concurrency=None)
    app.script("script", 'trap "" TERM; touch "$TEST_SITE/began"; sleep 999')

    @app.job(isolation="process", retries=2, retry_interval=0)
    def killer():
        os.kill(os.getpid(), signal.SIGKILL)
"""


def embed(stage, jobs, **options):
    return Worker(jobs, url=stage.site.url, token=TOKEN, namespace=stage.namespace, **options)


def stopping(stage, worker):
    """A thread that is stopping the worker, once the server knows."""
    thread = threading.Thread(target=worker.stop)
    thread.start()
    eventually(lambda: not any(w.slots for w in stage.client.workers() if w.id == worker.id))
    return thread


@pytest.mark.parametrize(("shutdown", "finished"), [(WAIT_RUNNING, 1), (WAIT_ALL, 4)])
def test_what_has_not_begun_is_handed_back_or_finished(stage, shutdown, finished):
    app, gauge = App("shop"), Gauge()

    def work(kind):
        with gauge(kind):
            stage.gate.wait()

    app.job(lambda: work("whole"), name="whole", concurrency=None)
    prefetching = MapReduce(subtask_concurrency=1, dispatch="pull")
    parts = app.job(lambda: range(4), name="parts", mode=prefetching)
    parts.map(lambda item: work("part"))
    stage.publish(app)
    leaving = embed(stage, app, slots=8, pool_size=1, shutdown=shutdown).start()
    spread = stage.client.trigger("parts", app="shop")
    stage.counts(spread, splitting=False, running=4)
    runs = [stage.client.trigger("whole", app="shop") for _ in range(4)]
    gauge.reaches(2)
    eventually(lambda: stage.busy() >= 4)
    thread = stopping(stage, leaving)
    stage.gate.set()
    thread.join()
    assert (gauge.total["whole"], gauge.total["part"]) == (finished, finished)
    with embed(stage, app):
        for run in (spread, *runs):
            _, node = stage.ended(run)
            assert (node.state, node.attempts) == ("succeeded", 1)
    assert (gauge.total["whole"], gauge.total["part"]) == (4, 4)


def test_at_the_time_limit_what_runs_is_lost_and_what_waits_is_handed_back(stage):
    app, gauge = App("shop"), Gauge()

    @app.job(concurrency=None)
    def held():
        with gauge():
            print("begun")
            stage.gate.wait()

    stage.publish(app)
    with embed(stage, app, slots=2, pool_size=1, shutdown=WAIT_ALL, grace=0):
        running, waiting = (stage.client.trigger("held", app="shop") for _ in range(2))
        gauge.reaches(1)
        eventually(lambda: stage.client.run(waiting.id).nodes["held"].waiting)
    assert "was lost" in stage.ended(running)[1].error
    assert [line.text for line in stage.client.log(running.id, "held").items] == ["begun"]
    assert stage.client.run(waiting.id).nodes["held"].state == "queued"


def test_a_rolling_restart_under_load_fails_no_job_and_repeats_none(stage):
    app, ran, over = App("shop"), [], threading.Event()

    def work(ctx):
        ran.append((ctx.run_id, ctx.node, ctx.subtask))
        over.wait(0.002)

    step = app.job(work, name="step")
    parts = app.job(lambda: range(30), name="parts", mode=MapReduce())
    parts.map(lambda ctx, item: work(ctx))
    everyone = app.job(lambda: None, name="everyone", mode=Broadcast())
    fan = [step.named(f"n{n}") for n in range(20)]
    stage.publish(app, Workflow("flow", fan >> parts >> step, fan[0] >> everyone, concurrency=None))

    def load():
        runs = []
        while not over.is_set():
            runs.append(stage.client.trigger("flow", wait=60))
        return runs

    workers = [embed(stage, app, slots=16, pool_size=2).start() for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        loads = [threads.submit(load) for _ in range(4)]
        try:
            for worker in workers * 3:
                enough = len(ran) + 100
                eventually(lambda enough=enough: len(ran) > enough)
                worker.stop()
                worker.start()
        finally:
            over.set()
        runs = [run for each in loads for run in each.result()]
    for worker in workers:
        worker.stop()
    assert {(n.state, n.error, n.attempts) for run in runs for n in run.nodes.values()} == {
        ("succeeded", None, 1)
    }
    assert (len(ran), set(Counter(ran).values())) == (51 * len(runs), {1})


def test_a_draining_worker_keeps_its_lease_and_hands_back_what_waits_for_a_process(site):
    site.write("flows.py", FLOWS)
    site.serve("--lease", 2)
    site.apply()
    worker = site.worker("shop", "--processes", 1)
    begun, waiting = (site.client.trigger("apart", app="shop") for _ in range(2))
    eventually(site.ledger)
    worker.terminate()
    assert site.client.run(begun.id, wait=4.5).state == "running"
    site.open_gate()
    assert worker.wait() == 0
    assert site.client.run(begun.id).state == "succeeded"
    assert (site.client.run(waiting.id).nodes["apart"].state, len(site.ledger())) == ("queued", 1)

    site.worker("shop")
    killer = site.client.trigger("killer", app="shop", wait=60).nodes["killer"]
    assert (killer.attempts, "killed by signal 9" in killer.error) == (3, True)
    assert site.client.wait(waiting.id).nodes["apart"].attempts == 1


def test_a_worker_that_runs_out_of_time_leaves_no_process_or_script_behind(site):
    site.write("flows.py", FLOWS)
    server = site.serve()
    site.apply()
    worker = site.worker("shop", "--grace", 0)
    runs = [site.client.trigger(job, app="shop") for job in ("apart", "script")]
    eventually(lambda: site.ledger() and (site.folder / "began").exists())
    worker.terminate()
    assert worker.wait() == 0
    assert [process.pid for process in site.processes()] == [server.pid]
    assert [site.client.wait(run.id).state for run in runs] == ["failed"] * 2


@pytest.mark.parametrize(
    ("main", "status"),
    [
        ("worker.run()", 0),
        ("worker.start(); [time.sleep(0.1) for _ in range(9999)]", -signal.SIGTERM),
        ("asyncio.run(main())", -signal.SIGTERM),
    ],
)
def test_sigterm_drains_a_worker_whose_application_does_not_handle_it(stage, main, status):
    script = f"""if True:
        import asyncio, signal, time
        from headrace.dag_dsl import App
        from headrace.worker import Worker

        app = App("shop")

        @app.job
        def ask():
            while signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                time.sleep(0.01)
            print("begun", flush=True)
            return input()

        worker = Worker(app)

        async def main():
            async with worker:
                await asyncio.sleep(999)

        {main}
    """
    app = App("shop")
    app.job(lambda: None, name="ask")
    stage.publish(app)
    env = stage.site.env | {"HEADRACE_NAMESPACE": stage.namespace}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", script], env=env, **pipes) as process:
        try:
            run = stage.client.trigger("ask", app="shop")
            assert process.stdout.readline() == b"begun\n"
            process.terminate()
            eventually(lambda: [worker.slots for worker in stage.client.workers()] == [0])
            process.communicate(b"answer\n", timeout=60)
        finally:
            process.kill()
    assert (process.returncode, results(stage.ended(run)[0])) == (status, {"ask": "answer"})
