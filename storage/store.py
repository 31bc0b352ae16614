"""The engine's Store, on either database."""

import re
import secrets
import time
from collections.abc import Sequence
from importlib.resources import files

from headrace.engine.records import TABLES, Changes, DeposedError, Row, Snapshot, Table

from .database import Database


def _load_queries() -> dict[str, str]:
    columns = {t.name: ", ".join(f"{t.name}.{name}" for name in t.columns) for t in TABLES}
    text = (files(__package__) / "queries.sql").read_text("utf-8")
    parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)[1:]
    named = zip(parts[::2], parts[1::2], strict=True)
    return {name: re.sub("--.*", "", sql).format_map(columns).strip() for name, sql in named}


QUERIES = _load_queries()


async def namespaces(database: Database) -> list[str]:
    return [row[0] for row in await database.read(QUERIES["namespaces"])]


class NamespaceStore:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._owner = secrets.token_hex(8)
        self._id = 0

    async def acquire(self) -> Snapshot:
        now, first = time.time_ns() // 1000, not self._id
        rows = await self._database.change(QUERIES["acquire"], self._name, self._owner, now, first)
        if not rows:
            raise self._deposed()
        self._id, epoch = rows[0]
        return Snapshot(
            epoch, *[await self._read(f"resume_{part}") for part in Snapshot._fields[1:]]
        )

    async def commit(self, epoch: int, changes: Changes) -> None:
        if not await self._database.write(self._id, epoch, changes):
            raise self._deposed()

    async def spec(self, version: str) -> str:
        return next((row[0] for row in await self._read("spec", version)), "")

    async def row(self, table: Table, row_id: int) -> Row | None:
        return next(iter(await self.newest(table, before=None, limit=1, id=row_id)), None)

    async def newest(
        self, table: Table, *, before: int | None, limit: int, **equal: object
    ) -> Sequence[Row]:
        asked = {f"{column} =": value for column, value in equal.items()} | {"id <": before}
        tests = {test: value for test, value in asked.items() if value is not None}
        filters = " ".join(f"AND {test} ${at}" for at, test in enumerate(tests, 3))
        sql = (
            f"SELECT {', '.join(table.columns)} FROM {table.name} "
            f"WHERE namespace = $1 {filters} ORDER BY id DESC LIMIT $2"
        )
        return await self._database.read(sql, self._id, limit, *tests.values())

    async def queued(self, definition: int, limit: int) -> Sequence[Row]:
        return await self._read("queued", definition, limit)

    async def nodes(self, run_id: int) -> Sequence[Row]:
        return await self._read("nodes", run_id)

    async def attempts(self, run_id: int, position: int, after: int, limit: int) -> Sequence[Row]:
        return await self._read("attempts", run_id, position, after, limit)

    async def run_for_token(self, definition: int, token: str) -> int | None:
        return next((row[0] for row in await self._read("run_for_token", definition, token)), None)

    async def _read(self, query: str, *args: object) -> Sequence[Row]:
        return await self._database.read(QUERIES[query], self._id, *args)

    def _deposed(self) -> DeposedError:
        return DeposedError(
            f"Another server has taken over namespace {self._name!r} of this database, "
            "so this one stops. Run one server for each database."
        )
