"""Wires a database, the engines and the HTTP API into a server."""

import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from headrace.api.access import Access, open_access
from headrace.api.alerts.outlets import Outlets
from headrace.api.cluster import DEFAULT_TAKEOVER, Cluster, fingerprint
from headrace.api.http import make_application
from headrace.api.http.throttle import THROTTLE
from headrace.api.namespaces import Namespaces
from headrace.client import tls as client_tls
from headrace.client.home import DEFAULT_PORT, Endpoint, Home, clean_token
from headrace.dag_dsl.errors import ConflictError
from headrace.engine.driver import DEFAULT_LEASE
from headrace.storage import Database, connect
from headrace.storage.roster import Member, Roster

from .services import open_services
from .tls import Certificate, load_certificate

_BACKLOG = 4096


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Broken HTTP gets its 400. A traceback for it would let anyone flood the log."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_http_log = logging.getLogger("headrace.http.connection")
_http_log.addFilter(_is_our_fault)


@dataclass(frozen=True)
class Settings:
    home: Home
    db: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    lease: float = DEFAULT_LEASE
    #: Where the other servers of a cluster reach this one, and how long they wait for its return.
    advertise: str | None = None
    takeover: float = DEFAULT_TAKEOVER
    tls_cert: Path | None = None
    tls_key: Path | None = None
    outlets: Outlets = field(default_factory=Outlets)
    otlp_endpoint: str | None = field(default=None, repr=False)


class Server:
    """Loaded and driving its engines. It takes requests once it is `listening`."""

    access: Access

    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        database: Database,
        tls: Certificate | None,
    ) -> None:
        self._home, self._listener = settings.home, listener
        self.token = clean_token(settings.token or settings.home.ensure_token())
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if address.is_unspecified:
            host = "127.0.0.1" if address.version == 4 else "::1"
        host = f"[{host}]" if address.version == 6 else host
        self._tls, self.url = tls, f"{'https' if tls else 'http'}://{host}:{port}"
        cluster = None
        if database.shared:
            machine, server_id = socket.gethostname(), secrets.token_hex(8)
            url = self.url.replace(host, machine) if address.is_unspecified else self.url
            me = Member(
                server_id,
                f"{machine} {address} {port}",
                Endpoint(settings.advertise or url).urls()[0],
                fingerprint(server_id, self.token),
            )
            cluster = Cluster(Roster(database, me), settings.takeover)
        self.namespaces = Namespaces(database, lease=settings.lease, cluster=cluster)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        trust = None
        if self._tls:  # Without a CA of their own, the servers must share one certificate.
            ca_file = os.environ.get("HEADRACE_CA_FILE") or None
            trust = client_tls.context(ca_file, None if ca_file else self._tls.pem)
        application = make_application(self.namespaces, self.access, trust)
        runner = web.AppRunner(
            application,
            logger=_http_log,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=1,
        )
        await runner.setup()
        application[THROTTLE].cap_connections(runner.server)
        try:
            if self._tls:
                self._home.write("certificate", self._tls.pem)
            self._home.write("url", self.url)
            context = self._tls.context if self._tls else None
            site = web.SockSite(runner, self._listener, backlog=_BACKLOG, ssl_context=context)
            await site.start()
            self.namespaces.start_ticking()
            yield
        finally:
            # Stopping the engines first hangs up on workers and answers those who wait.
            await self.namespaces.stop()
            await runner.cleanup()


@asynccontextmanager
async def open_server(settings: Settings) -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        # The port comes first: holding it shows that the last server on it is dead.
        listener = stack.enter_context(_bind(settings.host, settings.port))
        tls = load_certificate(settings.tls_cert, settings.tls_key)
        settings.home.create()
        database = await connect(settings.db or settings.home.path / "headrace.db")
        stack.push_async_callback(database.close)
        server = Server(settings, listener, database, tls)
        namespaces = server.namespaces
        services = open_services(settings.outlets, settings.otlp_endpoint)
        namespaces.services.append(stack.enter_context(services))
        stack.push_async_callback(namespaces.stop)
        access = open_access(database, namespaces, server.token)
        server.access = await stack.enter_async_context(access)
        await namespaces.start()
        yield server


@contextmanager
def _bind(host: str, port: int) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConflictError(
            f"Can't listen on {host}:{port}: {error.strerror}. "
            "Stop what is using it, or choose another --port or --host."
        ) from None
    with listener:
        yield listener
