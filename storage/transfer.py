"""Backs up, restores and copies a whole database.

The target is built at the source's schema version, filled, read back and compared, and only then
migrated. Nothing of it is visible until all of that has succeeded.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from headrace.dag_dsl.errors import ConflictError, DefinitionError, NotFoundError
from headrace.engine.records import Row

from .database import CREATE_MIGRATIONS, LAST_MIGRATION, migrations_after
from .sqlite import lock_file
from .transfer_ends import End, exclusive, new_file, quoted, snapshot

#: Told the table in hand, the rows done and their total. A row counts when copied and when checked.
Progress: TypeAlias = Callable[[str, int, int], None]

_LEASES = "hr_servers"
_NOT_COPIED = ("hr_migrations", _LEASES)
#: The table that only a backup has: what each of the others must hold.
_MANIFEST = "backup_manifest"
_BATCH_BYTES = 1024 * 1024
_encode = msgspec.msgpack.Encoder().encode


class Tally(NamedTuple):
    """A count of rows and the sum of their hashes, which no collation or order can change."""

    rows: int = 0
    digest: int = 0


class Summary(NamedTuple):
    version: int
    tables: dict[str, Tally]

    @property
    def rows(self) -> int:
        return sum(tally.rows for tally in self.tables.values())


def _quietly(*_: object) -> None:
    """The progress of a transfer that no one watches."""


async def backup(database: Path | str, file: Path, progress: Progress = _quietly) -> Summary:
    """Write one snapshot of a database, which may be in use, to a new file."""
    if file.exists() or file.is_symlink():
        raise ConflictError(f"{file} already exists. Choose another name.")
    if not file.absolute().parent.is_dir():
        raise NotFoundError(f"The folder {file.parent} does not exist.")
    async with snapshot(database) as source, new_file(file) as target:
        summary = await _pour(source, target, progress)
        await target.script(f"CREATE TABLE {_MANIFEST} (name TEXT, total BIGINT, digest TEXT)")
        await target.insert(_MANIFEST, ("name", "total", "digest"), _manifest(summary))
    return summary


async def restore(file: Path, database: Path | str, progress: Progress = _quietly) -> Summary:
    """Fill an empty database from a backup."""
    async with snapshot(file) as source:
        if _MANIFEST not in await source.tables():
            raise DefinitionError(f"{file} was not made by headrace db backup.")
        expected = await source.query(f"SELECT name, total, digest FROM {_MANIFEST}")
        async with _emptied(database) as target:
            summary = await _pour(source, target, progress)
            if wrong := set(expected) ^ set(_manifest(summary)):
                raise ConflictError(
                    f"The backup is damaged: {min(row[0] for row in wrong)} is not as it was "
                    "written. Nothing was restored."
                )
            await target.script(migrations_after(summary.version))
    return summary


async def copy(file: Path, url: str, progress: Progress = _quietly) -> Summary:
    """Fill an empty PostgreSQL database from the SQLite database of a stopped server."""
    if not file.is_file():
        raise NotFoundError(f"There is no file {file}.")
    with _no_server(file):
        async with snapshot(file) as source, _emptied(url) as target:
            summary = await _pour(source, target, progress)
            await target.script(migrations_after(summary.version))
    return summary


def schema(version: int) -> str:
    """The script that makes the tables of a version. Refuses one newer than this code."""
    return f"{CREATE_MIGRATIONS};\n{migrations_after(0).removesuffix(migrations_after(version))}"


async def data_tables(end: End) -> dict[str, list[str]]:
    """The tables that a transfer moves, with their columns."""
    return {
        name: columns
        for name, columns in (await end.tables()).items()
        if name.startswith("hr_") and name not in _NOT_COPIED
    }


async def _pour(source: End, target: End, progress: Progress) -> Summary:
    if "hr_migrations" not in await source.tables():
        raise NotFoundError("The source has no tables of Headrace. Check --db and --home.")
    [(version,)] = await source.query(LAST_MIGRATION)
    await target.script(schema(version))
    tables, made = await data_tables(source), await data_tables(target)
    for name in sorted(tables.keys() | made.keys()):
        if set(tables.get(name, ())) != set(made.get(name, ())):
            raise ConflictError(
                f"The source's table {name} is not as schema version {version} has it. "
                "Undo the change to it, or give a table of your own a name without hr_."
            )
    counts = [(await source.query(f"SELECT count(*) FROM {quoted(name)}"))[0][0] for name in tables]
    done, total, tallies = 0, 2 * sum(counts), {}
    for name, columns in tables.items():
        read = stored = Tally()
        async for rows, batch in _batches(source, name, columns):
            await target.insert(name, columns, rows)
            read, done = _add(read, batch), done + len(rows)
            progress(name, done, total)
        async for rows, batch in _batches(target, name, columns):
            stored, done = _add(stored, batch), done + len(rows)
            progress(name, done, total)
        if stored != read:
            raise ConflictError(
                f"Table {name} reads back differently from its source ({stored.rows:,} rows for "
                f"{read.rows:,}). Nothing was kept."
            )
        tallies[name] = read
    return Summary(version, tallies)


async def _batches(
    end: End, table: str, columns: Sequence[str]
) -> AsyncIterator[tuple[list[Row], Tally]]:
    rows: list[Row] = []
    size = digest = 0
    async for row in end.scan(f"SELECT {quoted(*columns)} FROM {quoted(table)}"):
        encoded = _encode([int(value) if type(value) is bool else value for value in row])
        rows.append(row)
        size += len(encoded)
        digest += int.from_bytes(sha256(encoded).digest())
        if size >= _BATCH_BYTES:
            yield rows, Tally(len(rows), digest)
            rows, size, digest = [], 0, 0
    if rows:
        yield rows, Tally(len(rows), digest)


def _add(one: Tally, other: Tally) -> Tally:
    return Tally(one.rows + other.rows, one.digest + other.digest)


def _manifest(summary: Summary) -> list[Row]:
    return [(name, rows, f"{digest:x}") for name, (rows, digest) in summary.tables.items()]


@asynccontextmanager
async def _emptied(database: Path | str) -> AsyncIterator[End]:
    """A target without tables of ours, which no server can use before it is complete."""
    if isinstance(database, Path):
        path = database.resolve()
        with _no_server(path):
            if path.exists():
                async with snapshot(path) as old:
                    # The whole file is replaced, so anyone's rows count.
                    await _refuse_rows(old, list(await old.tables()))
            async with new_file(path) as target:
                yield target
        return
    async with exclusive(database) as target:
        [(encoding,)] = await target.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise ConflictError(
                f"The target's encoding is {encoding}. Create it with ENCODING 'UTF8'."
            )
        if ours := [name for name in await target.tables() if name.startswith("hr_")]:
            # First without the lock, which would stall a live server's queries.
            await _refuse_rows(target, ours)
            await target.script(f"LOCK TABLE {quoted(*ours)}")
            await _refuse_rows(target, ours)
            if "hr_migrations" not in ours:
                raise ConflictError(f"The target's table {ours[0]} is not Headrace's.")
            known = schema((await target.query(LAST_MIGRATION))[0][0])
            doomed = [name for name in ours if f" {name} (" in known]
            await target.script(f"DROP TABLE {quoted(*doomed)}")
        yield target
        await target.script(f"ANALYZE {quoted(*await data_tables(target))}")


async def _refuse_rows(end: End, tables: list[str]) -> None:
    for name in sorted(tables, key=lambda name: name != _LEASES):
        if name != "hr_migrations" and await end.query(f"SELECT 1 FROM {quoted(name)} LIMIT 1"):
            why = "is or was in use by a server" if name == _LEASES else f"has data, in {name}"
            raise ConflictError(f"The target {why}. Give a new, empty database or home.")


@contextmanager
def _no_server(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            lock_file(path, stack)
        except ConflictError:
            raise ConflictError(f"A server is using {path}. Stop it first.") from None
        yield
