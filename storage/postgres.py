"""The PostgreSQL driver. A batch is one statement, and so one round trip and one commit."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Self, get_args, get_type_hints
from urllib.parse import parse_qsl, quote, urlencode

import asyncpg

from headrace.dag_dsl.errors import ConflictError, DefinitionError, UnavailableError
from headrace.engine.records import Changes, Row, Table

from .database import CREATE_MIGRATIONS, LAST_MIGRATION, migrations_after, upsert

_TYPES = {int: "bigint", str: "text", bool: "boolean", float: "float8"}
_MIGRATION_LOCK = int.from_bytes(b"headrace")
#: Providers put these in their URLs, and asyncpg would send them on as server settings.
_FOREIGN_PARAMETERS = {
    *("connect_timeout", "channel_binding", "gssencmode"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("pgbouncer", "supa", "connection_limit", "pool_timeout"),
}
#: The names that Prisma, JDBC and SQLAlchemy have for what libpq knows by another.
_ALIASES = {"schema": "search_path", "currentSchema": "search_path", "ssl": "sslmode"}
_SSL_MODES = {"true": "require", "false": "disable"}
_COMMAND_TIMEOUT = 60
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class Postgres:
    def __init__(self, url: str) -> None:
        self._settings = _settings(url)
        self._readers = asyncpg.create_pool(min_size=0, max_size=4, reset=_keep, **self._settings)
        self._writer: asyncpg.Connection[Any] | None = None
        self._writing = asyncio.Lock()

    @classmethod
    async def open(cls, url: str) -> Self:
        try:
            database = cls(url)
            await database._migrate()
        except (ValueError, OverflowError):
            # The parser's own message can quote a part of the password.
            raise DefinitionError(
                "The database URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with any special characters in the password percent-encoded."
            ) from None
        await database._readers
        return database

    async def read(self, sql: str, *args: object) -> Sequence[Row]:
        with _translating():
            return await self._readers.fetch(sql, *args)

    async def change(self, sql: str, *args: object) -> Sequence[Row]:
        async with self._writing:
            with _translating():
                if self._writer is None or self._writer.is_closed():
                    self._writer = await asyncpg.connect(**self._settings)
                    # Planning a batch afresh costs more than running a small one, and a plan made
                    # while a table was empty must not scan it once it is large.
                    await self._writer.execute(
                        "SET plan_cache_mode = force_generic_plan; "
                        "SET enable_seqscan = off; SET jit = off"
                    )
                try:
                    return await self._writer.fetch(sql, *args)
                except BaseException:
                    self._writer.terminate()
                    raise

    async def write(self, namespace: int, epoch: int, changes: Changes) -> bool:
        shape = [tuple(sorted(part, key=id)) for part in changes]
        rows = (
            part[table] for part, tables in zip(changes, shape, strict=True) for table in tables
        )
        columns = [column for some in rows for column in zip(*some, strict=True)]
        return bool(await self.change(_batch(*shape), namespace, epoch, *columns))

    async def close(self) -> None:
        if self._writer:
            self._writer.terminate()
        self._readers.terminate()

    async def _migrate(self) -> None:
        with _translating():
            untimed: dict[str, Any] = self._settings | {"command_timeout": None}
            db = await asyncpg.connect(**untimed)
            try:
                encoding = await db.fetchval("SHOW server_encoding")
                if encoding not in ("UTF8", "SQL_ASCII"):
                    raise ConflictError(
                        f"The database's encoding is {encoding}, which can't hold every name and "
                        "result. Create it with ENCODING 'UTF8'."
                    )
                async with db.transaction():
                    await db.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
                    await db.execute(CREATE_MIGRATIONS)
                    if script := migrations_after(await db.fetchval(LAST_MIGRATION)):
                        await db.execute(script)
            finally:
                db.terminate()


def _settings(url: str) -> dict[str, Any]:
    """What asyncpg needs to follow a URL as a provider hands it out."""
    address, _, query = url.partition("://")[2].partition("?")
    authority, _, name = address.partition("/")
    login, at, hosts = authority.rpartition("@")
    if any("@" in part.partition("=")[0] for part in query.split("&")) or "@" in name:
        # The rest of the password would be sent, and shown, as the name of something else.
        raise ValueError("the password has an unquoted / or ?")
    given = {_ALIASES.get(key, key): value for key, value in parse_qsl(query)}
    if given.get("sslmode") in _SSL_MODES:
        given["sslmode"] = _SSL_MODES[given["sslmode"]]
    kept = {key: value for key, value in given.items() if key not in _FOREIGN_PARAMETERS}
    address = f"{quote(login, safe='%:')}{at}{hosts}/{name}"
    return {
        "dsn": f"postgresql://{address}?{urlencode(kept, quote_via=quote)}",
        "timeout": float(given.get("connect_timeout", 0)) or 10,
        "command_timeout": _COMMAND_TIMEOUT,
    }


async def _keep(_: object) -> None:
    """Readers leave no session state, so the pool needn't spend a round trip resetting it."""


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except asyncpg.ClientConfigurationError:
        raise
    except _FAILURES as error:
        raise UnavailableError(f"PostgreSQL failed: {str(error) or 'no answer in time'}") from error


@cache
def _batch(writes: tuple[Table, ...], deletes: tuple[Table, ...]) -> str:
    """FOR SHARE makes a takeover wait for this statement, or this statement see the takeover."""
    parts = ["lease AS (SELECT id FROM hr_namespaces WHERE id = $1 AND epoch = $2 FOR SHARE)"]
    numbers = itertools.count(3)

    def rows(table: Table, columns: Sequence[str]) -> str:
        hints = get_type_hints(table.record)
        kinds = (_TYPES[(get_args(hints[name]) or (hints[name],))[0]] for name in columns)
        arrays = ", ".join(f"unnest(${next(numbers)}::{kind}[])" for kind in kinds)
        return f"SELECT id, {arrays} FROM lease"

    for table in writes:
        parts.append(f"into_{table.name} AS ({upsert(table, rows(table, table.columns))})")
    for table in deletes:
        doomed = f"(namespace, {', '.join(table.key)}) IN ({rows(table, table.key)})"
        parts.append(f"from_{table.name} AS (DELETE FROM {table.name} WHERE {doomed})")
    return f"WITH {', '.join(parts)} SELECT id FROM lease"
