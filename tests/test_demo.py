import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import TOKEN, eventually

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def demo(site):
    """Starts the demo's script. The site's variables are its defaults, and None unsets one."""
    started = []

    def start(**changes):
        site.env |= {f"HEADRACE_{name}": value for name, value in changes.items()}
        site.env = {name: value for name, value in site.env.items() if value is not None}
        with (site.folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, ROOT / "scripts/demo.py"],
                env=site.env,
                cwd=site.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        started.append(process)
        eventually(lambda: "  curl " in site.log() or process.poll() is not None, timeout=90)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def try_suggestions(site, **env):
    """Run the commands that the demo printed, as in another terminal."""
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    lines = [line for line in site.log().splitlines() if "curl " in line or " trigger " in line]
    assert len(lines) == 2, site.log()
    env["PATH"] = os.environ["PATH"]
    for line in lines:
        output = subprocess.check_output(line, shell=True, env=env, cwd=site.folder, text=True)
        assert "succeeded" in output


def test_the_demo_runs_the_sum_draws_it_and_serves_until_ctrl_c(site, demo):
    pytest.importorskip("pygraphviz", exc_type=ImportError)
    home = site.folder / "a home"
    process = demo(TOKEN=None, URL=None, HOME=str(home))
    assert "Result: 3" in site.log()
    assert f"Serving on {site.url} until" in site.log()
    assert "job_c" in (site.folder / "sum.svg").read_text("utf-8")
    assert (home / "token").read_text().strip() not in site.log()
    try_suggestions(site)

    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 0
    eventually(lambda: not site.processes())


def test_the_demo_honours_a_url_token_namespace_and_database(site, demo, db):
    process = demo(PORT=None, NAMESPACE="team-a", DB=db)
    assert TOKEN not in site.log()
    try_suggestions(site, HEADRACE_TOKEN=TOKEN)
    runs = site.http("GET", "/api/v1/runs?namespace=team-a").json["items"]
    assert [run["state"] for run in runs] == ["succeeded"] * 3
    assert (site.home / "headrace.db").exists() == (db is None)

    process.terminate()
    assert process.wait() == 0
    eventually(lambda: not site.processes())


def test_the_demo_leaves_alone_another_server_that_the_url_names(site, demo):
    with socket.create_server(("127.0.0.1", 0)) as other:
        demo(PORT="0", URL=f"http://127.0.0.1:{other.getsockname()[1]}")
        assert "Result: 3" in site.log()
        assert "HEADRACE_URL names another server" in site.log()
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_busy_port_is_explained_and_its_server_gets_no_run(site, demo):
    site.serve(ROOT / "examples")
    assert demo().wait() == 1
    assert f"Can't listen on 127.0.0.1:{site.port}" in site.log()
    assert "HEADRACE_PORT=" in site.log()
    assert site.client.runs().items == []


def test_a_missing_python_is_explained(tmp_path):
    command = ["make", "-f", ROOT / "Makefile", "demo", f"PYTHON={tmp_path}/python"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "needs Python 3.11 or later" in done.stderr
