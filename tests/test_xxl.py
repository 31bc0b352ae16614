"""XXL-JOB executors as workers: the real pyxxl, and mocks for other versions and for faults."""

import asyncio
from functools import partial

import pytest

from headrace.api.xxl.addresses import base_url
from headrace.client.home import Home
from headrace.dag_dsl import App, Broadcast, Shard, Workflow
from headrace.dag_dsl.errors import DefinitionError
from headrace.local.server import Settings, open_server
from tests.support.site import TOKEN, Site, eventually, kill, node_in, results
from tests.support.xxl import GO, HEADER, Hall, Mock


@pytest.fixture(scope="module")
def quick_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("xxl")) as site:
        site.serve("--lease", 0.5, env={"PASSWORD": "the-servers-own"})
        yield site


@pytest.fixture
def hall(quick_site):
    before = len(quick_site.log())
    with Hall(quick_site) as made:
        made.publish(App("shop"))
        yield made
    assert "Traceback" not in quick_site.log()[before:]


@pytest.fixture(scope="module")
def real(shared_site):
    with Hall(shared_site) as made:
        made.publish(App("shop"))
        made.pyxxl()
        made.pyxxl()
        yield made


def test_pyxxl_takes_upstream_data_and_gives_a_result_with_its_type(real):
    shop, own = App("shop"), App("own")

    @own.job
    def typed(ctx):
        return repr(ctx.upstream["number"].value)

    echo = shop.xxl("echo", params="${upstream.typed} 件 ${input.day}")
    flow = Workflow("flow", shop.xxl("number") >> typed >> echo)
    real.host(own, flow)
    run, _ = real.ended(real.client.trigger("flow", input={"day": "${attempt}"}))
    assert results(run) == {"number": "7", "typed": "7", "echo": "7 件 ${attempt} 0/1"}


def test_pyxxl_fails_with_its_own_words(real):
    failed = real.node(real.start("boom", retries=1, retry_interval=0))
    assert (failed.state, failed.error, failed.attempts) == ("failed", "no stock", 2)
    assert "handler absent not found" in real.node(real.start("absent")).error


def test_pyxxl_runs_shards_and_broadcasts(real):
    run = real.start("echo", name="shards", mode=Shard("0=north,5=south,9=east"))
    assert real.node(run).state == "succeeded"
    assert [each.result for each in real.parts(run)] == ["north 0/3", "south 5/3", "east 9/3"]
    run = real.start("echo", name="all", mode=Broadcast(), params="of ${shardingCount}")
    assert real.node(run).state == "succeeded"
    assert [each.result for each in real.parts(run)] == ["of 2 0/2", "of 2 1/2"]
    assert len({each.worker for each in real.parts(run)}) == 2


def test_the_log_of_pyxxl_is_live_and_is_whole_at_the_end(real):
    run = real.start("wait", name="logged", params="logged")
    eventually(lambda: any("waiting for logged" in line for line in real.lines(run)))
    real.site.open_gate("logged")
    assert real.node(run).result == "logged"
    said = [line.rpartition(" - ")[2] for line in real.lines(run)]
    assert said[1:-1] == ["waiting for logged", *(f"line {n}" for n in range(1500))]


def test_cancel_and_timeout_kill_one_job_of_pyxxl_and_spare_the_rest(real):
    name = next(worker.name for worker in real.client.workers() if worker.app == "shop")
    real.app.xxl("wait", name="held", params="${input.gate}", concurrency=None, workers=name)
    late = real.start("wait", name="late", params="late", timeout=1, workers=name)
    runs = [real.client.trigger("held", app="shop", input={"gate": gate}) for gate in "ab"]
    eventually(lambda: all(map(real.lines, runs)))
    real.client.cancel(runs[0].id)
    assert "Timed out" in real.node(late).error
    eventually(lambda: len(list(real.site.folder.glob("*.killed"))) == 2)
    real.site.open_gate("b")
    assert real.node(runs[1]).result == "b"
    eventually(lambda: not real.busy())


def test_pyxxl_finishes_its_job_after_it_deregisters(hall):
    process = hall.pyxxl()
    run = hall.start("wait", params="leaving")
    eventually(lambda: hall.lines(run))
    process.terminate()
    eventually(lambda: not hall.client.workers()[0].slots)
    waiting = hall.start("echo")
    hall.site.open_gate("leaving")
    assert hall.node(run).result == "leaving"
    eventually(lambda: not hall.client.workers())
    assert hall.client.run(waiting.id).nodes["echo"].attempts == 0


