"""Shows a problem as a page."""

from contextlib import suppress
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from headrace.client.wire.resources import Problem
from headrace.dag_dsl.errors import HeadraceError

from ..http.callers import authenticate
from ..http.routing import ACCESS, NAMESPACES
from .rendering import respond
from .visit import Visit


async def as_page(request: web.Request, document: bytes) -> web.Response:
    problem = msgspec.json.decode(document, type=Problem)
    if problem.status == 401:
        back = "" if request.raw_path == "/" else f"?{urlencode({'next': request.raw_path})}"
        return web.Response(status=303, headers={"Location": f"/login{back}"})
    if request.match_info.http_exception:
        problem.detail = "There is no page at this address."
    identity = None
    with suppress(HeadraceError):
        identity = await authenticate(request.app[ACCESS], request)
    visit = Visit(request, identity)
    if visit.namespace not in request.app[NAMESPACES].names:
        visit.namespace = "default"  # Or every link would lead to this error again.
    response = respond(visit, "error.html", {"problem": problem})
    response.set_status(problem.status)
    return response
