"""Runs calls on a Dask cluster.

Each call is a Dask task that hands it to a pool of job processes on its Dask worker. So a cancel
kills it, a crash spares that worker, and one cluster can run many versions of the code. What the
task has to say comes back as the events of a topic, which Dask delivers ahead of its result.
"""

import asyncio
import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import distributed
import msgspec
from msgspec.structs import replace

from headrace.dag_dsl.errors import UnavailableError

from ..capture import echo
from ..lines import Lines
from ..logbooks import LINE_OVERHEAD, MAX_ATTEMPT_CHARS
from ..verdicts import Verdict, failure
from .messages import Call, Program, Reply
from .pool import Clock, ProcessPool
from .process import KILL_SECONDS

log = logging.getLogger("headrace.worker")

_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode
#: How often a task passes on its log and looks for a cancel, of which Dask gives it no signal.
_PAUSE = 0.1
_LOST = Reply(Verdict(None, "The Dask worker that ran it was lost."))


class DaskCluster:
    #: A task may start at any moment after it is submitted.
    recallable = False

    def __init__(self, address: str, program: Program, timeout: float) -> None:
        self._address, self._timeout, self._program = address, timeout, _pack(program)
        # One for each app, since a scheduler keeps the latest events of every topic for good.
        self._topic = f"headrace-{program.app}"
        self._listeners: dict[str, Callable[..., None]] = {}
        self._client: Any = None
        self._connecting = asyncio.Lock()

    async def connect(self) -> None:
        """At first, and again if the scheduler has been away too long for Dask's own retries."""
        async with self._connecting:
            if self._client and self._client.status != "closed":
                return
            try:
                client = await distributed.Client(  # type: ignore[no-untyped-call]
                    self._address, timeout=self._timeout, asynchronous=True, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise UnavailableError(
                    f"No Dask scheduler answers at {self._address}: {error}. "
                    "Give its address, as in tcp://HOST:8786."
                ) from None
            client.subscribe_topic(self._topic, self._hear)
            self._client, self._shared = client, None

    async def run(self, call: Call, book: Lines, clock: Clock, pages: Iterable[bytes]) -> Reply:
        clock(False)
        await self.connect()
        key = f"headrace-{uuid.uuid4().hex}"
        began, ended = asyncio.Event(), asyncio.Event()

        def listen(kind: str, *details: Any) -> None:
            if kind == "lines":
                for source, line in details:
                    book.put(source, line)
                    echo(source, line + "\n")
            elif kind == "progress":
                book.put_progress(*details)
            elif kind == "ended":
                ended.set()
            elif kind == "began":
                began.set()
                clock(True)
            elif began.is_set():  # Dask repeats a lost task, but that is for retries to decide.
                outcome.cancel()

        self._listeners[key] = listen
        if not (self._shared and self._shared.status in ("pending", "finished", "lost")):
            self._shared = self._client.submit(bytes, self._program, pure=False)
        future = self._client.submit(perform, key, self._topic, self._shared, _pack(call), key=key)
        outcome = asyncio.ensure_future(future)
        try:
            await asyncio.wait([outcome])
            return _LOST if outcome.cancelled() else _unpack(outcome.result(), type=Reply)
        except asyncio.CancelledError:
            outcome.cancel()
            future.release()
            if began.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), 2 * KILL_SECONDS)
            raise
        finally:
            future.release()
            del self._listeners[key]

    def kill(self) -> None:
        """Closing the client cancels its tasks."""

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _hear(self, event: tuple[float, Any]) -> None:
        key, *news = _unpack(event[1])
        if listener := self._listeners.get(key):
            listener(*news)


class _Relay(Lines):
    def __init__(self, say: Callable[..., None]) -> None:
        super().__init__()
        self._say, self._size = say, 0
        self._lines: list[tuple[str, str]] = []
        self._progress: tuple[float | None, str | None] | None = None

    def put(self, source: str, line: str) -> None:
        if self._size <= MAX_ATTEMPT_CHARS:  # One line past the limit brings the worker's mark.
            self._size += len(line) + LINE_OVERHEAD
            self._lines.append((source, line))

    def put_progress(self, fraction: float | None, note: str | None) -> None:
        self._progress = fraction, note

    def send(self) -> None:
        if self._lines:
            self._say("lines", *self._lines)
        if self._progress:
            self._say("progress", *self._progress)
        self._lines, self._progress = [], None


#: On a Dask worker: a pool for each program, with the folder that its files were copied under.
_pools: dict[tuple[str, bytes], tuple[ProcessPool, str]] = {}


async def perform(key: str, topic: str, program: bytes, packed: bytes) -> bytes:
    """The task. Being a coroutine, it runs on its Dask worker's loop."""
    worker = distributed.get_worker()

    def say(*news: object) -> None:
        worker.log_event(topic, _pack((key, *news)))

    say("taken")
    call, relay = _unpack(packed, type=Call), _Relay(say)
    if (place := (worker.id, program)) not in _pools:
        for unused in [each for each, (pool, _) in _pools.items() if pool.empty]:
            del _pools[unused]
        _pools[place] = _open_pool(worker, program)
    pool, prefix = _pools[place]
    call.target = replace(call.target, file=call.target.file and prefix + call.target.file)

    def clock(running: bool) -> None:
        if running:
            say("began")

    task = asyncio.create_task(pool.run(call, relay, clock, ()))
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_PAUSE)
            relay.send()
            state = worker.state.tasks.get(key)
            if not (task.cancelling() or (state and state.state != "cancelled")):
                task.cancel()
        return _pack(task.result())
    except asyncio.CancelledError as error:
        return _pack(Reply(failure(error)))
    finally:
        task.cancel()
        say("ended")


def _open_pool(worker: Any, packed: bytes) -> tuple[ProcessPool, str]:
    """A machine that lacks the project's folder gets a copy of its Python files."""
    program, prefix = _unpack(packed, type=Program), ""
    if program.folder and not all(map(os.path.exists, program.sources)):
        prefix = f"{worker.local_directory}/headrace-{hashlib.sha256(packed).hexdigest()[:16]}"
        program.folder = prefix + program.folder
        program.files = [prefix + file for file in program.files]
        program.sources = {prefix + file: source for file, source in program.sources.items()}
        for file, source in program.sources.items():
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_bytes(source)
    return ProcessPool(program, worker.state.nthreads), prefix
