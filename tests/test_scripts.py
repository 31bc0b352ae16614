import asyncio
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import msgspec
import psutil
import pytest
import uvloop

from headrace import local
from headrace.dag_dsl import App, Broadcast, DefinitionError, Fail, Shard, Workflow
from headrace.dag_dsl.runner_spec import RunnerSpec
from headrace.worker.runners import processes, toolchains
from headrace.worker.runners.output import MAX_LINE_BYTES, Output
from headrace.worker.runners.toolchains import ScriptError
from tests.conftest import missing
from tests.support.contexts import perform, secret_fixture  # noqa: F401
from tests.support.site import eventually

ECHOES = {
    "Bash": """
        echo first
        echo "$1|$2|$3|$CTX_UPSTREAM_JOB_A|é"
    """,
    "PYTHON3": """
        import os, sys
        if True:
            print("|".join([*sys.argv[1:], os.environ["CTX_UPSTREAM_JOB_A"], "é"]))
    """,
    "golang": """
        package main
        import ("fmt"; "os"; "strings")
        func main() {
            words := append(os.Args[1:], os.Getenv("CTX_UPSTREAM_JOB_A"), "é")
            fmt.Println(strings.Join(words, "|"))
        }
    """,
    " Java ": """
        public class Report {
            public static void main(String[] args) {
                String parent = System.getenv("CTX_UPSTREAM_JOB_A");
                System.out.println(String.join("|", args) + "|" + parent + "|é");
            }
        }
    """,
}
#: Writes the ids of itself, a child, one in another group and a grandchild that ignores SIGTERM.
FAMILY = """
    sleep 300 & child=$!
    timeout 300 sleep 300 & apart=$!
    (trap '' TERM; sh -c "echo $$ $child $apart \\$\\$ > '$PIDS'; exec sleep 300"; true) &
    wait
"""


def script(source, language="shell", **options):
    return App("app").script("step", source, language, **options)


def need(program):
    if not shutil.which(program):
        missing(program)


def pids_in(file):
    return eventually(lambda: file.exists() and [int(pid) for pid in file.read_text().split()])


def alive(pids):
    found = psutil.process_iter(["status"])
    return [p.pid for p in found if p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.5)
    monkeypatch.setattr(processes, "LINGER_SECONDS", 0.1)


@pytest.fixture
def go_cache(tmp_path, monkeypatch):
    need("go")
    shared = subprocess.check_output(["go", "env", "GOCACHE"], text=True).strip()
    monkeypatch.setenv("GOCACHE", shared)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "headrace/go"


@pytest.mark.parametrize("language", ECHOES)
async def test_each_language_runs_as_windows_saves_it_and_takes_data_as_data(language, request):
    if language == "golang":
        request.getfixturevalue("go_cache")
    elif "Java" in language:
        need("javac")
    awkward = "$(echo no) `no` \"'; 中"
    job = script("\ufeff" + ECHOES[language].replace("\n", "\r\n"), language, args=["${input.x}"])
    result = await perform(
        job, shard=(3, "@a b", 5), input={"x": awkward}, upstream={"job-a": awkward}
    )
    assert result == f"3|@a b|{awkward}|{awkward}|é"


async def test_a_shebang_picks_the_interpreter():
    assert await perform(script(f"\r\n  #!{sys.executable}\r\n  print(6 * 7)\r\n")) == "42"
    with pytest.raises(ScriptError, match="code 1"):
        await perform(script("#!/bin/sh -e\nfalse\necho on"))
    with pytest.raises(ScriptError, match=r"could not be started.*/no/such"):
        await perform(script("#!/no/such\necho"))


async def test_params_are_the_argument_unless_args_are_given():
    source = 'echo "$#:$1"'
    assert await perform(script(source)) == "0:"
    assert await perform(script(source), params="a ${node}") == "1:a step"
    assert await perform(script(source, args=[1.5, True]), params="a") == "2:1.5"


