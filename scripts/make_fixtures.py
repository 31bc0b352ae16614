"""Stores a used database of the present schema version in tests/fixtures/, for each kind.

Run it after adding a migration. It replaces the files of this version and keeps the older ones.
"""

import asyncio
import importlib
import re
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from headrace.storage import transfer
from headrace.storage.database import LAST_MIGRATION
from headrace.storage.transfer_ends import quoted, snapshot

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
#: Published with the fixtures, and good for nothing else.
PASSWORD = "fixture password"

sys.path.insert(0, str(ROOT))
sites = importlib.import_module("tests.support.site")
postgres = importlib.import_module("tests.support.postgres")


def use(site: Any) -> None:
    """Leave runs in every state, then kill the server and its worker in the midst of them."""
    client = site.client
    site.write("flows.py", (FIXTURES / "flows.py").read_text("utf-8"))
    server = site.serve()
    site.apply()
    worker = site.worker("shop", "--name", "fixture", "--address", "fixture")

    client.create_user("ada", PASSWORD, role="operator")
    client.create_token("deploy", role="viewer")
    client.set_contact("ops", email="ops@example.com")
    client.set_contact_group("night", ["ops"])
    client.set_limit("reports", 2)
    client.create_namespace("staging")

    given = {"text": "it's 订单 \U0001f30a\n\\", "big": 2**63 - 1, "ratio": 0.1}
    ended = [client.trigger("daily", input=given, idempotency_key="first", wait=60)]
    for job in ("squares", "regions", "broken", "patchy"):
        ended.append(client.trigger(job, app="shop", wait=60))
    assert [run.state for run in ended] == ["succeeded"] * 3 + ["failed"] * 2, ended
    backfill = client.start_backfill("daily", "2024-01-01", "2024-01-03")
    assert client.backfill(backfill.id, wait=60).succeeded == 3
    client.cancel(client.trigger("review").id)

    sites.node_in(client, client.trigger("review").id, "sign_off", "waiting")
    sites.node_in(client, client.trigger("listen").id, "paid", "waiting")
    paused = client.trigger("review")
    sites.node_in(client, paused.id, "sign_off", "waiting")
    client.pause(paused.id)
    sites.node_in(client, client.trigger("held", app="shop").id, "held", "running")
    assert [client.trigger("held", app="shop").state for _ in range(2)] == ["queued"] * 2
    client.start_backfill("held", "2024-01-01", "2024-01-02", app="shop", time="03:00")
    spread = client.trigger("halfway", app="shop")
    sites.eventually(lambda: client.subtasks(spread.id, "halfway", state="succeeded").items)
    sites.kill(server)
    sites.kill(worker)


async def dump(place: Path | str, site: Any) -> tuple[int, str]:
    """SQL that makes the tables as this version does, and their rows as the database gives them."""
    sqlite = isinstance(place, Path)
    async with snapshot(place) as source:
        [(version,)] = await source.query(LAST_MIGRATION)
        schema = re.sub(r"(?m)^\s*--.*\n", "", transfer.schema(version))
        lines = [schema.replace("/* clustered */", "WITHOUT ROWID") if sqlite else schema]
        for table, columns in (await transfer.data_tables(source)).items():
            literal = "quote({})" if sqlite else "quote_nullable({})"
            values = ", ".join(literal.format(quoted(column)) for column in columns)
            rows = await source.query(f"SELECT {values} FROM {table}")
            lines += sorted(f"INSERT INTO {table} VALUES ({', '.join(row)});" for row in rows)
    return version, anonymous("\n".join(lines) + "\n", site)


def anonymous(text: str, site: Any) -> str:
    places = {site.folder: "/site", ROOT: "/headrace", sys.prefix: "/env", sys.base_prefix: "/env"}
    for place, name in places.items():
        text = text.replace(f"{place}/", f"{name}/")
    return re.sub(rf"\b{re.escape(socket.gethostname())}(?=:\d)", "host", text)


def make(kind: str, url: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder, sites.Site(Path(folder).resolve(), url) as site:
        use(site)
        version, text = asyncio.run(dump(url or site.home / "headrace.db", site))
    if url is None:
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(text)
    file = FIXTURES / f"{version:04}_{kind}.sql"
    file.write_text(text, "utf-8")
    print(f"Wrote {file.relative_to(ROOT)}: {len(text):,} characters")


if __name__ == "__main__":
    make("sqlite", None)
    with postgres.Cluster() as cluster:
        make("postgres", cluster.new_database())
