"""Databases stored by scripts/make_fixtures.py open whole with the present code."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

from headrace.storage import connect, transfer
from headrace.storage.database import migrations_after
from headrace.storage.transfer_ends import quoted, snapshot
from tests.support.site import Site, eventually

FIXTURES = Path(__file__).with_name("fixtures")
DUMPS = sorted(FIXTURES.glob("*.sql"))


async def load(dump, place):
    if isinstance(place, Path):
        with closing(sqlite3.connect(place)) as db:
            db.executescript(f"BEGIN; {dump.read_text('utf-8')} COMMIT;")
    else:
        db = await asyncpg.connect(place)
        await db.execute(dump.read_text("utf-8"))
        await db.close()


async def contents(place, tables=None):
    async with snapshot(place) as end:
        tables = tables or await transfer.data_tables(end)
        return tables, {
            name: set(await end.query(f"SELECT {quoted(*columns)} FROM {name}"))
            for name, columns in tables.items()
        }


async def open_whole(dump, place):
    await load(dump, place)
    tables, before = await contents(place)
    await (await connect(place)).close()
    assert (await contents(place, tables))[1] == before
    assert sum(map(len, before.values())) == dump.read_text("utf-8").count(
        "\nINSERT INTO"
    ) - dump.read_text("utf-8").count("\nINSERT INTO hr_migrations")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_present_schema_has_its_fixture(kind):
    newest = max(int(dump.name[:4]) for dump in DUMPS if dump.stem.endswith(kind))
    assert not migrations_after(newest), "Run scripts/make_fixtures.py."


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_stored_database_keeps_every_row_and_finishes_its_runs(dump, tmp_path, request):
    url = request.getfixturevalue("cluster").new_database() if "postgres" in dump.name else None
    with Site(tmp_path, url) as site:
        site.home.mkdir()
        asyncio.run(open_whole(dump, url or site.home / "headrace.db"))
        stored = {str(id): state for id, state in site.sql("SELECT id, state FROM hr_runs")}
        assert {*stored.values()} >= {"succeeded", "failed", "queued", "paused", "running"}
        site.serve("--lease", 2)
        client = site.client

        for app, name in site.sql("SELECT app, name FROM hr_definitions"):
            assert client.document(name, app=app or None).document["name"] == name
        assert client.definition("daily").schedule
        assert [user.name for user in client.users()] == ["ada"]
        assert "staging" in client.namespaces()
        runs = [client.run(run_id) for run_id in stored]
        for run in runs:
            if run.ended_at:
                assert run.state == stored[run.id] or stored[run.id] == "running"
        first = client.trigger("daily", idempotency_key="first")
        assert first.id in stored
        assert first.input["text"] == "it's 订单 \U0001f30a\n\\"
        assert [line.text for line in client.log(first.id, "extract").items] == ["reading 订单"]
        [squares] = client.runs("squares", app="shop").items
        subtasks = client.subtasks(squares.id, "squares").items
        assert [subtask.result for subtask in subtasks] == [str(n * n) for n in range(20)]

        site.write("flows.py", (FIXTURES / "flows.py").read_text("utf-8"))
        site.open_gate()
        site.worker("shop")
        client.post_event("paid")
        unfinished = [run for run in runs if stored[run.id] in ("queued", "paused", "running")]
        for run in unfinished:
            if run.state == "paused":
                client.resume(run.id)
            if run.workflow == "review":
                client.approve(run.id, "sign_off")
        assert {client.run(run.id, wait=60).state for run in unfinished} == {"succeeded"}
        eventually(lambda: site.sql("SELECT DISTINCT state FROM hr_backfills") == [("succeeded",)])
        assert "Traceback" not in site.log()
