"""Server-sent events, as static/live.js follows them."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

from headrace.dag_dsl.errors import HeadraceError

from ..http.routing import Call

#: A source with nothing to say yields None this often, so that a dead connection shows.
QUIET_SECONDS = 10
#: Connecting again finds a server that has taken the namespace over.
_LIFE_SECONDS = 600
_SEND_SECONDS = 30
_ALIVE = b"event: alive\ndata:\n\n"
_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
}


async def stream(call: Call, source: AsyncGenerator[bytes | None, None]) -> web.StreamResponse:
    """Send each JSON message. An error before the first is answered as usual."""
    response, end = web.StreamResponse(headers=_HEADERS), time.monotonic() + _LIFE_SECONDS
    async with aclosing(source):
        message = await anext(source)
        await response.prepare(call.request)
        with suppress(HeadraceError, ConnectionError, TimeoutError, StopAsyncIteration):
            while time.monotonic() < end:
                async with asyncio.timeout(_SEND_SECONDS):
                    await response.write(b"data: %b\n\n" % message if message else _ALIVE)
                message = await anext(source)
    return response