async def test_the_context_arrives_in_variables_and_the_workers_settings_do_not(
    monkeypatch, tmp_path
):
    settings = {"HEADRACE_TOKEN": "tok-1", "HEADRACE_URL": "u", "CTX_INPUT_OLD": "o", "KEPT": "k"}
    settings |= dict.fromkeys(("HEADRACE_DB", "DATABASE_URL"), "postgresql://u:pw@localhost/db")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    log = []
    job = script("env; pwd", env={"DAY": "${dataTime:%F}"}, cwd=tmp_path)
    assert await perform(job, log, input={"n": [1]}, shard=(0, "n", 2)) == str(tmp_path)
    env = dict(text.partition("=")[::2] for _, text in log)
    assert env.keys() & settings.keys() == {"KEPT"}
    assert env["DAY"] == "2024-03-01"
    assert not Path(env.pop("CTX_FILE")).parent.exists()
    assert {name[4:]: env[name] for name in env if name.startswith("CTX_")} == {
        **{"RUN_ID": "41", "WORKFLOW": "flow", "NODE": "step", "ATTEMPT": "2", "TRIGGER": "api"},
        **{"SHARD_INDEX": "0", "SHARD_VALUE": "n", "SHARD_COUNT": "2", "PARAMS": ""},
        "SCHEDULED_TIME": "2024-03-02T08:00:00+08:00",
        "DATA_TIME": "2024-03-01T08:00:00+08:00",
        "INPUT_N": "[1]",
    }


async def test_what_variables_cannot_hold_is_in_the_file():
    source = """
        import json, os
        ctx = json.load(open(os.environ["CTX_FILE"]))
        up, given = ctx["upstream"], [name for name in os.environ if name.startswith("CTX_INPUT")]
        big = len(ctx["input"]["big"])
        print(json.dumps([len(up), up["nul"]["value"], up["lost"], big, given]))
    """
    log = []
    result = await perform(
        script(source, "py"),
        log,
        input={"big": "x" * 200_000, "a-b": 1, "a_b": 2, "small": 3},
        upstream={"nul": "a\0b"} | {f"p{n}": "x" * 1000 for n in range(10_000)},
        parents=[("lost", "app", "failed", None)],
    )
    lost = {"app": "app", "state": "failed"}
    assert json.loads(result) == [10_002, "a\0b", lost, 200_000, ["CTX_INPUT_SMALL"]]
    assert "CTX_FILE has them" in log[0][1]
    with pytest.raises(Fail, match=r"NUL.*CTX_FILE"):
        await perform(script("true", args=["${upstream.a}"]), upstream={"a": "\0"})


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (r"printf 'a\n  7 \r\n \n\n'; echo noise >&2", "7"),
        ("printf unfinished", "unfinished"),
        (r"printf '10%%\r99%%\r'", "99%"),
        ("cat", ""),
        ("#!/bin/sh\recho old Mac\r", "old Mac"),
        ("printf 'a\rb' | tr -d '\r'", "ab"),
        (r"printf 'a\0b\377'", "a\0b\\xff"),
        ("exec > >(sleep 0.05; cat); echo late", "late"),
        ("printf %01000d 0", "0" * 1000),
    ],
)
async def test_the_result_is_the_last_line_that_is_not_blank(source, result):
    assert await perform(script(source)) == result


@pytest.mark.parametrize("size", [1001, 3_000_000])
async def test_a_long_last_line_fails_with_its_size_unless_no_result_is_wanted(size):
    source = f"printf %0{size}d 0"
    with pytest.raises(Fail, match=f"is {size} bytes; the limit is 1000.*result=False"):
        await perform(script(source))
    assert await perform(script(source, result=False)) is None


async def test_the_exit_code_decides():
    with pytest.raises(ScriptError, match=r"exited with code 3: disk full$"):
        await perform(script("echo 1; echo disk full >&2; exit 3"))
    with pytest.raises(ScriptError, match="signal 9"):
        await perform(script("kill -9 $$"))


def test_lines_are_the_same_however_the_bytes_arrive():
    data = "one\r\n\r\n二\rthree\n\0".encode()
    for size in range(1, len(data) + 1):
        lines = []
        output = Output("stdout", lambda _, text, lines=lines: lines.append(text))
        for start in range(0, len(data), size):
            output.feed(data[start : start + size])
        output.close()
        assert lines == ["one", "", "二", "three", "\\x00"]


