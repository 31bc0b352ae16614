"""The contract that both databases meet, their migrations, and their URLs."""

import asyncio
import sqlite3
import uuid
from contextlib import asynccontextmanager, closing
from urllib.parse import quote

import pytest

from headrace.dag_dsl import App, Workflow
from headrace.dag_dsl.errors import ConflictError, DefinitionError, UnavailableError
from headrace.engine.records import TABLES, CounterRecord, NodeRecord, RunRecord
from headrace.engine.store import Changes, DeposedError
from headrace.storage import NamespaceStore, connect, namespaces
from tests.support.ports import free_port
from tests.support.site import kill, node_in, results
from tests.support.stage import Stage

SECRET = "hunter2marker"


@pytest.fixture
def target(db, tmp_path):
    return db or tmp_path / "headrace.db"


@asynccontextmanager
async def opened(target):
    database = await connect(target)
    try:
        yield database
    finally:
        await database.close()


def run_row(number, state="running", definition=1):
    return RunRecord.table.row(
        RunRecord(number, definition, "v", state, "api", "{}", 1, 2, "UTC", 3)
    )


def node_row(run_id, result=None):
    return NodeRecord.table.row(
        NodeRecord(run_id, 0, "running", attempt_id=2**62, worker="工人", result=result)
    )


def writing(tables):
    return Changes(tables, {})


def rows(found):
    return [tuple(row) for row in found]


async def test_what_is_committed_is_there_after_reopening(target):
    runs = [run_row(1, "succeeded"), run_row(2), run_row(3, "queued"), run_row(4, "queued")]
    async with opened(target) as database:
        store = NamespaceStore(database, "北")
        first = (await store.acquire()).epoch
        await store.commit(first, writing({RunRecord.table: runs, NodeRecord.table: [node_row(1)]}))
        for result in (None, '"😀 \' {a,b} NULL"'):
            await store.commit(first, writing({NodeRecord.table: [node_row(2, result)]}))
    async with opened(target) as database:
        store, other = NamespaceStore(database, "北"), NamespaceStore(database, "other")
        snapshot = await store.acquire()
        assert snapshot.epoch > first
        assert (rows(snapshot.runs), rows(snapshot.queued)) == ([runs[1]], [(1, 2)])
        assert rows(snapshot.nodes) == [node_row(2, result)]
        assert rows(await store.queued(1, 1)) == [runs[2]]
        assert rows(
            await store.newest(RunRecord.table, definition=1, state="queued", before=4, limit=9)
        ) == [runs[2]]
        assert not any((await other.acquire())[2:])
        assert await other.row(RunRecord.table, 1) is None
        assert set(await namespaces(database)) == {"北", "other"}
        await store.commit(snapshot.epoch, Changes({}, {NodeRecord.table: [(2, 0)]}))
        assert [row[0] for row in await store.select(NodeRecord.table)] == [1]


async def test_every_record_matches_its_table(target):
    async with opened(target) as database:
        for table in TABLES:
            assert not await database.read(f"SELECT {', '.join(table.columns)} FROM {table.name}")


async def test_a_batch_with_one_bad_row_writes_nothing(target):
    async with opened(target) as database:
        store = NamespaceStore(database, "default")
        epoch = (await store.acquire()).epoch
        good = {RunRecord.table: [run_row(1)]}
        with pytest.raises(UnavailableError):
            await store.commit(epoch, writing(good | {CounterRecord.table: [("id", None)]}))
        assert await store.row(RunRecord.table, 1) is None
        await store.commit(epoch, writing(good))
        assert await store.row(RunRecord.table, 1)


async def test_a_replaced_owner_can_neither_write_nor_come_back(target):
    async with opened(target) as database:
        old, new = NamespaceStore(database, "default"), NamespaceStore(database, "default")
        epoch = (await old.acquire()).epoch
        await new.acquire()
        with pytest.raises(DeposedError):
            await old.commit(epoch, writing({RunRecord.table: [run_row(1)]}))
        with pytest.raises(DeposedError):
            await old.acquire()
        assert await new.row(RunRecord.table, 1) is None


async def test_a_database_newer_than_the_code_is_refused(target):
    async with opened(target) as database:
        await database.change("INSERT INTO hr_migrations VALUES (9999)")
    for _ in range(2):  # A refusal must not keep the lock.
        with pytest.raises(ConflictError, match=r"9999.*Upgrade"):
            await connect(target)


async def test_servers_that_start_together_migrate_once(cluster):
    url = cluster.new_database()
    databases = await asyncio.gather(*(connect(url) for _ in range(4)))
    applied = rows(await databases[0].read("SELECT number FROM hr_migrations ORDER BY number"))
    for database in databases:
        await database.close()
    assert applied == [(number,) for number in range(1, max(applied)[0] + 1)]


