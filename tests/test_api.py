"""The HTTP API, as a client with no library sees it."""

import gzip
import json
import re
import socket
from collections import defaultdict
from datetime import UTC, datetime
from urllib.parse import quote
from xml.etree import ElementTree

import aiohttp
import msgspec
import psutil
import pytest

from headrace.api.http.application import ROUTES
from headrace.api.http.routing import MAX_BODY_BYTES
from headrace.client.wire import protocol
from headrace.dag_dsl import App, Workflow
from headrace.dag_dsl.loading import collect
from tests.support.site import TOKEN, results

TRIGGER = "/workflows/flow/runs"
NAMES = [
    *("订单 汇总", "a/b", "/a//b/", "a/../b", "{name}", "100%", "a%2Fb", "a%25b%zz", "a+b c"),
    *("q?x=1&y#z", "<b>[red]'\"&amp;\\n", "runs", "diagram.svg", "😀" * 256),
]
ODD = [
    *("", " ", "0", "-1", "1.5", "nan", "inf", "1e999", "9" * 18, "9" * 19, "9" * 5000, "٣", "²"),
    *("\x00", "a\r\nb: c", "' OR 1=1 --", "%", "{0}", "订单", b"\xff\xfe", b"\xed\xa0\x80"),
]


@pytest.fixture
def app(stage):
    app = App("shop")
    head, tail = app.job(lambda ctx: ctx.input, name="head"), app.job(lambda: 2, name="tail")
    stage.publish(Workflow("flow", head >> tail, concurrency=None, input={"day": 1}))
    return app


def problem(answer, status=None):
    """The detail of an RFC 9457 document with a 4xx status."""
    assert 400 <= answer.status < 500, answer
    assert status in (None, answer.status), answer
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert answer.json["status"] == answer.status
    return answer.json["detail"]


def test_by_default_nothing_listens_beyond_loopback(shared_site):
    bound = [
        tuple(connection.laddr)
        for process in shared_site.processes()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert bound == [("127.0.0.1", shared_site.port)]


def test_a_trigger_answers_with_the_documented_run(stage, app):
    given = {"long": 2**70, "text": "a\x00北", "none": None}
    answer = stage.http("POST", TRIGGER, {"input": given, "data_time": "2023-7-13 08:00:00+08:00"})
    run = answer.json
    assert (answer.status, run["workflow"], run["state"]) == (201, "flow", "running")
    assert datetime.fromisoformat(run["data_time"]) == datetime(2023, 7, 13, tzinfo=UTC)
    assert stage.http("GET", f"/runs/{run['id']}?wait=0.01").json["state"] == "running"
    stage.worker(app)
    head = stage.http("GET", f"/runs/{run['id']}?wait=60").json["nodes"]["head"]
    assert (head["state"], head["error"], head["attempts"]) == ("succeeded", None, 1)
    assert json.loads(head["result"]) == run["input"] == {"day": 1} | given


def test_lists_are_filtered_and_paged(stage, app):
    ids = [stage.client.trigger("flow").id for _ in range(5)]
    lone = stage.client.trigger("tail", app="shop").id
    stage.client.cancel(ids[1])

    def walk(route, field="id"):
        found, cursor = [], ""
        while cursor is not None:
            page = stage.http("GET", f"{route}&cursor={cursor}").json
            found, cursor = found + [item[field] for item in page["items"]], page["next"]
        return found

    assert walk("/runs?limit=2") == [lone, *ids[::-1]]
    assert walk("/runs?limit=5&workflow=flow") == ids[::-1]
    assert walk("/runs?workflow=flow&state=Cancelled") == [ids[1]]
    assert walk("/runs?app=shop&job=tail&workflow=&state=&limit=") == [lone]
    assert walk("/jobs?limit=1", "name") == ["head", "tail"]
    assert walk("/workflows?limit=1", "name") == ["flow"]


def test_namespaces_hide_their_runs_from_each_other(stage, app):
    run = stage.client.trigger("flow")
    problem(stage.site.http("GET", f"/api/v1/runs/{run.id}"), 404)
    problem(stage.site.http("POST", f"/api/v1/runs/{run.id}/cancel"), 404)
    problem(stage.site.http("POST", f"/api/v1{TRIGGER}"), 404)
    assert "'nowhere'" in problem(stage.site.http("GET", "/api/v1/runs?namespace=nowhere"), 404)


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "/workflows/flwo/runs", 404, "Did you mean 'flow'"),
        ("POST", "/jobs/shop/haed/runs", 404, "Did you mean 'shop/head'"),
        ("GET", "/workflows/flow/diagram.gif", 404, "svg"),
        ("GET", "/runs/12", 404, "no run 12"),
        ("GET", "/runs/latest", 404, "'latest'"),
        ("GET", "/nothing", 404, "no route"),
        ("GET", TRIGGER, 405, "POST"),
        ("GET", "/runs?state=faild", 422, "Did you mean 'failed'"),
        ("GET", "/runs?limt=1", 422, "Did you mean 'limit'"),
        ("GET", "/runs?limit=0", 422, "from 1 to 1000"),
        ("GET", "/runs?limit=1.5", 422, "whole number"),
        ("GET", "/runs?state=failed&state=running", 422, "once"),
        ("GET", "/runs?job=head", 422, "together"),
        ("POST", f"{TRIGGER}?wait=soon", 422, "'soon'"),
        ("GET", "/workers/connect", 400, "WebSocket"),
    ],
)
def test_a_wrong_request_names_its_cause(stage, app, method, path, status, cause):
    assert cause in problem(stage.http(method, path), status)
    assert stage.client.runs().items == []


