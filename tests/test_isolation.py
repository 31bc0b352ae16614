"""Jobs in processes of their own: their context, their deaths and the pool that holds them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from headrace import local
from headrace.dag_dsl import App, Workflow
from headrace.worker import Worker
from headrace.worker.isolation import pool
from tests.support.site import TOKEN, Site, eventually, kill, results, states

FLOWS = """
    import asyncio, ctypes, logging, multiprocessing, os, signal, subprocess, sys, time
    import kit
    from headrace.dag_dsl import App, Broadcast, Fail, MapReduce, Shard, Workflow

    app = App("shop")

    def pid():
        return os.getpid()

    async def async_pid():
        await asyncio.sleep(0)
        return os.getpid()

    places = Workflow(
        "places",
        app.job(pid, name="plain")
        >> app.job(pid, name="timed", timeout=60)
        >> app.job(pid, name="kept", timeout=60, isolation="thread")
        >> app.job(async_pid, name="async_timed", timeout=60)
        >> app.job(async_pid, name="async_apart", isolation="process")
        >> app.job("os:getpid", name="by_path", timeout=60),
    )

    @app.job
    def first():
        return {"n": 1}

    @app.job(isolation="process", params="${node}")
    def whole(ctx):
        print("printed")
        logging.info("logged")
        os.write(2, b"raw\\n")
        subprocess.run(["sh", "-c", 'echo "child $0"', ctx.secret("SHOP_KEY")])
        ctypes.CDLL(None).printf(b"from C")
        ctx.progress(3, 4)
        ctx.set_input(more=2**70)
        ctx.branch("taken")
        return [ctx.upstream["first"].value, ctx.input, ctx.params]

    show = app.job(lambda ctx: ctx.input, name="show")
    context = Workflow("context", first >> whole >> [show.named("taken"), show.named("left")])

    @app.job(isolation="process")
    def crashes(ctx):
        print("last words")
        exec(ctx.input["code"])

    @app.job(isolation="process")
    def held(ctx):
        kit.note(ctx)
        kit.gate(ctx.run_id)

    @app.job(isolation="process")
    def forks():
        with multiprocessing.get_context("fork").Pool(1) as workers:
            return workers.apply(abs, [-1])

    def stubborn(ctx):
        child = subprocess.Popen(
            ["sh", "-c", "trap '' TERM; echo ready; exec sleep 999"], stdout=subprocess.PIPE
        )
        child.stdout.readline()
        kit.note(ctx)
        ctypes.PyDLL(None).sleep(999)

    app.job(stubborn, name="overdue", timeout=2)
    app.job(stubborn, name="endless", isolation="process")

    @app.job(mode=MapReduce(subtask_timeout=60), timeout=600)
    def tree():
        yield from [range(3), range(3, 2500, 50)]

    @tree.map
    def branch(ctx, item):
        if isinstance(item, range):
            yield from item
            return None
        print("leaf", item)
        return [item, os.getpid()]

    @tree.reduce
    def total(results):
        leaves = [result.value for result in results if result.value]
        return [len(results), sum(n for n, _ in leaves), sorted({os.getpid(), leaves[0][1]})]

    @app.job(mode=Shard(["fine", "hangs", "dies"], subtask_timeout=1.5))
    def shards(ctx):
        if ctx.shard.value == "hangs":
            ctypes.PyDLL(None).sleep(999)
        if ctx.shard.value == "dies":
            os._exit(9)
        return list(ctx.shard)

    @app.job(mode=Broadcast(), isolation="process")
    def everyone():
        return os.getpid()

    @everyone.before
    def prepare(ctx):
        print(os.getpid())

    @everyone.after
    async def collect(results):
        return [os.getpid()] + [result.value async for result in results]

    quick = app.job(pid, name="quick", timeout=60)
    burst = Workflow("burst", quick >> [quick.named(f"n{n}") for n in range(200)])
