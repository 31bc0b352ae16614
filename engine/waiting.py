"""Says why a run or a node has not started."""

from itertools import islice
from typing import NamedTuple

from headrace.dag_dsl.times import from_micros, parse_zone

from . import gaps
from .core import Engine
from .model import Definition, Node, Run
from .plan import Handler
from .records import BackfillRecord
from .routing import Router
from .states import QUEUED, RETRYING, SUCCEEDED

_NAMES_SHOWN = 3


class Wait(NamedTuple):
    reason: str
    detail: str


def why_run_waits(run: Run) -> Wait | None:
    if run.state != QUEUED:
        return None
    if (gap := gaps.holding(run.of, run.data_time)) is not None:
        return _for_gap(gap, run.tz)
    return _for_limit(run.of)


def why_backfill_waits(backfill: BackfillRecord, engine: Engine) -> Wait:
    """Why a running backfill has no run going."""
    definition = engine.catalog.by_id[backfill.definition]
    if (gap := engine.backfills.held_by(backfill)) is not None:
        return _for_gap(gap, engine.catalog.zone_name(definition))
    return _for_limit(definition)


def _for_limit(of: Definition) -> Wait:
    limit = 1 if of.policy.depends_on_past else of.policy.concurrency
    return Wait(
        "limit",
        f"Waiting its turn: the {of.key} has a concurrency limit of {limit}, "
        f"with {len(of.lane.active)} running and {of.lane.waiting} queued.",
    )


def _for_gap(gap: int, tz: str) -> Wait:
    when = from_micros(gap, parse_zone(tz)).isoformat()
    return Wait(
        "past",
        f"It depends on the past, and the run for {when} did not succeed. "
        f"Trigger one with --data-time {when}.",
    )


class Reasons:
    """Explains the nodes of a run as it is now. Make a new one for each look."""

    def __init__(self, run: Run, router: Router) -> None:
        self._run, self._router = run, router
        self._in_queue = why_run_waits(run)
        self._by_handler: dict[Handler, Wait] = {}

    def of(self, position: int) -> Wait | None:
        if self._run.ended is not None or self._in_queue:
            return self._in_queue
        node = self._run.nodes.get(position)
        if node is None:
            return self._for_parents(position)
        if node.state == RETRYING:
            return _for_retry(node)
        if node.state != QUEUED:
            return None
        handler = node.step.handler
        if handler not in self._by_handler:
            self._by_handler[handler] = self._for_worker(handler)
        return self._by_handler[handler]

    def _for_parents(self, position: int) -> Wait:
        nodes, steps = self._run.nodes, self._run.plan.steps
        unfinished = (
            steps[parent].name
            for parent in steps[position].parents
            if parent not in nodes or nodes[parent].state != SUCCEEDED
        )
        count = self._run.blockers[position]
        names = ", ".join(islice(unfinished, _NAMES_SHOWN))
        more = f" and {count - _NAMES_SHOWN} more" if count > _NAMES_SHOWN else ""
        return Wait("parent", f"Waiting for its parent{'s' * (count > 1)} {names}{more}.")

    def _for_worker(self, handler: Handler) -> Wait:
        app, workers = handler.app, self._router.connected(handler.app)
        if not workers:
            return Wait(
                "no_worker",
                f"No worker of app {app!r} is connected. Start one with headrace worker.",
            )
        slots = sum(worker.offer.slots for worker in workers if worker.takes(handler))
        if not slots:
            return Wait(
                "no_worker",
                f"No worker of app {app!r} has the job {handler.job!r}. "
                "Check the name, or restart the workers with its code.",
            )
        return Wait("no_slot", f"No free slot among the {slots} on the workers of app {app!r}.")


def _for_retry(node: Node) -> Wait:
    if node.attempt_id:
        return Wait("retry", f"The retry waits until attempt {node.attempt} has returned.")
    assert node.retry_at is not None
    when = from_micros(node.retry_at).isoformat(timespec="seconds")
    return Wait("retry", f"Attempt {node.attempt} failed; the retry is due at {when}.")