BAD_BODIES = {
    "cut short": (b'{"input": {', 400, "not valid JSON"),
    "a form": (b"input=1", 400, "not valid JSON"),
    "two documents": (b"{}{}", 400, "trailing"),
    "nan": (b'{"input": {"a": NaN}}', 400, "not valid JSON"),
    "not utf-8": (b'{"input": {"a": "\xff"}}', 400, "UTF-8"),
    "utf-16": ("{}".encode("utf-16"), 400, "UTF-8"),
    "lone surrogate": (rb'{"input": {"a": "\udc00"}}', 400, "surrogate"),
    "too deep to parse": (b'{"input": {"a": ' + b"[" * 500_000, 400, "nested"),
    "too deep": (b'{"input": {"a": ' + b"[" * 200 + b"]" * 200 + b"}}", 422, "nested"),
    "huge float": (b'{"input": {"a": 1e999}}', 422, "range"),
    "huge integer": (b'{"input": {"a": ' + b"9" * 9000 + b"}}", 422, "range"),
    "a list": (b"[]", 422, "object"),
    "input as a list": (b'{"input": [1]}', 422, "input"),
    "unknown field": (b'{"inputs": {}}', 422, "inputs"),
    "bad time": (b'{"data_time": "teatime"}', 422, "teatime"),
    "large input": (b'{"input": {"a": "' + b"x" * 300_000 + b'"}}', 422, "262,144"),
    "oversized": (b" " * (8 * MAX_BODY_BYTES), 413, "1,048,576"),
}


@pytest.mark.parametrize("chunked", [False, True], ids=["whole", "chunked"])
@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_names_its_cause_and_starts_nothing(stage, app, case, chunked):
    body, status, cause = BAD_BODIES[case]
    sent = iter([body[:1], body[1:]]) if chunked else body
    assert cause in problem(stage.http("POST", TRIGGER, sent), status)
    assert stage.client.runs().items == []


