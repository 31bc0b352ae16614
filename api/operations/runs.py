"""Operations on runs."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import date, datetime
from typing import Any
from weakref import WeakValueDictionary

from headrace.client.wire import resources as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.errors import DefinitionError, NotFoundError, UnavailableError, nearest
from headrace.dag_dsl.spec import Key
from headrace.dag_dsl.times import parse_time, parse_zone, to_micros
from headrace.engine.driver import Driver
from headrace.engine.model import Run
from headrace.engine.progress import attach_nodes
from headrace.engine.records import AttemptRecord, RunRecord
from headrace.engine.states import RUN_STATES, RUNNING

from .. import views
from .common import newest, parse_cursor, parse_id, within


class Runs:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._token_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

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
        when = None if data_time is None else self._instant(key, data_time)
        if token is None:
            return await self._follow(driver.act().trigger(key, text, when), wait)
        async with self._lock_for(token):
            run_id = await driver.store.run_for_token(driver.engine.catalog.find(key).id, token)
            if run_id is None:
                run_id = driver.act().trigger(key, text, when, token).id
                await driver.durable(lambda: None)
        return await self.get(str(run_id), wait=wait)

    async def post_event(
        self, name: str, payload: Mapping[str, Any], *, token: str | None = None
    ) -> wire.Page[wire.RunSummary]:
        """Start all that listen for an event, with its payload as their input."""
        driver, text = self._driver, values.encode_input(payload)
        driver.check_backlog()
        runs: list[Run] = []
        async with nullcontext() if token is None else self._lock_for(token):
            # A key is kept for each listener, apart from the keys that trigger it directly.
            token, fresh = token and f"{name}\n{token}", []
            for listener in driver.engine.events.listeners(name):
                known = token and await driver.store.run_for_token(listener.id, token)
                if known:
                    runs.append(await self._find(known))
                else:
                    fresh.append(listener.key)
            runs += driver.act().post_event(fresh, text, token)
            return await driver.durable(
                lambda: wire.Page([views.run_summary(run, run.of) for run in runs])
            )

    async def get(self, run_id: str, *, wait: float | None = 0) -> wire.Run:
        number = parse_id("run", run_id)
        if wait == 0:
            return await self._show(number)
        with self._driver.watching(number) as ending:  # Before the read, or the end could slip by.
            run = self._driver.engine.admission.runs.get(number) or await self._find(number)
            ended = await within(wait, ending) if run.ended is None else None
        return self._view(ended) if ended else await self._show(number)

    async def cancel(self, run_id: str) -> wire.Run:
        """End a run now, and tell the workers to stop its attempts."""
        number, driver = parse_id("run", run_id), self._driver

        async def errand() -> None:
            run = await self._find(number)
            driver.act().admission.cancel(run, "Cancelled on request.")

        await driver.between_commits(errand)
        return await self._show(number)

    async def page(
        self,
        *,
        key: Key | None = None,
        state: str | None = None,
        backfill: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> wire.Page[wire.RunSummary]:
        """Runs, newest first."""
        state = state.strip().lower() if state else None
        if state and state not in RUN_STATES:
            hint = nearest(state, RUN_STATES) or f" The states are {', '.join(RUN_STATES)}."
            raise DefinitionError(f"No run can have the state {state!r}.{hint}")
        return await newest(
            self._driver,
            RunRecord,
            lambda run, engine: views.run_summary(run, engine.catalog.by_id[run.definition]),
            *(key, cursor, limit),
            state=state,
            backfill=parse_id("backfill", backfill) if backfill else None,
        )

    async def attempts(
        self, run_id: str, node: str, *, cursor: str | None, limit: int
    ) -> wire.Page[wire.Attempt]:
        """A node's attempts before its latest, oldest first."""
        run = await self._find(parse_id("run", run_id))
        names = [step.name for step in run.plan.steps]
        if node not in names:
            raise NotFoundError(f"Run {run.id} has no node {node!r}.{nearest(node, names[:2000])}")
        after = parse_cursor(cursor) or 0
        rows = await self._driver.store.attempts(run.id, names.index(node), after, limit + 1)
        found = [views.attempt(AttemptRecord(*row)) for row in rows[:limit]]
        return wire.Page(found, str(found[-1].attempt) if len(rows) > limit else None)

    def _instant(self, key: Key, typed: str | date | datetime) -> int:
        catalog = self._driver.engine.catalog
        return to_micros(parse_time(typed, parse_zone(catalog.zone_name(catalog.find(key)))))

    def _lock_for(self, token: str) -> asyncio.Lock:
        """Requests with one key take turns, so that the second finds what the first stored."""
        values.check_name("idempotency key's", token)
        return self._token_locks.setdefault(token, asyncio.Lock())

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
        row = await self._driver.store.row(RunRecord.table, number)
        if row is None:
            raise NotFoundError(f"There is no run {number}.")
        stored = await self._driver.to_run(row)
        return self._driver.engine.admission.runs.get(number, stored)

    def _view(self, run: Run) -> wire.Run:
        return views.run(run, self._driver.engine.router)
