"""`headrace worker --dask`, on a real local cluster."""

import json
import os
import shutil

import psutil
import pytest

from tests.conftest import missing
from tests.support.ports import free_port
from tests.support.site import Site, eventually, results

FLOWS = """
    import ctypes, logging, os, subprocess, helper, kit
    from headrace.dag_dsl import App, MapReduce, Workflow
    app = App("shop")

    @app.job
    def first(ctx):
        ctx.set_input(word=helper.WORD)
        return os.getppid()

    @app.job
    async def second(ctx):
        print("printed")
        logging.info("logged")
        ctx.progress(0.5)
        return [ctx.upstream["first"].value, os.getppid(), ctx.input["word"]]

    @app.job(isolation="thread")
    def near():
        return os.getpid()

    flow = Workflow("flow", first >> [second, near])

    @app.job(mode=MapReduce())
    def squares():
        yield from range(20)

    @squares.map
    def square(item):
        return [item * item, os.getppid()]

    @squares.reduce
    def total(results):
        return [sum(r.value[0] for r in results), sorted({r.value[1] for r in results})]

    @app.job
    def crashes():
        os._exit(3)

    def endless(ctx):
        kit.note(ctx)
        ctypes.PyDLL(None).sleep(999)

    app.job(endless, name="endless", concurrency=None)
    app.job(endless, name="overdue", timeout=0.5)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The cluster lacks the project's files, as one on other machines would."""
    try:
        from distributed import LocalCluster
    except ImportError:
        missing("Dask")
    with Site(tmp_path_factory.mktemp("dask")) as site:
        site.write("flows.py", FLOWS)
        site.write("helper.py", "WORD = 'shipped'")
        site.serve()
        site.apply()
        with LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(site.folder / "scratch"),
            env={name: site.env[name] for name in ("TEST_SITE", "PYTHONPATH")},
        ) as cluster:
            site.pid = site.worker("shop", "--dask", cluster.scheduler_address).pid
            shutil.rmtree(site.flows)
            site.dask_pid = lambda: cluster.workers[0].pid
            yield site


def begin(site, job):
    run = site.client.trigger(job, app="shop")
    (entry,) = eventually(lambda: [each for each in site.ledger() if each.run_id == run.id])
    return run, entry.pid


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_jobs_run_on_the_cluster_with_their_context_and_logs(shop):
    run = shop.client.trigger("flow", wait=60)
    assert json.loads(results(run)["second"]) == [shop.dask_pid(), shop.dask_pid(), "shipped"]
    assert (results(run)["near"], run.nodes["second"].progress) == (str(shop.pid), 0.5)
    assert [line.text for line in shop.client.log(run.id, "second").items] == ["printed", "logged"]


def test_subtasks_run_on_the_cluster(shop):
    run = shop.client.trigger("squares", app="shop", wait=60)
    assert json.loads(results(run)["squares"]) == [2470, [shop.dask_pid()]]


def test_a_crash_spares_the_dask_worker(shop):
    before = shop.dask_pid()
    node = shop.client.trigger("crashes", app="shop", wait=60).nodes["crashes"]
    assert (node.error, shop.dask_pid()) == ("The job's process exited with code 3.", before)


def test_cancel_and_timeout_stop_the_work_and_the_queue_spends_no_timeout(shop):
    hogs = [begin(shop, "endless") for _ in range(2)]
    overdue, queued = (shop.client.trigger(job, app="shop") for job in ("overdue", "endless"))
    assert shop.client.run(overdue.id, wait=1).nodes["overdue"].waiting
    shop.client.cancel(queued.id)
    eventually(lambda: shop.client.workers()[0].busy == 3)
    for run, _ in hogs:
        shop.client.cancel(run.id)
    assert "Timed out" in shop.client.wait(overdue.id).nodes["overdue"].error
    eventually(lambda: not shop.client.workers()[0].busy)
    assert all(is_gone(entry.pid) for entry in shop.ledger())
    assert queued.id not in {entry.run_id for entry in shop.ledger()}


def test_a_lost_dask_worker_fails_the_attempt_and_dask_does_not_repeat_it(shop):
    run, pid = begin(shop, "endless")
    eventually(lambda: not shop.client.run(run.id).nodes["endless"].waiting)
    os.kill(shop.dask_pid(), 9)
    assert "Dask worker that ran it was lost" in shop.client.wait(run.id).nodes["endless"].error
    eventually(lambda: is_gone(pid))
    assert shop.client.trigger("flow", wait=60).state == "succeeded"
    assert [entry.run_id for entry in shop.ledger()].count(run.id) == 1


def test_a_worker_whose_scheduler_is_absent_stops_and_says_why(shop, site):
    site.write("flows.py", "")
    address = f"tcp://127.0.0.1:{free_port()}"
    done = site.cli("worker", site.flows, "--app=shop", "--dask", address, "--connect-timeout=0.5")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert f"No Dask scheduler answers at {address}" in done.stderr
