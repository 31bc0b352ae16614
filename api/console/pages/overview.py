"""The first page."""

from aiohttp import web

from ...http.routing import Call
from ..page import Pages
from .runs import list_runs

pages = Pages()


@pages.at("/")
async def overview(call: Call) -> web.Response:
    answer: web.Response = await list_runs(call)
    return answer
