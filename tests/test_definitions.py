"""Definitions as data, their owners and versions, and moving them between servers."""

import json
import shutil
import subprocess

import msgspec
import pytest

from headrace.api.documents import RUNNERS, to_document, to_spec
from headrace.client.project import identify
from headrace.dag_dsl import (
    App,
    Calendar,
    Cron,
    FixedRate,
    Once,
    Pool,
    Shard,
    Workflow,
    approval,
    delay,
    subflow,
    wait_for,
)
from headrace.dag_dsl.errors import ConflictError, DefinitionError, NotFoundError
from headrace.dag_dsl.loading import Project, collect, scan
from headrace.dag_dsl.mode_spec import Placement
from headrace.dag_dsl.runner_spec import RequestSpec
from headrace.dag_dsl.spec import Options, Policy, Source
from headrace.engine.versioning import versioned
from headrace.engine.vetting import FieldError
from tests.support.site import EXAMPLES, eventually, kill
from tests.support.stage import Stage

JOB = {"app": "shop", "name": "job", "source": "echo 1"}
NODES = [{"name": "job", "app": "shop"}, {"name": "b", "app": "shop", "job": "job"}]
FLOW = {"name": "flow", "nodes": [NODES[0], NODES[1] | {"parents": ["job"]}]}
GATES = [
    {"name": "a", "gate": {"kind": "delay", "seconds": 0.001}},
    {"name": "b", "gate": {"kind": "delay", "seconds": 0.001}, "parents": "a"},
]


def job(name="job", **options):
    return App("shop").job(lambda: 1, name=name, **options)


def pair(name, node, **options):
    return Workflow(name, node >> node.named("tail"), **options)


def apply(stage, files, project="shop", checkout="/ci/1", under="", **flags):
    """`files` maps each name to what it defines, or to its error."""
    sources = [
        Source(f"{checkout}/{name}", error=things)
        if isinstance(things, str)
        else collect(things).source(f"{checkout}/{name}")
        for name, things in files.items()
    ]
    return stage.client.apply(sources, checkout + under, project=project, base=checkout, **flags)


def names(stage, **asked):
    return [each.name for each in stage.client.definitions(**asked).items]


def fields(changes):
    return {change.field: (change.before, change.after) for change in changes}


@pytest.fixture
def client(stage):
    stage.client.apply([])
    return stage.client


def everything():
    app, holidays = App("商店", limit=3), Calendar("holidays", ["2090-01-01", "2090-10-01"])
    fetch = app.http("fetch", "https://example.test/a", method="post", body="", headers={"A": "b"})
    script = app.script("script", "print(1)", "python", args=["a,b", ""], pool=Pool("db", 2))
    shard = app.job(lambda: 1, name="shard", mode=Shard("0=a,5=b"), labels="gpu", timeout=5)
    nightly = Cron("0 0 2 * * ?", tz="Asia/Shanghai", avoid=holidays, end="2099-1-1", offset=-60)
    inner = Workflow("a/b", fetch >> script.named("again", params="", timeout=None, retries=2))
    flow = Workflow(
        "flow",
        [inner, shard] >> wait_for("paid", match="id") >> approval("ok", when="all_done"),
        schedule=nightly,
        input={"z": 2**70, "a": [None, 1.0, True]},
        concurrency=None,
        keep_seconds=86400,
        keep_runs=300,
        group="etl",
        tags="b,a",
    )
    once = app.job(
        "pkg.mod:run", schedule=Once("2090-07-01 12:00", tz="Europe/Oslo"), enabled=False
    )
    return app, flow, once, app.xxl("follower", after=[inner, once], per="hour", keep_seconds=5)


async def test_every_spec_comes_back_from_its_document_as_the_same_version():
    sources = [collect(everything()).source("x.py"), *await scan(Project(EXAMPLES))]
    specs = [spec for source in sources for spec in source.specs]
    assert len(specs) > 20
    for spec in specs:
        for defaults in (False, True):
            document = json.loads(json.dumps(to_document(spec, defaults=defaults)))
            again = to_spec(document, job=bool(spec.app))
            assert versioned(again) == versioned(spec)


def test_no_option_of_a_job_hides_another_in_the_flat_document():
    for runner in RUNNERS.values():
        kinds = (Options, Placement, runner, RequestSpec)
        own = [name for kind in kinds for name in kind.__struct_fields__]
        assert len(own) == len(set(own))
        assert set(own) & set(Policy.__struct_fields__) == {"timeout", "priority", "alerts"}


