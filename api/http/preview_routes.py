"""The routes for a definition's grid, and for previews of what is not saved yet."""

from datetime import datetime

from aiohttp import web

from headrace.client.wire.definitions import Document
from headrace.client.wire.grid import Grid
from headrace.client.wire.resources import Page

from ..diagram import FORMATS
from ..operations import previews
from ..operations.grid import grid
from .definition_routes import of_definitions
from .routing import DIAGRAMS, Call, Routes

routes = Routes()


@routes.add("GET", *of_definitions("/grid"), answer=Grid, takes=("cursor",))
async def get_grid(call: Call) -> Grid:
    """Show the states of 40 of a definition's nodes in its latest 20 runs."""
    return await grid(call.namespace.driver, call.key, call.query.get("cursor"))


@routes.add("POST", "/definitions/diagram.svg", answer=(FORMATS["svg"],), body=Document)
async def draw_document(call: Call) -> web.Response:
    """Draw a workflow's document without saving it."""
    drawing = await previews.diagram(call.request.app[DIAGRAMS], await call.body(Document))
    return web.Response(body=drawing, content_type=FORMATS["svg"], charset="utf-8")


@routes.add("POST", "/definitions/fire-times", answer=Page[datetime], body=Document)
async def preview_schedule(call: Call) -> Page[datetime]:
    """Show the next five ticks of a document's `schedule`, without saving it."""
    document = await call.body(Document)
    return Page(previews.fire_times(call.namespace.driver, document))
