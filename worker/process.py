"""A process whose only job is to be a worker."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from headrace.client.home import Endpoint
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.loading import Project, collect
from headrace.dag_dsl.spec import Source

from .agent import Agent
from .executor import Executor
from .functions import Code, code_of
from .signals import on_stop_signals

log = logging.getLogger("headrace.worker")

DEFAULT_GRACE = 30.0


def jobs_by_app(sources: Iterable[Source]) -> dict[str, dict[str, str]]:
    """For each app, the file to import for each of its jobs."""
    apps: dict[str, dict[str, str]] = {}
    for source in sources:
        for spec in source.specs:
            if spec.app:
                apps.setdefault(spec.app, {}).setdefault(spec.name, source.path)
    return apps


def import_jobs(project: Project, app: str, files: Iterable[str]) -> dict[str, Code]:
    """Import files that have loaded in another process. One that fails now is left out."""
    project.enter()
    jobs = []
    for file in dict.fromkeys(files):
        try:
            jobs += project.load_file(Path(file)).jobs
        except DefinitionError as error:
            log.error("%s", error)
    return code_of(app, collect(jobs).jobs)


class WorkerProcess:
    """On SIGTERM or SIGINT it takes no more work and finishes what it has, for `grace` seconds."""

    def __init__(
        self,
        executor: Executor,
        endpoint: Endpoint,
        grace: float = DEFAULT_GRACE,
        *,
        supervised: bool = False,
    ) -> None:
        self.executor, self._grace = executor, grace
        self.agent = Agent(executor, endpoint, supervised=supervised)
        self._task = asyncio.create_task(self.agent.run())
        self._signalled = False

    async def run(self) -> None:
        on_stop_signals(self._on_signal)
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    def quit(self) -> None:
        if self.executor.running:
            log.warning("Leaving %d attempts unfinished.", len(self.executor.running))
        self._task.cancel()

    def _on_signal(self) -> None:
        idle = not (
            self.agent.connected or self.executor.running or self.executor.outbox.unacknowledged
        )
        if self._signalled or idle:
            self.quit()
            return
        self._signalled = True
        if self.executor.running:
            log.info("Finishing %d attempts. Signal again to quit now.", len(self.executor.running))
        self.executor.keep_only([])
        asyncio.get_running_loop().call_later(self._grace, self.quit)
