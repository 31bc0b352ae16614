"""A worker's life from its start to its shutdown, wherever it runs."""

import asyncio
import contextvars
import logging
from contextlib import suppress
from typing import Any

from headrace.client.home import Endpoint
from headrace.dag_dsl.errors import UnavailableError

from .agent import Agent
from .executor import Executor
from .settings import WAIT_RUNNING
from .signals import on_stop_signals

log = logging.getLogger("headrace.worker")

#: When the grace has run out, how long the server has to take the last reports.
_LAST_WORDS_SECONDS = 1.0


class Shift:
    def __init__(self, executor: Executor, endpoint: Endpoint, *, supervised: bool = False) -> None:
        self.executor, self._settings = executor, executor.settings
        self.agent = Agent(executor, endpoint, supervised=supervised)
        self._opened = asyncio.Event()
        # A job may be what starts this worker, and must not own its logs.
        self.task = asyncio.create_task(self._work(), context=contextvars.Context())
        self._leaving: asyncio.Task[None] | None = None

    async def begin(self) -> None:
        """Returns once it is working or, unless it requires a server, is trying to."""
        try:
            await self._until(self._opened, None)
            if self._settings.require_server:
                await self._until(self.agent.welcomed, self._settings.connect_timeout)
        except BaseException:
            self.quit()
            await asyncio.wait([self.task])
            raise

    async def run(self) -> None:
        """Work until SIGTERM or SIGINT, and shut down. A second signal quits at once."""
        on_stop_signals(lambda: self.quit() if self._leaving else self.shut_down())
        await self.begin()
        await self.ended()

    async def ended(self) -> None:
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()

    def shut_down(self) -> None:
        """Take no more work, and finish what the setting `shutdown` says, within the grace."""
        executor = self.executor
        if self._leaving or self.task.done():
            return
        if not (self.agent.connected or executor.running or executor.outbox.unacknowledged):
            self.quit()
            return
        executor.drain(hand_back=self._settings.shutdown == WAIT_RUNNING)
        if executor.running:
            count, grace = len(executor.running), self._settings.grace
            log.info("Finishing %d attempts, for up to %g s.", count, grace)
        self._leaving = leaving = asyncio.create_task(self._leave())
        self.task.add_done_callback(lambda _: leaving.cancel())

    def quit(self) -> None:
        if self.executor.running and not self.task.cancelling():
            log.warning("Leaving %d attempts unfinished.", len(self.executor.running))
        self.task.cancel()

    async def _work(self) -> None:
        try:
            await self.executor.hosts.open()
            self._opened.set()
            await self.agent.run()
        finally:
            await self.executor.close()

    async def _leave(self) -> None:
        await asyncio.sleep(self._settings.grace)
        self.executor.drain(hand_back=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                await asyncio.sleep(0.1)  # For starts that are on their way, to be handed back.
                await self.executor.outbox.durable()
        self.quit()

    async def _until(self, event: asyncio.Event, timeout: float | None) -> None:
        waiting = asyncio.ensure_future(event.wait())
        try:
            either: list[asyncio.Future[Any]] = [waiting, self.task]
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if self.task.done():
            await self.ended()
        elif not event.is_set():
            raise UnavailableError(
                f"No server took this worker in {timeout:g} s. {self.agent.complaint}".strip()
                + " Check HEADRACE_URL, or set require_server=False to start without one."
            )
