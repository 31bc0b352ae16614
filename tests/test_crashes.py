"""Servers and databases that die under load. Jobs keep a ledger apart from the engine."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from headrace.dag_dsl.errors import UnavailableError
from tests.support.ports import Proxy, free_port
from tests.support.postgres import Cluster
from tests.support.site import Site, eventually, kill, results

FLOWS = """
    import asyncio, random
    import kit
    from headrace.dag_dsl import App, Workflow

    app = App("shop")

    @app.job
    def plain(ctx):
        kit.note(ctx)
        return 1 + sum(up.value for up in ctx.upstream)

    @app.job
    async def waits(ctx):
        kit.note(ctx)
        await asyncio.sleep(random.Random(ctx.input["n"]).choice([0, 0, 0.01, 0.1]))
        return 1 + sum(up.value for up in ctx.upstream)

    @app.job
    def held(ctx):
        kit.note(ctx)
        kit.gate()
        return 1

    middle = [waits.named("left"), waits.named("right"), plain.named("centre")]
    flow = Workflow("flow", plain.named("first") >> middle >> plain.named("last"), concurrency=20)
    slow = Workflow("slow", held >> plain)
"""
RESULTS = {"first": "1", "left": "2", "right": "2", "centre": "2", "last": "7"}


@contextmanager
def load(site):
    """Keeps triggering, and at the end checks every run against the ledger."""
    stop, numbers, acknowledged = threading.Event(), itertools.count(), []

    def trigger(number):
        try:
            key, wait = str(number), 0 if number % 5 else 60
            run = site.client.trigger("flow", input={"n": number}, idempotency_key=key, wait=wait)
        except UnavailableError:
            threading.Event().wait(0.05)
            return False
        acknowledged.append(run.id)
        return True

    def caller():
        while not stop.is_set():
            number = next(numbers)
            eventually(lambda: trigger(number))  # noqa: B023

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(caller) for _ in range(4)]
        try:
            yield
        finally:
            stop.set()
        for each in callers:
            each.result()
        runs = list(pool.map(site.client.wait, acknowledged))
    assert [run for run in runs if results(run) != RESULTS] == []
    assert {node.attempts for run in runs for node in run.nodes.values()} == {1}
    ran = Counter((entry.run_id, entry.node) for entry in site.ledger())
    assert ran == Counter(itertools.product(acknowledged, RESULTS))
    assert not any(worker.busy for worker in site.client.workers())
    assert "Traceback" not in site.log()


def moments(site, seed, count):
    """Yields `count` times, each after a seeded amount of further work."""
    chance = random.Random(seed)
    for _ in range(count):
        goal = len(site.ledger()) + chance.randint(1, 150)
        eventually(lambda: len(site.ledger()) >= goal)  # noqa: B023
        yield


def with_workers(site, count):
    site.write("flows.py", FLOWS)
    server = site.serve()
    site.apply()
    for _ in range(count):
        site.worker("shop")
    return server


def test_killing_the_server_under_load_loses_no_run_and_repeats_no_node(each_site):
    server = with_workers(each_site, 2)
    with load(each_site):
        for _ in moments(each_site, seed=1, count=5):
            kill(server)
            server = each_site.serve()


def test_killing_a_server_that_hosts_its_workers_loses_and_repeats_nothing(each_site):
    each_site.write("flows.py", FLOWS)
    server = each_site.serve(each_site.flows)
    with load(each_site):
        for _ in moments(each_site, seed=2, count=3):
            kill(server)
            server = each_site.serve(each_site.flows)
    # The orphans leave once they have handed over: a server, a worker and its pulse remain.
    eventually(lambda: len(each_site.processes()) == 3)


def test_restarting_postgres_under_load_fails_nothing(cluster, tmp_path):
    # A cluster of its own, since other tests' servers are connected to the shared one.
    with Cluster() as own, Site(tmp_path, own.url) as site:
        server = with_workers(site, 1)
        with load(site):
            for _ in moments(site, seed=3, count=2):
                own.stop()
                assert site.http("POST", "/api/v1/workflows/slow/runs").status == 503
                assert site.http("GET", "/healthz").status == 503
                assert site.http("GET", "/api/v1/runs").status == 503
                own.start()
        assert server.poll() is None


def test_a_commit_whose_answer_is_lost_repeats_nothing(cluster, tmp_path):
    url = cluster.new_database()
    with Proxy(cluster.port) as proxy:
        through = url.replace(f":{cluster.port}/", f":{proxy.port}/")
        with Site(tmp_path, through) as site:
            with_workers(site, 1)
            with load(site):
                for _ in moments(site, seed=4, count=100):
                    # A read of one row ends the same way, so not every cut hits a commit.
                    proxy.swallow("down", b"SELECT 1\x00")
                    assert proxy.swallowed.wait(60)
                    proxy.cut()
                    if site.log().count("Reloaded from the database") >= 3:
                        break
            assert "Reloaded from the database" in site.log()


@pytest.mark.parametrize("moved", [False, True], ids=["same port", "another port"])
def test_an_orphaned_worker_hands_its_result_to_the_next_server(site, moved):
    site.write("flows.py", FLOWS)
    server = site.serve(site.flows)
    run = site.client.trigger("slow")
    eventually(site.ledger)
    kill(server)
    site.open_gate()
    if moved:
        site.url = f"http://127.0.0.1:{free_port()}"
    site.serve(site.flows, "--port", site.url.rpartition(":")[2])
    ended = site.http("GET", f"/api/v1/runs/{run.id}?wait=60").json
    assert (ended["state"], ended["reason"]) == ("succeeded", None)
    assert [entry.node for entry in site.ledger()] == ["held", "plain"]


def test_a_worker_that_died_while_the_server_was_down_is_lost_after_the_restart(site):
    site.write("flows.py", FLOWS)
    server = site.serve(site.flows)
    run = site.client.trigger("slow")
    eventually(site.ledger)
    kill(server)
    site.kill_all()
    site.serve("--lease", 0.5)
    assert "no heartbeat" in site.client.wait(run.id).reason


def test_a_second_server_on_the_same_home_or_port_is_refused(site):
    site.serve()
    same_home, same_port = site.cli("serve", "--port", 0), site.cli("serve", "--home", "other")
    assert (same_home.returncode, same_port.returncode) == (1, 1)
    assert "Another Headrace server" in same_home.stderr
    assert "--port" in same_port.stderr
    assert (site.home / "url").read_text().strip() == site.url
    assert site.client.apply([]).errors == {}


def test_a_second_server_on_one_postgres_database_fences_the_first(cluster, tmp_path):
    url = cluster.new_database()
    with Site(tmp_path / "a", url) as first, Site(tmp_path / "b", url) as second:
        first.write("flows.py", FLOWS)
        old = first.serve()
        first.apply()
        first.worker("shop", "--url", f"{first.url},{second.url}")
        run = first.client.trigger("slow")
        eventually(first.ledger)
        second.serve()
        with pytest.raises(UnavailableError):
            first.client.trigger("slow")
        assert old.wait() == 1
        assert "Another server has taken over" in first.log()
        first.open_gate()
        assert second.client.wait(run.id).state == "succeeded"
        assert [each.id for each in second.client.runs().items] == [run.id]
        assert len(first.ledger()) == 2
