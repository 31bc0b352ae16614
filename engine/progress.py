"""Moves a run through its graph: which nodes start, and when the run is over."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from headrace.dag_dsl.values import printable

from .attempts import Attempts
from .fleet import Fleet
from .journal import Journal
from .model import Node, Run, Spread
from .records import Parts, Row
from .routing import Router
from .states import (
    CANCELLED,
    ENDED,
    FAILED,
    NODE_MOVES,
    PENDING,
    RETRYING,
    RUN_MOVES,
    RUNNING,
    SUCCEEDED,
    UNDER_WAY,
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
        run.started = run.started or self._journal.now
        self._journal.save(run)
        self.replan(run)

    def restore(self, run: Run, parts: Parts) -> None:
        """Give a run its stored nodes, and expect the workers that hold any of them."""
        attach(run, parts)
        parcels: defaultdict[int, list[Row]] = defaultdict(list)
        for row in parts.parcels:
            parcels[row[1]].append(row)
        for node in run.nodes.values():
            if node.attempt_id:
                self.fleet.expect(node)
            if node.spread:
                enrol = partial(self.fleet.enrol, app=node.step.handler.app)
                self.attempts.spreader.restore(node.spread, parcels[node.spread.id], enrol)

    def resume(self, run: Run) -> None:
        """After a restart, set a restored run's timers going again."""
        for node in run.nodes.values():
            if node.state == RUNNING:
                self.attempts.watch(node)
            elif node.state == RETRYING:
                self.attempts.await_retry(node)
            if node.spread and node.state in UNDER_WAY:
                node.spread.closing = node.spread.opened and bool(node.attempt_id)
                self.attempts.spreader.activate(node.spread)
        self.replan(run)

    def replan(self, run: Run) -> None:
        """Work out what can start from the nodes that the run has, be they none, or some reset."""
        if run.plan.error:
            self.end(run, FAILED, run.plan.error)
            return
        run.blockers = run.plan.parent_counts.copy()
        run.unsettled = len(run.blockers)
        ended = [node for node in run.nodes.values() if node.state in ENDED]
        for position in run.plan.roots:
            if node := self._pending(run, position):
                self.attempts.queue(node)
        self._propagate(run, ended)

    def cancel(self, run: Run, reason: str) -> None:
        """End a run now. Nodes that it never reached stay as they are, and show as cancelled."""
        for node in run.nodes.values():
            if node.state in UNDER_WAY:
                self.attempts.cancel(node)
            elif node.spread and node.state == PENDING:
                self.attempts.spreader.close(node.spread)
        self.end(run, CANCELLED, reason)

    def end(self, run: Run, state: str, reason: str | None) -> None:
        move(run, state, RUN_MOVES)
        run.ended, run.reason, run.paused_at = self._journal.now, reason, None
        self._journal.save(run)
        self._journal.leaving.append(run)
        self._journal.endings[run.id] = run
        self._on_ended(run)

    def _pending(self, run: Run, position: int) -> Node | None:
        node = run.nodes.get(position)
        if node is None:
            step = run.plan.steps[position]
            node = run.nodes[position] = Node(run.id, position, PENDING, run=run, step=step)
        return node if node.state == PENDING else None

    def _settled(self, node: Node) -> None:
        for listener in self.on_timeout if node.timed_out else ():
            listener(node)
        self._propagate(node.run, [node])

    def _propagate(self, run: Run, ended: list[Node]) -> None:
        """Tell the children of nodes that have ended. The list grows as failure spreads."""
        blockers, ready = run.blockers, []
        for node in ended:
            failed = node.state != SUCCEEDED
            for position in node.step.children:
                blockers[position] -= 1
                if (failed or not blockers[position]) and (child := self._pending(run, position)):
                    if failed:
                        move(child, UPSTREAM_FAILED, NODE_MOVES)
                        self._journal.save(child)
                        ended.append(child)
                    else:
                        ready.append(child)
        for child in ready:
            self.attempts.queue(child)
        run.unsettled -= len(ended)
        if not run.unsettled:
            culprits = [other for other in run.nodes.values() if other.state in (FAILED, CANCELLED)]
            self.end(run, FAILED if culprits else SUCCEEDED, _blame(culprits))


def attach(run: Run, parts: Parts) -> None:
    if run.plan.error:
        return
    steps = run.plan.steps
    run.nodes = {
        row[1]: Node(*row, run=run, step=steps[row[1]])
        for row in sorted(parts.nodes, key=lambda row: int(row[1]))
    }
    for row in parts.spreads:
        node = run.nodes[row[1]]
        # A retry under newer options may have changed the mode, and then it starts over.
        if (mode := node.step.mode) and mode.kind == row[3]:
            node.spread = Spread(*row, node=node, mode=mode)


def _blame(failed: list[Node]) -> str | None:
    if not failed:
        return None
    first = min(failed, key=lambda node: (node.ended or 0, node.position))
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    return f"Node {first.step.name!r}{others} {first.state}: {printable(first.error or '', 300)}"
