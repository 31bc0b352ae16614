"""Shards: the orders of each region go from a table to a CSV file of their own."""

import csv
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from headrace.dag_dsl import App, Context, Result, Shard, Workflow

orders = App("orders")
REGIONS = ["north", "south", "east", "west"]


@orders.job
def take_orders() -> str:
    folder = tempfile.mkdtemp(prefix="sharded-export-")
    with closing(sqlite3.connect(Path(folder, "orders.db"))) as db, db:
        db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, cents INTEGER)")
        rows = ((n, REGIONS[n % len(REGIONS)], 100 + n * 37 % 900) for n in range(1000))
        db.executemany("INSERT INTO orders VALUES (?, ?, ?)", rows)
    return folder


# A shard that runs again rewrites its own file, so failover is safe.
@orders.job(mode=Shard(REGIONS, failover=True))
def export(ctx: Context) -> int:
    assert ctx.shard
    folder = Path(ctx.upstream["take_orders"].data)
    with closing(sqlite3.connect(folder / "orders.db")) as db:
        query = "SELECT id, cents FROM orders WHERE region = ?"
        rows = db.execute(query, [ctx.shard.value]).fetchall()
    with (folder / f"{ctx.shard.index}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "cents"), *rows])
    return len(rows)


@export.reduce
def rows_by_region(results: Iterable[Result]) -> dict[str, int]:
    return {result.item[1]: result.value for result in results}


@orders.job
def remove_export(ctx: Context) -> None:
    shutil.rmtree(ctx.upstream["take_orders"].data)


flow = Workflow(
    "sharded_export", take_orders >> export >> remove_export, take_orders >> remove_export
)
