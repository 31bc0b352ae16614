"""Starts the pulse process and keeps it informed."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import orjson

from headrace.client.home import Endpoint

_SCRIPT = Path(__file__).with_name("pulse.py")
_FAREWELL_SECONDS = 10


class Heartbeat:
    def __init__(self, endpoint: Endpoint, worker_id: str, *, supervised: bool) -> None:
        self._endpoint, self._worker_id, self._supervised = endpoint, worker_id, supervised
        #: Set once a pulse has its settings. A job that began sooner could block that for good.
        self.started = asyncio.Event()
        self._process: asyncio.subprocess.Process | None = None

    async def run(self) -> None:
        """Keep a pulse going until cancelled, and then have it report the worker gone."""
        while True:
            process = self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", str(_SCRIPT), str(os.getpid())),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                # It must outlive a signal to the worker's group, unless a supervisor sends that
                # signal and reports the death itself.
                start_new_session=not self._supervised,
            )
            try:
                self.refresh()
                self.started.set()
                await process.wait()
            finally:
                self.refresh(leaving=True)
                await _dismiss(process)
            await asyncio.sleep(0.2)

    def refresh(self, *, leaving: bool = False) -> None:
        """Pass on the addresses and the token as they are now."""
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            route = f"/api/v1/workers/heartbeat?{urlencode(self._endpoint.query())}"
            servers = {url + route: self._endpoint.headers(url) for url in self._endpoint.urls()}
            settings = {"worker": self._worker_id, "servers": servers, "leaving": leaving}
            settings["trust"] = {
                url + route: self._endpoint.trust(url) for url in self._endpoint.urls()
            }
            self._process.stdin.write(orjson.dumps(settings) + b"\n")


async def _dismiss(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), _FAREWELL_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
