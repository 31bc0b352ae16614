"""The same operations for code without an event loop."""

import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .asynchronous import AsyncClient
from .loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class Client:
    """A client of one namespace, which threads may share. Close it, or use it in `with`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        namespace: str | None = None,
        home: Path | str | None = None,
    ) -> None:
        self._client = AsyncClient(url, token=token, namespace=namespace, home=home)
        self._loop = LoopThread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loop.close(self._client.close)

    apply = _blocking(AsyncClient.apply)
    definition = _blocking(AsyncClient.definition)
    trigger = _blocking(AsyncClient.trigger)
    run = _blocking(AsyncClient.run)
    wait = _blocking(AsyncClient.wait)
    runs = _blocking(AsyncClient.runs)
    cancel = _blocking(AsyncClient.cancel)
    diagram = _blocking(AsyncClient.diagram)
    workers = _blocking(AsyncClient.workers)
    enable = _blocking(AsyncClient.enable)
    disable = _blocking(AsyncClient.disable)
    start_backfill = _blocking(AsyncClient.start_backfill)
    backfill = _blocking(AsyncClient.backfill)
    cancel_backfill = _blocking(AsyncClient.cancel_backfill)
    post_event = _blocking(AsyncClient.post_event)
    pause = _blocking(AsyncClient.pause)
    resume = _blocking(AsyncClient.resume)
    retry = _blocking(AsyncClient.retry)
    subtasks = _blocking(AsyncClient.subtasks)
    subtask = _blocking(AsyncClient.subtask)
    retry_subtask = _blocking(AsyncClient.retry_subtask)
    set_record_rate = _blocking(AsyncClient.set_record_rate)
