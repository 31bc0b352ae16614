"""The embedded worker: its ways of starting, its settings, its pools and what it reports."""

import asyncio
import signal
import subprocess
import sys
import threading
import urllib.request

import pytest

from headrace import local
from headrace.client import AsyncClient
from headrace.dag_dsl import App, DefinitionError, Secret, Shard, Workflow
from headrace.dag_dsl.errors import ConflictError, UnavailableError
from headrace.worker import WAIT_ALL, Worker
from headrace.worker.executor import RefusedError
from headrace.worker.settings import Settings
from tests.support.ports import free_port
from tests.support.site import EXAMPLES, TOKEN, eventually, results, states
from tests.support.stage import Gauge


def embed(stage, jobs, **options):
    options = {"url": stage.site.url, "token": TOKEN, "namespace": stage.namespace} | options
    return Worker(jobs, **options)


def test_importing_the_worker_loads_no_server_code():
    code = "import sys; from headrace.worker import Worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("headrace.")}
    assert ours == {"dag_dsl", "client", "worker"}
    assert not {"aiohttp.web", "asyncpg", "sqlite3", "networkx", "click", "dask"} & set(loaded)


async def test_async_jobs_run_on_the_applications_loop(stage):
    app, loop = App("shop"), asyncio.get_running_loop()

    @app.job
    async def where():
        return asyncio.get_running_loop() is loop

    stage.publish(app)
    client = AsyncClient(stage.site.url, token=TOKEN, namespace=stage.namespace)
    before = asyncio.all_tasks()
    async with client, embed(stage, app) as worker:
        assert worker.connected
        assert results(await client.trigger("where", app="shop", wait=60)) == {"where": "true"}
    assert not worker.connected
    assert stage.client.workers() == []
    assert asyncio.all_tasks() == before


def test_a_worker_starts_and_stops_from_sync_code_and_reports_itself(stage):
    app = App("shop")
    app.job(lambda: 1, name="one")
    stage.publish(app)
    worker = embed(stage, app, address="10.1.2.3", labels={"zone": "a"}, slots=3)
    handler, ids = signal.getsignal(signal.SIGTERM), set()
    for _ in range(2):
        worker.start()
        with pytest.raises(ConflictError):
            worker.start()
        assert stage.finish("one")[1].result == "1"
        (seen,) = stage.client.workers()
        assert (seen.id, seen.labels, seen.slots, seen.jobs) == (worker.id, ["zone=a"], 3, ["one"])
        assert seen.name.startswith("10.1.2.3:")
        ids.add(seen.id)
        worker.stop()
        worker.stop()
    assert (len(ids), stage.client.workers()) == (2, [])
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_worker_reports_the_processor_and_memory_in_use(site):
    site.serve("--lease", 3)
    with Worker("shop", url=site.url, token=TOKEN, namespace="default"):

        def is_busy():
            sum(range(10_000_000))
            return any(w.cpu > 0.25 and 0 < w.memory < 1 for w in site.client.workers())

        assert eventually(is_busy)


def test_a_failed_first_connection_blocks_the_start_only_if_asked(site, shared_site):
    where = {"url": site.url, "token": TOKEN, "namespace": "default"}
    stdout = sys.stdout
    with pytest.raises(UnavailableError, match="require_server=False"):
        Worker("shop", connect_timeout=0.3, **where).start()
    with pytest.raises(RefusedError, match="HEADRACE_TOKEN"):
        Worker("shop", url=shared_site.url, token="wrong").start()
    assert sys.stdout is stdout
    with Worker("shop", require_server=False, **where) as worker:
        assert not worker.connected
        site.serve()
        eventually(lambda: worker.connected)


