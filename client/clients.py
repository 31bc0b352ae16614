"""The two clients, each made of the calls on every subject."""

import atexit
from pathlib import Path
from typing import Self

from .access import AccessCalls, BlockingAccessCalls
from .alerts import AlertCalls, BlockingAlertCalls
from .definitions import BlockingDefinitionCalls, DefinitionCalls
from .importing import BlockingImportCalls, ImportCalls
from .loop_thread import LoopThread
from .nodes import BlockingNodeCalls, NodeCalls
from .runs import BlockingRunCalls, RunCalls
from .watching import BlockingWatchingCalls, WatchingCalls


class AsyncClient(
    RunCalls,
    AccessCalls,
    DefinitionCalls,
    ImportCalls,
    NodeCalls,
    AlertCalls,
    WatchingCalls,
):
    """A client of one namespace. Close it, or use it in `async with`."""


class Client(
    BlockingRunCalls,
    BlockingAccessCalls,
    BlockingDefinitionCalls,
    BlockingImportCalls,
    BlockingNodeCalls,
    BlockingAlertCalls,
    BlockingWatchingCalls,
):
    """A client of one namespace, which threads may share. Close it, or use it in `with`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        namespace: str | None = None,
        home: Path | str | None = None,
        ca_file: Path | str | None = None,
    ) -> None:
        self._client = AsyncClient(
            url, token=token, namespace=namespace, home=home, ca_file=ca_file
        )
        self._loop = LoopThread()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._loop.close(self._client.close)
