"""Every request here goes to a server of the test's own, on the loopback address."""

import asyncio
import base64
import gzip
import json
from types import SimpleNamespace
from urllib.parse import parse_qs

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from headrace import local
from headrace.dag_dsl import App, Broadcast, DefinitionError, Fail, Poll, Shard, Workflow, addresses
from headrace.dag_dsl.runner_spec import RequestSpec, RunnerSpec
from headrace.worker.runners.answers import HttpError
from headrace.worker.runners.requests import build, same_origin
from tests.support.contexts import perform, secret_fixture  # noqa: F401

AWKWARD = '../a b&c=d?e#f%2F+"\\<中>'


class Service:
    """Gives its `answers` in order and then "ok". One may be JSON, a response or a function."""

    def __init__(self):
        self.answers, self.seen = [], []

    async def handle(self, request):
        body = await request.text()
        names = ("method", "raw_path", "url", "headers")
        self.seen.append(SimpleNamespace(body=body, **{n: getattr(request, n) for n in names}))
        answer = self.answers.pop(0) if self.answers else web.Response(text="ok\n")
        if callable(answer):
            return await answer(request)
        return web.json_response(answer) if isinstance(answer, dict) else answer


async def serve():
    service = Service()
    async with RawTestServer(service.handle, host="127.0.0.1") as server:
        service.url, service.port = f"http://127.0.0.1:{server.port}", server.port
        yield service


service = pytest.fixture(serve, name="service")
other = pytest.fixture(serve, name="other")


def http(url, **options):
    return App("app").http("step", url, **options)


def redirect(status, to):
    return web.Response(status=status, headers={"Location": to})


async def hang_up(request):
    request.transport.close()
    return web.Response()


async def hang(_):
    await asyncio.Event().wait()


async def test_a_request_carries_its_context_and_gives_the_body(service):
    job = http(service.url, headers={"x-day": "${dataTime:%F}", "X-N": 5})
    assert await perform(job, shard=(1, "华 北", 2)) == "ok"
    [seen] = service.seen
    assert (seen.method, seen.headers["X-Day"], seen.headers["X-N"]) == ("GET", "2024-03-01", "5")
    assert {n[11:]: v for n, v in seen.headers.items() if n.startswith("X-Headrace-")} == {
        **{"Run-Id": "41", "Workflow": "flow", "Node": "step", "Attempt": "2", "Trigger": "api"},
        **{"Shard-Index": "1", "Shard-Value": "%E5%8D%8E%20%E5%8C%97", "Shard-Count": "2"},
        "Scheduled-Time": "2024-03-02T08:00:00+08:00",
        "Data-Time": "2024-03-01T08:00:00+08:00",
    }


async def test_values_are_escaped_for_the_path_the_query_and_json(service):
    job = http(
        service.url + "/日 志/${input.x}/a%2Fb?q=${input.x}",
        method="put",
        query={"r": ["${input.x}", "a&b"], "s": "$${node}"},
        json={"a": ['say "${input.x}"', 1], "${input.x}": None},
    )
    await perform(job, input={"x": AWKWARD})
    [seen] = service.seen
    assert (seen.method, seen.url.parts) == ("PUT", ("/", "日 志", AWKWARD, "a/b"))
    query = [("q", AWKWARD), ("r", AWKWARD), ("r", "a&b"), ("s", "${node}")]
    assert list(seen.url.query.items()) == query
    assert json.loads(seen.body) == {"a": [f'say "{AWKWARD}"', 1], AWKWARD: None}


@pytest.mark.parametrize(
    ("options", "read", "expected"),
    [
        ({"form": {"a b": "${input.x}&"}}, parse_qs, {"a b": [AWKWARD + "&"]}),
        ({"body": "<${input.x}>"}, str, f"<{AWKWARD}>"),
        (
            {"body": r'{"q\"": ${input.n}, "s": ${input.x}, "t": "${input.n}"}'},
            json.loads,
            {'q"': [1], "s": AWKWARD, "t": "[1]"},
        ),
        (
            {"body": "<a>${input.x}</a>", "headers": {"content-type": "text/xml"}},
            str,
            "<a>../a b&amp;c=d?e#f%2F+&quot;\\&lt;中&gt;</a>",
        ),
    ],
)
async def test_a_body_is_escaped_by_its_content_type(service, options, read, expected):
    await perform(http(service.url, **options), input={"x": AWKWARD, "n": [1]})
    assert (service.seen[0].method, read(service.seen[0].body)) == ("POST", expected)


