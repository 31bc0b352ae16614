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


class Heartbeat:
    def __init__(self, endpoint: Endpoint, worker_id: str) -> None:
        self._endpoint, self._worker_id = endpoint, worker_id
        self._process: asyncio.subprocess.Process | None = None

    async def run(self) -> None:
        """Keep a pulse going until cancelled, and then have it report the worker gone."""
        while True:
            process = self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", str(_SCRIPT), str(os.getpid())),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,  # It must outlive a signal to the worker's group.
            )
            try:
                self.refresh()
                await process.wait()
            finally:
                await _dismiss(process)
            await asyncio.sleep(0.2)

    def refresh(self) -> None:
        """Pass on the addresses and the token as they are now."""
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            route = f"/api/v1/workers/heartbeat?{urlencode(self._endpoint.query())}"
            servers = {url + route: self._endpoint.headers(url) for url in self._endpoint.urls()}
            settings = {"worker": self._worker_id, "servers": servers}
            self._process.stdin.write(orjson.dumps(settings) + b"\n")


async def _dismiss(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), 1)
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