def test_a_killed_pyxxl_loses_its_job_to_another_executor(hall):
    process = hall.pyxxl()
    run = hall.start("wait", params="never", retries=1, retry_interval=0)
    eventually(lambda: hall.lines(run))
    other = hall.mock()
    kill(process)
    other.end(other.next(), "again")
    assert (hall.node(run).result, hall.node(run).attempts) == ("again", 2)
    eventually(lambda: len(hall.client.workers()) == 1)


@pytest.mark.parametrize(
    ("nested", "payload"),
    [(True, "content"), (False, "content"), (False, "data")],
    ids=["2.2", "2.3 to 3.2", "3.3 and 3.4"],
)
def test_each_version_gives_its_outcome_and_its_log(hall, nested, payload):
    mock, run = hall.mock(payload=payload), hall.start(retries=1, retry_interval=0, timeout=60.5)
    mock.end(mock.next(), "java.lang.Error: no\r\n\tat Job.run", 500, nested=nested)
    sent = mock.next()
    mock.logs[sent["logId"]] = ["一", "", "nul \0 \ud800"]
    mock.end(sent, "done", nested=nested)
    assert hall.node(run).result == "done"
    assert hall.lines(run) == ["一", "", "nul \\x00 \\ud800"]
    first = hall.client.attempts(run.id, "job").items
    assert [(a.error, a.traceback) for a in first if a.error] == [
        ("java.lang.Error: no", "java.lang.Error: no\r\n\tat Job.run")
    ]
    assert (sent["executorTimeout"], sent["glueType"], mock.tokens) == (61, "BEAN", {TOKEN})


def test_a_bad_result_fails_its_node_for_good_and_spares_the_batch(hall):
    mock = hall.mock()
    messages = ["é" * 500, "é" * 501, "\ud800", float("nan"), {"a": [1]}, None]
    runs = [hall.start(retries=3, params="${runId}"), *(hall.again() for _ in messages[1:])]
    ids = {sent["executorParams"]: sent["logId"] for sent in (mock.next() for _ in runs)}
    batch = [
        {"logId": ids[run.id], "handleCode": 200, "handleMsg": message}
        for run, message in zip(runs, messages, strict=True)
    ]
    assert mock.call("callback", batch)["code"] == 200
    nodes = [hall.node(run) for run in runs]
    assert [node.result for node in nodes] == ["é" * 500, None, None, None, '{"a":[1]}', ""]
    assert "1002 bytes" in nodes[1].error
    assert {node.attempts for node in nodes} == {1}


def test_a_late_or_repeated_callback_changes_nothing(hall):
    mock, run = hall.mock(), hall.start(retries=1, retry_interval=0)
    first = mock.next()
    mock.end(first, "no", 500)
    second = mock.next()
    mock.end(first, "stale")
    mock.end({"logId": 5}, "unknown")
    outcomes = [{"logId": second["logId"], "handleCode": code} for code in (200, 500)]
    assert mock.call("callback", outcomes)["code"] == 200
    assert (hall.node(run).state, hall.node(run).result) == ("succeeded", "")


def test_job_ids_differ_while_jobs_overlap_and_are_then_used_again(hall):
    mock = hall.mock()
    hall.app.xxl("job", concurrency=None)
    hall.publish(hall.app)
    for _ in range(3):
        runs = [hall.again() for _ in range(3)]
        sent = [mock.next() for _ in runs]
        assert len({each["jobId"] for each in sent}) == 3
        for each in sent:
            mock.end(each)
        assert {hall.node(run).state for run in runs} == {"succeeded"}
    assert len({each["jobId"] for each in mock.runs}) == 3
    assert all(0 < each["jobId"] < 2**31 for each in mock.runs)


def test_params_that_cannot_be_filled_in_fail_at_once_and_say_why(hall):
    mock = hall.mock()
    secret = hall.node(hall.start(params="${secret.PASSWORD}", retries=3))
    assert "can't be given the secret PASSWORD" in secret.error
    assert secret.attempts == 1
    shards = hall.start("shards", params="${input.absent}", mode=Shard(["a"], subtask_retries=3))
    assert hall.node(shards).state == "failed"
    assert "${input.absent} has no value" in hall.parts(shards)[0].error
    assert mock.runs == []