@pytest.mark.parametrize(
    ("path", "value"), [("/a/${input.x}", ".."), ("/a/${input.x}", ""), ("/", "a\r\nX-B: c")]
)
async def test_a_value_that_would_change_the_request_is_refused(service, path, value):
    with pytest.raises(Fail, match=r"change the URL's path|line end"):
        await perform(http(service.url + path, headers={"A": "${input.x}"}), input={"x": value})
    assert service.seen == []


async def test_only_a_secret_or_a_shard_picks_the_host(service, secret):
    base = secret(service.url)
    assert await perform(http(f"{base}/hook")) == "ok"
    assert await perform(http("http://${shardingValue}/"), shard=(0, service.url[7:], 1)) == "ok"
    with pytest.raises(DefinitionError, match="part of a URL's host"):
        await perform(http(base + "${input.x}"), input={"x": "/"})
    assert len(service.seen) == 2


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("HTTP://LocalHost/a#b", "http://localhost/a"),
        ("http://[::1]:81/%7e?a=%2f", "http://[::1]:81/%7e?a=%2f"),
        ("http://bücher.example/100%", "http://xn--bcher-kva.example/100%25"),
    ],
)
def test_a_url_is_built_as_typed(typed, sent):
    assert str(build(RequestSpec(typed), None).url) == sent


@pytest.mark.parametrize(
    ("options", "status", "why"),
    [
        ({}, 204, None),
        ({}, 500, "status is not one.*The answer was 500: {"),
        ({"expect_status": "2xx, 404"}, 404, None),
        ({"expect_status": 201}, 200, "status is not"),
        ({"expect_json": {"code": "0", "$.rows[0].ok": True}}, 200, None),
        ({"expect_json": {"code": [1, 2]}}, 200, "'code' is not '1' or '2'"),
        ({"expect_json": {"cod": 0}}, 200, "Did you mean 'code'"),
        ({"expect_json": {"code": 0}}, 500, "status is not"),
        ({"expect_text": "rows"}, 200, None),
        ({"expect_text": "done"}, 200, "does not hold 'done'"),
    ],
)
async def test_success_is_told_by_status_field_or_text(service, options, status, why):
    service.answers = [web.json_response({"code": 0, "rows": [{"ok": True}]}, status=status)]
    running = perform(http(service.url, result=False, **options))
    if why:
        with pytest.raises(HttpError, match=why):
            await running
    else:
        assert await running is None


async def test_the_result_is_a_field_with_its_type_or_the_body_in_its_charset(service):
    service.answers = [
        web.Response(body=b'\xef\xbb\xbf{"data": {"n": 123456789012345678901234}}'),
        web.Response(text="成功", charset="gbk"),
        web.Response(body=b"a\0\xff"),
        web.Response(text="[" * 100_000),
        web.Response(text="x" * 1001),
    ]
    assert await perform(http(service.url, result="data.n")) == 123456789012345678901234
    assert await perform(http(service.url)) == "成功"
    assert await perform(http(service.url)) == "a\0\\xff"
    with pytest.raises(HttpError, match="not JSON"):
        await perform(http(service.url, result="a"))
    with pytest.raises(Fail, match=r"1001 bytes; the limit is 1000.*result="):
        await perform(http(service.url))


async def test_an_answer_is_bounded_after_decompression(service):
    packed = gzip.compress(b"0" * 5_000_000)
    service.answers = [web.Response(body=packed, headers={"Content-Encoding": "gzip"})]
    with pytest.raises(Fail, match="more than 1,048,576 bytes"):
        await perform(http(service.url, result=False))


async def test_a_request_without_an_answer_fails_and_is_not_repeated(service, unused_tcp_port):
    service.answers = [hang_up, hang]
    with pytest.raises(HttpError, match="closed the connection"):
        await perform(http(service.url))
    assert len(service.seen) == 1
    with pytest.raises(HttpError, match=r"no full answer in 0\.05 s"):
        await perform(http(service.url, request_timeout=0.05))
    with pytest.raises(HttpError, match="Cannot connect"):
        await perform(http(f"http://127.0.0.1:{unused_tcp_port}"))


async def test_secrets_are_sent_and_never_reported(service, secret):
    key, log = secret('mark"er /wörd'), []

    async def echo(request):
        seen = service.seen[-1]
        text = f"{seen.raw_path} {seen.body} {seen.headers['Authorization']}"
        return web.Response(text=text, status=500 if len(service.seen) > 1 else 200)

    service.answers = [echo, echo]
    job = http(f"{service.url}/{key}", query={"k": key}, json={"k": key}, auth=("me", key))
    assert await perform(job, log) == '/***?k=*** {"k":"***"} Basic ***'
    with pytest.raises(HttpError, match=r"Basic \*\*\*") as failure:
        await perform(job, log)
    assert "mark" not in f"{log} {failure.value} {job.spec}"
    assert (
        base64.b64decode(service.seen[0].headers["Authorization"][6:]).decode()
        == f"me:{key.reveal()}"
    )


