"""Warm job processes, started as they are needed and ended when they are not."""

import asyncio
import contextvars
import os
import signal
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..lines import Lines
from ..verdicts import Verdict
from .messages import Call, Page, Program, Reply, Target
from .process import JobProcess
from .warden import Warden

#: Told False if a call must wait, and True when it begins.
Clock: TypeAlias = Callable[[bool], None]

IDLE_SECONDS = 60.0
LOAD_SECONDS = 120.0
#: Beyond one for each core, a process is added only for a call that has waited this long. Quick
#: calls are through the warm processes sooner than a new one could start.
_PATIENCE = 0.1


class ProcessPool:
    #: A call that waits here has not begun, so it can be handed back.
    recallable = True

    def __init__(self, program: Program, limit: int) -> None:
        self._program, self._limit = program, limit
        self._loop, self._warden = asyncio.get_running_loop(), Warden()
        self._cores = os.cpu_count() or 1
        self._all: set[JobProcess] = set()
        #: The last to be used is the first to be used again, so that the surplus grows old.
        self._idle: list[JobProcess] = []
        self._waiting: OrderedDict[asyncio.Future[JobProcess | Reply], tuple[Target, float]]
        self._waiting = OrderedDict()
        self._starting: set[asyncio.Task[None]] = set()
        self._growing = self._reaping = self._closed = False

    @property
    def empty(self) -> bool:
        return not (self._all or self._waiting)

    async def run(self, call: Call, book: Lines, clock: Clock, pages: Iterable[bytes]) -> Reply:
        """If this is cancelled, it returns once the call's whole process group has gone."""
        process = self._take()
        if not (process and call.target in process.loaded):
            clock(False)
        taken = process or await self._wait(call.target)
        if isinstance(taken, Reply):
            return taken
        try:
            if refusal := await self._load(taken, call.target):
                return refusal
            clock(True)
            for page in pages:
                await taken.send(Page(page))
            return await taken.ask(call, book)
        except BaseException:
            await asyncio.shield(taken.stop())
            raise
        finally:
            self._give_back(taken)

    def kill(self) -> None:
        self._closed = True
        for process in self._all:
            process.signal(signal.SIGKILL)

    async def close(self) -> None:
        self.kill()
        try:
            await asyncio.gather(*self._starting, *(process.stop() for process in self._all))
        finally:
            self._warden.close()

    def _take(self) -> JobProcess | None:
        while self._idle:
            if (process := self._idle.pop()).sound:
                return process
        return None

    async def _wait(self, target: Target) -> JobProcess | Reply:
        future: asyncio.Future[JobProcess | Reply] = self._loop.create_future()
        self._waiting[future] = target, self._loop.time()
        self._grow()
        try:
            return await future
        except asyncio.CancelledError:
            self._waiting.pop(future, None)
            if not future.cancelled() and isinstance(process := future.result(), JobProcess):
                self._give_back(process)
            raise

    async def _load(self, process: JobProcess, target: Target) -> Reply | None:
        """Returns why the job can't be loaded, if so."""
        if target in process.loaded:
            return None
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                reply = await process.ask(target, None)
        except TimeoutError:
            process.stop()
            why = f"The job's code took over {LOAD_SECONDS:g} s to import in its process."
            return Reply(Verdict(None, why))
        if reply.verdict.error is not None:
            return reply
        process.loaded.add(target)
        return None

    def _give_back(self, process: JobProcess) -> None:
        if not process.sound:
            return
        while self._waiting:
            if not (future := self._waiting.popitem(last=False)[0]).done():
                future.set_result(process)
                return
        process.idle_since = self._loop.time()
        self._idle.append(process)
        if not self._reaping:
            self._reaping = True
            self._loop.call_later(IDLE_SECONDS, self._reap)

    def _grow(self, *, due: bool = False) -> None:
        self._growing = self._growing and not due
        room = not self._closed and len(self._all) < self._limit
        if not (room and len(self._starting) < min(self._cores, len(self._waiting))):
            return
        target, since = next(iter(self._waiting.values()))
        if len(self._all) < self._cores or (due and self._loop.time() - since >= _PATIENCE):
            # Its callbacks outlive the attempt that happens to be asking.
            contextvars.Context().run(self._spawn, target)
            self._grow(due=due)
        elif not self._growing:
            self._growing = True
            self._loop.call_later(_PATIENCE, lambda: self._grow(due=True))

    def _spawn(self, target: Target) -> None:
        try:
            self._all.add(process := JobProcess(self._forget))
            task = self._loop.create_task(self._warm_up(process, target))
            self._starting.add(task)
            self._warden.watch(process.pid)
        except OSError as error:
            self._refuse(target, Reply(Verdict(None, f"No process could be started: {error}.")))

    async def _warm_up(self, process: JobProcess, target: Target) -> None:
        await process.send(self._program)
        if refusal := await self._load(process, target):
            self._refuse(target, refusal)
            process.stop()  # A failed import can leave anything behind.
        self._starting.discard(asyncio.current_task())
        self._give_back(process)
        self._grow()

    def _refuse(self, target: Target, reply: Reply) -> None:
        for future, (wanted, _) in list(self._waiting.items()):
            if wanted == target:
                del self._waiting[future]
                if not future.done():
                    future.set_result(reply)

    def _forget(self, process: JobProcess) -> None:
        self._all.discard(process)
        self._warden.forget(process.pid)
        if not self._all:
            self._warden.close()
        self._grow()

    def _reap(self) -> None:
        now = self._loop.time()
        while self._idle and now - self._idle[0].idle_since >= IDLE_SECONDS:
            self._idle.pop(0).stop()
        self._reaping = bool(self._idle)
        if self._idle:
            self._loop.call_later(self._idle[0].idle_since + IDLE_SECONDS - now + 0.01, self._reap)
