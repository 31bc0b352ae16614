import base64
import copy
import dataclasses
import json
import os
import pickle
from urllib.parse import quote, quote_plus

import pytest

from headrace import local
from headrace.dag_dsl import App, DefinitionError, Secret, UpstreamError, Workflow, secrets
from headrace.dag_dsl.placeholders import expand
from tests.support.contexts import context, secret_fixture  # noqa: F401

CTX = {
    "input": {"day": 7, "ok": False, "none": None, "a.b": "dotted", "rows": [{"id": "r0"}]},
    "upstream": {"count": 3, "db:load.v2": {"k": "中"}},
    "shard": (4, "north", 9),
    "params": "p=${attempt}",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${sharding}/${shardingCount}=${shardingValue}", "4/9=north"),
        ("${triggerTime}", "2024-03-02T08:00:00+08:00"),
        ("${dataTime}", "2024-03-01T08:00:00+08:00"),
        ("${dataTime:%Y%m%d %H:%M}", "20240301 08:00"),
        ("${dataTime:%s} ${dataTime:%%s}", "1709251200 %s"),
        ("${runId} ${workflow} ${node} ${attempt}", "41 flow step 2"),
        ("${input.day}|${input.ok}|${input.none}|", "7|false||"),
        ("${input.a.b} ${input.rows.0.id} ${input.rows}", 'dotted r0 [{"id":"r0"}]'),
        ("${upstream.count} ${upstream.db:load.v2}", '3 {"k":"中"}'),
        ("[${params}]", "[p=2]"),
        ("${run_id} ${ RunId } ${data-time:%d}", "41 41 01"),
        ("$${runId} $${shardingCnt} $$${node}", "${runId} ${shardingCnt} $${node}"),
        ("${HOME:-${node}}", "${HOME:-step}"),
    ],
)
def test_placeholders_are_filled_in(text, expected):
    assert expand(text, context(**CTX)) == expected


@pytest.mark.parametrize(
    "text",
    ["${HOME}", "${NODE} ${RUN_ID}", "$${HOME}", "${mode} ${input_file}", "${1} ${} ${a", "$node"],
)
def test_foreign_text_stays_as_it_is(text):
    assert expand(text, context()) == text


def test_an_unsharded_job_is_shard_0_of_1():
    assert expand("${sharding}/${shardingCount}[${shardingValue}]", context()) == "0/1[]"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("${shardingCnt}", "shardingCount"),
        ("${shard.value}", "sharding"),
        ("${inputs.day}", "'input'"),
        ("${input.dya}", "no key 'dya'. Did you mean 'day'"),
        ("${upstream.cuont}", "Did you mean 'count'"),
        ("${upstream}", "upstream.NAME"),
        ("${dataTime:yyyy-MM-dd}", "strftime"),
        ("${node.x}", "double the dollar"),
        ("${response.id}", "only in an HTTP job's Poll"),
        ("${secret.HEADRACE_TOKEN}", "own settings"),
    ],
)
def test_a_mistaken_placeholder_fails_with_a_hint(text, hint):
    with pytest.raises(DefinitionError, match=hint):
        expand(text, context(**CTX))


def test_a_parent_without_a_result_and_params_within_params_fail_clearly():
    with pytest.raises(UpstreamError, match="it is failed"):
        expand("${upstream.a}", context(parents=[("a", "app", "failed", None)]))
    with pytest.raises(DefinitionError, match="params itself"):
        expand("${params}", context(params="${params}"))


def test_only_values_are_escaped():
    assert expand("a b/${input.x}", context(input={"x": "c d"}), quote) == "a b/c%20d"


def test_values_are_never_expanded_again(secret):
    named = str(secret("hidden-value"))
    ctx = context(input={"x": named}, upstream={"a": named}, params="${input.x}")
    assert expand("${input.x} ${upstream.a} ${params}", ctx) == f"{named} {named} {named}"


def test_expansion_is_bounded():
    with pytest.raises(DefinitionError, match="over 4,194,304"):
        expand("${input.x}" * 1000, context(input={"x": "x" * 200_000}))


def test_a_secret_is_only_a_name_until_a_worker_expands_it(secret):
    token = secret("t0p-s3cret")
    assert f"Bearer {token}" == "Bearer " + token == "Bearer ${secret.TEST_SECRET}"
    assert copy.deepcopy(token) == pickle.loads(pickle.dumps(token)) == token
    assert secrets.mask("t0p-s3cret") == "t0p-s3cret"
    assert expand(f"Bearer {token}", context()) == "Bearer t0p-s3cret"
    assert secrets.mask("a t0p-s3cret b") == "a *** b"


def test_a_secret_file_is_read_afresh_as_editors_save_it(secret, tmp_path, monkeypatch):
    file = tmp_path / "key"
    monkeypatch.setenv("KEY_FILE", str(file))
    for value in ("first-key", "second-key"):
        file.write_bytes(f"\ufeff{value}\r\n".encode())
        assert Secret("KEY").reveal() == value
    assert secrets.mask("first-key second-key") == "*** ***"
    for content, why in ((b"\xff", "not UTF-8"), (b"x" * 70_000, "more than"), (b"\n", "empty")):
        file.write_bytes(content)
        with pytest.raises(DefinitionError, match=why):
            secrets.resolve("KEY")
    file.unlink()
    with pytest.raises(DefinitionError, match=r"KEY_FILE.*No such file"):
        secrets.resolve("KEY")


@pytest.mark.parametrize("name", ["HEADRACE_TOKEN", "headrace_db", "HEADRACE", "a b", "", "1A", 1])
def test_bad_names_of_secrets_are_refused(name):
    with pytest.raises(DefinitionError):
        Secret(name)


def test_escaped_forms_and_each_line_are_masked(secret):
    value = secret('{\n  pa ss/"wörd"\n  second+line\n}').reveal()
    forms = [value, quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]]
    forms += [base64.b64encode(os.fsencode(value)).decode(), 'pa ss/"wörd"', "second+line"]
    assert [secrets.mask(f"{{{form}}}") for form in forms] == ["{***}"] * len(forms)


def test_a_secret_that_holds_another_is_masked_whole(secret):
    secret("abcd").reveal()
    secret("abcd-efgh").reveal()
    assert secrets.mask("abcd-efgh abcd") == "*** ***"


def test_a_secret_is_refused_where_it_would_stay_a_name():
    @dataclasses.dataclass
    class Model:
        key: str = Secret("KEY")

    job = App("a").script("s", "true")
    for defaults in ({"k": Secret("KEY")}, {"k": [f"x{Secret('KEY')}"]}, Model):
        with pytest.raises(DefinitionError, match=r"Secret.*input=|input=.*Secret"):
            Workflow("w", job, input=defaults)
    with pytest.raises(DefinitionError, match="env="):
        App("a").script("s", f"echo {Secret('KEY')}")


def test_a_function_gets_expanded_params_and_its_error_is_masked(secret):
    app, seen = App("a"), []

    @app.job(params=f"{secret('marker-password')} ${{input.x}}")
    def job(ctx):
        seen.append((ctx.raw_params, ctx.params))
        raise ValueError(ctx.params)

    run = local.run(job, input={"x": "${node}"})
    assert seen == [("${secret.TEST_SECRET} ${input.x}", "marker-password ${node}")]
    assert run.nodes["job"].error == "ValueError: *** ${node}"
    assert "marker-password" not in repr(run)
