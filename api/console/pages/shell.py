"""What all pages rest on: static files, the login, and the news that something has changed."""

import asyncio
import re
from collections.abc import AsyncGenerator
from functools import cache
from pathlib import Path

from aiohttp import web

from headrace.dag_dsl.errors import NotFoundError
from headrace.engine.driver import Driver

from ...http.routing import Call
from ..page import Pages
from ..rendering import HEADERS, render
from ..streams import QUIET_SECONDS, stream

pages = Pages()

_PULSE_SECONDS = 1
# Python would take these from the system's tables, which may be wrong about JavaScript.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
#: A browser reads "//host" and "/\host" as other sites, and drops tabs and line breaks first.
_OUR_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


@pages.at("/static/{name}", role="open")
async def static_file(call: Call) -> web.FileResponse:
    if not (path := _static_files().get(call.path["name"])):
        raise NotFoundError("The console has no such file.")
    headers = HEADERS | {"Content-Type": _TYPES[path.suffix], "Cache-Control": "no-cache"}
    return web.FileResponse(path, headers=headers)


@pages.at("/login", role="open", takes=("next",))
async def login(call: Call) -> web.Response:
    wanted = call.query.get("next", "")
    return render(call, "login.html", next=wanted if _OUR_PATH.fullmatch(wanted) else "/")


@pages.at("/console/pulse")
async def pulse(call: Call) -> web.StreamResponse:
    return await stream(call, _beats(call.namespace.driver))


async def _beats(driver: Driver) -> AsyncGenerator[bytes | None, None]:
    """One message at once, for what was missed, and then at most one a second, however busy."""
    changed = True
    while True:
        async with driver.expecting(lambda batch: any(batch.changes)) as news:
            yield b"{}" if changed else None
            await asyncio.sleep(_PULSE_SECONDS)
            changed = await news(QUIET_SECONDS - _PULSE_SECONDS)


@cache
def _static_files() -> dict[str, Path]:
    folder = Path(__file__).parents[1] / "static"
    return {path.name: path for path in folder.iterdir() if path.suffix in _TYPES}
