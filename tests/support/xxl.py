"""XXL-JOB executors to test with: the real pyxxl, and a mock of the others."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from headrace.dag_dsl import App
from tests.support.ports import free_port
from tests.support.site import TOKEN, eventually, kill
from tests.support.stage import Stage

HEADER = "XXL-JOB-ACCESS-TOKEN"
GO = {"User-Agent": "Go-http-client/1.1"}

PYXXL = """
import asyncio, os, pathlib, sys
from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, token, port = sys.argv[1:]
runner = PyxxlRunner(ExecutorConfig(
    admin, "shop", token, executor_listen_host="127.0.0.1", executor_listen_port=int(port),
    dotenv_try=False, graceful_close=True,
))

@runner.register
async def echo():
    run = g.xxl_run_data
    return f"{run.executorParams} {run.broadcastIndex}/{run.broadcastTotal}"

@runner.register
async def number():
    return 7

@runner.register
async def boom():
    raise ValueError("no stock")

@runner.register
async def wait():
    name = g.xxl_run_data.executorParams
    g.logger.info("waiting for %s", name)
    try:
        while not os.path.exists(name):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        pathlib.Path(name + ".killed").touch()
        raise
    for line in range(1500):
        g.logger.info("line %d", line)
    return name

runner.run_executor()
"""


class Mock:
    """An executor whose jobs end when the test says. It answers as Java does."""

    def __init__(self, stage, *, payload="content", headers=None, token=TOKEN):
        self.stage, self.payload, self.token = stage, payload, token
        self.headers = {HEADER: token} | (headers or {})
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}/"
        self.runs, self.kills, self.tokens = [], [], set()
        #: By `logId`: the `jobId` of each job that is running, and the lines of each log.
        self.busy, self.logs = {}, {}
        #: Stand-ins for its answers, by path. None hangs up; a number is an HTTP status.
        self.faults = {}
        self._arrived = queue.Queue()
        self._server = None

    def __enter__(self):
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                mock.tokens.add(self.headers[HEADER])
                answer = mock.faults.get(self.path, partial(mock.answer, self.path))(body)
                if answer is not None:
                    self.send_response(answer if isinstance(answer, int) else 200)
                    self.send_header("Content-Type", "text/html;charset=UTF-8")
                    self.send_header("Location", "/moved")
                    self.end_headers()
                    with suppress(ConnectionError):
                        self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.socket.listen(128)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.busy.clear()

    def answer(self, path, body):
        if path == "/run":
            self.runs.append(body)
            self.busy[body["logId"]] = body["jobId"]
            self._arrived.put(body)
        elif path == "/kill":
            self.kills.append(body["jobId"])
            for log_id, job_id in list(self.busy.items()):
                if job_id == body["jobId"]:
                    self.end({"logId": log_id}, "killed", 500)
        elif path == "/idleBeat" and body["jobId"] in list(self.busy.values()):
            return {"code": 500, "msg": "job thread is running or has trigger queue."}
        elif path == "/log":
            sent = {run["logId"]: run["logDateTime"] for run in self.runs}
            there = sent.get(body["logId"]) == body["logDateTim"]
            lines = list(self.logs.get(body["logId"], [])) if there else []
            text = "".join(f"{line}\r\n" for line in lines[body["fromLineNum"] - 1 :])
            text = text if lines else "readLog fail, logFile not exists"
            page = {"toLineNum": len(lines), "logContent": text, "isEnd": not lines}
            return {"code": 200, self.payload: page}
        return {"code": 200}

    def call(self, action, body):
        path = f"/xxl-job-admin/{self.stage.namespace}/api/{action}"
        answer = self.stage.site.http("POST", path, body, self.headers, token=None)
        assert answer.status == 200
        assert answer.headers["Content-Type"] == "application/json"
        return answer.json

    def registry(self, action="registry", **changes):
        body = {"registryGroup": "EXECUTOR", "registryKey": "shop", "registryValue": self.address}
        return self.call(action, body | changes)

    def next(self):
        return self._arrived.get(timeout=60)

    def end(self, run, message=None, code=200, *, nested=False):
        outcome = {"handleCode": code, "handleMsg": message}
        if nested:
            outcome = {"executeResult": {"code": code, "msg": message}}
        answer = self.call("callback", [{"logId": run["logId"], "logDateTim": 1} | outcome])
        self.busy.pop(run["logId"], None)
        assert answer["code"] == 200, answer


class Hall(Stage):
    """A namespace whose app "shop" is run by executors."""

    def __init__(self, site):
        super().__init__(site)
        self.app, self._stack = App("shop"), ExitStack()

    def __exit__(self, *error):
        self._stack.close()
        super().__exit__(*error)

    def mock(self, *, registered=True, **details):
        mock = self._stack.enter_context(Mock(self, **details))
        assert not registered or mock.registry() == {"code": 200, "msg": None}
        return mock

    def pyxxl(self):
        before, port = len(self.client.workers()), free_port()
        admin = f"{self.site.url}/xxl-job-admin/{self.namespace}/api/"
        process = subprocess.Popen(
            [sys.executable, "-c", PYXXL, admin, TOKEN, str(port)],
            cwd=self.site.folder,
            env=self.site.env | {"no_proxy": "*"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(kill, process)
        eventually(lambda: process.poll() or len(self.client.workers()) > before)
        assert process.poll() is None
        return process

    def start(self, handler="job", **options):
        job = self.app.xxl(handler, concurrency=None, **options)
        self.publish(self.app)
        return self.again(job.name)

    def again(self, name="job"):
        return self.client.trigger(name, app="shop")

    def node(self, run):
        return self.ended(run)[1]

    def lines(self, run, **which):
        lines, cursor = [], None
        while (page := self.client.log(run.id, run.job, cursor=cursor, **which)).items:
            lines += [line.text for line in page.items]
            if not (cursor := page.next):
                break
        return lines

    def parts(self, run):
        return self.client.subtasks(run.id, run.job).items
