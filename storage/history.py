"""The reads with which retention finds what to delete, and lists find the latest runs."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from headrace.engine.records import Row, RunRecord, Table

_RUNS = f"SELECT {', '.join(RunRecord.table.columns)} FROM hr_runs WHERE namespace = $1"
#: SQLite takes at most 500 terms in a UNION, and PostgreSQL plans a long one slowly.
_UNION = 25


class HistoryQueries:
    """The engine's History, on either database."""

    def __init__(self, read: Callable[..., Awaitable[Sequence[Row]]]) -> None:
        """`read` takes a statement and its parameters after `$1`, which is the namespace."""
        self._read = read

    async def latest_runs(self, definitions: Sequence[int], each: int) -> list[Row]:
        found: list[Row] = []
        for start in range(0, len(definitions), _UNION):
            some = definitions[start : start + _UNION]
            terms = (
                f"SELECT * FROM ({_RUNS} AND definition = ${at} ORDER BY id DESC LIMIT $2) AS t{at}"
                for at in range(3, 3 + len(some))
            )
            found += await self._read(" UNION ALL ".join(terms), each, *some)
        return sorted(found, key=lambda row: -int(row[0]))

    async def ended_run(self, definition: int, newer: int) -> int | None:
        found = await self._column(
            "SELECT id FROM hr_runs WHERE namespace = $1 AND definition = $2 AND ended IS NOT NULL "
            "ORDER BY id DESC LIMIT 1 OFFSET $3",
            *(definition, newer),
        )
        return next(iter(found), None)

    async def oldest_runs(
        self, definition: int, after: int, before: int, limit: int
    ) -> Sequence[Row]:
        return await self._read(
            f"{_RUNS} AND definition = $2 AND id > $3 AND id < $4 ORDER BY id LIMIT $5",
            *(definition, after, before, limit),
        )

    async def of_runs(
        self, table: Table, run_ids: Sequence[int], limit: int, *, whole: bool = False
    ) -> Sequence[Row]:
        marks = ", ".join(f"${at}" for at in range(3, 3 + len(run_ids)))
        return await self._read(
            f"SELECT {', '.join(table.columns if whole else table.key)} FROM {table.name} "
            f"WHERE namespace = $1 AND run_id IN ({marks}) ORDER BY run_id LIMIT $2",
            *(limit, *run_ids),
        )

    async def versions(self, definition: int, before: int) -> list[str]:
        return await self._column(
            "SELECT version FROM hr_versions "
            "WHERE namespace = $1 AND definition = $2 AND created < $3",
            *(definition, before),
        )

    async def versions_of_runs(self, definition: int) -> list[str]:
        return await self._column(
            "SELECT DISTINCT version FROM hr_runs WHERE namespace = $1 AND definition = $2",
            definition,
        )

    async def expired_keys(self, now: int, limit: int) -> Sequence[Row]:
        return await self._read(
            "SELECT definition, token FROM hr_idempotency WHERE namespace = $1 AND expires <= $2 "
            "ORDER BY expires LIMIT $3",
            *(now, limit),
        )

    async def ended_backfills(self, before: int, limit: int) -> Sequence[Row]:
        return await self._read(
            "SELECT id FROM hr_backfills WHERE namespace = $1 AND ended < $2 ORDER BY id LIMIT $3",
            *(before, limit),
        )

    async def operation(self, newer: int) -> int | None:
        found = await self._column(
            "SELECT id FROM hr_operations WHERE namespace = $1 ORDER BY id DESC LIMIT 1 OFFSET $2",
            newer,
        )
        return next(iter(found), None)

    async def oldest_operations(self, limit: int) -> Sequence[Row]:
        return await self._read(
            "SELECT id, at FROM hr_operations WHERE namespace = $1 ORDER BY id LIMIT $2", limit
        )

    async def _column(self, sql: str, *args: object) -> list[Any]:
        return [row[0] for row in await self._read(sql, *args)]
