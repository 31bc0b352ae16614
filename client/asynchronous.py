"""The operations of the HTTP API, as coroutines."""

import math
import time
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

from headrace.dag_dsl import values
from headrace.dag_dsl.spec import Source

from .transport import Transport
from .wire import resources as wire

_LONG_POLL = 50.0


class AsyncClient(Transport):
    """A client of one namespace. A `name` is a workflow's or, given an `app`, a job's."""

    async def apply(self, sources: Sequence[Source], root: str | None = None) -> wire.Applied:
        return await self._json(wire.Applied, "POST", "apply", body=wire.Apply([*sources], root))

    async def definition(self, name: str, *, app: str | None = None) -> wire.DefinitionDetail:
        return await self._json(wire.DefinitionDetail, "GET", *_path(name, app))

    async def trigger(
        self,
        name: str,
        *,
        app: str | None = None,
        input: Mapping[str, Any] | None = None,
        data_time: str | date | datetime | None = None,
        idempotency_key: str | None = None,
        wait: float = 0,
    ) -> wire.Run:
        """Start a run. With `wait`, return when it ends or after that many seconds."""
        if input is not None:
            values.encode_input(input)  # The encoder would turn NaN into null.
        return await self._json(
            wire.Run,
            *("POST", *_path(name, app), "runs"),
            body=wire.Trigger(input and dict(input), data_time and str(data_time)),  # type: ignore[arg-type]
            headers=None if idempotency_key is None else {"Idempotency-Key": idempotency_key},
            wait=wait,
        )

    async def run(self, run_id: str, *, wait: float = 0) -> wire.Run:
        """A run. With `wait`, which may be `math.inf`, return when it ends or after that long."""
        deadline = time.monotonic() + wait
        while True:
            left = max(0, deadline - time.monotonic())
            run = await self._json(wire.Run, "GET", "runs", run_id, wait=min(left, _LONG_POLL))
            if run.ended_at or not left:
                return run

    async def wait(self, run_id: str) -> wire.Run:
        """A run, once it has ended."""
        return await self.run(run_id, wait=math.inf)

    async def runs(
        self,
        name: str | None = None,
        *,
        app: str | None = None,
        state: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> wire.Page[wire.RunSummary]:
        """Runs, newest first."""
        which = {"app": app, "job": name} if app else {"workflow": name}
        page = {"state": state, "limit": limit, "cursor": cursor}
        return await self._json(wire.Page[wire.RunSummary], "GET", "runs", **which, **page)

    async def cancel(self, run_id: str) -> wire.Run:
        return await self._json(wire.Run, "POST", "runs", run_id, "cancel")

    async def diagram(self, run_id: str, format: str = "svg") -> bytes:
        """A run's graph as "svg", "png" or "dot"."""
        return await self._request("GET", "runs", run_id, f"diagram.{format}")

    async def workers(self) -> list[wire.Worker]:
        return (await self._json(wire.Page[wire.Worker], "GET", "workers")).items


def _path(name: str, app: str | None) -> tuple[str, ...]:
    return ("jobs", app, name) if app else ("workflows", name)