def test_a_document_as_a_form_sends_it_means_the_same_as_the_file():
    schedule = {"cron": " 0  2 * * * ", "tz": "asia/shanghai", "start": "2030/1/2", "end": ""}
    typed = JOB | {"type": "Script", "retries": " 2", "timeout": "", "isolation": None, "group": ""}
    typed |= {"tags": "b, a", "input": '{"a": 1}', "schedule": schedule, "enabled": "false"}
    typed |= {"mode": {"kind": "Shard", "shards": "0=x,1=y"}, "source": "echo 1"}
    written = App("shop").script(
        *("job", "echo 1"),
        **{"retries": 2, "tags": ["a", "b"], "input": {"a": 1}, "enabled": False},
        schedule=Cron("0 2 * * *", tz="Asia/Shanghai", start="2030-01-02"),
        mode=Shard(["x", "y"]),
    )
    assert to_spec(typed, job=True) == written.spec


@pytest.mark.parametrize(
    ("wrong", "field", "words"),
    [
        (JOB | {"retries": -1, "timeout": -1}, "retries", "whole number"),
        (JOB | {"retries": "many"}, "retries", "int"),
        (JOB | {"retrys": 1}, "retrys", "Did you mean 'retries'"),
        (JOB | {"name": " x"}, "name", "spaces"),
        (JOB | {"app": "a\n"}, "app", "spaces"),
        (JOB | {"language": "perl"}, "language", "one of"),
        (JOB | {"type": "http"}, "source", "no such field"),
        (JOB | {"deadline": 5}, "deadline", "sensor"),
        (JOB | {"input": [1]}, "input", "JSON object"),
        (JOB | {"one_way": True, "retries": 1}, "one_way", "no history"),
        (JOB | {"schedule": "61 * * * *"}, "schedule.cron", "Bad cron"),
        (JOB | {"schedule": {"fixed_rate": 0}}, "schedule.fixed_rate", "more than zero"),
        (JOB | {"schedule": {"once": "1/2/2030"}}, "schedule.once", "2030"),
        (JOB | {"schedule": {"cron": "@daily", "tz": "Mars"}}, "schedule.tz", "Mars"),
        (JOB | {"schedule": {"cron": "@daily", "once": "2030-1-1"}}, "schedule", "exactly one"),
        (JOB | {"mode": {"kind": "shard", "shards": "a"}}, "mode.shards", "INDEX=VALUE"),
        ({"app": "shop", "name": "job", "url": "ftp://x"}, "url", "http://"),
        ({"app": "shop"}, "name", "required"),
        (FLOW | {"nodes": [NODES[0], NODES[1] | {"retries": -1}]}, "nodes[1].retries", "whole"),
        (FLOW | {"nodes": [NODES[0], NODES[1] | {"parents": ["jo"]}]}, "nodes", "unknown parent"),
        (FLOW | {"nodes": [NODES[0], NODES[1] | {"parents": ["b"]}]}, "nodes", "cycle"),
        (FLOW | {"retries": 1}, "retries", "no such field"),
    ],
)
def test_an_error_names_its_field(wrong, field, words):
    with pytest.raises(FieldError, match=words) as raised:
        to_spec(wrong, job="nodes" not in wrong)
    assert raised.value.field == field


def test_no_malformed_document_raises_anything_but_a_definition_error():
    def mutations(value):
        yield from (None, "", "a\x00", "{", "nan", -1, 1e308, True, [], {}, [value], {"a": value})
        if isinstance(value, dict):
            for key in value:
                yield {other: value[other] for other in value if other != key}
                yield from (value | {key: changed} for changed in mutations(value[key]))
        elif isinstance(value, list | tuple) and value:
            yield from ([changed, *value[1:]] for changed in mutations(value[0]))

    refused = 0
    for spec in collect(everything()).source("x.py").specs:
        for document in mutations(to_document(spec, defaults=True)):
            try:
                made = to_spec(document, job=bool(spec.app))
            except DefinitionError:
                refused += 1
            else:  # Whatever is accepted must also survive being stored.
                assert msgspec.json.decode(msgspec.json.encode(made), type=type(made)) == made
    assert refused > 1000