async def test_no_part_of_a_secret_urls_path_or_query_is_logged(service, secret):
    log = []
    await perform(http(secret(f"{service.url}/hooks/marker?key=marker")), log)
    assert service.seen[0].raw_path == "/hooks/marker?key=marker"
    assert log == [("headrace", f"GET {service.url}: 200")]


async def test_a_password_in_the_url_is_sent_as_basic_authentication(service, secret):
    await perform(http(f"http://me:{secret('p@ss:/x')}@127.0.0.1:{service.port}/"))
    assert base64.b64decode(service.seen[0].headers["Authorization"][6:]) == b"me:p@ss:/x"


async def test_a_redirect_takes_credentials_only_within_the_origin(service, other):
    service.answers = [redirect(307, "/b?x=1"), redirect(302, other.url + "/c")]
    job = http(service.url, auth=("me", "pw"), headers={"X-Key": "k"}, form={"pw": "pw"})
    assert await perform(job) == "ok"
    within, [beyond] = service.seen[1], other.seen
    assert (within.raw_path, within.body, within.headers["X-Key"]) == ("/b?x=1", "pw=pw", "k")
    assert (beyond.method, beyond.body) == ("GET", "")
    assert not [name for name in beyond.headers if name.startswith(("X-", "Auth"))]
    service.answers = [redirect(308, other.url)]
    with pytest.raises(Fail, match="another origin"):
        await perform(job)
    assert len(other.seen) == 1


def test_an_origin_is_its_scheme_host_and_port():
    assert same_origin(URL("http://a/x"), URL("https://a/y"))
    assert not any(
        same_origin(URL("https://a"), URL(u)) for u in ("http://a", "https://a:1", "https://b")
    )


async def test_redirects_are_bounded_and_an_expected_one_is_not_followed(service):
    service.answers = [redirect(302, "/") for _ in range(7)] + [redirect(302, "file:///x")]
    with pytest.raises(HttpError, match="more than 5 redirects"):
        await perform(http(service.url))
    assert await perform(http(service.url, expect_status=302)) == ""
    with pytest.raises(Fail, match="not http"):
        await perform(http(service.url))


def test_the_rule_refuses_link_local_and_metadata_addresses_in_any_spelling():
    refused = """
        169.254.169.254 169.254.0.0 169.254.255.255 2852039166 0xa9fea9fe 0251.0376.0251.0376
        169.254.43518 0xa9.254.0xa9.254 fe80::1 FE80::1%eth0 febf::1 ::ffff:169.254.169.254
        ::ffff:a9fe:a9fe ::169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: 100.100.100.200
        ::ffff:100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2:0::0254 fd20:ce::254 nonsense
    """
    allowed = "127.0.0.1 127.1 ::1 10.0.0.1 169.253.255.255 169.255.0.0 fd00::1 ::ffff:10.0.0.1"
    assert [address for address in refused.split() if not addresses.is_refused(address)] == []
    assert [address for address in allowed.split() if addresses.is_refused(address)] == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_rule_sees_the_resolved_address_unless_waived(service, host, monkeypatch):
    asked, url = [], f"http://{host}:{service.port}"
    monkeypatch.setattr(addresses, "is_refused", lambda address: asked.append(address) or True)
    with pytest.raises(Fail, match="allow_link_local=True"):
        await perform(http(url))
    assert "127.0.0.1" in asked
    assert service.seen == []
    assert await perform(http(url, allow_link_local=True)) == "ok"


@pytest.mark.parametrize("polled", [False, True])
async def test_the_rule_holds_after_a_redirect_and_in_a_poll(service, other, polled, monkeypatch):
    monkeypatch.setattr(addresses, "is_refused", lambda _: bool(service.seen))
    service.answers = [] if polled else [redirect(302, other.url)]
    with pytest.raises(Fail, match="link-local"):
        await perform(http(service.url, poll=Poll(other.url, done=200, interval=0.001)))
    assert (len(service.seen), other.seen) == (1, [])


def polling(service, url=None, **options):
    options = {"done": {"state": "DONE"}, "failed": {"state": ["BAD", "KILLED"]}} | options
    poll = Poll(url or service.url + "/jobs/${response.data.id}", interval=0.001, **options)
    return http(service.url, json={}, headers={"X-Key": "k"}, poll=poll, result="rows")