def test_shards_keep_to_their_concurrency_timeout_and_retries(hall):
    mode = Shard(list("abc"), subtask_concurrency=1, subtask_timeout=2, subtask_retries=1)
    mock, run = hall.mock(), hall.start(mode=mode, params="${shardingValue}${attempt}")
    stuck = mock.next()
    for _ in range(3):
        sent = mock.next()
        mock.logs[sent["logId"]] = [sent["executorParams"]]
        mock.end(sent, sent["executorParams"])
    assert hall.node(run).state == "succeeded"
    assert [each.result for each in hall.parts(run)] == ["a2", "b1", "c1"]
    assert mock.kills == [stuck["jobId"]]
    assert hall.lines(run, subtask=2) == ["c1"]
    assert len({each["jobId"] for each in mock.runs}) == 1


def test_cancel_kills_the_shards_that_run_and_starts_no_more(hall):
    mock, run = hall.mock(), hall.start(mode=Shard(list("abcdef"), subtask_concurrency=2))
    sent = [mock.next(), mock.next()]
    hall.client.cancel(run.id)
    eventually(lambda: not mock.busy)
    assert sorted(mock.kills) == sorted(each["jobId"] for each in sent)
    assert len(mock.runs) == 2


def test_a_go_executor_runs_a_handler_once_at_a_time_and_its_refusal_is_read(hall):
    mock = hall.mock(headers=GO)
    runs = [hall.start(), hall.again(), hall.again()]
    eventually(lambda: hall.busy() == 3)
    for _ in runs:
        mock.end(mock.next())
    assert {hall.node(run).state for run in runs} == {"succeeded"}
    assert len({each["jobId"] for each in mock.runs}) == 1
    refusal = [{"logId": 1, "handleCode": 500, "handleMsg": "Task not registered"}]
    mock.faults["/run"] = lambda _: refusal
    assert "Task not registered" in hall.node(hall.again()).error


def test_a_refused_connection_costs_no_attempt(hall):
    closed = Mock(hall)
    closed.registry()
    run = hall.start()
    eventually(lambda: not any(worker.connected for worker in hall.client.workers()))
    mock = hall.mock()
    mock.end(mock.next())
    assert (hall.node(run).state, hall.node(run).attempts) == ("succeeded", 1)


@pytest.mark.parametrize("answer", [None, 502, 307, "junk"])
def test_a_run_whose_outcome_is_unknown_is_not_repeated(hall, answer):
    mock = hall.mock()
    mock.faults["/run"] = lambda body: (mock.answer("/run", body), answer)[1]
    mock.faults["/moved"] = partial(mock.answer, "/run")
    run = hall.start(retries=3, retry_interval=0)
    sent = mock.next()
    mock.logs[sent["logId"]] = ["going"]
    eventually(lambda: hall.lines(run))
    mock.end(sent, "once")
    assert (hall.node(run).result, len(mock.runs)) == ("once", 1)


def test_a_run_that_never_arrived_ends_and_says_so(hall):
    hall.mock().faults["/run"] = lambda _: None
    assert "may never have begun" in hall.node(hall.start()).error


def test_an_executor_that_restarts_in_place_loses_its_jobs_and_works_on(hall):
    mock, run = hall.mock(), hall.start()
    shards = hall.start("shards", mode=Shard(["a"], failover=True))
    mock.next(), mock.next()
    mock.busy.clear()
    mock.registry()
    assert "did it restart?" in hall.node(run).error
    mock.end(mock.next(), "failed over")
    assert hall.node(shards).state == "succeeded"


def test_a_hanging_executor_holds_up_nothing_else(hall):
    slow, quick = hall.mock(), hall.mock()
    slow.faults["/run"] = lambda body: slow.answer("/run", body) and hall.gate.wait() and None
    stuck = hall.start("stuck", workers=f"127.0.0.1:{slow.port}")
    slow.next()
    run = hall.start(workers=f"127.0.0.1:{quick.port}")
    quick.end(quick.next())
    assert hall.node(run).state == "succeeded"
    assert hall.client.run(stuck.id).state == "running"


@pytest.mark.parametrize(("lines", "mark"), [(2000, "cut at 1,000,000"), (9000, "bytes at once")])
def test_a_huge_log_is_cut_with_a_mark(hall, lines, mark):
    mock, run = hall.mock(), hall.start()
    sent = mock.next()
    mock.logs[sent["logId"]] = ["x" * 998] * lines
    mock.end(sent, "done")
    assert hall.node(run).result == "done"
    *kept, last = hall.lines(run)
    assert mark in last
    assert len(kept) <= 1000