def test_settings_come_from_arguments_then_variables(monkeypatch):
    variables = {"SLOTS": " 8 ", "LOGS": "Off", "SHUTDOWN": "WAIT_ALL", "POOL": "per-job"}
    for name, text in (variables | {"GRACE": "2.5", "LABELS": "b, a", "NAME": ""}).items():
        monkeypatch.setenv(f"HEADRACE_{name}", text)
    assert Settings.read({"slots": 4}) == Settings(
        slots=4, logs=False, shutdown=WAIT_ALL, pool="per_job", grace=2.5, labels=["a", "b"]
    )
    assert Settings.read({}).slots == 8
    monkeypatch.setenv("HEADRACE_APP", "shop")
    assert Worker().app == "shop"
    monkeypatch.setenv("HEADRACE_SUBTASKS", "maybe")
    with pytest.raises(DefinitionError, match="HEADRACE_SUBTASKS must be true or false"):
        Worker()


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        ("shop", {"slot": 1}, "Did you mean 'slots'"),
        ("shop", {"slots": 0}, "slots must be a whole number"),
        ("shop", {"shutdown": "now"}, "wait_running"),
        ("shop", {"url": "ftp://x"}, "http://HOST:PORT"),
        (print, {}, "Give a worker an App"),
        ([App("a"), App("b")], {}, "among a, b"),
        (App("shop"), {"app": "shpo"}, "Did you mean 'shop'"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix(jobs, options, message):
    with pytest.raises(DefinitionError, match=message):
        Worker(jobs, **options)


@pytest.mark.parametrize(("pool", "at_once"), [("shared", 2), ("per_job", 4)])
def test_a_pool_bounds_what_runs_at_once(stage, pool, at_once):
    app, gauge = App("shop"), Gauge()

    def held(ctx):
        with gauge(ctx.node):
            stage.gate.wait()

    for name in "ab":
        app.job(held, name=name, concurrency=None)
    stage.publish(app)
    with embed(stage, app, pool=pool, pool_size=2, slots=10):
        *runs, doomed = (stage.client.trigger(name, app="shop") for name in "aaabbba")
        gauge.reaches(at_once)
        eventually(lambda: stage.busy() == 7)
        stage.client.cancel(doomed.id)
        eventually(lambda: stage.busy() == 6)
        stage.gate.set()
        assert {stage.ended(run)[0].state for run in runs} == {"succeeded"}
    assert (gauge.peak[None], gauge.total[None]) == (at_once, 6)


def test_waiting_for_the_pool_spends_no_timeout(stage):
    app = App("shop")
    app.job(lambda: stage.gate.wait(), name="hog")
    app.job(lambda: None, name="hurried", timeout=1)
    stage.publish(app)
    with embed(stage, app, pool_size=1, slots=2):
        _, hurried = (stage.client.trigger(name, app="shop") for name in ("hog", "hurried"))
        waiting = stage.client.run(hurried.id, wait=1.3).nodes["hurried"].waiting
        stage.gate.set()
        assert (waiting.reason, stage.ended(hurried)[0].state) == ("no_slot", "succeeded")


def test_a_custom_loader_finds_the_jobs_that_paths_name(stage):
    app, beans = App("shop"), {"beans:greeter": lambda ctx: f"hello {ctx.node}"}
    app.job("beans:greeter")
    app.job("beans:absent")
    stage.publish(app)
    with embed(stage, "shop", loader=beans.__getitem__):
        assert stage.finish("greeter")[1].result == "hello greeter"
        assert stage.finish("absent")[1].error == "KeyError: 'beans:absent'"


def test_an_embedded_worker_runs_the_servers_scripts_only_if_allowed(stage):
    published, own = App("shop"), App("shop")
    published.script("known", "echo theirs")
    published.script("foreign", 'echo "$1"', mode=Shard(["a", "b"]))
    own.script("known", "echo ours")
    stage.publish(published)
    with embed(stage, own):
        assert stage.finish("known")[1].result == "ours"
        foreign = stage.client.trigger("foreign", app="shop")
        assert stage.client.run(foreign.id).nodes["foreign"].waiting.reason == "no_worker"
    with embed(stage, own, allow_scripts=True):
        assert stage.finish("known")[1].result == "theirs"
        assert stage.ended(foreign)[0].state == "succeeded"


def test_a_timed_out_thread_is_told_and_its_retry_waits_for_it(stage):
    app, told, attempts = App("shop"), threading.Event(), []

    @app.job(timeout=0.5, retries=1, retry_interval=0)
    def slow(ctx):
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            eventually(lambda: ctx.cancelled)
            told.set()
            stage.gate.wait()

    stage.publish(app)
    with embed(stage, app):
        run = stage.client.trigger("slow", app="shop")
        assert told.wait(60)
        assert states(stage.client.run(run.id, wait=0.2)) == {"slow": "retrying"}
        assert attempts == [1]
        stage.gate.set()
        assert stage.ended(run)[0].state == "succeeded"


def test_params_are_expanded_only_when_read(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "open-sesame")
    app = App("shop")

    @app.job(params="${node} of ${shardingCount}")
    def reads(ctx):
        return [ctx.params, ctx.raw_params, len(ctx.secret("SHOP_KEY"))]

    @app.job(params=Secret("NO_SUCH_SECRET"))
    def ignores():
        return "fine"

    assert results(local.run(Workflow("flow", reads >> ignores))) == {
        "reads": '["reads of 1","${node} of ${shardingCount}",11]',
        "ignores": "fine",
    }


def test_in_a_test_an_executors_job_needs_a_stub_and_a_script_can_have_one():
    app = App("shop")
    flow = Workflow("flow", app.xxl("legacy") >> app.script("risky", "exit 1"))
    with pytest.raises(DefinitionError, match="stubs="):
        local.run(flow)
    assert results(local.run(flow, stubs={"legacy": 1, "risky": 2})) == {
        "legacy": "1",
        "risky": "2",
    }


def test_serve_starts_no_worker_for_an_app_of_executors_or_for_the_embedding_examples(site):
    site.write(
        "flows.py",
        """
        from headrace.dag_dsl import App
        old, new = App("old"), App("new")
        old.xxl("legacy")
        new.script("hello", "echo hi")
        """,
    )
    for example in (EXAMPLES / "embedding").glob("*.py"):
        site.write(example.name, example.read_text("utf-8"))
    site.serve(site.flows)
    assert results(site.client.trigger("hello", app="new", wait=60)) == {"hello": "hi"}
    (worker,) = site.client.workers()
    assert (worker.app, sorted(worker.kinds)) == ("new", ["http", "path", "script"])
    assert sum("headrace.worker.supervised" in p.cmdline() for p in site.processes()) == 1
    assert "ERROR" not in site.log()


def test_the_embedding_examples_work(stage):
    env, port = stage.site.env | {"HEADRACE_NAMESPACE": stage.namespace}, free_port()
    script, web_app = (EXAMPLES / "embedding" / name for name in ("plain_script.py", "web_app.py"))
    assert "The bill is 8" in subprocess.check_output([sys.executable, script], env=env, text=True)
    command = [sys.executable, "-u", web_app, str(port)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as web:
        try:
            assert b"Running on" in web.stdout.readline()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"http://127.0.0.1:{port}/hello").close()
            run = stage.client.trigger("flush_visits", app="website", wait=60)
            assert results(run) == {"flush_visits": "1"}
        finally:
            web.terminate()
    assert (web.returncode, stage.client.workers()) == (0, [])


def setter(app, name, **values):
    return app.job(lambda ctx: ctx.set_input(**values), name=name)


def test_input_that_a_job_sets_reaches_only_the_nodes_after_it():
    app = App("shop")
    show = app.job(lambda ctx: ctx.input, name="show")
    first, second = setter(app, "first", day=1, kept=None), setter(app, "second", day=2)
    chains = first >> second >> show, first >> show, show.named("a") >> show.named("aside")
    seen = results(local.run(Workflow("flow", *chains, input={"day": 0})))
    assert (seen["show"], seen["aside"]) == ('{"day":2,"kept":null}', '{"day":0}')


@pytest.mark.parametrize(("other", "state"), [(1, "succeeded"), (2, "failed"), (True, "failed")])
def test_parallel_parents_must_agree_on_the_input_that_they_set(other, state):
    app = App("shop")
    parents = [setter(app, "left", day=1), setter(app, "right", day=other)]
    node = local.run(Workflow("flow", parents >> setter(app, "join"))).nodes["join"]
    assert node.state == state
    assert state == "succeeded" or all(word in node.error for word in ("left", "right", "'day'"))


def test_a_failed_attempt_sets_no_input():
    app = App("shop")

    @app.job(retries=1, retry_interval=0)
    def flaky(ctx):
        if ctx.attempt == 1:
            ctx.set_input(stale=True)
            raise OSError

    show = app.job(lambda ctx: ctx.input, name="show")
    assert results(local.run(Workflow("flow", flaky >> show)))["show"] == "{}"
