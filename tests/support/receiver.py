"""An HTTP server on loopback that records what is posted to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.site import eventually


class Posted(NamedTuple):
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        receiver.posted.append(Posted(url.path, dict(parse_qsl(url.query)), self.headers, body))
        if url.path == "/hang":
            receiver.closing.wait()
            return
        status, answer = receiver.answers.get(url.path, (200, b""))
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answers` maps a path to a status and a body. /hang never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posted, self.answers, self.closing = [], {}, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def at(self, path, count=0):
        """What a path has been sent, once that is this much."""
        eventually(lambda: sum(each.path == path for each in self.posted) >= count)
        return [each for each in self.posted if each.path == path]