async def test_a_busy_loop_loses_none_of_the_output(monkeypatch):
    monkeypatch.setattr(processes, "LINGER_SECONDS", 0)
    monkeypatch.setattr(processes, "_READ_BYTES", 1)
    assert await perform(script("seq 10000")) == "10000"


async def test_an_endless_line_takes_little_memory():
    job, log = script("head -c 50000000 /dev/zero | tr '\\0' x; echo; echo end"), []
    tracemalloc.start()
    try:
        assert await perform(job, log) == "end"
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert log[0][1].endswith("x [cut from 50,000,000 bytes]")


async def test_a_secret_reaches_the_script_and_no_log_error_or_result(secret):
    env, log = {"KEY": secret("marker-one\nmarker-two")}, []
    source = f'echo ${{#KEY}}; printf %0{MAX_LINE_BYTES - 7}d 0; echo "$KEY"; echo "is $KEY."'
    assert await perform(script(source, env=env), log) == "***."
    assert log[0] == ("stdout", "21")
    with pytest.raises(ScriptError, match=r"code 1: \*\*\*$"):
        await perform(script('echo "$KEY" >&2; exit 1', env=env), log)
    assert "marker" not in repr(log)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_cancel_ends_every_process_and_keeps_the_last_words(new_loop, tmp_path, short_grace):
    file, log = tmp_path / "pids", []
    job = script("    trap 'echo bye > /dev/stderr; exit' TERM" + FAMILY, env={"PIDS": file})

    async def main():
        task = asyncio.create_task(perform(job, log))
        pids = await asyncio.to_thread(pids_in, file)
        assert len(alive(pids)) == 4
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert alive(pids) == []

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert ("stderr", "bye") in log


async def test_a_second_cancel_kills_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 300)
    file = tmp_path / "pids"
    task = asyncio.create_task(perform(script(FAMILY, env={"PIDS": file})))
    pids = await asyncio.to_thread(pids_in, file)
    task.cancel()
    await asyncio.to_thread(eventually, lambda: len(alive(pids)) == 1)
    task.cancel()
    await asyncio.wait([task])
    eventually(lambda: not alive(pids))


@pytest.mark.parametrize("redirect", ["", ">/dev/null 2>&1"])
async def test_a_background_child_neither_hangs_the_job_nor_outlives_it(redirect, short_grace):
    pid = await perform(script(f"sleep 300 {redirect} & echo $!"))
    assert alive([int(pid)]) == []


async def test_a_daemon_in_its_own_session_goes_on():
    pid = int(await perform(script("setsid sleep 300 >/dev/null 2>&1 & echo $!")))
    assert alive([pid]) == [pid]
    os.kill(pid, 9)


async def test_scripts_leave_no_descriptor_or_child_behind():
    me = psutil.Process()
    before = me.num_fds(), set(me.children())
    results = await asyncio.gather(*(perform(script(f"echo {n}")) for n in range(30)))
    assert results == [str(n) for n in range(30)]
    assert me.num_fds() <= before[0]
    assert set(me.children()) <= before[1]


def test_a_script_dies_with_a_worker_that_is_killed(tmp_path):
    file, scratch = tmp_path / "pids", tmp_path / "tmp"
    scratch.mkdir()
    source = f"trap '' TERM; sleep 300 & echo $$ $! > '{file}'; wait"
    program = (
        "from headrace import local, dag_dsl; import sys;"
        "local.run(dag_dsl.App('a').script('s', sys.argv[1]))"
    )
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", program, source], env=env) as worker:
        try:
            pids = pids_in(file)
            assert len(alive(pids)) == 2
        finally:
            worker.kill()
    eventually(lambda: not alive(pids) and not list(scratch.glob("headrace-script-*")))


async def test_go_builds_once_for_each_source_in_a_private_bounded_folder(go_cache, monkeypatch):
    monkeypatch.setattr(toolchains, "MAX_GO_BUILDS", 1)
    source = """
        package main
        import ("os"; "syscall")
        func main() { s, _ := os.Stat(os.Args[0]); println(s.Sys().(*syscall.Stat_t).Ino) }
    """
    log = []
    await asyncio.gather(*(perform(script(source, "go"), log) for _ in range(3)))
    [first] = go_cache.iterdir()
    assert log == [("stderr", str(first.stat().st_ino))] * 3
    await perform(script("package main\nfunc main() {}", "go"))
    assert [path == first for path in go_cache.iterdir()] == [False]
    with pytest.raises(ScriptError, match=r"did not build: ./main.go:2.*undefined: oops"):
        await perform(script("package main\nfunc main() { oops() }", "go"))
    go_cache.chmod(0o777)
    with pytest.raises(ScriptError, match="mode 700"):
        await perform(script(source, "go"))


