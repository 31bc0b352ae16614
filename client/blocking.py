"""The same operations for code without an event loop."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .asynchronous import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        future = asyncio.run_coroutine_threadsafe(method(self._client, *args, **kwargs), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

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
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            _blocking(AsyncClient.close)(self)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    apply = _blocking(AsyncClient.apply)
    definition = _blocking(AsyncClient.definition)
    trigger = _blocking(AsyncClient.trigger)
    run = _blocking(AsyncClient.run)
    wait = _blocking(AsyncClient.wait)
    runs = _blocking(AsyncClient.runs)
    cancel = _blocking(AsyncClient.cancel)
    diagram = _blocking(AsyncClient.diagram)
    workers = _blocking(AsyncClient.workers)
