"""What differs between the databases, and the SQL that both of their drivers build on."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Protocol

from headrace.dag_dsl.errors import ConflictError
from headrace.engine.records import Row, Table
from headrace.engine.store import Changes

CREATE_MIGRATIONS = "CREATE TABLE IF NOT EXISTS hr_migrations (number BIGINT PRIMARY KEY)"
LAST_MIGRATION = "SELECT coalesce(max(number), 0) FROM hr_migrations"


class Database(Protocol):
    """A migrated database. Statements use `$1` parameters; failures raise UnavailableError."""

    #: Whether other servers may be using it too.
    shared: bool

    async def promptly(self, sql: str, *args: object) -> Sequence[Row]:
        """Run and commit a statement about leases, which must not wait behind any other."""

    async def read(self, sql: str, *args: object) -> Sequence[Row]: ...

    async def change(self, sql: str, *args: object) -> Sequence[Row]:
        """Run and commit one statement that writes."""

    async def write(
        self, namespace: int, epoch: int, changes: Changes, *, trial: bool = False
    ) -> bool:
        """Make the changes in one transaction. False, with nothing written, if the epoch is old.

        A `trial` is rolled back: it only shows whether the database would refuse a row.
        """

    async def close(self) -> None: ...


def migrations_after(applied: int) -> str:
    """One script with the migrations that a database lacks. Refuses one newer than this code."""
    folder = files(__package__) / "migrations"
    scripts = {int(file.name[:4]): file.read_text("utf-8") for file in folder.iterdir()}
    if applied > max(scripts):
        raise ConflictError(
            f"The database has schema version {applied}, which is newer than this Headrace "
            f"knows ({max(scripts)}). Upgrade Headrace."
        )
    return "".join(
        f"{script}\nINSERT INTO hr_migrations VALUES ({number});\n"
        for number, script in sorted(scripts.items())
        if number > applied
    )


def upsert(table: Table, source: str) -> str:
    """A statement that writes the rows of `source`, which have the namespace first."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in table.columns[len(table.key) :])
    return (
        f"INSERT INTO {table.name} (namespace, {', '.join(table.columns)}) {source} "
        f"ON CONFLICT (namespace, {', '.join(table.key)}) DO UPDATE SET {updates}"
    )