async def test_a_poll_bears_setbacks_and_gives_the_last_answers_field(service):
    waiting = [{"state": "RUNNING"}, web.Response(status=503), hang_up, {}]
    service.answers = [{"data": {"id": "a/1"}}, *waiting, {"state": "DONE", "rows": 7}]
    assert await perform(polling(service)) == 7
    asked = [(seen.method, seen.raw_path, seen.headers["X-Key"]) for seen in service.seen]
    assert asked == [("POST", "/", "k")] + [("GET", "/jobs/a%2F1", "k")] * 5


@pytest.mark.parametrize(
    ("statuses", "options", "why"),
    [
        ([200], {"failed": "RUNNING"}, "remote work failed.*RUNNING"),
        ([403], {}, "poll was refused"),
        ([500] * 10, {}, "10 polls in a row failed"),
        ([], {"timeout": 0.05}, r"not done in 0\.05 s"),
    ],
)
async def test_a_poll_fails_with_the_reason(service, statuses, options, why):
    later = [web.json_response({"state": "RUNNING"}, status=status) for status in statuses]
    service.answers = [{"data": {"id": 1}}, *later]
    with pytest.raises(HttpError, match=why):
        await perform(polling(service, **options))


async def test_a_poll_follows_a_link_only_within_the_origin(service, other):
    done = {"state": "DONE", "rows": 1}
    job = polling(service, "${responseHeader.location}")
    service.answers = [redirect(202, "/ops/9?sig=a%2Fb"), done, redirect(202, other.url)]
    assert await perform(job) == 1
    assert service.seen[1].raw_path == "/ops/9?sig=a%2Fb"
    with pytest.raises(Fail, match="another origin"):
        await perform(job)
    other.answers = [done]
    assert await perform(polling(service, other.url)) == 1
    assert ["X-Key" in seen.headers for seen in other.seen] == [False]


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"url": "localhost/x"}, "must be http"),
        ({"url": "ftp://localhost"}, "must be http"),
        ({"url": "http://localhost:port"}, "must be http"),
        ({"url": "${input.url}"}, "part of a URL's host"),
        ({"url": "http://localhost${upstream.a}"}, "part of a URL's host"),
        ({"url": "http://localhost/${response.id}"}, "only in an HTTP job's Poll"),
        ({"method": "fetch"}, "must be one of"),
        ({"headers": {"A": "b\nc"}}, "no line ends"),
        ({"headers": {"a": "1", "A": "2"}}, "twice"),
        ({"body": {"a": 1}}, "json="),
        ({"json": {}, "form": {}}, "just one"),
        ({"body": "x" * 300_000}, "limit is 262,144"),
        ({"expect_status": "ok"}, "such as 200"),
        ({"header": {}}, "Did you mean 'headers'"),
        ({"poll_interval": 5}, "poll=Poll"),
    ],
)
def test_a_bad_request_is_refused_when_defined(options, hint):
    with pytest.raises(DefinitionError, match=hint):
        http(**{"url": "http://localhost"} | options)


@pytest.mark.parametrize(
    "fields",
    [
        {"request": {"url": "file:///x"}},
        {"max_response_bytes": 10**9},
        {"request_timeout": 0},
        {"expect": {"statuses": [7]}},
        {"poll": {"request": {"url": "http://localhost"}, "done": {}}},
    ],
)
def test_a_spec_that_arrives_as_json_checks_itself(fields):
    good = {"type": "http", "request": {"url": "http://localhost"}}
    assert msgspec.convert(good, RunnerSpec).request.method == "GET"
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(good | fields, RunnerSpec)


async def test_requests_are_nodes_with_data_in_and_out_in_each_mode(service):
    app = App("app")
    service.answers = [{"id": 7}]
    first = app.http("first", service.url, result="id")
    shards = app.http(
        "shards", service.url + "/${upstream.first}/${shardingValue}", mode=Shard(["a", "b"])
    )
    each = app.http("each", service.url + "/each/${sharding}", mode=Broadcast())
    run = await local.run_async(Workflow("w", first >> [shards, each]), workers=2)
    assert (run.state, run.nodes["first"].result) == ("succeeded", "7")
    assert sorted(s.raw_path for s in service.seen) == ["/", "/7/a", "/7/b", "/each/0", "/each/1"]


async def test_a_jobs_timeout_drops_the_connection(service):
    dropped = asyncio.Event()

    async def watch(request):
        try:
            await hang(request)
        finally:
            dropped.set()

    service.answers = [watch]
    run = await local.run_async(http(service.url, timeout=0.5, request_timeout=300))
    assert "Timed out" in run.nodes["step"].error
    await dropped.wait()
