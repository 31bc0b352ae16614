"""The page on the worker protocol says all that the wire types do, and its agent is sound."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from headrace.client.wire import protocol, resources
from headrace.dag_dsl import App, Workflow
from headrace.dag_dsl.loading import collect
from headrace.dag_dsl.mode_spec import ModeSpec
from tests.support.site import eventually, kill, node_in

PAGE = (Path(__file__).resolve().parents[1] / "docs/worker-protocol.md").read_text("utf-8")

JOBS = """
async def add(params, upstream):
    return int(params or 0) + sum(upstream)

async def wait(params, upstream):
    with open("starts", "a") as file:
        file.write(params)
    while not os.path.exists(params):
        await asyncio.sleep(0.02)
    return params

asyncio.run(agent({"add": add, "wait": wait}))
"""


def documented(heading):
    """For each row of the section's tables, its fields in order and whether each is optional."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", section, re.MULTILINE)
    return {name: re.findall(r"`(\w+)`(\??)", fields) for name, fields in rows}


def declared(kind):
    in_array = kind.__struct_config__.array_like
    return [
        (field.encode_name, "?" if in_array and not field.required else "")
        for field in msgspec.structs.fields(kind)
    ]


@pytest.mark.parametrize(
    ("heading", "items"),
    [("From the worker", protocol.FromWorker), ("From the server", protocol.FromServer)],
    ids=["worker", "server"],
)
def test_the_page_has_every_item_with_its_fields_in_order(heading, items):
    kinds = get_args(items)
    assert documented(heading) == {kind.__struct_config__.tag: declared(kind) for kind in kinds}


def test_the_page_has_the_values_inside_items():
    own = [
        kind
        for kind in vars(protocol).values()
        if isinstance(kind, type)
        and kind.__module__ == protocol.__name__
        and not issubclass(kind, protocol.Item)
    ]
    expected = {kind.__name__: declared(kind) for kind in (*own, ModeSpec)}
    assert documented("Values inside items") == expected


def test_the_page_has_the_version_and_the_heartbeat():
    assert f"This is version {protocol.VERSION} " in PAGE
    [row] = re.findall(r"^\| `POST /api/v1/workers/heartbeat` \|(.*)", PAGE, re.MULTILINE)
    fields = {*resources.Heartbeat.__struct_fields__, *resources.Lease.__struct_fields__}
    assert set(re.findall(r"`(\w+)`", row)) == fields


def test_the_pages_agent_takes_pages_stops_and_a_crash_of_the_server(site):
    tiny = App("tiny")
    add, wait = (tiny.job(name=name)(lambda: None) for name in ("add", "wait"))
    wide = Workflow("wide", [add.named(f"n{n}", params="1") for n in range(250)] >> add)
    held = Workflow("held", wait.named("a", params="a") >> add)
    late = Workflow("late", wait.named("c", params="c", timeout=0.2) >> add)
    server = site.serve()
    site.client.apply([collect([wide, held, late]).source("tiny.py")])
    source = re.search(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]
    agent = subprocess.Popen([sys.executable, "-c", source + JOBS], cwd=site.folder, env=site.env)
    try:
        assert site.client.wait(site.client.trigger("wide").id).nodes["add"].result == "250"
        assert "Timed out" in site.client.wait(site.client.trigger("late").id).nodes["c"].error
        eventually(lambda: not site.client.workers()[0].busy)
        run = site.client.trigger("held")
        eventually(lambda: "a" in (site.folder / "starts").read_text())
        kill(server)
        site.open_gate("a")
        site.serve()
        assert node_in(site.client, run.id, "a", "succeeded", 1).result == "a"
        assert (site.folder / "starts").read_text() == "ca"
    finally:
        kill(agent)