async def test_a_missing_toolchain_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ScriptError, match=r"no `java` on its PATH\. Install a JDK"):
        await perform(script("class A {}", "java"))


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"language": "pyhton"}, "Did you mean 'python'"),
        ({"source": " \r\n"}, "empty"),
        ({"source": "x" * 300_000}, "limit is 262,144"),
        ({"args": ["a"] * 101}, "limit is 100"),
        ({"args": ["\0"]}, "NUL"),
        ({"args": ["${shardingCnt}"]}, "shardingCount"),
        ({"env": {"A=B": ""}}, "can't set"),
        ({"env": {"CTX_FILE": ""}}, "can't set"),
    ],
)
def test_a_bad_script_is_refused_in_python_and_as_json(fields, hint):
    fields = {"source": "true"} | fields
    with pytest.raises(DefinitionError, match=hint):
        script(**fields)
    with pytest.raises(msgspec.ValidationError, match=hint):
        msgspec.convert({"type": "script"} | fields, RunnerSpec)


def test_scripts_are_nodes_with_data_in_and_out():
    app = App("app")

    @app.job
    def first(ctx):
        ctx.set_input(factor=2)
        return 20

    double = app.script("double", "echo $((CTX_UPSTREAM_FIRST * CTX_INPUT_FACTOR))")
    add = app.script("add", "import sys; print(int(sys.argv[1]) + 2)", "python")
    run = local.run(Workflow("w", first >> double >> add.named("x", params="${upstream.double}")))
    assert (run.state, run.nodes["x"].result) == ("succeeded", "42")


@pytest.mark.parametrize(
    ("mode", "lines"),
    [(Shard("0=north,5=south"), ["0 north 2", "5 south 2"]), (Broadcast(), ["0  2", "1  2"])],
)
def test_a_script_runs_sharded_and_as_a_broadcast(mode, lines, tmp_path):
    job = script('echo "$1 $2 $3" >> out', cwd=tmp_path, params="${shardingCount}", mode=mode)
    assert local.run(job, workers=2).state == "succeeded"
    assert sorted((tmp_path / "out").read_text().splitlines()) == lines


def test_a_timeout_ends_every_process(tmp_path, short_grace):
    run = local.run(script(FAMILY, env={"PIDS": tmp_path / "pids"}, timeout=1))
    assert "Timed out" in run.nodes["step"].error
    eventually(lambda: not alive(pids_in(tmp_path / "pids")))


def test_unstorable_output_ends_its_own_node_alone():
    app = App("app")
    bad = app.script("bad", r"printf '\0\377\355\240\200\n' >&2; exit 1")
    odd = app.script("odd", r"printf 'a\0\377'")
    run = local.run(Workflow("w", app.script("first", "true") >> [bad, odd]))
    assert run.nodes["bad"].error.endswith(r"code 1: \x00\xff\xed\xa0\x80")
    assert run.nodes["odd"].result == "a\0\\xff"


def test_a_served_script_logs_live_hides_its_secret_and_stops_on_cancel(
    stage, secret, tmp_path, short_grace
):
    app, env = App("shop"), {"PIDS": tmp_path / "pids", "KEY": secret("marker-password")}
    app.script("step", '    echo "key $KEY"' + FAMILY, env=env)
    stage.host(app)
    run = stage.client.trigger("step", app="shop")
    pids = pids_in(tmp_path / "pids")
    eventually(lambda: "key ***" in stage.cli("logs", run.id, "step").stdout)
    stage.client.cancel(run.id)
    assert stage.ended(run)[0].state == "cancelled"
    eventually(lambda: not alive(pids))
    assert "marker-password" not in f"{stage.client.run(run.id)} {stage.site.log()}"