def test_jobs_and_a_workflow_made_as_data_run_and_follow_edits(stage, client):
    assert client.create(JOB, dry_run=True).document["type"] == "script"
    assert names(stage, jobs=True) == []
    client.create({"app": "shop", "name": "job", "params": "old"})
    made = client.create(FLOW)
    app = App("shop")
    app.job(lambda ctx: ctx.params, name="job")
    stage.worker(app)
    assert client.trigger("flow", wait=60).nodes["b"].result == "old"
    client.edit("job", {"params": "new"}, app="shop")
    assert client.trigger("flow", wait=60).nodes["b"].result == "new"
    with pytest.raises(ConflictError, match="has changed since"):
        client.edit("flow", {"group": "x"}, if_version=made.version)
    with pytest.raises(ConflictError, match="exists already"):
        client.create(FLOW)
    assert "params" not in client.edit("job", {}, app="shop", whole=True).document
    (record,) = client.operations(type="definition.edit", target="jobs/shop/job", limit=1).items
    assert (record.before["params"], record.after.get("params")) == ("new", None)


def test_an_edit_keeps_the_app_and_the_type_and_is_checked_against_the_catalog(client):
    client.create(JOB)
    client.create(FLOW)
    for wrong, words in (
        ({"app": "other"}, "^app: "),
        ({"url": "http://a.test/"}, "^type: .*script.*http"),
        (JOB | {"schedule": "@daily"}, "^schedule: .*node of workflow 'flow'"),
    ):
        with pytest.raises(DefinitionError, match=words):
            client.edit("job", wrong, app="shop", whole=True)
    for schedule in ("0 0 30 2 *", {"cron": "@daily", "on": "absent"}):
        with pytest.raises(DefinitionError, match=r"^schedule"):
            client.edit("flow", {"schedule": schedule})
    assert len(client.versions("job", app="shop").items) == 1


def test_a_copy_does_not_fire_until_it_is_enabled_and_needs_code(client):
    client.create(JOB | {"schedule": "@daily", "tags": ["a"]})
    copy = client.copy("job", "twin", app="shop").document
    assert copy == client.document("job", app="shop").document | {"name": "twin", "enabled": False}
    client.disable("twin", app="shop")
    client.edit("twin", {"enabled": True}, app="shop")
    assert client.definition("twin", app="shop").next_fire_time
    client.create({"app": "shop", "name": "function"})
    with pytest.raises(ConflictError, match="no code"):
        client.copy_all({("shop", "job"): "third", ("shop", "function"): "fourth"})
    assert len(client.definitions(jobs=True).items) == 3


def test_operations_on_several_are_done_to_all_or_to_none(stage, client):
    for name in "abc":
        client.create({"name": name, "nodes": GATES})
    for call in (client.disable_all, client.trigger_all, client.delete_all):
        with pytest.raises(NotFoundError, match="absent"):
            call(["a", "absent"])
    assert client.runs().items == []
    assert client.disable_all(["a", "b", "a"]).changed == ["workflow 'a'", "workflow 'b'"]
    assert client.enable_all(["b", "c"]).changed == ["workflow 'b'"]
    assert [client.wait(run.id).state for run in client.trigger_all("ab")] == ["succeeded"] * 2
    client.delete_all(["a", "c"])
    assert names(stage) == ["b"]


def test_what_a_file_owns_changes_only_through_the_file_or_by_force(stage, client):
    apply(stage, {"flows/a.py": job()})
    apply(stage, {"flows/a.py": job(retries=1)})
    for refused in (
        lambda: client.edit("job", {"retries": 5}, app="shop"),
        lambda: client.rollback("job", app="shop"),
        lambda: client.delete("job", app="shop"),
        lambda: client.import_({"jobs": [{"app": "shop", "name": "job"}]}, replace=True),
    ):
        with pytest.raises(ConflictError, match=r"flows/a\.py of project 'shop'"):
            refused()
    client.delete("job", app="shop", force=True)
    assert names(stage, jobs=True) == []


def test_apply_overwrites_neither_the_api_nor_another_project_unasked(stage, client):
    client.create({"app": "shop", "name": "by_hand", "retries": 1})
    apply(stage, {"b.py": job("theirs", retries=1)}, project="billing")
    files = {"a.py": [job("by_hand"), job("mate")], "b.py": job("theirs"), "c.py": job("sound")}
    applied = apply(stage, files)
    assert "through the API" in applied.errors["/ci/1/a.py"]
    assert "project 'billing'" in applied.errors["/ci/1/b.py"]
    assert (applied.created, applied.updated) == (["job 'shop/sound'"], [])
    same = {"a.py": job("by_hand", retries=1), "b.py": job("theirs", retries=1)}
    assert not apply(stage, same, checkout="/ci/2").errors
    assert stage.http("GET", "/load-errors").json["items"] == []
    owners = {each.name: each.project for each in client.definitions(jobs=True).items}
    assert owners == {"by_hand": "shop", "theirs": "billing", "sound": "shop"}
    assert "job 'shop/theirs'" in apply(stage, files, take_over=True).updated
    assert client.document("theirs", app="shop").project == "shop"


