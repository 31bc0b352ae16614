"""Loads a project's files in other processes, so that none can harm the caller or another."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ..origin import Origin
from ..spec import Key, Source
from ..values import to_seconds
from .definitions import DuplicateError
from .explaining import locate
from .messages import Loaded
from .process import Ended, loading_process
from .project import Project

#: How long the files that wait are held up by one that is slow.
STALL_SECONDS = 2.0
#: Each may hold a copy of heavy libraries, so files that all hang must not start one each.
MAX_PROCESSES = 8


async def scan(
    project: Project,
    *,
    timeout: float = 30,
    on_partial: Callable[[list[Source]], None] | None = None,
) -> list[Source]:
    """One source for each file, in order, with its specs or its error.

    Each file has `timeout` seconds. If at some point only stalled files remain, `on_partial` is
    called once with the sources of the others.
    """
    state = _Scan(project, to_seconds("timeout", timeout))
    tasks = {asyncio.create_task(state.work())}
    try:
        while tasks:
            patience = state.last_progress + STALL_SECONDS - time.monotonic()
            if patience <= 0:
                patience = STALL_SECONDS
                if state.waiting and len(tasks) < MAX_PROCESSES:
                    tasks.add(asyncio.create_task(state.work()))
                elif on_partial and not state.waiting:
                    on_partial(state.sources())
                    on_partial = None
            done, _ = await asyncio.wait(tasks, timeout=patience, return_when="FIRST_COMPLETED")
            for task in done:
                tasks.remove(task)
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return state.sources()


class _Scan:
    def __init__(self, project: Project, timeout: float) -> None:
        self._project, self._timeout = project, timeout
        self._loaded: dict[Path, Loaded] = {}
        self.waiting = deque(range(len(project.files)))
        self.last_progress = time.monotonic()

    async def work(self) -> None:
        """Load waiting files until there are none, in as few processes as they allow."""
        while self.waiting:
            await self._use_process(self.waiting.popleft())

    async def _use_process(self, first: int) -> None:
        position = first
        async with loading_process(self._project, self._timeout) as process:
            while True:
                try:
                    loaded = await process.load(position)
                except Ended as ended:
                    if position != first and not ended.hung:
                        break
                    loaded = Loaded(Source("", error=str(ended)), spoiled=True)
                self._loaded[self._project.files[position]] = loaded
                self.last_progress = time.monotonic()
                if loaded.spoiled or not self.waiting:
                    return
                position = self.waiting.popleft()
        # The crash may be the late work of an earlier file, so this one gets a clean process.
        await self._use_process(position)

    def sources(self) -> list[Source]:
        """The finished files. Those that give one name to different definitions all fail."""
        files = [file for file in self._project.files if file in self._loaded]
        origins = {file: _origins(self._loaded[file]) for file in files}
        rivals: dict[Key, dict[Origin, None]] = {}
        for file in files:
            for key, origin in origins[file].items():
                rivals.setdefault(key, {})[origin] = None
        sources = []
        for file in files:
            source = replace(self._loaded[file].source, path=str(file))
            for key, own in origins[file].items():
                if len(rivals[key]) > 1:
                    other = next(origin for origin in rivals[key] if origin != own)
                    what = str(DuplicateError(key, own, other))
                    error = locate(file, self._project.base, [(own.home, own.home_line)], what)
                    source = Source(str(file), error=error)
                    break
            sources.append(source)
        return sources


def _origins(loaded: Loaded) -> dict[Key, Origin]:
    return {
        spec.key: Origin(os.fsdecode(file), line, os.fsdecode(home), home_line)
        for spec, (file, line, home, home_line) in zip(
            loaded.source.specs, loaded.origins, strict=True
        )
    }