def test_a_body_may_be_absent_chunked_compressed_or_saved_on_windows(stage, app):
    body, packed = b'{"input": {"day": 2}}', {"Content-Encoding": "gzip"}
    for empty in (None, b"", b"\r\n", b'{"input": null, "data_time": null}'):
        assert stage.http("POST", TRIGGER, empty).json["input"] == {"day": 1}
    for same in (iter([body[:5], body[5:]]), b"\xef\xbb\xbf" + body + b"\r\n"):
        assert stage.http("POST", TRIGGER, same).json["input"] == {"day": 2}
    assert stage.http("POST", TRIGGER, gzip.compress(body), packed).json["input"] == {"day": 2}
    problem(stage.http("POST", TRIGGER, gzip.compress(b" " * 2 * MAX_BODY_BYTES), packed), 413)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
        b"Transfer-Encoding: chunked\r\n\r\nzz\r\n{}\r\n0\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"X-Long: " + b"x" * 20_000 + b"\r\n\r\n",
    ],
    ids=["bad gzip", "bad chunk", "bad length", "long header"],
)
def test_broken_http_gets_a_400_and_no_traceback(stage, app, rest):
    head = f"POST /api/v1{TRIGGER}?namespace={stage.namespace} HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection(("127.0.0.1", stage.site.port)) as connection:
        connection.sendall(f"{head}Authorization: Bearer {TOKEN}\r\n".encode() + rest)
        with connection.makefile("rb") as answer:
            assert answer.read().split()[1] == b"400"
    assert stage.client.runs().items == []


def test_no_odd_value_in_any_path_query_or_key_gives_a_500(stage, app):
    run = stage.client.cancel(stage.client.trigger("flow").id)
    stage.worker(app)
    for route in ROUTES:
        # A stream never ends, and XXL-JOB's routes answer in an envelope of their own.
        if route.path.endswith("/stream") or not route.path.startswith("/api/v1"):
            continue
        name = "head" if "/jobs/" in route.path else "flow"
        good = {
            "name": name,
            "app": "shop",
            "id": run.id,
            "node": "head",
            "format": "dot",
            "number": 0,
            "version": run.version,
        }
        template = route.path.removeprefix("/api/v1")
        good = defaultdict(lambda: "unknown", good)
        plain = template.format_map(good)
        for odd in (quote(value, safe="") for value in ODD):
            slots = re.findall(r"{(\w+)}", template)
            paths = [template.format_map(good | {slot: odd}) for slot in slots]
            paths += [f"{plain}?{key}={odd}" for key in route.takes] + [f"{plain}?{odd}=1"]
            answers = [stage.http(route.method, path) for path in paths]
            answers.append(stage.site.http(route.method, f"/api/v1{plain}?namespace={odd}"))
            for answer in answers:
                assert answer.status < 300 or problem(answer)
    for key in ("\xff", "a\tb", "k" * 300, ""):
        assert "idempotency" in problem(stage.http("POST", TRIGGER, None, {"Idempotency-Key": key}))


@pytest.mark.parametrize(
    "when", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "0001-01-01", "\x00", ""]
)
def test_an_extreme_data_time_never_spoils_the_list_of_runs(stage, app, when):
    answer = stage.http("POST", TRIGGER, {"data_time": when})
    assert answer.status == 201 or problem(answer)
    assert len(stage.client.runs().items) == (answer.status == 201)