def test_prune_takes_only_what_this_project_published_from_these_files(stage, client):
    client.create(JOB)
    apply(stage, {"x.py": job("theirs")}, project="billing")
    files = {"etl/a.py": pair("flow", job("a")), "etl/b.py": job("b"), "etl2/c.py": job("c")}
    apply(stage, files)
    rest = {"checkout": "/home/ann/shop", "under": "/etl"}
    left = {"etl/b.py": job("b")}
    warnings = apply(stage, left, **rest).warnings
    assert [("no longer in etl/a.py" in warning) for warning in warnings] == [True, True]
    assert not apply(stage, left | {"etl/moved.py": "SyntaxError"}, prune=True, **rest).removed
    gone = ["job 'shop/a'", "workflow 'flow'"]
    assert sorted(apply(stage, left, prune=True, dry_run=True, **rest).removed) == gone
    with pytest.raises(DefinitionError, match="--project"):
        apply(stage, left, project=None, prune=True, **rest)
    run = client.trigger("flow")
    held = apply(stage, left, prune=True, **rest)
    assert (held.removed, len(held.warnings)) == ([], 2)
    client.cancel(run.id)
    assert sorted(apply(stage, left, prune=True, **rest).removed) == gone
    assert (names(stage), names(stage, jobs=True)) == ([], ["b", "c", "job", "theirs"])
    assert len(client.operations(type="definition.prune").items) == 2


def test_a_dry_run_shows_each_field_and_stores_nothing(stage, client):
    apply(stage, {"a.py": pair("flow", job(pool=Pool("db", 1)), schedule=Cron("@daily"))})
    before, node = client.export(), job(pool=Pool("db", 2), retries=3)
    flow = Workflow("flow", node >> node.named("last"), schedule=Cron("@daily", tz="Asia/Tokyo"))
    planned = apply(stage, {"a.py": flow, "b.py": "SyntaxError"}, dry_run=True)
    assert fields(planned.changes["job 'shop/job'"]) == {"retries": (0, 3)}
    assert fields(planned.changes["pool 'db'"]) == {"size": (1, 2)}
    node = {"app": "shop", "job": "job", "parents": ["job"]}
    assert fields(planned.changes["workflow 'flow'"]) == {
        "schedule.tz": ("UTC", "Asia/Tokyo"),
        "nodes.tail": (node, None),
        "nodes.last": (None, node),
        "jobs.shop/job.retries": (0, 3),
    }
    assert client.export() == before
    assert stage.http("GET", "/load-errors").json["items"] == []
    assert len(client.operations(type="definition.apply").items) == 2


def test_history_says_who_and_when_and_a_rollback_is_a_version_of_its_own(client):
    first = client.create(JOB)
    client.edit("job", {"retries": 2, "schedule": {"fixed_rate": 3600}}, app="shop")
    assert fields(client.diff("job", app="shop").changes)["retries"] == (0, 2)
    assert client.rollback("job", app="shop").version == first.version
    assert client.definition("job", app="shop").next_fire_time is None
    history = client.versions("job", app="shop").items
    assert [(each.number, each.cause, each.current) for each in history] == [
        *((3, "rollback", True), (2, "edit", False), (1, "create", False))
    ]
    assert {each.actor for each in history} == {client.operations().items[0].actor}
    assert client.diff("job", 1, 3, app="shop").changes == []
    assert client.rollback("job", history[1].version, app="shop").document["retries"] == 2
    other = client.create(JOB | {"name": "other"})
    for unknown in (9, other.version, "\x00"):
        with pytest.raises(NotFoundError, match="no version"):
            client.rollback("job", unknown, app="shop")