async def test_sqlite_writes_ahead_and_syncs_fully(tmp_path):
    async with opened(f"sqlite:///{tmp_path}/a b.db") as database:
        assert await database.change("PRAGMA synchronous") == [(2,)]
    with closing(sqlite3.connect(tmp_path / "a b.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


async def test_a_database_that_cannot_serve_is_refused_with_its_cause(cluster, tmp_path):
    (tmp_path / "notes.db").write_text("not a database, " * 100)
    with pytest.raises(UnavailableError, match=r"notes\.db.*not a database"):
        await connect(tmp_path / "notes.db")
    with pytest.raises(ConflictError, match="LATIN1"):
        await connect(cluster.new_database("-ELATIN1", "-Ttemplate0"))
    with pytest.raises(UnavailableError, match='"postgres_typo" does not exist'):
        await connect(f"{cluster.url}_typo")


@pytest.fixture(scope="module")
def account(cluster):
    """A role whose password needs quoting, and a database that it owns."""
    user, password = f"user_{uuid.uuid4().hex}", f"{SECRET}@:+!#[]"

    async def create():
        async with opened(cluster.new_database()) as database:
            await database.change(f"CREATE ROLE {user} LOGIN PASSWORD '{password}'")

    asyncio.run(create())
    name = cluster.new_database(f"-O{user}").rpartition("/")[2]
    return {
        **{"user": user, "raw": password, "password": quote(password, safe=""), "name": name},
        **{"port": cluster.port, "at": f"127.0.0.1:{cluster.port}/{name}"},
    }


@pytest.mark.parametrize(
    "url",
    [
        "postgres://{user}:{password}@{at}",
        " PostgreSQL+asyncpg://{user}:{password}@{at}\r\n",
        "postgresql://{user}:{raw}@{at}",
        "postgresql://{user}:{password}@{at}?sslmode=prefer&channel_binding=prefer",
        "postgresql://{user}:{password}@{at}?connect_timeout=30&application_name=my%20app",
        "postgresql://{user}:{password}@{at}?options=-c%20search_path%3Dpublic",
        "postgresql://{user}:{password}@{at}?pgbouncer=true&supa=base-pooler.x",
        "postgresql://{user}:{password}@{at}?schema=public&connection_limit=1&pool_timeout=9",
        "postgresql://{user}:{password}@{at}?keepalives=1&keepalives_idle=30",
        "postgresql+asyncpg://{user}:{password}@{at}?ssl=disable",
        "jdbc:postgresql://{at}?user={user}&password={password}&ssl=false",
        "postgresql:///{name}?host=127.0.0.1&port={port}&user={user}&password={password}",
    ],
)
async def test_postgres_urls_work_as_providers_hand_them_out(account, url):
    async with opened(url.format_map(account)) as database:
        assert rows(await database.read("SELECT current_user")) == [(account["user"],)]


@pytest.mark.parametrize("demand", ["sslmode=require", "ssl=true", "ssl=require"])
async def test_a_url_that_demands_tls_never_connects_without(cluster, demand):
    with pytest.raises(UnavailableError, match="SSL"):
        await connect(f"{cluster.url}?{demand}")


@pytest.mark.parametrize(
    "url",
    [
        f"mysql://me:{SECRET}@127.0.0.1:{{port}}/db",
        f"host=127.0.0.1 port={{port}} password={SECRET}",
        f"postgresql://me:{SECRET}@127.0.0.1:port/db",
        f"postgresql://me:{SECRET}@127.0.0.1:99999/db",
        f"postgresql://me:{SECRET}/x@127.0.0.1:{{port}}/db",
        f"postgresql://127.0.0.1:{{port}}?{SECRET}@127.0.0.1:{{port}}/db",
        f"postgresql://127.0.0.1:{{port}}/{SECRET}@127.0.0.1:{{port}}/db",
        f"postgresql://me:{SECRET}@127.0.0.1:{{port}}/db?sslmode=maybe",
        f"postgresql://me:{SECRET}@127.0.0.1:{{port}}/db?connect_timeout=soon",
    ],
)
async def test_a_malformed_url_is_refused_without_quoting_the_password(cluster, url):
    with pytest.raises(DefinitionError, match="postgresql://USER") as refusal:
        await connect(url.format(port=cluster.port))
    assert SECRET not in str(refusal.value)


def test_the_password_is_in_no_output(site, account):
    good = "postgresql://{user}:{password}@{at}".format_map(account)
    wrong = site.cli("serve", "--db", good.replace(SECRET, f"{SECRET}x"))
    away = site.cli("serve", "--db", f"postgresql://me:{SECRET}@127.0.0.1:{free_port()}/db")
    assert (wrong.returncode, away.returncode) == (1, 1)
    assert "password authentication failed" in wrong.stderr
    site.serve(env={"HEADRACE_DB": good})
    site.db = good
    site.sql("ALTER TABLE hr_runs RENAME TO gone")
    answer = site.http("GET", "/api/v1/runs")
    site.sql("ALTER TABLE gone RENAME TO hr_runs")
    assert answer.status == 503
    usage = site.cli("serve", "--help", env={"HEADRACE_DB": good})
    shown = repr([wrong.stdout, wrong.stderr, away.stdout, away.stderr, usage, answer, site.log()])
    assert SECRET not in shown
    assert "Traceback" not in shown


def test_unstorable_text_and_oversized_results_harm_no_other_node(each_site):
    def raises(message):
        raise ValueError(message)

    app = App("shop")
    functions = {
        "nul": lambda: "a\x00b",
        "full": lambda: "北" * 333 + "x",
        "over": lambda: "北" * 334,
        "surrogate": lambda: "\udc80",
        "bytes": lambda: b"\xff",
        "nul_error": lambda: raises("a\x00b\udc80"),
        "long_error": lambda: raises("北" * 10_000_000),
        "decoding_error": lambda: b"\xff".decode(),
    }
    jobs = {name: app.job(each, name=name) for name, each in functions.items()}
    jobs["over"] = jobs["over"].named("over", retries=3)
    root = app.job(lambda: None, name="root")
    reader = app.job(lambda ctx: ctx.upstream["nul"].data == "a\x00b", name="reader")
    each_site.serve()
    with Stage(each_site) as stage:
        stage.host(app, Workflow("flow", root >> list(jobs.values()), jobs["nul"] >> reader))
        run = stage.client.trigger("flow", input={"a\x00": "\x00"}, wait=60)
        assert stage.client.run(run.id) == run
    kept = {name: result for name, result in results(run).items() if result}
    assert kept == {"nul": "a\x00b", "full": "北" * 333 + "x", "reader": "true"}
    assert "1002 bytes; the limit is 1000" in run.nodes["over"].error
    assert run.nodes["over"].attempts == 1
    assert run.nodes["nul_error"].error == r"ValueError: a\x00b\udc80"
    assert "characters cut" in run.nodes["long_error"].error
    assert "Reloading" not in each_site.log()


def test_a_corrupt_stored_spec_harms_nothing_else_and_applying_mends_it(each_site):
    app = App("shop")
    job = app.job(lambda: 1, name="job")
    damage = {"cut": "'{\"name\":'", "mistyped": "'[1]'", "gone": None}
    damage["dangling"] = 'replace(spec, \'"parents":["job"]\', \'"parents":["x"]\')'
    flows = [Workflow(name, job >> job.named("tail")) for name in (*damage, "sound")]
    server = each_site.serve()
    with Stage(each_site) as stage:
        stage.publish(flows)
        runs = [stage.client.trigger(flow.name) for flow in flows for _ in range(2)]
        kill(server)
        for name, text in damage.items():
            change = f"UPDATE hr_versions SET spec = {text}" if text else "DELETE FROM hr_versions"
            its = f"(SELECT id FROM hr_definitions WHERE name = '{name}')"
            each_site.sql(f"{change} WHERE definition = {its}")
        each_site.serve()
        stage.worker(app)
        for run in (stage.client.wait(run.id) for run in runs):
            assert run.state == ("succeeded" if run.workflow == "sound" else "failed")
        assert len(stage.http("GET", "/workflows").json["items"]) == len(flows)
        for name in damage:
            assert stage.http("GET", f"/workflows/{name}/diagram.svg").status < 500
            with pytest.raises(ConflictError, match=r"damaged.*Apply it again"):
                stage.client.trigger(name)
        stage.publish(flows)
        assert {stage.client.trigger(name, wait=60).state for name in damage} == {"succeeded"}


def test_attempt_ten_thousand_waits_the_cap(site):
    app = App("shop")
    backoff = {"retry_interval": 500, "retry_backoff": 10, "retry_max_interval": 900}
    app.job(lambda: 1 / 0, name="job", retries=20_000, **backoff)
    server = site.serve()
    with Stage(site) as stage:
        stage.host(app)
        run = stage.client.trigger("job", app="shop")
        node_in(stage.client, run.id, "job", "retrying")
        kill(server)
        site.sql("UPDATE hr_nodes SET attempt = 9999, retry_at = 0")
        site.serve()
        node = node_in(stage.client, run.id, "job", "retrying", attempts=10_000)
    ((due,),) = site.sql("SELECT retry_at FROM hr_nodes")
    assert due / 1e6 - node.ended_at.timestamp() == pytest.approx(900, abs=60)
