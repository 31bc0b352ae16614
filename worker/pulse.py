"""A small process that vouches for the worker which started it.

Heartbeats come from here because a job can hold the worker's GIL for any length of time. This
process falls silent while the worker is stopped, and reports it gone the moment that it exits.
It is run as a script, and reads a line of JSON with its settings each time that they change.
"""

import json
import os
import select
import sys
import time
import urllib.request
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from typing import Any

import psutil

_BEATS_PER_LEASE = 5
_RETRY_SECONDS = 0.5
_FAREWELL_SECONDS = 30


@cache
def _opener(**trust: str | None) -> urllib.request.OpenerDirector:
    # Like the worker's own connection, this ignores proxy variables.
    handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
    if trust:
        from headrace.client import tls

        handlers.append(urllib.request.HTTPSHandler(context=tls.context(**trust)))
    return urllib.request.build_opener(*handlers)


def beat(settings: dict[str, Any], *, gone: bool = False) -> float | None:
    """Tell the first server that answers. Returns its lease."""
    body = json.dumps({"worker": settings["worker"], "gone": gone}).encode()
    for url, headers in settings["servers"].items():
        request = urllib.request.Request(url, body, headers | {"Content-Type": "application/json"})
        with (
            suppress(OSError, HTTPException, ValueError),
            _opener(**settings["trust"][url]).open(request, timeout=3) as response,
        ):
            return float(json.load(response)["seconds"])
    return None


def main() -> None:
    worker = int(sys.argv[1])
    settings: dict[str, Any] | None = None
    pause, unread = _RETRY_SECONDS, b""
    while True:
        # The settings come first: the worker may have died while this process was starting.
        if select.select([0], [], [], pause)[0]:
            if not (chunk := os.read(0, 65536)):
                break
            *lines, unread = (unread + chunk).split(b"\n")
            settings = json.loads(lines[-1]) if lines else settings
        # A job's forked child can keep the pipe open, so its end is not the only sign.
        if os.getppid() != worker:
            break
        with suppress(psutil.NoSuchProcess):
            if settings and psutil.Process(worker).status() != psutil.STATUS_STOPPED:
                lease = beat(settings)
                pause = lease / _BEATS_PER_LEASE if lease else min(pause, _RETRY_SECONDS)
    deadline = time.monotonic() + _FAREWELL_SECONDS
    while settings and not beat(settings, gone=True):
        # A worker that leaves in order waits for this process, so one try must do.
        if settings["leaving"] or time.monotonic() > deadline:
            break
        time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    main()