def test_deleting_refuses_what_is_used_or_unfinished(stage, client):
    inner = Workflow("inner", delay("a", 1) >> approval("b"))
    stage.publish(pair("flow", job()), inner, Workflow("outer", subflow("inner") >> delay("c", 1)))
    with pytest.raises(ConflictError, match="used by the workflow 'flow'"):
        client.delete("job", app="shop", force=True)
    with pytest.raises(ConflictError, match="used by the workflow 'outer'"):
        client.delete("inner", force=True)
    both, run = ["flow", ("shop", "job")], client.trigger("flow")
    with pytest.raises(ConflictError, match="1 unfinished run"):
        client.delete_all(both, force=True)
    backfill = client.start_backfill("flow", "2020-1-1", "2020-1-2", time="00:00")
    client.cancel(run.id)
    with pytest.raises(ConflictError, match="backfill"):
        client.delete_all(both, force=True)
    client.cancel_backfill(backfill.id)
    assert len(client.delete_all(both, force=True).changed) == 2


def test_a_deleted_definition_is_silent_and_its_runs_stay_readable_across_a_restart(each_site):
    server, client = each_site.serve(), each_site.client
    flow = {"name": "flow", "nodes": GATES, "schedule": {"fixed_rate": 0.2}, "on_event": "paid"}
    client.create(flow)
    run = client.wait(eventually(lambda: client.runs().items)[0].id)
    backfill = client.start_backfill("flow", "2020-1-1", "2020-1-1", time="00:00")
    client.backfill(backfill.id, wait=60)
    eventually(lambda: each_site.http("DELETE", "/api/v1/workflows/flow").status == 200)
    count = len(client.runs().items)
    for restart in (False, True):
        if restart:
            kill(server)
            each_site.serve()
        assert client.run(run.id) == run
        assert client.backfill(backfill.id).workflow == "flow"
        assert client.diagram(run.id, "dot")
        with pytest.raises(ConflictError, match="deleted"):
            client.rerun(run.id)
        with pytest.raises(NotFoundError, match="deleted"):
            client.trigger("flow")
        with pytest.raises(NotFoundError):
            client.post_event("paid")
        assert len(client.runs().items) == count
    client.rollback("flow")
    assert client.post_event("paid")
    eventually(lambda: len(client.runs("flow").items) > count + 1)
    assert "Traceback" not in each_site.log()


def test_lists_are_searched_filtered_and_paged_and_carry_recent_runs(stage, client):
    jobs = [job(f"j{n}", group="odd" if n % 2 else "even", tags=[f"t{n % 3}"]) for n in range(30)]
    mail = App("mail").job(lambda: 1, name="send", description="Große Briefe")
    stage.publish(jobs, pair("flow", mail, group="odd", tags="t0"), pair("other", jobs[0]))
    assert names(stage, jobs=True, group="odd", tag="t0") == ["j15", "j21", "j27", "j3", "j9"]
    assert names(stage, jobs=True, search="GROSSE mail/") == names(stage, jobs=True, app="mail")
    assert (names(stage, app="mail"), names(stage, search="T0")) == (["flow"], ["flow"])
    assert names(stage, jobs=True, app="mail") == ["send"]
    assert names(stage, jobs=True, app="m") == names(stage, group="od") == []
    page = client.definitions(jobs=True, group="even", limit=2)
    client.delete("j10", app="shop", force=True)
    assert names(stage, jobs=True, group="even", limit=2, cursor=page.next) == ["j12", "j14"]
    ids = [client.trigger("j9", app="shop").id for _ in range(3)]
    listed = client.definitions(jobs=True, runs=2).items
    assert {d.name: [r.id for r in d.recent_runs] for d in listed if d.recent_runs} == {
        "j9": ids[:0:-1]
    }
    assert client.labels().groups == {"even": 14, "odd": 16}


def test_an_export_comes_back_exactly_on_another_namespace(stage, client, tmp_path):
    things = everything()
    stage.publish(things)
    client.disable("flow")
    client.enable("run", app="商店")
    client.set_limit("db", 7)
    exported = stage.cli("export").stdout
    (file := tmp_path / "export.json").write_bytes(
        exported.replace("\n", "\r\n").encode("utf-8-sig")
    )
    with Stage(stage.site) as other:
        assert len(other.client.import_(client.export(), dry_run=True).created) == 7
        assert names(other) == []
        assert other.cli("import", file).returncode == 0
        assert msgspec.json.decode(exported) == msgspec.json.decode(
            msgspec.json.encode(other.client.export())
        )
        for jobs in (True, False):
            here, there = (
                [(d.name, d.version, d.enabled, d.next_fire_time) for d in page.items]
                for page in (client.definitions(jobs=jobs), other.client.definitions(jobs=jobs))
            )
            assert here == there
        assert len(other.client.import_(client.export()).unchanged) == 7
        assert len(other.publish(things).unchanged) == 7
    reordered = json.loads(json.dumps(json.loads(exported), sort_keys=True))
    assert len(client.import_(reordered).unchanged) == 7
    part = client.export(["a/b"])
    assert ([d["name"] for d in part.jobs], part.pools) == (["fetch", "script"], {"db": 7})
    assert part.calendars == {}


