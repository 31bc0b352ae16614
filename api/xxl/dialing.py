"""Requests to one executor, whose address and answers are users' input."""

import socket

import aiohttp
import orjson
from aiohttp.abc import ResolveResult

from headrace.dag_dsl.addresses import is_refused
from headrace.dag_dsl.errors import HeadraceError

from . import messages
from .messages import FAILED, Callback, Reply, TooLargeError

_TIMEOUT = aiohttp.ClientTimeout(total=10, sock_connect=3)


class DialError(HeadraceError):
    """There is no answer, so the executor may or may not have acted."""


class UnreachedError(DialError):
    """No connection was made, so the executor has heard nothing."""


class _Resolver(aiohttp.ThreadedResolver):
    """A name is checked each time that it is used, since what it stands for can change."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if any(is_refused(each["host"]) for each in found):
            raise OSError(0, f"{host} stands for a link-local address, which is refused")
        return found


def open_session() -> aiohttp.ClientSession:
    # On a kept connection, a stopped executor would look like one that took the request and died.
    connector = aiohttp.TCPConnector(force_close=True, limit=0, resolver=_Resolver())
    return aiohttp.ClientSession(
        connector=connector,
        timeout=_TIMEOUT,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json"},
        skip_auto_headers=["Accept-Encoding"],
        auto_decompress=False,
    )


async def post(http: aiohttp.ClientSession, url: str, token: str, body: object) -> Reply:
    try:
        async with http.post(
            url,
            data=orjson.dumps(body),
            headers={messages.TOKEN_HEADER: token},
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise DialError(f"{url} answered HTTP {response.status}")
            reply: Reply | list[Callback] = await messages.read(
                response.content.iter_any(),
                Reply | list[Callback],  # type: ignore[arg-type]
            )
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise UnreachedError(str(error)) from error
    except TooLargeError as error:
        raise DialError(f"{url} answered with too much. {error}") from error
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DialError(f"{url} gave no valid answer: {str(error) or 'none in time'}") from error
    if isinstance(reply, list):  # The Go executor refuses a `/run` in the shape of a callback.
        return Reply(FAILED, reply[0].outcome.msg if reply else None)
    return reply
