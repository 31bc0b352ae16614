"""The page of one run, and the parts that it loads."""

from aiohttp import web

from headrace.client.wire import resources as wire
from headrace.dag_dsl.errors import NotFoundError

from ...http.routing import DIAGRAMS, Call
from ...operations.common import parse_id
from ...operations.subtasks import STATES
from .. import offers
from ..feeds import Feeds, head_of
from ..page import Pages
from ..rendering import render
from ..streams import stream

pages = Pages()

#: All that the page keeps in its address.
_VIEW = ("tab", "node", "group", "open", "find", "state", "search", "cursor", "subtask")
_SUBTASKS = 10
_PARENTS = 50
_ATTEMPTS = 20


@pages.at("/runs/{id}", takes=_VIEW)
async def show_run(call: Call) -> web.Response:
    run = await _run(call)
    return render(call, "run.html", run=run, head=head_of(run), offers=offers.for_run(run))


@pages.at("/runs/{id}/feed")
async def follow_run(call: Call) -> web.StreamResponse:
    namespace, run_id = call.namespace, parse_id("run", call.path["id"])
    return await stream(call, Feeds.of(namespace).follow(namespace, run_id))


@pages.at("/runs/{id}/panel", takes=_VIEW)
async def show_node(call: Call) -> web.Response:
    namespace, run, name = call.namespace, await _run(call), call.query.get("node", "")
    plan = await namespace.driver.plan(run.version)
    step = plan.steps[plan.position(name)]
    node, subtasks = run.nodes[name], None
    if node.subtasks:
        asked = {key: call.query.get(key) for key in ("state", "search", "cursor")}
        subtasks = await namespace.subtasks.page(run.id, name, **asked, limit=_SUBTASKS)
    since = str(max(0, node.attempts - _ATTEMPTS))
    earlier = await namespace.runs.attempts(run.id, name, cursor=since, limit=_ATTEMPTS)
    return render(
        call,
        "run_panel.html",
        run=run,
        step=step,
        node=node,
        offers=offers.for_node(run, plan, name),
        parents=[plan.steps[parent].name for parent in step.parents[:_PARENTS]],
        earlier=earlier.items[::-1],
        subtasks=subtasks,
        subtask_states=STATES,
    )


@pages.at("/console/outlines/{version}", takes=("open",))
async def outline(call: Call) -> web.Response:
    """A version's graph as static/graph.js draws it."""
    version = call.path["version"]
    plan = await call.namespace.driver.plan(version) if version.isalnum() else None
    if plan is None or plan.error:
        raise NotFoundError(f"There is no version {version[:80]!r} that can be drawn.")
    asked = call.query.get("open", "").split(",")
    unfolded = {int(each) for each in asked if each.isdecimal() and len(each) < 9}
    body = await call.request.app[DIAGRAMS].outline(version, plan.spec, unfolded)
    return web.json_response(body=body)


async def _run(call: Call) -> wire.Run:
    namespace, run_id = call.namespace, call.path["id"]
    known = Feeds.of(namespace).latest(parse_id("run", run_id))
    return known or await namespace.runs.get(run_id)
