"""Operations on runs."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any
from weakref import WeakValueDictionary

from headrace.client.wire import resources as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.errors import DefinitionError, NotFoundError, UnavailableError, nearest
from headrace.dag_dsl.spec import Key
from headrace.dag_dsl.times import parse_time, to_micros
from headrace.engine.driver import Driver
from headrace.engine.model import Run
from headrace.engine.progress import attach_nodes
from headrace.engine.records import AttemptRecord, RunRecord
from headrace.engine.states import RUN_STATES, RUNNING

from .. import views
from .definitions import parse_cursor


class Runs:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._token_locks: WeakValueDictionary[tuple[Key, str], asyncio.Lock] = (
            WeakValueDictionary()
        )

    async def trigger(
        self,
        key: Key,
        *,
        input: Mapping[str, Any] | None = None,
        data_time: str | date | datetime | None = None,
        token: str | None = None,
        wait: float | None = 0,
    ) -> wire.Run:
        """Start a run and return it once it is durable, or once it ends within `wait` seconds.

        A `token` that this definition has seen before gives the run that it gave then.
        """
        driver = self._driver
        driver.check_backlog()
        text = "{}" if input is None else values.encode_input(input)
        when = None if data_time is None else to_micros(parse_time(data_time))
        if token is None:
            return await self._follow(driver.act().trigger(key, text, when), wait)
        values.check_name("idempotency key's", token)
        async with self._token_locks.setdefault((key, token), asyncio.Lock()):
            run_id = await driver.store.run_for_token(driver.engine.catalog.find(key).id, token)
            if run_id is None:
                run_id = driver.act().trigger(key, text, when, token).id
                await driver.durable(lambda: None)
        return await self.get(str(run_id), wait=wait)

    async def get(self, run_id: str, *, wait: float | None = 0) -> wire.Run:
        number = _parse_id(run_id)
        if wait == 0:
            return await self._show(number)
        ending = self._driver.watch(number)  # Before the read, or the end could slip past.
        try:
            run = self._driver.engine.admission.runs.get(number) or await self._find(number)
            ended = await _within(wait, ending) if run.ended is None else None
        finally:
            self._driver.unwatch(number, ending)
        return self._view(ended) if ended else await self._show(number)

    async def cancel(self, run_id: str) -> wire.Run:
        """End a run now, and tell the workers to stop its attempts."""
        number, driver = _parse_id(run_id), self._driver

        async def errand() -> None:
            run = await self._find(number)
            driver.act().admission.cancel(run, "Cancelled on request.")

        await driver.between_commits(errand)
        return await self._show(number)

    async def page(
        self, *, key: Key | None, state: str | None, cursor: str | None, limit: int
    ) -> wire.Page[wire.RunSummary]:
        """Runs, newest first."""
        state = state.strip().lower() if state else None
        if state and state not in RUN_STATES:
            hint = nearest(state, RUN_STATES) or f" The states are {', '.join(RUN_STATES)}."
            raise DefinitionError(f"No run can have the state {state!r}.{hint}")
        rows = await self._driver.store.runs(
            definition=self._driver.engine.catalog.find(key).id if key else None,
            state=state,
            before=parse_cursor(cursor),
            limit=limit + 1,
        )
        by_id = self._driver.engine.catalog.by_id
        runs = [views.run_summary(RunRecord(*row), by_id[row[1]]) for row in rows[:limit]]
        return wire.Page(runs, runs[-1].id if len(rows) > limit else None)

    async def attempts(
        self, run_id: str, node: str, *, cursor: str | None, limit: int
    ) -> wire.Page[wire.Attempt]:
        """A node's attempts before its latest, oldest first."""
        run = await self._find(_parse_id(run_id))
        names = [step.name for step in run.plan.steps]
        if node not in names:
            raise NotFoundError(f"Run {run.id} has no node {node!r}.{nearest(node, names[:2000])}")
        after = parse_cursor(cursor) or 0
        rows = await self._driver.store.attempts(run.id, names.index(node), after, limit + 1)
        found = [views.attempt(AttemptRecord(*row)) for row in rows[:limit]]
        return wire.Page(found, str(found[-1].attempt) if len(rows) > limit else None)

    async def _follow(self, run: Run, wait: float | None) -> wire.Run:
        if wait == 0:
            return await self._driver.durable(lambda: self._view(run))
        try:
            return await self.get(str(run.id), wait=wait)
        except NotFoundError:
            raise UnavailableError("The database failed before it stored the run.") from None

    async def _show(self, number: int) -> wire.Run:
        while True:
            run = await self._find(number)
            if self._driver.engine.admission.runs.get(number) is run:
                return await self._driver.durable(lambda: self._view(run))  # noqa: B023
            if run.state != RUNNING:  # Else it has ended since the read.
                break
        if run.started is not None and not run.plan.error:
            attach_nodes(run, await self._driver.store.nodes(number))
        return self._view(run)

    async def _find(self, number: int) -> Run:
        """The run in memory if it is there; else the stored one, without its nodes."""
        if run := self._driver.engine.admission.runs.get(number):
            return run
        row = await self._driver.store.run(number)
        if row is None:
            raise NotFoundError(f"There is no run {number}.")
        stored = await self._driver.to_run(row)
        return self._driver.engine.admission.runs.get(number, stored)

    def _view(self, run: Run) -> wire.Run:
        return views.run(run, self._driver.engine.router)


async def _within(seconds: float | None, ending: "asyncio.Future[Run | None]") -> Run | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await ending
    return None


def _parse_id(run_id: str) -> int:
    try:
        return parse_cursor(run_id) or 0
    except DefinitionError:
        raise NotFoundError(f"There is no run {run_id[:40]!r}: a run's id is a number.") from None
