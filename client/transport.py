"""Sends requests to the first server that answers, and turns problems into exceptions."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from ssl import SSLContext
from typing import Any, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from headrace.dag_dsl.errors import DefinitionError, HeadraceError, UnavailableError

from .home import Endpoint
from .wire.access import REFUSALS
from .wire.resources import STATUSES, Problem

T = TypeVar("T")

_ERRORS = {status: kind for kind, status in (STATUSES | REFUSALS).items()}
#: How long the server may take beyond any wait that was asked for.
_PATIENCE = 120


class Transport:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        namespace: str | None = None,
        home: Path | str | None = None,
        ca_file: Path | str | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, token, namespace, home, ca_file)
        self._http: aiohttp.ClientSession | None = None
        self._servers: dict[str, tuple[dict[str, str], SSLContext | bool]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def _json(self, kind: type[T], method: str, *path: str, **details: Any) -> T:
        answer = await self._request(method, *path, **details)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            raise HeadraceError(
                f"The answer can't be read ({error}). Is it a Headrace server, of this release?"
            ) from None

    async def _request(
        self,
        method: str,
        *path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> bytes:
        if self._http is None:
            self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        servers = self._servers or {
            url: (self._endpoint.headers(url), self._endpoint.ssl(url))
            for url in self._endpoint.urls()
        }
        route = "/".join(quote(part, safe="", errors="replace") for part in path)
        given = {name: str(value) for name, value in query.items() if value is not None}
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=query.get("wait", 0) + _PATIENCE)
        distrust = ""
        for url, (authorization, ssl) in servers.items():
            try:
                async with self._http.request(
                    method,
                    URL(f"{URL(url)}/api/v1/{route}", encoded=True),
                    params=self._endpoint.query() | given,
                    data=None if body is None else msgspec.json.encode(body),
                    headers={
                        "Content-Type": "application/json",
                        **authorization,
                        **(headers or {}),
                    },
                    timeout=timeout,
                    ssl=ssl,
                ) as response:
                    answer = await response.read()
            except aiohttp.ClientSSLError as error:
                distrust = (
                    f"TLS with {url} failed: {error.__cause__}. If it serves HTTPS under this "
                    "name, give its CA with --ca-file or HEADRACE_CA_FILE."
                )
                continue
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                continue  # Nothing was sent, so another server can't get it twice.
            except (aiohttp.ClientError, TimeoutError) as error:
                raise UnavailableError(f"The server at {url} did not answer: {error!r}") from None
            except ValueError as error:
                raise DefinitionError(f"The request can't be sent: {error}") from None
            # After a failure the home is read again: its server may have a new port or token.
            self._servers = {} if response.status == 401 else servers
            if response.status >= 400:
                raise _error(url, response.status, answer)
            return answer
        self._servers = {}
        raise UnavailableError(
            distrust
            or f"Can't connect to a server at {', '.join(servers)}. "
            "Start one with headrace serve, or name it with --url or HEADRACE_URL."
        )


def _error(url: str, status: int, answer: bytes) -> HeadraceError:
    detail = f"{url} answered {status}. Is it a Headrace server?"
    with suppress(ValueError):
        detail = msgspec.json.decode(answer, type=Problem).detail
    return _ERRORS.get(status, UnavailableError if status > 500 else HeadraceError)(detail)
