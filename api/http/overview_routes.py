"""The route for a namespace's overview."""

from headrace.client.wire.overview import Overview
from headrace.dag_dsl.errors import DefinitionError

from .routing import Call, Routes

routes = Routes()

MAX_HOURS = 31 * 24
_HOURS = {"type": "integer", "minimum": 1, "maximum": MAX_HOURS, "default": 24}


@routes.add(
    "GET",
    "/overview",
    answer=Overview,
    takes=("hours",),
    describes={"hours": (_HOURS, "How far back the activity goes.")},
)
async def get_overview(call: Call) -> Overview:
    """Show what is failing, running, waiting for approval and due next, and recent activity."""
    return await call.namespace.overview.get(hours_of(call))


def hours_of(call: Call) -> int:
    hours = call.count("hours")
    if hours is not None and not 1 <= hours <= MAX_HOURS:
        raise DefinitionError(f"hours must be a whole number from 1 to {MAX_HOURS}, not {hours}.")
    return hours or 24