def test_no_malformed_definition_gives_a_500_or_spoils_the_catalog(stage, app):
    head, tail = app.jobs
    source = collect(Workflow("other", head >> tail)).source("other.py")
    document = json.loads(msgspec.json.encode({"sources": [source], "root": "/"}))

    def mutations(value):
        yield from (None, "", "a\x00", "head", -1, 1e308, [], {}, [value], "x" * 3000)
        if isinstance(value, dict):
            for key in value:
                yield {other: value[other] for other in value if other != key}
                yield from (value | {key: changed} for changed in mutations(value[key]))
        elif isinstance(value, list):
            yield value * 2
            for at, item in enumerate(value[:2]):
                yield from ([*value[:at], new, *value[at + 1 :]] for new in mutations(item))

    for body in mutations(document):
        answer = stage.http("POST", "/apply", json.dumps(body).encode())
        assert answer.status == 200 or problem(answer)
        for route in ("/workflows", "/jobs", "/load-errors") if answer.status == 200 else ():
            assert stage.http("GET", route).status == 200, body


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_any_name_survives_urls_and_the_client(stage, name):
    app, quoted = App(name), quote(name, safe="")
    job = app.job(lambda ctx: ctx.node == name, name=name)
    stage.host(app, Workflow(name, job >> job.named("tail")))
    assert stage.http("GET", f"/workflows/{quoted}").json["name"] == name
    assert stage.client.definition(name, app=name).app == name
    run, lone = stage.client.trigger(name, wait=60), stage.client.trigger(name, app=name, wait=60)
    assert (run.workflow, results(run)) == (name, {name: "true", "tail": "false"})
    assert [each.id for each in stage.client.runs(name).items] == [run.id]
    assert [each.id for each in stage.client.runs(name, app=name).items] == [lone.id]
    assert stage.http("GET", f"/runs/{run.id}/nodes/{quoted}/attempts").status == 200


def test_diagrams_come_in_each_format_with_markup_kept_as_text(stage):
    app = App("shop")
    job = app.job(lambda: "<script>", name="<b>北</b>")
    stage.host(app, Workflow("flow", job >> job.named("tail")))
    run = stage.client.trigger("flow", wait=60)
    for route in (f"/runs/{run.id}", "/workflows/flow"):
        svg = stage.http("GET", f"{route}/diagram.svg")
        assert svg.headers["Content-Type"].startswith("image/svg+xml")
        assert "<b>北</b>" in "".join(ElementTree.fromstring(svg.body).itertext())
        assert b"<script>" not in svg.body
        assert b"digraph" in stage.http("GET", f"{route}/diagram.dot").body
    assert stage.client.diagram(run.id, "png").startswith(b"\x89PNG")


def connect(http, stage, **details):
    url = f"{stage.site.url}/api/v1/workers/connect?namespace={stage.namespace}"
    return http.ws_connect(url, headers={"Authorization": f"Bearer {TOKEN}"}, **details)


def hello(version=protocol.VERSION):
    offer = protocol.Offer(1, ["head", "tail"], [])
    return msgspec.json.encode([protocol.Hello(version, "by hand", "shop", offer, [], [])])


@pytest.mark.parametrize("first", [b"", b"[]", b'[["end", 1, 1, null]]', b"\xff", hello(999)])
async def test_a_worker_that_breaks_the_protocol_is_told_why(stage, first):
    async with aiohttp.ClientSession() as http, connect(http, stage) as worker:
        await worker.send_bytes(first)
        (refusal,) = protocol.decode_from_server(await worker.receive_bytes())
    assert refusal.why
    assert stage.client.workers() == []


async def test_a_web_page_cannot_connect_as_a_worker(stage):
    async with aiohttp.ClientSession() as http:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await connect(http, stage, origin=stage.site.url)


@pytest.mark.parametrize("result", ["{", '"\x00"', json.dumps("x" * 1001), "1e999", "[" * 5000])
async def test_the_server_checks_results_itself_and_drops_unknown_attempts(stage, app, result):
    run = stage.client.trigger("flow")
    async with aiohttp.ClientSession() as http, connect(http, stage) as worker:
        await worker.send_bytes(hello())
        await worker.receive_bytes()
        *_, start = protocol.decode_from_server(await worker.receive_bytes())
        ends = [(start.attempt_id + 1, "1"), (start.attempt_id, result), (start.attempt_id, "1")]
        await worker.send_bytes(msgspec.json.encode([protocol.End(n, 2**53, r) for n, r in ends]))
        run = stage.client.wait(run.id)
    assert (run.state, run.nodes["head"].error[:10]) == ("failed", "Bad result")
