"""Moves a run through its graph: which nodes start, and when the run is over."""

from collections.abc import Callable, Iterable

from headrace.dag_dsl.values import printable

from .attempts import Attempts
from .fleet import Fleet
from .journal import Journal
from .model import Node, Run
from .records import Row
from .routing import Router
from .states import (
    CANCELLED,
    FAILED,
    NODE_MOVES,
    PENDING,
    RETRYING,
    RUN_MOVES,
    RUNNING,
    SUCCEEDED,
    UPSTREAM_FAILED,
    move,
)


class Progress:
    def __init__(
        self, journal: Journal, router: Router, lease: int, on_ended: Callable[[Run], None]
    ) -> None:
        self._journal, self._on_ended = journal, on_ended
        #: Told of each node that fails for good by a timeout.
        self.on_timeout: list[Callable[[Node], None]] = []
        self.attempts = Attempts(journal, router, lease, self._settled)
        self.fleet = Fleet(journal, router, self.attempts, lease)

    def start(self, run: Run) -> None:
        move(run, RUNNING, RUN_MOVES)
        run.started = self._journal.now
        self._journal.save(run)
        self._open(run)
        for position in run.plan.roots:
            self.attempts.queue(self._reach(run, position))

    def resume(self, run: Run, rows: Iterable[Row]) -> None:
        """Rebuild a running run from its stored nodes."""
        self._open(run)
        if run.plan.error:
            return
        attach_nodes(run, rows)
        for node in run.nodes.values():
            if node.attempt_id:
                self.fleet.expect(node)
            if node.state == RUNNING:
                self.attempts.watch(node)
            elif node.state == RETRYING:
                self.attempts.await_retry(node)
            else:
                run.unsettled -= 1
            if node.state == SUCCEEDED:
                for child in node.step.children:
                    run.blockers[child] -= 1
        for position, blockers in enumerate(run.blockers):
            if not blockers and position not in run.nodes:
                self.attempts.queue(self._reach(run, position))

    def cancel(self, run: Run, reason: str) -> None:
        """End a run now. Nodes that it never reached get no row and are shown as cancelled."""
        for node in run.nodes.values():
            if node.state in NODE_MOVES:
                self.attempts.cancel(node)
        self.end(run, CANCELLED, reason)

    def end(self, run: Run, state: str, reason: str | None) -> None:
        move(run, state, RUN_MOVES)
        run.ended, run.reason = self._journal.now, reason
        self._journal.save(run)
        self._journal.leaving.append(run)
        self._journal.endings[run.id] = run
        self._on_ended(run)

    def _open(self, run: Run) -> None:
        run.blockers = run.plan.parent_counts.copy()
        run.unsettled = len(run.blockers)
        if run.plan.error:
            self.end(run, FAILED, run.plan.error)

    def _reach(self, run: Run, position: int) -> Node:
        step = run.plan.steps[position]
        node = run.nodes[position] = Node(run.id, position, PENDING, run=run, step=step)
        return node

    def _settled(self, node: Node) -> None:
        run = node.run
        run.unsettled -= 1
        if node.state == SUCCEEDED:
            blockers = run.blockers
            for child in node.step.children:
                blockers[child] -= 1
                if not blockers[child]:
                    self.attempts.queue(self._reach(run, child))
        else:
            self._fail_descendants(node)
            for listener in self.on_timeout if node.timed_out else ():
                listener(node)
        if not run.unsettled:
            failed = [other for other in run.nodes.values() if other.state == FAILED]
            self.end(run, FAILED if failed else SUCCEEDED, _blame(failed))

    def _fail_descendants(self, failed: Node) -> None:
        run, stack = failed.run, list(failed.step.children)
        while stack:
            position = stack.pop()
            if position not in run.nodes:
                node = self._reach(run, position)
                move(node, UPSTREAM_FAILED, NODE_MOVES)
                self._journal.save(node)
                run.unsettled -= 1
                stack.extend(node.step.children)


def attach_nodes(run: Run, rows: Iterable[Row]) -> None:
    steps = run.plan.steps
    run.nodes = {row[1]: Node(*row, run=run, step=steps[row[1]]) for row in rows}


def _blame(failed: list[Node]) -> str | None:
    if not failed:
        return None
    first = min(failed, key=lambda node: (node.ended or 0, node.position))
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    return f"Node {first.step.name!r}{others} failed: {printable(first.error or '', 300)}"
