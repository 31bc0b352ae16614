"""What people do to a run after it has started: pause, resume and retry."""

from collections.abc import Iterable

from headrace.dag_dsl.errors import ConflictError

from .admission import Admission
from .backfills import Backfills
from .journal import Journal
from .model import Node, Run, Spread
from .routing import Router
from .states import (
    CANCELLED,
    FAILED,
    NODE_MOVES,
    PAUSED,
    PENDING,
    QUEUED,
    RUN_MOVES,
    RUNNING,
    SUCCEEDED,
    UPSTREAM_FAILED,
    move,
)


class Control:
    def __init__(
        self, journal: Journal, router: Router, admission: Admission, backfills: Backfills
    ) -> None:
        self._journal, self._router = journal, router
        self._admission, self._backfills = admission, backfills
        self._attempts = admission.progress.attempts
        self._spreader = self._attempts.spreader

    def pause(self, run: Run) -> None:
        """Start nothing more. What has begun finishes, and chunks stop at their next checkpoint."""
        if run.state == PAUSED:
            return
        _require(run, "paused", RUNNING)
        move(run, PAUSED, RUN_MOVES)
        run.paused_at = self._journal.now
        self._journal.save(run)
        for node in run.nodes.values():
            self._router.withdraw(node)
            if node.spread and node.state == RUNNING:
                self._spreader.recall(node.spread)
                self._attempts.watch(node)

    def resume(self, run: Run) -> None:
        if run.state == RUNNING:
            return
        _require(run, "resumed", PAUSED)
        move(run, RUNNING, RUN_MOVES)
        pause, run.paused_at = max(0, self._journal.now - (run.paused_at or 0)), None
        self._journal.save(run)
        for node in run.nodes.values():
            if node.state == QUEUED:
                self._attempts.route(node)
            elif (spread := node.spread) and node.state == RUNNING:
                spread.paused += pause
                self._journal.save(spread)
                self._attempts.watch(node)
                self._reopen(spread)

    def retry(self, run: Run) -> None:
        """Go on from the nodes that did not succeed. The run has its stored parts restored."""
        _require(run, "retried", FAILED, CANCELLED)
        unfinished = [node for node in run.nodes.values() if node.state not in (SUCCEEDED, PENDING)]
        for node in unfinished:
            node.forgiven = node.attempt
            if node.spread:
                self._spreader.parcels.revive(node.spread)
        self._revive(run, unfinished)

    def retry_subtask(self, node: Node, number: int) -> None:
        """Run one failed subtask again, and its node too if that has failed."""
        spread, run = node.spread, node.run
        assert spread
        if not any(parcel.start <= number < parcel.stop for parcel in spread.dead):
            raise ConflictError(f"Subtask {number} has not failed, so there is nothing to retry.")
        if not spread.opened and node.state != RUNNING:
            raise ConflictError("The split did not finish. Retry the run, which splits again.")
        if node.state == CANCELLED or run.state == CANCELLED:
            raise ConflictError(f"Run {run.id} was cancelled. Retry the run as a whole.")
        if spread.closing and node.attempt_id:
            raise ConflictError(f"The node's {spread.mode.closing} is running. Wait for its end.")
        self._spreader.parcels.revive(spread, number)
        if node.state == RUNNING:
            self._reopen(spread)
        elif node.state == FAILED:
            blocked = [other for other in run.nodes.values() if other.state == UPSTREAM_FAILED]
            self._revive(run, [node, *blocked])

    def _reopen(self, spread: Spread) -> None:
        """Have the dispatcher look again at whether the closing step is due."""
        if spread.closing and not spread.node.attempt_id:
            self._router.withdraw(spread.node)
            spread.closing = False
        self._spreader.stir(spread)

    def _revive(self, run: Run, nodes: Iterable[Node]) -> None:
        for node in nodes:
            move(node, PENDING, NODE_MOVES)
            self._journal.save(node)
        if run.ended is not None:
            move(run, QUEUED, RUN_MOVES)
            run.ended, run.reason, run.urgent = None, None, True
            self._journal.save(run)
            self._backfills.revived(run)
            self._admission.runs[run.id] = run
            self._admission.submit(run)
        elif run.state != QUEUED:
            self._admission.progress.replan(run)


def _require(run: Run, done: str, *states: str) -> None:
    if run.state not in states:
        raise ConflictError(
            f"Run {run.id} is {run.state}; only one that is {' or '.join(states)} can be {done}."
        )
