"""What the run page and the overview are built from, without a browser."""

import re
import time
from datetime import datetime

import pytest

from benchmarks.workloads.console import store_runs
from headrace.api.operations.overview import MAX_RUNS
from headrace.dag_dsl import App, Cron, Workflow, approval, delay
from tests.support.site import node_in

VERBS = {"approve", "reject", "rerun", "succeed", "skip", "kill", "hold", "release"}


def page(stage, path):
    joint = "&" if "?" in path else "?"
    return stage.site.http("GET", f"{path}{joint}namespace={stage.namespace}")


@pytest.mark.parametrize("then", [None, "pause", "cancel"])
def test_a_panel_offers_just_the_operations_that_the_engine_accepts(stage, then):
    app = App("shop")

    @app.job
    def work(ctx):
        if ctx.node == "running":
            stage.gate.wait()
        assert ctx.node not in ("failed", "retrying")

    top, absent = work.named("succeeded"), App("nobody").remote("absent")
    chains = [
        work.named("above_running") >> work.named("running") >> work.named("pending"),
        work.named("failed") >> work.named("upstream_failed"),
        top >> [approval("gate"), delay("delay", 600)],
        top >> work.named("retrying", retries=1, retry_interval=600),
        top >> [absent.named(name) for name in ("queued", "held", "skipped")],
    ]
    stage.host(app, Workflow("flow", *chains, concurrency=None), slots=500)

    def prepared():
        run = stage.client.trigger("flow")
        for state in ("running", "upstream_failed", "retrying", "queued"):
            node_in(stage.client, run.id, state, state)
        stage.client.hold_node(run.id, "held")
        stage.client.skip_node(run.id, "skipped")
        return getattr(stage.client, then)(run.id) if then else run

    run = prepared()
    for name in run.nodes:
        html = page(stage, f"/runs/{run.id}/panel?node={name}").body.decode()
        offered = set(re.findall(rf"/nodes/{name}/(\w+)", html))
        # Holding what is held is accepted, and does nothing.
        for verb in VERBS - offered - ({"hold"} if name == "held" else set()):
            assert stage.http("POST", f"/runs/{run.id}/nodes/{name}/{verb}").status == 409, (
                name,
                verb,
            )
        for verb in offered:
            path = f"/runs/{prepared().id}/nodes/{name}/{verb}"
            assert stage.http("POST", path).status == 200, (name, verb)


def test_like_nodes_fold_by_name_or_by_job_but_never_across_layers(stage):
    app = App("shop")
    step, export = app.remote("step"), app.remote("export")
    chain = step.named("n0")
    for n in range(1, 12):
        chain >>= step.named(f"n{n}")
    regions = [export.named(name) for name in "abcdefghij"]
    few = [app.remote("few").named(f"few{n}") for n in range(9)]
    numbered = [step.named(f"day-{n}-x") for n in range(10)]
    stage.publish(Workflow("flow", chain >> regions >> few >> numbered))
    version = stage.client.trigger("flow").version
    outline = page(stage, f"/console/outlines/{version}").json
    assert [(each["label"], len(each["members"])) for each in outline["groups"]] == [
        ("day-*", 10),
        ("export", 10),
    ]
    assert len(outline["layout"]["places"]) == 12 + 1 + 9 + 1
    assert len(outline["layout"]["edges"]) == 11 + 1 + 9 + 9
    assert len(page(stage, f"/console/outlines/{version}?open=1,x,99").json["cards"]) == 32
    for path in ("/console/outlines/none", "/runs/1/feed", "/runs/x/panel"):
        assert page(stage, path).status == 404


def test_the_overview_shows_what_needs_attention(stage):
    app = App("shop")

    @app.job
    def work(ctx):
        assert ctx.input.get("ok")

    two = work >> work.named("more")
    flows = [Workflow(name, two) for name in ("mended", "broken")]
    flows += [
        Workflow(f"in_{year}", two, schedule=Cron(f"0 0 0 1 1 ? {year}")) for year in (2091, 2090)
    ]
    stage.host(app, *flows, Workflow("asks", approval("sign") >> work))
    for name, ok in [("mended", False), ("broken", True), ("mended", True), ("broken", False)]:
        last = stage.client.trigger(name, input={"ok": ok}, wait=60)
    asking = [stage.client.trigger("asks") for _ in range(3)]
    found = stage.http("GET", "/overview").json
    assert [found[key] for key in ("running", "queued", "awaiting_approval", "workers")] == [
        1,
        2,
        1,
        1,
    ]
    assert [run["id"] for run in found["failing"]] == [last.id]
    assert [(each["run"]["id"], each["node"]) for each in found["approvals"]] == [
        (asking[0].id, "sign")
    ]
    assert [each["name"] for each in found["due"]] == ["in_2090", "in_2091"]
    buckets = found["activity"]["buckets"]
    assert [sum(each[key] for each in buckets) for key in ("succeeded", "failed", "other")] == [
        2,
        2,
        3,
    ]
    assert found["activity"]["cut_at"] is None
    assert "hours must be" in stage.http("GET", "/overview?hours=0").json["detail"]


def test_charts_of_more_runs_than_are_counted_say_where_they_begin(each_site):
    each_site.write(
        "flow.py", "from headrace.dag_dsl import *\njob = App('a').job(lambda: 1, name='j')"
    )
    each_site.serve()
    each_site.apply()
    run = each_site.client.cancel(each_site.client.trigger("j", app="a").id)
    store_runs(each_site, run.id, 2 * MAX_RUNS)
    activity = each_site.http("GET", "/api/v1/overview").json["activity"]
    counted = sum(
        each[key] for each in activity["buckets"] for key in ("succeeded", "failed", "other")
    )
    assert counted == MAX_RUNS
    assert time.time() - 86_400 < datetime.fromisoformat(activity["cut_at"]).timestamp()
    assert b"count only the latest runs" in each_site.http("GET", "/").body