def test_a_wrong_token_or_body_is_refused_in_their_envelope(hall):
    mock, run = hall.mock(), hall.start()
    forged = [{"logId": mock.next()["logId"], "handleCode": 200, "handleMsg": "forged"}]
    for token in ("", "wrong", "\xff"):
        other = Mock(hall, token=token)
        answers = other.registry(), other.registry("registryRemove"), other.call("callback", forged)
        assert all(each["code"] == 500 and "token" in each["msg"] for each in answers)
    for changes, why in [
        ({"registryGroup": "ADMIN"}, "EXECUTOR"),
        ({"registryKey": ""}, "app name"),
        ({"registryKey": "\ud800"}, "app name"),
        ({"registryValue": None}, "registryValue"),
        ({"registryValue": "file:///tmp"}, "address is like"),
        ({"more": "x" * 20_000}, "limit"),
    ]:
        assert why in mock.registry(**changes)["msg"]
    for body in (b"", b"{", b"[" * 100_000, b"[{}]"):
        assert mock.call("callback", body)["code"] == 500
    assert mock.registry(registryValue=f" {mock.address.upper()[:-1]} ")["code"] == 200
    assert len(hall.client.workers()) == 1
    mock.end(mock.runs[0], "true")
    assert hall.node(run).result == "true"


def test_an_app_key_works_for_its_own_app_alone_and_is_what_the_executor_is_shown(hall):
    ours, theirs = (hall.client.create_token(app, app=app).secret for app in ("shop", "other"))
    mock, other = hall.mock(token=ours, registered=False), Mock(hall, token=theirs)
    body = {"registryGroup": "EXECUTOR", "registryKey": "shop", "registryValue": mock.address}
    post = partial(hall.site.http, "POST", body=body, headers={HEADER: ours}, token=None)
    assert "namespace" in post("/xxl-job-admin/default/api/registry").json["msg"]
    assert post("/xxl-job-admin/api/registry").json["code"] == 200
    run, sent = hall.start(), mock.next()
    forged = [{"logId": sent["logId"], "handleCode": 200, "handleMsg": "forged"}]
    for answer in (other.call("registryRemove", body), other.call("callback", forged)):
        assert "may not run the jobs of app 'shop'" in answer["msg"]
    mock.end(sent, "true")
    assert (hall.node(run).result, mock.tokens) == ("true", {ours})


def test_the_plain_path_is_the_default_namespace(hall):
    body = {"registryGroup": "EXECUTOR", "registryKey": "plain"}
    body["registryValue"] = hall.mock(registered=False).address
    post = partial(hall.site.http, "POST", body=body, headers={HEADER: TOKEN}, token=None)
    assert post("/xxl-job-admin/api/registry").json["code"] == 200
    assert [(w.app, w.kinds) for w in hall.site.client.workers()] == [("plain", ["xxl"])]
    assert post("/xxl-job-admin/api/registryRemove").json["code"] == 200
    eventually(lambda: not hall.site.client.workers())


@pytest.mark.parametrize(
    "address",
    [
        *("http://169.254.1.1/", "http://[fe80::1]:1/", "http://[::ffff:169.254.1.1]/"),
        *("http://2851995905/", "http://0xa9.0xfe.1.1/", "http://169.254.1.1./"),
        *("10.0.0.5:9999", "ftp://a/", "http://me:pw@a/", "http://a/?b", "http://a/#b", "http://"),
        *("http://a:0/", "http://a:99999/", "http://a..b/", "http://a/\nb", "http://" + "a" * 300),
    ],
)
def test_the_rule_for_addresses_refuses(address):
    with pytest.raises(DefinitionError):
        base_url(address)


def test_the_rule_for_addresses_gives_one_spelling():
    assert base_url(" HTTPS://Pod_1.Shop:9999/Jobs ") == "https://pod_1.shop:9999/Jobs/"
    assert base_url("http://[::1]:9999") == "http://[::1]:9999/"