def test_an_import_is_whole_or_nothing_and_replaces_only_when_told(stage, client):
    client.create(JOB)
    fresh, changed = JOB | {"name": "fresh"}, JOB | {"retries": 1, "switch": False}
    with pytest.raises(DefinitionError, match=r"jobs\[1\]\.retries: .*\njobs\[2\]\.name: .*twice"):
        client.import_({"jobs": [fresh, JOB | {"retries": -1}, fresh]})
    for clash in (changed, JOB | {"switch": False}):
        with pytest.raises(ConflictError, match=r"job 'shop/job'.*replace"):
            client.import_({"jobs": [fresh, clash], "pools": {"db": 1}})
    assert (names(stage, jobs=True), client.limits()) == (["job"], [])
    planned = client.import_({"jobs": [changed]}, dry_run=True)
    assert fields(planned.changes["job 'shop/job'"]) == {"retries": (0, 1), "switch": (None, False)}
    client.import_({"jobs": [fresh, changed]}, replace=True)
    assert [each.enabled for each in client.definitions(jobs=True).items] == [True, False]


def test_a_project_has_one_name_in_any_checkout(tmp_path):
    for place in ("a", "ci/b"):
        (tmp_path / place / "flows").mkdir(parents=True)
        assert identify(tmp_path / place / "flows").project is None
        (tmp_path / place / "pyproject.toml").write_text('[project]\nname = "My_Shop"')
        assert identify(tmp_path / place / "flows")[:2] == ("my-shop", str(tmp_path / place))
    assert identify(tmp_path / "a", "given").project == "given"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("url", ["git@git.test:Acme/shop.git", "https://ci:pw@git.test/acme/shop/"])
def test_without_a_package_the_origin_names_the_project(tmp_path, url):
    for command in (["init", "-q"], ["remote", "add", "origin", url]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    assert identify(tmp_path).project == "acme/shop"


FILE = """
    from headrace.dag_dsl import *
    job = App("shop").job(lambda: 1, name="{}", {})
"""


def test_check_refuses_offline_what_only_the_server_would(site):
    site.write("a.py", FILE.format("a", "schedule=FixedRate(5)"))
    assert site.cli("check", site.flows).returncode == 0
    site.write("b.py", FILE.format("b", "schedule=Cron('0 0 0 30 2 ?', dialect='quartz')"))
    site.write("c.py", FILE.format("c", "pool='db'"))
    done = site.cli("check", site.flows, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["definitions"]) == (1, ["job 'shop/a'", "job 'shop/c'"])
    assert "never fire" in found["errors"][str(site.flows / "b.py")]
    assert "no size" in found["warnings"][0]


def test_the_commands_take_a_definition_through_its_life(stage, site, client):
    def run(*args):
        done = stage.cli(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("create", site.write("job.json", json.dumps(JOB)))
    run("edit", "shop/job", "retries=2", "params=[1]", "tags=a,b", 'input={"n": 1}')
    document = json.loads(run("get", "shop/job"))
    assert (document["params"], document["input"]) == ("[1]", {"n": 1})
    assert "retries: 0 -> 2" in run("diff", "shop/job")
    run("copy", "shop/job", "twin")
    assert "twin" in run("jobs", "--tag", "a", "TW")
    assert "Disabled job 'shop/twin'" in run("bulk", "disable", "shop/job", "shop/twin")
    run("delete", "shop/job", "shop/twin")
    run("rollback", "shop/job", "1")
    assert "rollback" in run("versions", "shop/job")
    apply(stage, {"gone.py": job("gone", schedule=FixedRate(3600))})
    site.write("a.py", FILE.format("a", ""))
    planned = run("apply", site.flows, "--project", "shop", "--prune", "--dry-run")
    assert "Would create job 'shop/a'\nWould remove job 'shop/gone'" in planned
    assert names(stage, jobs=True) == ["gone", "job"]
