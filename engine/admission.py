"""Lets runs start in order, within their definition's concurrency.

Only the head of each queue is in memory. The driver refills it from disk on request.
"""

from collections.abc import Sequence

from headrace.dag_dsl.errors import ConflictError, OverloadedError

from .journal import Journal
from .model import Definition, Run
from .progress import Progress
from .routing import Router
from .states import CANCELLED, QUEUED, RUN_MOVES

WINDOW = 128
MAX_QUEUED = 1_000_000
MAX_IN_MEMORY = 250_000


class Admission:
    def __init__(self, journal: Journal, router: Router, lease: int) -> None:
        self._journal = journal
        self.progress = Progress(journal, router, lease, self._ended)
        #: Running runs, the heads of queues, and runs whose last change is not yet durable.
        self.runs: dict[int, Run] = {}
        #: Definitions whose queue should be refilled from disk.
        self.hungry: dict[Definition, None] = {}
        self._stirred: dict[Definition, None] = {}

    def check_capacity(self, definition: Definition) -> None:
        if definition.lane.waiting >= MAX_QUEUED:
            raise OverloadedError(f"The {definition.key} already has {MAX_QUEUED:,} queued runs.")
        if len(self.runs) >= MAX_IN_MEMORY:
            raise OverloadedError(f"This namespace already has {MAX_IN_MEMORY:,} active runs.")

    def submit(self, run: Run) -> None:
        lane = run.of.lane
        self.runs[run.id] = run
        self._journal.save(run)
        if not lane.waiting and has_room(run.of):
            self._start(run)
        elif lane.spilled or len(lane.queue) >= WINDOW:
            lane.spilled += 1
            self._journal.leaving.append(run)
        else:
            lane.queue[run.id] = run

    def cancel(self, run: Run, reason: str) -> None:
        """Cancel a run in memory, or one read from disk while no commit was under way."""
        if run.state == CANCELLED:
            return
        if run.state not in RUN_MOVES:
            raise ConflictError(f"Run {run.id} has already {run.state}; it can't be cancelled.")
        self.runs[run.id] = run
        if run.state == QUEUED and run.of.lane.queue.pop(run.id, None) is None:
            run.of.lane.spilled -= 1
        self.progress.cancel(run, reason)

    def stir(self, definition: Definition) -> None:
        """Have the next flush look at this definition's queue."""
        self._stirred[definition] = None

    def admit(self) -> None:
        while self._stirred:
            stirred, self._stirred = self._stirred, {}
            for definition in stirred:
                lane = definition.lane
                while lane.queue and has_room(definition):
                    self._start(lane.queue.popitem(last=False)[1])
                if lane.spilled and len(lane.queue) < WINDOW // 2:
                    self.hungry[definition] = None

    def refill(self, definition: Definition, stored: Sequence[Run]) -> None:
        """Take the oldest queued runs, read while no commit was under way."""
        lane = definition.lane
        for run in stored:
            if run.id not in self.runs:
                self.runs[run.id] = lane.queue[run.id] = run
                lane.spilled -= 1
        if not stored:  # Someone deleted rows; without this the driver would ask for ever.
            lane.spilled = min(lane.spilled, len(self._journal.leaving))
        self.stir(definition)

    def forget(self, leaving: Sequence[Run]) -> None:
        """Drop runs from memory, now that the database has them as they are."""
        for run in leaving:
            if run not in self._journal.dirty:
                self.runs.pop(run.id, None)

    def jobs_in_use(self) -> set[tuple[str, str]] | None:
        """The jobs in unfinished runs, or None while a queue reaches onto the disk."""
        plans = {run.plan for run in self.runs.values() if run.ended is None}
        if any(run.of.lane.spilled for run in self.runs.values()):
            return None
        return {step.handler[:2] for plan in plans for step in plan.steps}

    def _start(self, run: Run) -> None:
        run.of.lane.active[run.id] = run
        self.progress.start(run)

    def _ended(self, run: Run) -> None:
        run.of.lane.active.pop(run.id, None)
        if run.of.lane.waiting:
            self.stir(run.of)


def has_room(definition: Definition) -> bool:
    limit = definition.plan.spec.policy.concurrency
    return limit is None or len(definition.lane.active) < limit
