"""The REST API. A handler's docstring is its summary in the OpenAPI document."""

from aiohttp import web

from headrace.client.wire import resources as wire
from headrace.dag_dsl.errors import DefinitionError, NotFoundError
from headrace.dag_dsl.spec import Key
from headrace.engine.plan import Plan

from ..diagram import FORMATS
from .routing import DIAGRAMS, Call, Routes

routes = Routes()

MAX_APPLY_BYTES = 256 * 1024 * 1024
_PAGING = ("cursor", "limit")
_IMAGES = tuple(FORMATS.values())


def _of_definitions(suffix: str = "") -> tuple[str, str]:
    return f"/workflows/{{name}}{suffix}", f"/jobs/{{app}}/{{name}}{suffix}"


@routes.add("POST", "/apply", answer=wire.Applied, body=wire.Apply, max_body=MAX_APPLY_BYTES)
async def apply(call: Call) -> wire.Applied:
    """Publish what files define, in one commit."""
    body = await call.body(wire.Apply)
    return await (await call.new_or_old_namespace()).definitions.apply(body.sources, body.root)


@routes.add("GET", "/load-errors", answer=wire.Page[wire.LoadError])
async def list_load_errors(call: Call) -> wire.Page[wire.LoadError]:
    """List the files that failed to load."""
    return await call.namespace.definitions.load_errors()


@routes.add("GET", "/workflows", "/jobs", answer=wire.Page[wire.Definition], takes=_PAGING)
async def list_definitions(call: Call) -> wire.Page[wire.Definition]:
    """List the definitions in order of name."""
    jobs = call.route.path.endswith("/jobs")
    return await call.namespace.definitions.page(jobs=jobs, **call.paging)


@routes.add("GET", *_of_definitions(), answer=wire.DefinitionDetail)
async def get_definition(call: Call) -> wire.DefinitionDetail:
    """Show a definition's current version."""
    return await call.namespace.definitions.get(call.key)


@routes.add("GET", *_of_definitions("/diagram.{format}"), answer=_IMAGES)
async def draw_definition(call: Call) -> web.Response:
    """Draw a definition's graph."""
    driver = call.namespace.driver
    return await _draw(
        call, await driver.durable(lambda: driver.engine.catalog.find(call.key).plan)
    )


@routes.add(
    "POST",
    *_of_definitions("/runs"),
    answer=wire.Run,
    status=201,
    body=wire.Trigger,
    takes=("wait", "Idempotency-Key"),
)
async def trigger(call: Call) -> wire.Run:
    """Start a run. The answer comes once the run is durable."""
    body = await call.body(wire.Trigger)
    return await call.namespace.runs.trigger(
        call.key,
        input=body.input,
        data_time=body.data_time,
        token=call.request.headers.get("Idempotency-Key"),
        wait=call.wait,
    )


@routes.add(
    "GET",
    "/runs",
    answer=wire.Page[wire.RunSummary],
    takes=("workflow", "app", "job", "state", *_PAGING),
)
async def list_runs(call: Call) -> wire.Page[wire.RunSummary]:
    """List runs, newest first."""
    workflow, app, job = (call.query.get(name, "") for name in ("workflow", "app", "job"))
    if bool(app) != bool(job) or (workflow and job):
        raise DefinitionError("Filter by workflow=, or by app= and job= together.")
    key = Key(app, workflow or job) if workflow or job else None
    return await call.namespace.runs.page(key=key, state=call.query.get("state"), **call.paging)


@routes.add("GET", "/runs/{id}", answer=wire.Run, takes=("wait",))
async def get_run(call: Call) -> wire.Run:
    """Show a run with its nodes."""
    return await call.namespace.runs.get(call.path["id"], wait=call.wait)


@routes.add("POST", "/runs/{id}/cancel", answer=wire.Run)
async def cancel_run(call: Call) -> wire.Run:
    """End a run now and stop its attempts."""
    return await call.namespace.runs.cancel(call.path["id"])


@routes.add(
    "GET", "/runs/{id}/nodes/{node}/attempts", answer=wire.Page[wire.Attempt], takes=_PAGING
)
async def list_attempts(call: Call) -> wire.Page[wire.Attempt]:
    """List a node's attempts before its latest, oldest first."""
    return await call.namespace.runs.attempts(call.path["id"], call.path["node"], **call.paging)


@routes.add("GET", "/runs/{id}/diagram.{format}", answer=_IMAGES)
async def draw_run(call: Call) -> web.Response:
    """Draw a run's graph, coloured by state."""
    run = await call.namespace.runs.get(call.path["id"])
    return await _draw(call, await call.namespace.driver.plan(run.version), run)


@routes.add("GET", "/workers", answer=wire.Page[wire.Worker])
async def list_workers(call: Call) -> wire.Page[wire.Worker]:
    """List the live workers."""
    return call.namespace.definitions.workers()


async def _draw(call: Call, plan: Plan, run: wire.Run | None = None) -> web.Response:
    kind = call.path["format"].lower()
    if kind not in FORMATS:
        raise NotFoundError(f"There is no diagram.{kind[:20]}. Ask for {', '.join(FORMATS)}.")
    response = web.Response(
        body=await call.request.app[DIAGRAMS].render(kind, plan.version, plan.spec, run),
        content_type=FORMATS[kind],
        charset=None if kind == "png" else "utf-8",
        headers={"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"},
    )
    if kind != "png":
        response.enable_compression()
    return response
