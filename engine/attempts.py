"""The life of an attempt: its start, its timeout, its end, and the retry that may follow.

A node's `attempt_id` is set for as long as a worker may be running it. A report on any other id
frees a slot and changes nothing else.
"""

import math
import random
from collections.abc import Callable

from headrace.dag_dsl.spec import Options

from .journal import SECOND, Journal, micros
from .model import Node, Outcome, Start, Worker
from .records import AttemptRecord
from .routing import SUSPECT_LOSSES, Router
from .states import CANCELLED, FAILED, NODE_MOVES, QUEUED, RETRYING, RUNNING, SUCCEEDED, move

DEFAULT_MAX_INTERVAL = 3600.0
_JITTER = 0.25


class Attempts:
    def __init__(
        self, journal: Journal, router: Router, lease: int, on_settled: Callable[[Node], None]
    ) -> None:
        self._journal, self._router, self._lease = journal, router, lease
        self._on_settled = on_settled
        self.workers: dict[str, Worker] = {}

    def queue(self, node: Node) -> None:
        # Not saved: a restart derives it from the parents, or from the retry time.
        move(node, QUEUED, NODE_MOVES)
        self._router.enqueue(node)

    def dispatch(self) -> None:
        journal = self._journal
        for node, worker in self._router.assign():
            if node.attempt:
                self._archive(node)
            move(node, RUNNING, NODE_MOVES)
            node.attempt += 1
            node.attempt_id = journal.new_id()
            node.worker = worker.id
            worker.held[node.attempt_id] = node
            if node.losses >= SUSPECT_LOSSES:
                worker.suspect = node.attempt_id
            self.send(node, worker)

    def send(self, node: Node, worker: Worker) -> None:
        """Hand over the current attempt: at first, and again if it never arrived."""
        assert worker.link
        node.started = self._journal.now
        self._journal.save(node)
        self._journal.mail[worker.link].starts.append(Start(node.attempt_id, node.attempt, node))
        if node.step.options.timeout:
            self.watch(node)

    def watch(self, node: Node) -> None:
        """Arm the timeout of a running node."""
        if timeout := node.step.options.timeout:
            assert node.started is not None
            spent = max(0, self._journal.now - node.started)
            self._arm(node, micros(timeout) - spent, self._deadline_passed)

    def returned(self, worker: Worker, outcome: Outcome) -> None:
        """The worker is done with an attempt, whether or not that still matters."""
        node = worker.held.pop(outcome.attempt_id, None)
        if node is None:
            return
        node.attempt_id = 0
        if node.state == RETRYING:
            self.await_retry(node)
            self._journal.save(node)
            return
        assert node.started is not None
        # The job's own duration, which leaves out any time that the server was away.
        node.ended = min(max(self._journal.now, node.started), node.started + outcome.elapsed)
        node.losses = 0
        timeout = node.step.options.timeout
        if timeout and outcome.elapsed > micros(timeout):
            self._fail_late(node)
        elif outcome.error is not None:
            self._fail(node, outcome.error, outcome.traceback, final=outcome.final)
        else:
            node.result = outcome.result
            self._settle(node, SUCCEEDED)

    def lost(self, node: Node, why: str) -> None:
        node.attempt_id = 0
        if node.state == RETRYING:
            self.await_retry(node)
            self._journal.save(node)
            return
        node.ended = self._journal.now
        node.losses += 1
        self._fail(node, f"Worker {node.worker} was lost: {why}.")

    def cancel(self, node: Node) -> None:
        if node.state == QUEUED:
            self._router.withdraw(node)
        elif node.state == RUNNING:
            node.ended = self._journal.now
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

    def _deadline_passed(self, node: Node) -> None:
        if self._worker_of(node).link:
            self._time_out(node)
        else:  # It may hold a result that came in time, so give it the chance to reconnect.
            self._arm(node, self._lease, self._time_out)

    def _time_out(self, node: Node) -> None:
        node.ended = self._journal.now
        self._stop(node)
        self._fail_late(node)

    def _fail_late(self, node: Node) -> None:
        node.timed_out = True
        timeout = node.step.options.timeout
        self._fail(node, f"Timed out: the attempt ran past its timeout of {timeout:g} s.")

    def _fail(
        self, node: Node, error: str, traceback: str | None = None, *, final: bool = False
    ) -> None:
        node.error, node.traceback = error, traceback
        options = node.step.options
        if final or node.attempt > options.retries:
            self._settle(node, FAILED)
            return
        move(node, RETRYING, NODE_MOVES)
        self._journal.delays.cancel(node.timer)
        node.retry_at = self._journal.now + retry_delay(options, node.attempt, self._journal.random)
        self._journal.save(node)
        self.await_retry(node)

    def _settle(self, node: Node, state: str) -> None:
        self._close(node, state)
        self._on_settled(node)

    def _close(self, node: Node, state: str) -> None:
        move(node, state, NODE_MOVES)
        if node.timer:
            self._journal.delays.cancel(node.timer)
        if node.attempt_id:
            self._worker_of(node).held[node.attempt_id] = None
            node.attempt_id = 0
        self._journal.save(node)

    def _stop(self, node: Node) -> None:
        if link := self._worker_of(node).link:
            self._journal.mail[link].stops.append(node.attempt_id)

    def _archive(self, node: Node) -> None:
        fields = (getattr(node, column) for column in AttemptRecord.table.columns)
        self._journal.save(AttemptRecord(*fields))
        node.ended = node.retry_at = node.error = node.traceback = None
        node.timed_out = False

    def _arm(self, node: Node, delay: int, action: Callable[[Node], None]) -> None:
        self._journal.delays.cancel(node.timer)
        node.timer = self._journal.after(delay, action, node)

    def _worker_of(self, node: Node) -> Worker:
        assert node.worker
        return self.workers[node.worker]


def retry_delay(options: Options, attempt: int, chance: random.Random) -> int:
    """The wait after a failed attempt, in microseconds."""
    delay = options.retry_interval
    cap = options.retry_max_interval or max(DEFAULT_MAX_INTERVAL, delay)
    if options.retry_backoff > 1:
        # The exponent is bounded, since attempt 10,000 would overflow a float.
        growth = math.exp(min(100, (attempt - 1) * math.log(options.retry_backoff)))
        delay *= growth * chance.uniform(1, 1 + _JITTER)
    return round(min(delay, cap) * SECOND)
