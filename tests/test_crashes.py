"""Servers and databases that die under load. Jobs keep a ledger apart from the engine."""

import random

import pytest

from tests.support.load import FLOWS, load
from tests.support.ports import Proxy, free_port
from tests.support.postgres import Cluster
from tests.support.site import Site, eventually, kill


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
