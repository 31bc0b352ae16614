"""Several servers on one PostgreSQL database."""

import signal
from collections import Counter
from contextlib import ExitStack

import pytest

from headrace.client import Client
from tests.support.load import FLOWS, RESULTS, load
from tests.support.site import Site, eventually, kill, results

QUICK = {"HEADRACE_TAKEOVER": "2"}
TICKER = """
    from headrace.dag_dsl import App, FixedRate
    often = FixedRate(0.05, missed="all")
    tick = App("clock").job(lambda: 1, name="tick", concurrency=None, schedule=often)
"""


@pytest.fixture
def sites(cluster, tmp_path):
    """Three sites on one database. The first one's client and workers know every server."""
    url = cluster.new_database()
    with ExitStack() as stack:
        made = [stack.enter_context(Site(tmp_path / name, url)) for name in "abc"]
        made[0].write("flows.py", FLOWS)
        made[0].reach_through(site.url for site in made)
        yield made


def owners(site):
    query = "SELECT name, url FROM hr_namespaces n JOIN hr_servers s ON s.id = n.owner"
    return dict(map(tuple, site.sql(query)))


def test_any_server_answers_and_a_healthy_owner_keeps_its_only_namespace(sites):
    first, second, _ = sites
    first.serve()
    (epoch,) = first.sql("SELECT epoch FROM hr_namespaces")
    # It has a token of its own, and its files and workers go through it to the owner.
    second.serve(first.flows, env={"HEADRACE_TOKEN": "another"})
    with Client(second.url, token="another") as client:
        eventually(client.workers)
        run = client.trigger("flow", input={"n": 1}, wait=60)
        assert results(run) == RESULTS
        assert first.client.run(run.id) == run
        assert b"<svg" in client.diagram(run.id)
    assert second.http("GET", "/api/v1/runs/1").json["detail"] == "There is no run 1."
    assert second.http("GET", "/api/v1/runs", token="wrong").status == 401
    assert (owners(first), first.sql("SELECT epoch FROM hr_namespaces")) == (
        {"default": first.url},
        [epoch],
    )


def test_servers_share_the_namespaces(sites):
    first = sites[0]
    first.serve()
    for name in ("north", "south", "east", "west", "centre"):
        assert first.http("POST", "/api/v1/namespaces", {"name": name}).status == 201
    for site in sites[1:]:
        site.serve()
    eventually(lambda: Counter(owners(first).values()) == {site.url: 2 for site in sites})
    assert owners(first)["default"] == first.url
    for site in sites:
        assert {
            site.http("GET", f"/api/v1/runs?namespace={name}").status for name in owners(first)
        } == {200}


def test_deaths_and_a_rolling_restart_under_load_lose_and_repeat_nothing(sites):
    first = sites[0]
    first.write("ticker.py", TICKER)
    servers = {site.url: site.serve(env=QUICK) for site in sites}
    first.apply()
    first.worker("shop")
    held = first.client.trigger("slow")
    with load(first) as acknowledged:
        for end in (signal.SIGKILL, signal.SIGTERM, signal.SIGTERM, signal.SIGKILL):
            goal = len(acknowledged) + 30
            eventually(lambda: len(acknowledged) > goal)  # noqa: B023
            victim = eventually(lambda: owners(first).get("default"))
            servers[victim].send_signal(end)
            servers[victim].wait()
            eventually(lambda: owners(first).get("default") not in (None, victim))  # noqa: B023
            servers[victim] = next(site for site in sites if site.url == victim).serve(env=QUICK)
        first.open_gate()
        assert first.client.wait(held.id).nodes["held"].attempts == 1
    ticks = sorted(row[0] for row in first.sql("SELECT tick FROM hr_runs WHERE tick IS NOT NULL"))
    assert ticks == list(range(ticks[0], ticks[-1] + 1, 50_000))


def test_a_frozen_owner_writes_nothing_when_it_wakes_and_then_passes_requests_on(sites):
    first, second, _ = sites
    frozen = first.serve(env=QUICK)
    second.serve(env=QUICK)
    first.apply()
    first.worker("shop", "--url", second.url)
    held = first.client.trigger("slow")
    eventually(first.ledger)
    frozen.send_signal(signal.SIGSTOP)
    # This is passed on to the frozen owner at first, and answered by its successor.
    assert second.client.run(held.id).state == "running"
    assert owners(first) == {"default": second.url}
    first.open_gate()
    assert second.client.wait(held.id).state == "succeeded"
    frozen.send_signal(signal.SIGCONT)
    assert first.http("GET", f"/api/v1/runs/{held.id}").json["state"] == "succeeded"
    assert results(first.client.trigger("flow", input={"n": 1}, wait=60)) == RESULTS
    assert set(Counter(entry[:2] for entry in first.ledger()).values()) == {1}
    assert owners(first) == {"default": second.url}


def test_a_server_that_restarts_on_its_port_does_not_wait_out_its_own_lease(sites):
    first = sites[0]
    kill(first.serve(env={"HEADRACE_TAKEOVER": "3600"}))
    first.serve()
    assert first.client.runs().items == []
