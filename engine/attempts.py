"""The life of an attempt: its start, its timeout, its end, and the retry that may follow.

A node's `attempt_id` is set for as long as a worker may be running it. A report on any other id
frees a slot and changes nothing else.
"""

import math
import random
from collections.abc import Callable

from headrace.dag_dsl.spec import Options

from .journal import SECOND, Journal, micros
from .model import Node, Outcome, Spread, Start, Worker
from .records import AttemptRecord
from .routing import SUSPECT_LOSSES, Router
from .spreading import Spreader
from .states import (
    CANCELLED,
    FAILED,
    NODE_MOVES,
    PAUSED,
    QUEUED,
    RETRYING,
    RUNNING,
    SUCCEEDED,
    move,
)

DEFAULT_MAX_INTERVAL = 3600.0
_JITTER = 0.25


class Attempts:
    def __init__(
        self, journal: Journal, router: Router, lease: int, on_settled: Callable[[Node], None]
    ) -> None:
        self._journal, self._router, self._lease = journal, router, lease
        self._on_settled = on_settled
        self.workers: dict[str, Worker] = {}
        self.spreader = Spreader(journal, router, self.workers, self._subtasks_ended)

    def queue(self, node: Node) -> None:
        # Not saved: a restart derives it from the parents, or from the retry time.
        move(node, QUEUED, NODE_MOVES)
        self.route(node)

    def route(self, node: Node) -> None:
        if node.run.state != PAUSED:
            self._router.enqueue(node)

    def dispatch(self) -> bool:
        """Hand out what can start. Says whether anything did, since that can lead to more."""
        self.spreader.feed()
        assigned = False
        for node, worker in self._router.assign():
            assigned = True
            if node.state == RUNNING or self._begin(node, worker):
                node.attempt_id, node.reported = self._journal.new_id(), 0
                node.worker = worker.id
                worker.held[node.attempt_id] = node
                if node.losses >= SUSPECT_LOSSES:
                    worker.suspect = node.attempt_id
                self.send(node, worker)
        return assigned

    def send(self, node: Node, worker: Worker) -> None:
        """Hand over the current attempt: at first, and again if it never arrived."""
        assert worker.link
        step = ""
        if spread := node.spread:
            step = spread.mode.closing if spread.opened else spread.mode.opening
        else:
            node.started = self._journal.now
            self.watch(node)
        self._journal.save(node)
        self._journal.mail[worker.link].starts.append(
            Start(node.attempt_id, node.attempt, node, step)
        )

    def watch(self, node: Node) -> None:
        """Arm the timeout of a running node. That of a distributed one stops during a pause."""
        if not (timeout := node.step.options.timeout):
            return
        assert node.started is not None
        spent = max(0, self._journal.now - node.started)
        if node.spread is None:
            self._arm(node, micros(timeout) - spent, self._deadline_passed)
        elif node.run.state == PAUSED:
            self._journal.delays.cancel(node.timer)
        else:
            self._arm(node, micros(timeout) - spent + node.spread.paused, self._time_out)

    def returned(self, worker: Worker, outcome: Outcome) -> None:
        """The worker is done with an attempt, whether or not that still matters."""
        node = worker.held.pop(outcome.attempt_id, None)
        if node is None or not self._let_go(node, outcome.attempt_id):
            return
        node.losses = 0
        if node.spread:
            self._step_returned(node, node.spread, outcome)
            return
        assert node.started is not None
        # The job's own duration, which leaves out any time that the server was away.
        node.ended = min(max(self._journal.now, node.started), node.started + outcome.elapsed)
        timeout = node.step.options.timeout
        if timeout and outcome.elapsed > micros(timeout):
            self._fail_late(node)
        elif outcome.error is not None:
            self._fail(node, outcome.error, outcome.traceback, final=outcome.final)
        else:
            node.result = outcome.result
            self._settle(node, SUCCEEDED)

    def lost(self, node: Node, attempt_id: int, error: str) -> None:
        if self._let_go(node, attempt_id):
            node.losses += 1
            self._fail(node, error)

    def cancel(self, node: Node) -> None:
        if node.state == RUNNING:
            self._stop(node)
        self._close(node, CANCELLED)

    def await_retry(self, node: Node) -> None:
        """Arm a retry, unless the attempt before it has yet to return."""
        assert node.retry_at is not None
        if node.attempt_id:
            return
        if node.retry_at > self._journal.now:
            self._arm(node, node.retry_at - self._journal.now, self.queue)
        else:
            self.queue(node)

    def _begin(self, node: Node, worker: Worker) -> bool:
        """Start the next attempt. Says whether the worker has something to run for it."""
        if node.attempt:
            self._archive(node)
        move(node, RUNNING, NODE_MOVES)
        node.attempt += 1
        if node.step.mode is None:
            return True
        node.started, node.worker = self._journal.now, worker.id
        spread = self.spreader.begin(node, worker)
        self._journal.save(node)
        self.watch(node)
        return not spread.opened

    def _let_go(self, node: Node, attempt_id: int) -> bool:
        """No worker runs this attempt any more. Says whether the node was waiting to hear how."""
        if node.attempt_id != attempt_id:
            return False
        node.attempt_id = 0
        self._journal.save(node)
        if node.state == RETRYING:
            self.await_retry(node)
        return node.state == RUNNING

    def _step_returned(self, node: Node, spread: Spread, outcome: Outcome) -> None:
        if outcome.error is not None:
            self._fail(node, outcome.error, outcome.traceback, final=outcome.final)
        elif spread.opened:
            node.result = outcome.result
            self._conclude(node, spread)
        else:
            spread.opened = True
            self._journal.save(spread)
            self.spreader.stir(spread)

    def _subtasks_ended(self, node: Node) -> None:
        spread = node.spread
        assert spread
        mode = spread.mode
        anyway = (mode.reduce_on_failure or mode.kind == "broadcast") and not _has_retries(node)
        if mode.closing and (anyway or not spread.failed):
            self.route(node)
        else:
            self._conclude(node, spread)

    def _conclude(self, node: Node, spread: Spread) -> None:
        if spread.failed:
            first = min(parcel.start for parcel in spread.dead)
            self._fail(
                node,
                f"{spread.failed:,} of {spread.total:,} subtasks failed, from number {first} on.",
            )
        else:
            node.ended = self._journal.now
            self._settle(node, SUCCEEDED)

    def _deadline_passed(self, node: Node) -> None:
        if self.workers[str(node.worker)].link:
            self._time_out(node)
        else:  # It may hold a result that came in time, so give it the chance to reconnect.
            self._arm(node, self._lease, self._time_out)

    def _time_out(self, node: Node) -> None:
        self._stop(node)
        self._fail_late(node)

    def _fail_late(self, node: Node) -> None:
        node.timed_out = True
        timeout = node.step.options.timeout
        self._fail(node, f"Timed out: the attempt ran past its timeout of {timeout:g} s.")

    def _fail(
        self, node: Node, error: str, traceback: str | None = None, *, final: bool = False
    ) -> None:
        node.error, node.traceback, node.ended = error, traceback, node.ended or self._journal.now
        if final or not _has_retries(node):
            self._settle(node, FAILED)
            return
        move(node, RETRYING, NODE_MOVES)
        self._journal.delays.cancel(node.timer)
        self._router.withdraw(node)
        if (spread := node.spread) and spread.opened:
            # Each parcel comes back as it stops, so no subtask runs beside its own retry.
            self.spreader.recall(spread, stop=True)
            self.spreader.parcels.revive(spread)
        elif spread:
            self.spreader.close(spread)
        delay = retry_delay(node.step.options, node.attempt - node.forgiven, self._journal.random)
        node.retry_at = self._journal.now + delay
        self._journal.save(node)
        self.await_retry(node)

    def _settle(self, node: Node, state: str) -> None:
        self._close(node, state)
        self._on_settled(node)

    def _close(self, node: Node, state: str) -> None:
        move(node, state, NODE_MOVES)
        node.attempt_id = 0
        if node.timer:
            self._journal.delays.cancel(node.timer)
        if node.route:
            self._router.withdraw(node)
        if node.spread:
            self.spreader.close(node.spread)
        self._journal.save(node)

    def _stop(self, node: Node) -> None:
        node.ended = self._journal.now
        if node.attempt_id and (link := self.workers[str(node.worker)].link):
            self._journal.mail[link].stops.append(node.attempt_id)

    def _archive(self, node: Node) -> None:
        fields = (getattr(node, column) for column in AttemptRecord.table.columns)
        self._journal.save(AttemptRecord(*fields))
        node.ended = node.retry_at = node.result = node.error = node.traceback = None
        node.timed_out = False

    def _arm(self, node: Node, delay: int, action: Callable[[Node], None]) -> None:
        self._journal.delays.cancel(node.timer)
        node.timer = self._journal.after(delay, action, node)


def _has_retries(node: Node) -> bool:
    return node.attempt - node.forgiven <= node.step.options.retries


def retry_delay(options: Options, attempt: int, chance: random.Random) -> int:
    """The wait after a failed attempt, in microseconds."""
    delay = options.retry_interval
    cap = options.retry_max_interval or max(DEFAULT_MAX_INTERVAL, delay)
    if options.retry_backoff > 1:
        # The exponent is bounded, since attempt 10,000 would overflow a float.
        growth = math.exp(min(100, (attempt - 1) * math.log(options.retry_backoff)))
        delay *= growth * chance.uniform(1, 1 + _JITTER)
    return round(min(delay, cap) * SECOND)