def test_a_killed_server_repeats_nothing_and_blames_no_one(each_site):
    server = each_site.serve("--lease", 0.5)
    with Hall(each_site) as hall:
        hall.publish(App("shop"))
        mock = hall.mock()
        run, doomed = hall.start(), hall.again()
        sent, cancelled = sorted((mock.next(), mock.next()), key=lambda each: each["logId"])
        mode = Shard(["a", "b"], subtask_concurrency=1)
        shards = hall.start("shards", mode=mode, workers=f"127.0.0.1:{mock.port}")
        shard, silent = mock.next(), hall.mock()
        mock.logs[sent["logId"]] = ["before"]
        eventually(lambda: hall.lines(run))
        kill(server)
        mock.logs[sent["logId"]].append("after")
        each_site.serve("--lease", 0.5)

        # A timeout of several leases is the signal that as many have passed.
        nobody = App("nobody")
        hall.publish(hall.app, Workflow("wait", nobody.xxl("a") >> nobody.xxl("b"), timeout=1.5))
        hall.ended(hall.client.trigger("wait"))
        assert [worker.connected for worker in hall.client.workers()] == [False, False]
        node_in(hall.client, run.id, "job", "running", 1)
        hall.client.cancel(doomed.id)

        mock.end(sent, "landed")
        assert (hall.node(run).result, hall.lines(run)) == ("landed", ["before", "after"])
        eventually(lambda: mock.kills == [cancelled["jobId"]])
        mock.end(shard, "a")
        mock.end(mock.next(), "b")
        assert hall.node(shards).state == "succeeded"
        assert len(mock.runs) == 4

        everyone = hall.start("all", mode=Broadcast())
        mock.end(mock.next())
        assert not silent.tokens
        silent.registry()
        silent.end(silent.next())
        assert hall.node(everyone).subtasks.succeeded == 2
        eventually(lambda: not each_site.sql("SELECT * FROM hr_xxl_tasks"))
        assert TOKEN not in str(each_site.sql("SELECT * FROM hr_xxl_executors")) + each_site.log()


def test_an_answered_callback_outlives_the_server(site):
    server = site.serve()
    with Hall(site) as hall:
        mock = hall.mock()
        mock.faults["/log"] = lambda _: hall.gate.wait() and None
        run = hall.start(timeout=600)
        mock.end(mock.next(), "kept")
        kill(server)
        site.serve()
        assert hall.node(run).result == "kept"
        assert "could not be read" in hall.lines(run)[-1]


def test_a_success_that_the_server_hears_of_late_is_no_timeout(site):
    server = site.serve()
    with Hall(site) as hall:
        mock, run = hall.mock(), hall.start(timeout=600)
        sent = mock.next()
        kill(server)
        for table, column in (("hr_nodes", "started"), ("hr_xxl_tasks", "began")):
            site.sql(f"UPDATE {table} SET {column} = {column} - 3600000000")
        site.serve()
        mock.end(sent, "in time")
        assert hall.node(run).result == "in time"


def test_a_failed_commit_keeps_the_token_and_repeats_nothing(site):
    site.serve()
    with Hall(site) as hall:
        mock, run = hall.mock(), hall.start()
        sent = mock.next()
        site.sql(
            "CREATE TRIGGER broken BEFORE UPDATE ON hr_xxl_tasks WHEN NEW.result = '\"lost\"' "
            "BEGIN SELECT RAISE(ABORT, 'the disk is full'); END"
        )
        lost = [{"logId": sent["logId"], "handleCode": 200, "handleMsg": "lost"}]
        assert mock.call("callback", lost)["code"] == 500
        eventually(lambda: site.http("GET", "/healthz").status == 200)
        later = hall.again()
        mock.end(mock.next(), "later")
        mock.end(sent, "repeated")
        assert [hall.node(each).result for each in (run, later)] == ["repeated", "later"]
        assert len(mock.runs) == 2


@pytest.mark.parametrize("farewell", [False, True])
async def test_an_executor_that_stops_registering_is_lost(site, monkeypatch, farewell):
    def play():
        with Hall(site) as hall:
            mock, run = hall.mock(), hall.start()
            mock.next()
            if farewell:
                mock.registry("registryRemove")
            monkeypatch.setattr("headrace.api.xxl.executor.EXPIRY_SECONDS", 0.2)
            assert "has not registered for 0.2 s" in hall.node(run).error
            eventually(lambda: not site.sql("SELECT * FROM hr_xxl_executors"))
            assert hall.client.workers() == []

    settings = Settings(Home(site.home), token=TOKEN, port=site.port, lease=0.5)
    async with open_server(settings) as server, server.listening():
        await asyncio.to_thread(play)
