"""The routes for workflows and jobs."""

from headrace.client.wire import resources as wire
from headrace.dag_dsl.schedule_spec import CalendarSpec

from .routing import Call, Routes

routes = Routes()

MAX_APPLY_BYTES = 256 * 1024 * 1024
_PAGING = ("cursor", "limit")


def of_definitions(suffix: str = "") -> tuple[str, str]:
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


@routes.add("GET", *of_definitions(), answer=wire.DefinitionDetail)
async def get_definition(call: Call) -> wire.DefinitionDetail:
    """Show a definition's current version."""
    return await call.namespace.definitions.get(call.key)


@routes.add("POST", *of_definitions("/enable"), answer=wire.DefinitionDetail)
async def enable(call: Call) -> wire.DefinitionDetail:
    """Let its schedule and events start runs, from the next tick on."""
    return await call.namespace.definitions.switch(call.key, enabled=True)


@routes.add("POST", *of_definitions("/disable"), answer=wire.DefinitionDetail)
async def disable(call: Call) -> wire.DefinitionDetail:
    """Stop its schedule and events from starting runs. It can still be run by hand."""
    return await call.namespace.definitions.switch(call.key, enabled=False)


@routes.add("GET", "/calendars", answer=wire.Page[CalendarSpec])
async def list_calendars(call: Call) -> wire.Page[CalendarSpec]:
    """List the calendars that schedules have published."""
    return await call.namespace.definitions.calendars()
