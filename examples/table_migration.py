"""A cluster task: invoices move to a new table in chunks, with their amounts turned into cents."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

from headrace.dag_dsl import App, Cluster, Context, Workflow

billing = App("billing")
CHUNK, BATCH = 500, 100


@contextmanager
def transaction(folder: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(Path(folder, "billing.db"), timeout=60)) as db, db:
        yield db


@billing.job
def old_table() -> str:
    folder = tempfile.mkdtemp(prefix="table-migration-")
    with transaction(folder) as db:
        db.execute("CREATE TABLE old (id INTEGER PRIMARY KEY, amount TEXT)")
        db.execute("CREATE TABLE new (id INTEGER PRIMARY KEY, cents INTEGER)")
        rows = ((n, "n/a" if n % 500 == 7 else f"{n}.{n % 100:02}") for n in range(2000))
        db.executemany("INSERT INTO old VALUES (?, ?)", rows)
    return folder


@billing.job(mode=Cluster(global_concurrency=2, record_rate="5000/s", max_skips=1, failover=True))
def migrate(ctx: Context) -> Iterator[range]:
    with transaction(ctx.upstream["old_table"].data) as db:
        [last] = db.execute("SELECT max(id) FROM old").fetchone()
    for start in range(0, last + 1, CHUNK):
        yield range(start, start + CHUNK)


@migrate.read
def read(
    ctx: Context, chunk: range, next_id: int | None
) -> tuple[list[tuple[int, str]], int] | None:
    with transaction(ctx.upstream["old_table"].data) as db:
        query = "SELECT id, amount FROM old WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
        rows = db.execute(query, [next_id or chunk.start, chunk.stop, BATCH]).fetchall()
    return (rows, rows[-1][0] + 1) if rows else None


@migrate.process
def to_cents(row: tuple[int, str]) -> tuple[int, int]:
    """An amount that is no number raises, so its row is skipped and recorded."""
    return row[0], int(Decimal(row[1]) * 100)


@migrate.write
def write(ctx: Context, rows: list[tuple[int, int]]) -> None:
    """A failover may repeat the last batch, so writing it twice must do no harm."""
    with transaction(ctx.upstream["old_table"].data) as db:
        db.executemany("INSERT OR REPLACE INTO new VALUES (?, ?)", rows)


@billing.job
def verify(ctx: Context) -> dict[str, int]:
    folder = ctx.upstream["old_table"].data
    with transaction(folder) as db:
        query = "SELECT count(*), count(cents) FROM old LEFT JOIN new USING (id)"
        total, migrated = db.execute(query).fetchone()
    shutil.rmtree(folder)
    return {"migrated": migrated, "left_behind": total - migrated}


flow = Workflow("table_migration", old_table >> migrate >> verify, old_table >> verify)