"""

here = App("shop")


@here.job(isolation="process")
def my_pid():
    return os.getpid()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("isolation")) as site:
        site.write("flows.py", FLOWS)
        site.serve()
        site.apply()
        site.pid = site.worker("shop", env={"SHOP_KEY": "marker-key"}).pid
        yield site
        assert "Traceback" not in site.log()


def finish(site, name, app="shop", **input):
    run = site.client.trigger(name, app=app, input=input, wait=60)
    return run, run.nodes.get(name)


def log_of(site, run, node, **which):
    return [(line.source, line.text) for line in site.client.log(run.id, node, **which).items]


def begin(site, job):
    """A new run, and the process that it has begun in."""
    run = site.client.trigger(job, app="shop")
    (entry,) = eventually(lambda: [each for each in site.ledger() if each.run_id == run.id])
    return run, entry.pid


def group(leader):
    members = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


def test_a_plain_function_with_a_timeout_gets_a_process_unless_it_asks_otherwise(shop):
    pids = results(finish(shop, "places", None)[0])
    assert all(pids.values())
    inside = {name for name, pid in pids.items() if pid == str(shop.pid)}
    assert inside == {"plain", "kept", "async_timed"}


def test_a_job_in_a_process_has_its_whole_context_and_all_its_output_is_kept_once(shop):
    run = shop.client.trigger("context", input={"day": 1}, wait=60)
    assert results(run)["whole"] == '[{"n":1},{"day":1},"whole"]'
    assert results(run)["taken"] == f'{{"day":1,"more":{2**70}}}'
    assert (run.nodes["left"].state, run.nodes["whole"].progress) == ("skipped", 0.75)
    lines = log_of(shop, run, "whole")
    assert lines[:2] == [("stdout", "printed"), ("INFO", "logged")]
    assert sorted(lines[2:]) == [("stderr", "raw"), ("stdout", "child ***"), ("stdout", "from C")]
    assert [shop.log().count(text) for _, text in lines] == [1] * 5
    assert "marker" not in shop.log()


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("os._exit(3)", "The job's process exited with code 3."),
        ("os.kill(os.getpid(), 9)", "The job's process was killed by signal 9"),
        ("sys.exit(4)", "SystemExit: 4"),
        ("raise Fail('no')", "no"),
    ],
)
def test_a_crash_fails_that_attempt_alone_and_says_how(shop, code, error):
    neighbour, _ = begin(shop, "held")
    run, node = finish(shop, "crashes", code=code)
    assert node.error.startswith(error)
    assert "headrace" not in (node.traceback or "").replace("headrace.dag_dsl.errors.Fail", "")
    assert log_of(shop, run, "crashes") == [("stdout", "last words")]
    shop.open_gate(neighbour.id)
    assert shop.client.wait(neighbour.id).state == "succeeded"


def test_a_job_in_a_process_can_fork(shop):
    assert finish(shop, "forks")[1].result == "1"


def test_timeout_and_cancel_leave_nothing_of_the_group_even_what_ignores_sigterm(shop):
    (overdue, one), (endless, other) = begin(shop, "overdue"), begin(shop, "endless")
    assert len(group(other)) == 2
    shop.client.cancel(endless.id)
    assert "Timed out" in shop.client.wait(overdue.id).nodes["overdue"].error
    eventually(lambda: not shop.client.workers()[0].busy)
    eventually(lambda: not group(one) and not group(other), timeout=2)


def test_subtasks_and_the_steps_around_them_run_in_processes(shop):
    run, node = finish(shop, "tree")
    count, total, pids = json.loads(node.result)
    assert (count, total) == (55, 3 + sum(range(3, 2500, 50)))
    assert shop.pid not in pids
    assert len(log_of(shop, run, "tree", subtask=54)) == 1
    run, node = finish(shop, "everyone")
    pids = [*json.loads(node.result), int(log_of(shop, run, "everyone")[0][1])]
    assert (len(pids), shop.pid in pids) == (3, False)


def test_a_subtask_that_hangs_or_dies_fails_alone(shop):
    run, _ = finish(shop, "shards")
    fine, hangs, dies = shop.client.subtasks(run.id, "shards").items
    assert (fine.result, dies.error) == ('[0,"fine",3]', "The job's process exited with code 9.")
    assert "Timed out" in hangs.error


def test_a_burst_shares_a_few_warm_processes(shop):
    run, _ = finish(shop, "burst", None)
    assert run.state == "succeeded"
    assert len(set(results(run).values())) <= 8 + 2 * os.cpu_count()


def test_waiting_for_a_process_or_its_import_spends_no_timeout_and_edits_do_not_reach_it(site):
    site.write("helper.py", "WORD = 'old'")
    site.write(
        "flows.py",
        """
        import os, sys, time, helper, kit
        from headrace.dag_dsl import App, Shard
        app = App("shop")
        if "guest" in sys.argv[0]:
            kit.gate()

        @app.job(timeout=1)
        def whole():
            return helper.WORD

        @app.job(mode=Shard(["a", "b"], subtask_timeout=1))
        def parts():
            return helper.WORD
        """,
    )
    site.serve()
    site.apply()
    site.worker("shop", "--processes", 1)
    site.write("helper.py", "WORD = 'new'")
    site.write("flows.py", "1 / 0")
    runs = [site.client.trigger(job, app="shop") for job in ("whole", "parts")]
    assert site.client.run(runs[0].id, wait=1.5).nodes["whole"].waiting
    site.open_gate()
    assert [site.client.wait(run.id).state for run in runs] == ["succeeded"] * 2
    assert results(site.client.run(runs[0].id)) == {"whole": "old"}


def test_a_killed_worker_takes_its_job_processes_and_their_children_with_it(site):
    site.write("flows.py", FLOWS)
    server = site.serve()
    site.apply()
    worker = site.worker("shop")
    assert len(group(begin(site, "endless")[1])) == 2
    kill(worker)
    eventually(lambda: [process.pid for process in site.processes()] == [server.pid], timeout=20)


def test_headrace_run_kills_what_times_out_and_leaves_no_process(site):
    source = """
        import ctypes
        from headrace.dag_dsl import App
        hog = App("shop").job(lambda: ctypes.PyDLL(None).sleep(999), name="hog", timeout=0.2)
    """
    done = site.cli("run", site.write("flows.py", source))
    assert (done.returncode, "Timed out" in done.stderr) == (1, True)
    eventually(lambda: not site.processes(), timeout=5)


async def test_idle_processes_are_ended_and_a_dead_one_is_replaced(stage, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 1)
    stage.publish(here)
    async with Worker(here, url=stage.site.url, token=TOKEN, namespace=stage.namespace):
        for ending in (signal.SIGKILL, 0):
            pid = int((await asyncio.to_thread(stage.finish, "my_pid"))[1].result)
            os.kill(pid, ending)
            await asyncio.to_thread(eventually, lambda pid=pid: not psutil.pid_exists(pid))


def test_a_test_gives_a_process_only_to_an_importable_job_that_asks():
    closure = App("shop").job(lambda: os.getpid(), name="closure", isolation="process")
    run = local.run(Workflow("flow", my_pid >> closure))
    assert states(run) == {"my_pid": "succeeded", "closure": "succeeded"}
    assert results(run)["closure"] == str(os.getpid()) != results(run)["my_pid"]
    assert not psutil.pid_exists(int(results(run)["my_pid"]))


SCRIPT = """
import os
from headrace.client import Client
from headrace.dag_dsl import App
from headrace.dag_dsl.loading import collect
from headrace.worker import Worker

app = App("shop")
app.job(lambda: os.getppid(), name="top", isolation="process")
app.job("beans:parent", isolation="process")

def load(path):
    return lambda: os.getppid()

def main():
    inner = App("shop").job(lambda: 1, name="inner", isolation="process")
    with Worker([app, inner], loader=load), Client() as client:
        client.apply([collect(app, inner).source("script.py")])
        for name in ("top", "parent", "inner"):
            node = client.trigger(name, app="shop", wait=60).nodes[name]
            print(node.error or node.result == str(os.getpid()))
"""


@pytest.mark.parametrize("guard", ["if __name__ == '__main__': ", ""])
def test_a_scripts_jobs_are_imported_again_in_their_process(stage, tmp_path, guard):
    (tmp_path / "script.py").write_text(f"{SCRIPT}\n{guard}main()")
    env = stage.site.env | {"HEADRACE_NAMESPACE": stage.namespace}
    said = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=env, text=True)
    *importable, inner = said.splitlines()
    assert [("True" if guard else "if __name__ ==") in line for line in importable] == [True] * 2
    assert "Define it at the top level" in inner
