"""Worker processes: sharing load, staying alive, dying, and losing their connection."""

import signal
import time
from collections import Counter

import psutil
import pytest

from tests.support.ports import Proxy
from tests.support.site import eventually, kill, node_in, results, states

#: Short enough to wait for, and long enough for a heartbeat on a crowded machine.
LEASE = 2
#: With this lease, only the news of a death can end an attempt within a test.
FOR_EVER = 3600

FLOWS = f"""
    import asyncio, ctypes, multiprocessing, os, signal, sys, time
    import kit
    from headrace.dag_dsl import App, Workflow

    app = App("shop")

    def held(ctx):
        kit.note(ctx)
        kit.gate(ctx.params and f"{{ctx.params}}{{ctx.attempt}}" or "gate")
        return f"attempt {{ctx.attempt}}"

    once = app.job(held, name="once")
    many = app.job(held, name="many", concurrency=None)
    twice = app.job(held, name="twice", retries=1, retry_interval=0)

    @app.job
    def echo(ctx):
        kit.note(ctx)
        return [up.data for up in ctx.upstream]

    flow = Workflow("flow", twice.named("head", params="gate") >> echo)

    @app.job
    async def blocks_the_loop(ctx):
        kit.note(ctx)
        time.sleep({3 * LEASE})

    @app.job
    def holds_the_gil(ctx):
        kit.note(ctx)
        ctypes.PyDLL(None).sleep({3 * LEASE})

    @app.job
    def forks():
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[999])
        child.start()
        child.terminate()
        child.join(20)
        return child.exitcode

    @app.job
    async def spawns():
        child = await asyncio.create_subprocess_exec("sleep", "999")
        child.terminate()
        return await child.wait()

    @app.job
    def exits():
        sys.exit(3)

    @app.job
    async def interrupts():
        raise KeyboardInterrupt

    @app.job
    async def cancels():
        raise asyncio.CancelledError

    @app.job
    def dies():
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def serve(site):
    """Starts a server that has the jobs above."""

    def start(lease=FOR_EVER):
        site.write("flows.py", FLOWS)
        server = site.serve("--lease", lease)
        site.apply()
        return server

    return start


def begin(site, job, app="shop"):
    """The id of a new run, once its job is really running."""
    run_id = site.client.trigger(job, app=app).id
    eventually(lambda: any(entry.run_id == run_id for entry in site.ledger()))
    return run_id


def beating_worker(site, *args):
    """A worker whose pulse has finished starting, which can take longer than a short lease."""
    worker = site.worker("shop", *args)
    (pulse,) = psutil.Process(worker.pid).children()
    eventually(lambda: pulse.status() == psutil.STATUS_SLEEPING)
    return worker


def busy(site):
    return [worker.busy for worker in site.client.workers()]


def test_a_worker_waits_for_a_server_and_finds_its_token_in_the_home(site):
    site.write("flows.py", FLOWS)
    no_token = {"HEADRACE_TOKEN": ""}
    site.start("worker", site.flows, "--app", "shop", env=no_token)
    eventually(lambda: "Waiting for the server" in site.log())
    site.serve(env=no_token)
    assert site.cli("apply", site.flows, env=no_token).returncode == 0
    assert site.cli("trigger", "shop/echo", "--wait", env=no_token).returncode == 0


def test_workers_share_the_load_within_their_slots(site, serve):
    serve()
    workers = [site.worker("shop", "--slots", 2) for _ in range(2)]
    runs = [site.client.trigger("many", app="shop") for _ in range(5)]
    eventually(lambda: len(site.ledger()) == 4)
    assert Counter(entry.pid for entry in site.ledger()) == {worker.pid: 2 for worker in workers}
    assert site.client.run(runs[-1].id).nodes["many"].waiting.reason == "no_slot"
    site.open_gate()
    assert {site.client.wait(run.id).state for run in runs} == {"succeeded"}


def test_a_job_that_blocks_the_loop_or_holds_the_gil_for_three_leases_runs_once(site, serve):
    serve(LEASE)
    runs = {}
    for job in ("blocks_the_loop", "holds_the_gil"):
        beating_worker(site, "--slots", 1)
        runs[job] = begin(site, job)
    for job, run_id in runs.items():
        node = site.client.wait(run_id).nodes[job]
        assert (node.state, node.error, node.attempts) == ("succeeded", None, 1)
    assert len(site.ledger()) == 2


def test_a_killed_worker_is_lost_at_once_and_its_attempts_follow_their_policy(site, serve):
    serve()
    worker = site.worker("shop")
    failing, retrying = begin(site, "once"), begin(site, "twice")
    behind = site.client.trigger("once", app="shop").id
    kill(worker)
    assert "its process exited" in site.client.wait(failing).nodes["once"].error
    eventually(lambda: len(site.processes()) == 1)

    site.open_gate()
    site.worker("shop")
    assert results(site.client.wait(retrying)) == {"twice": "attempt 2"}
    assert site.client.wait(behind).state == "succeeded"
    assert busy(site) == [0]


def test_a_worker_that_dies_in_its_first_instant_is_lost_at_once(site, serve):
    serve()
    run = site.client.trigger("dies", app="shop")
    site.start("worker", site.flows, "--app", "shop")
    assert site.client.run(run.id, wait=30).state == "failed"


def test_a_worker_killed_with_its_pulse_is_lost_when_its_lease_ends(site, serve):
    serve(LEASE)
    worker = beating_worker(site)
    run_id = begin(site, "once")
    worker.send_signal(signal.SIGSTOP)  # Or it would start another pulse.
    (pulse,) = psutil.Process(worker.pid).children()
    pulse.kill()
    kill(worker)
    assert f"no heartbeat for {LEASE} s" in site.client.wait(run_id).nodes["once"].error
    assert site.client.workers() == []


def test_a_killed_pulse_is_replaced(site, serve):
    serve()
    worker = psutil.Process(site.worker("shop").pid)
    run_id = begin(site, "once")
    (pulse,) = worker.children()
    pulse.kill()
    eventually(lambda: set(worker.children()) - {pulse})
    site.client.trigger("echo", app="shop", wait=60)
    assert site.client.run(run_id).state == "running"
    worker.kill()
    assert site.client.run(run_id, wait=30).state == "failed"


def test_the_result_of_a_frozen_worker_does_not_touch_the_attempt_that_replaced_it(site, serve):
    serve(LEASE)
    frozen = beating_worker(site)
    run_id = begin(site, "flow", app=None)
    frozen.send_signal(signal.SIGSTOP)
    beating_worker(site)
    node_in(site.client, run_id, "head", "running", attempts=2)

    site.open_gate("gate1")
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: sorted(busy(site)) == [0, 1])
    assert states(site.client.run(run_id)) == {"head": "running", "echo": "pending"}
    site.open_gate("gate2")
    assert results(site.client.wait(run_id)) == {"head": "attempt 2", "echo": '["attempt 2"]'}
    assert [entry.node for entry in site.ledger()] == ["head", "head", "echo"]


def test_a_frozen_server_blames_no_worker(site, serve):
    server = serve(LEASE)
    beating_worker(site)
    run_id = begin(site, "once")
    server.send_signal(signal.SIGSTOP)
    time.sleep(1.5 * LEASE)
    server.send_signal(signal.SIGCONT)
    site.open_gate()
    assert site.client.wait(run_id).state == "succeeded"


@pytest.mark.parametrize("ending", ["cut", "silence"])
def test_a_start_lost_in_transit_is_sent_again_and_spends_no_retry(site, serve, ending):
    serve(lease=20)
    with Proxy(site.port) as proxy:
        site.worker("shop", "--url", proxy.url)
        proxy.swallow("down", b'["start"')
        run = site.client.trigger("echo", app="shop")
        assert proxy.swallowed.wait(60)
        assert site.ledger() == []
        if ending == "cut":
            proxy.cut()
        node = site.client.wait(run.id).nodes["echo"]
        assert (node.state, node.attempts, len(site.ledger())) == ("succeeded", 1, 1)


def test_a_lost_result_or_acknowledgement_runs_nothing_twice(site, serve):
    serve()
    with Proxy(site.port) as proxy:
        worker = site.worker("shop", "--url", proxy.url)
        for number, trap in enumerate([("up",), ("down", b'["ack"')], 1):
            site.open_gate("gate1")
            proxy.swallow(*trap)
            run = site.client.trigger("flow")
            assert proxy.swallowed.wait(60)
            proxy.cut()
            assert site.client.wait(run.id).state == "succeeded"
            assert [entry.node for entry in site.ledger()] == ["head", "echo"] * number
        worker.terminate()
        assert worker.wait() == 0
        assert "unfinished" not in site.log()


def test_sigterm_finishes_what_runs_and_takes_nothing_new(site, serve):
    server = serve()
    worker = site.worker("shop")
    run_id = begin(site, "many")
    worker.terminate()
    eventually(lambda: site.client.workers()[0].slots == 0)
    later = site.client.trigger("many", app="shop")
    site.open_gate()
    assert worker.wait() == 0
    assert site.client.run(run_id).state == "succeeded"
    assert site.client.run(later.id).nodes["many"].waiting.reason == "no_worker"
    eventually(lambda: [process.pid for process in site.processes()] == [server.pid])


def test_a_worker_leaves_when_its_grace_runs_out(site, serve):
    serve()
    worker = site.worker("shop", "--grace", 0.1)
    run_id = begin(site, "once")
    worker.terminate()
    assert worker.wait() == 0
    assert "was lost" in site.client.wait(run_id).nodes["once"].error


def test_a_job_may_exit_interrupt_or_end_its_own_children_without_harming_the_worker(site, serve):
    serve()
    worker = site.worker("shop")
    errors = {"exits": "SystemExit: 3", "interrupts": "KeyboardInterrupt"}
    for job, error in (errors | {"cancels": "CancelledError"}).items():
        assert site.client.trigger(job, app="shop", wait=60).nodes[job].error == error
    for job in ("forks", "spawns"):
        assert results(site.client.trigger(job, app="shop", wait=60)) == {job: str(-signal.SIGTERM)}
    site.client.trigger("echo", app="shop", wait=60)
    assert [entry.pid for entry in site.ledger()] == [worker.pid]


def test_a_job_that_always_kills_its_worker_fails_and_its_neighbours_finish(site):
    site.write(
        "flows.py",
        """
        import os, signal, kit
        from headrace.dag_dsl import App, Workflow
        app = App("shop")

        @app.job(retries=2, retry_interval=0)
        def killer():
            os.kill(os.getpid(), signal.SIGKILL)

        @app.job(retries=2, retry_interval=0)
        def neighbour(ctx):
            if ctx.attempt < 3:
                kit.gate()

        flow = Workflow("flow", [killer, neighbour] >> neighbour.named("last"))
        """,
    )
    site.serve(site.flows, "--lease", FOR_EVER)
    run = site.client.trigger("flow", wait=100)
    assert states(run) == {"killer": "failed", "neighbour": "succeeded", "last": "upstream_failed"}
    assert run.nodes["killer"].attempts == 3
    assert "was lost: its process" in run.nodes["killer"].error


def test_a_worker_with_a_wrong_token_or_app_stops_and_says_why(shared_site, site):
    site.write("flows.py", FLOWS)
    command = ("worker", site.flows, "--url", shared_site.url, "--app")
    wrong_token, wrong_app = site.cli(*command, "shop", "--token", "x"), site.cli(*command, "shpo")
    assert (wrong_token.returncode, wrong_app.returncode) == (1, 1)
    assert "HEADRACE_TOKEN" in wrong_token.stderr
    assert "Did you mean 'shop'" in wrong_app.stderr
    eventually(lambda: not site.processes(), timeout=20)
