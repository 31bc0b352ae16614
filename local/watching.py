"""Loads a project's files, and again whenever one of them changes."""

import asyncio
import logging
from pathlib import Path
from typing import NamedTuple

from watchfiles import Change, awatch

from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.loading import Project, scan
from headrace.dag_dsl.spec import Source

log = logging.getLogger("headrace.serve")


class Scan(NamedTuple):
    sources: list[Source]
    #: Files that failed, or that are still loading.
    unloaded: set[str]
    complete: bool


class Watcher:
    def __init__(self, path: Path, timeout: float) -> None:
        self.path, self._timeout = path, timeout
        self._root = Project(path).root
        self._latest: Scan | None = None
        self._scanned = asyncio.Event()

    async def next(self) -> Scan:
        """The newest scan that has not been returned yet."""
        await self._scanned.wait()
        self._scanned.clear()
        assert self._latest
        return self._latest

    async def run(self) -> None:
        # A cancellation waits up to 5 s for the watching thread, whereas `stop` ends it at once.
        stop = asyncio.Event()
        watching = asyncio.create_task(self._watch(stop))
        try:
            await asyncio.shield(watching)
        finally:
            stop.set()
            await asyncio.wait([watching])

    async def _watch(self, stop: asyncio.Event) -> None:
        # The folder of a single file can be as large as a home directory.
        recursive = self.path.is_dir() or self._root != self.path.parent
        changes = awatch(
            self._root,
            watch_filter=_is_code,
            step=25,
            stop_event=stop,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        scanning = asyncio.create_task(self._scan())
        try:
            async for _ in changes:
                scanning.cancel()
                await asyncio.wait([scanning])
                scanning = asyncio.create_task(self._scan())
        finally:
            scanning.cancel()
            await asyncio.wait([scanning])

    async def _scan(self) -> None:
        try:
            project = Project(self.path)
        except DefinitionError as error:
            log.error("%s", error)
            return

        def found(sources: list[Source], *, complete: bool = False) -> None:
            loaded = {source.path for source in sources if source.error is None}
            self._latest = Scan(sources, set(map(str, project.files)) - loaded, complete)
            self._scanned.set()

        found(await scan(project, timeout=self._timeout, on_partial=found), complete=True)


def _is_code(change: Change, name: str) -> bool:
    path = Path(name)
    if path.suffix == ".py":
        return not path.name.startswith(".")
    return change is Change.added and path.is_dir() and any(path.rglob("*.py"))
