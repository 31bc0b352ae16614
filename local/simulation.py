"""Runs schedules, retries and timeouts on virtual time."""

from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack
from datetime import date, datetime
from typing import Any, Self, TypeAlias, TypeVar

from headrace.client.loop_thread import LoopThread
from headrace.client.wire.resources import Backfill, BackfillRequest, Run, RunSummary
from headrace.dag_dsl import DefinitionError, Job, Workflow
from headrace.dag_dsl.loading import collect
from headrace.dag_dsl.times import from_micros, parse_time, parse_zone, to_micros
from headrace.dag_dsl.values import Duration, to_seconds
from headrace.engine.journal import micros
from headrace.engine.states import RUNNING

from .embedded import Stubs, embedded
from .running import key_of
from .virtual import VirtualClock

T = TypeVar("T")
Runnable: TypeAlias = Workflow | Job[..., Any]


class Simulation:
    """The real engine and the real jobs, on a clock that moves only when told to.

    Jobs take no virtual time, except what `durations` gives them. Its keys are those of `stubs`.
    `start` and `advance_to` read a time with no offset in `tz`; data times are in the zone of their
    definition. Use it in a `with` block, in a sync or an async test.
    """

    def __init__(
        self,
        *definitions: Runnable,
        start: str | date | datetime,
        tz: str = "UTC",
        stubs: Stubs | None = None,
        durations: Mapping[Any, Duration] | None = None,
    ) -> None:
        self._zone = parse_zone(tz)
        self._clock = VirtualClock(to_micros(parse_time(start, self._zone)))
        self._opening = embedded(collect(definitions), stubs, self._clock, durations)

    def __enter__(self) -> Self:
        self._loop, self._stack = LoopThread(), AsyncExitStack()
        try:
            self._namespace = self._loop.run(self._stack.enter_async_context(self._opening))
        except BaseException:
            self.__exit__()
            raise
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.close(self._stack.aclose)

    @property
    def now(self) -> datetime:
        return from_micros(self._clock.time, self._zone)

    def advance(self, duration: Duration) -> None:
        """Let this much time pass, with all that falls due in it."""
        limit = self._clock.time + micros(to_seconds("The duration", duration, zero=True))
        self._loop.run(self._run_until(limit))

    def advance_to(self, moment: str | date | datetime) -> None:
        limit = to_micros(parse_time(moment, self._zone))
        if limit < self._clock.time:
            raise DefinitionError(f"It is already {self.now}; time can't go back to {moment}.")
        self._loop.run(self._run_until(limit))

    def downtime(self, duration: Duration) -> None:
        """Let this much time pass with the server stopped, so that its ticks are missed."""
        delay = micros(to_seconds("The duration", duration))

        async def stay_down() -> None:
            self._namespace.driver.engine.scheduler.slept()
            self._clock.leap(delay)

        self._do(stay_down())

    def trigger(
        self,
        flow: Runnable,
        *,
        input: Mapping[str, Any] | None = None,
        data_time: str | date | datetime | None = None,
    ) -> Run:
        """Start a run, and return it as it stands when nothing more can happen at this instant."""
        begun = self._do(
            self._namespace.runs.trigger(key_of(flow), input=input, data_time=data_time)
        )
        return self.run(begun.id)

    def backfill(
        self, flow: Runnable, start: str | date, end: str | date, **options: Any
    ) -> Backfill:
        asked = BackfillRequest(str(start), str(end), **options)
        begun = self._do(self._namespace.backfills.start(key_of(flow), asked))
        return self.progress(begun.id) if begun.id else begun

    def progress(self, backfill_id: str) -> Backfill:
        """A backfill as it stands now."""
        return self._do(self._namespace.backfills.get(backfill_id))

    def post_event(self, name: str, payload: Mapping[str, Any] | None = None) -> list[Run]:
        started = self._do(self._namespace.runs.post_event(name, payload or {}))
        return [self.run(run.id) for run in started.items]

    def enable(self, flow: Runnable) -> None:
        self._do(self._namespace.definitions.switch(key_of(flow), enabled=True))

    def disable(self, flow: Runnable) -> None:
        self._do(self._namespace.definitions.switch(key_of(flow), enabled=False))

    def cancel(self, run_id: str) -> Run:
        return self._do(self._namespace.runs.cancel(run_id))

    def retry(self, run_id: str) -> Run:
        return self.run(self._do(self._namespace.runs.retry(run_id)).id)

    def approve(self, run_id: str, node: str, note: str | None = None) -> Run:
        self._do(self._namespace.nodes.decide(run_id, node, approved=True, note=note))
        return self.run(run_id)

    def reject(self, run_id: str, node: str, note: str | None = None) -> Run:
        self._do(self._namespace.nodes.decide(run_id, node, approved=False, note=note))
        return self.run(run_id)

    def run(self, run_id: str) -> Run:
        return self._do(self._namespace.runs.get(run_id))

    def runs(self, flow: Runnable | None = None, *, state: str | None = None) -> list[Run]:
        """The runs so far, skipped ones included, oldest first."""
        runs, key = self._namespace.runs, key_of(flow) if flow else None

        async def fetch() -> list[Run]:
            found: list[RunSummary] = (await runs.page(key=key, state=state, limit=2**31)).items
            return [await runs.get(run.id) for run in reversed(found)]

        return self._do(fetch())

    def _do(self, operation: Awaitable[T]) -> T:
        async def then_settle() -> T:
            outcome = await operation
            await self._run_until(self._clock.time)
            return outcome

        return self._loop.run(then_settle())

    async def _run_until(self, limit: int) -> None:
        self._namespace.driver.act()
        while True:
            while not self._at_rest():
                self._clock.lull.clear()
                await self._clock.lull.wait()
            if not self._clock.step(limit):
                return

    def _at_rest(self) -> bool:
        """Whether the driver is idle and every attempt is waiting for time to pass."""
        driver = self._namespace.driver
        if any(worker.parcels for worker in driver.engine.fleet.workers.values()):
            return False
        held = [
            node for worker in driver.engine.fleet.workers.values() for node in worker.held.values()
        ]
        stopping = any(node is None or node.state != RUNNING for node in held)
        return driver.idle and not stopping and len(held) == len(self._clock.held)
