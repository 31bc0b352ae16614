"""The namespaces of a database, each with its own running engine."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import TypeAlias

from headrace.dag_dsl.errors import DefinitionError, NotFoundError, OverloadedError, nearest
from headrace.engine.clock import Clock
from headrace.engine.driver import DEFAULT_LEASE, Driver
from headrace.storage import Database, NamespaceStore, namespaces

from .operations import Namespace

MAX_NAMESPACES = 1000
_NAME = re.compile(r"\w[\w.-]{0,63}")

#: What goes on beside a namespace's engine for as long as that runs, given its name and driver.
Service: TypeAlias = Callable[[str, Driver], AbstractAsyncContextManager[None]]


class Namespaces:
    def __init__(
        self, database: Database, *, lease: float = DEFAULT_LEASE, clock: Clock | None = None
    ) -> None:
        self._database, self._lease, self._clock = database, lease, clock
        self.open: dict[str, Namespace] = {}
        self._tasks: list[asyncio.Task[None]] = []
        #: Started for each namespace as it opens.
        self.services: list[Service] = []
        self._serving = AsyncExitStack()
        self._ticking = False
        self._opening = asyncio.Lock()
        #: Gets the error with which an engine stops.
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        for name in dict.fromkeys(["default", *await namespaces(self._database)]):
            await self.get_or_create(name)

    def start_ticking(self) -> None:
        self._ticking = True
        for namespace in self.open.values():
            namespace.driver.start_ticking()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._serving.aclose()

    def get(self, name: str) -> Namespace:
        if name not in self.open:
            hint = nearest(name, self.open) or " Applying a file to it creates it."
            raise NotFoundError(f"There is no namespace {name[:80]!r}.{hint}")
        return self.open[name]

    async def get_or_create(self, name: str) -> Namespace:
        async with self._opening:
            if name not in self.open:
                self.open[name] = Namespace(await self._drive(name), name)
                self._serving.callback(self.open[name].watcher.stream.close)
        return self.open[name]

    async def _drive(self, name: str) -> Driver:
        if not _NAME.fullmatch(name):
            raise DefinitionError(
                f"{name[:80]!r} can't name a namespace. "
                "Use up to 64 letters, digits, '_', '.' or '-'."
            )
        if len(self.open) >= MAX_NAMESPACES:
            raise OverloadedError(f"A server holds at most {MAX_NAMESPACES:,} namespaces.")
        driver = Driver(NamespaceStore(self._database, name), lease=self._lease, clock=self._clock)
        await driver.load()
        for service in self.services:
            await self._serving.enter_async_context(service(name, driver))
        if self._ticking:
            driver.start_ticking()
        task = asyncio.create_task(driver.run(), name=f"engine of {name}")
        task.add_done_callback(self._stopped)
        self._tasks.append(task)
        return driver

    def _stopped(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_result(error)
