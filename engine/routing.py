"""Matches queued nodes with workers that have a free slot.

Each job has its own queue and the queues of an app take turns, so neither a wide fan nor a job
that no worker has can hold up the others.
"""

import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from hashlib import blake2b

from headrace.dag_dsl import values
from headrace.dag_dsl.mode_spec import Placement

from .model import Node, Route, Worker
from .plan import Handler

#: After this many losses in a row a node may be what kills its workers. No two suspects share
#: a worker, so the innocent ones among them get to finish.
SUSPECT_LOSSES = 2


class _App:
    def __init__(self) -> None:
        self.connected: dict[Worker, None] = {}
        self.free: dict[Worker, None] = {}
        self.queues: dict[Route, OrderedDict[Node, None]] = {}
        #: Every route with a queue is in one of these. Parked ones have no worker.
        self.turns: deque[Route] = deque()
        self.parked: list[Route] = []


class Router:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._apps: defaultdict[str, _App] = defaultdict(_App)
        self._stirred: dict[_App, None] = {}
        #: The worker that last took each job whose route depends on that.
        self._last: dict[Handler, str] = {}

    def enqueue(self, node: Node) -> None:
        step = node.step
        key = _hash_key(node) if step.placement and step.placement.route == "hash" else ""
        master = node.spread.master if node.spread else None
        node.route = route = Route(
            step.handler, step.placement, key, master, node.losses >= SUSPECT_LOSSES
        )
        app = self._apps[step.handler.app]
        queue = app.queues.get(route)
        if queue is None:
            queue = app.queues[route] = OrderedDict()
            app.turns.append(route)
        queue[node] = None
        self._stirred[app] = None

    def withdraw(self, node: Node) -> None:
        if node.route:
            del self._apps[node.step.handler.app].queues[node.route][node]
            node.route = None

    def connected(self, app: str) -> list[Worker]:
        return list(self._apps[app].connected) if app in self._apps else []

    def able(self, handler: Handler, placement: Placement | None) -> list[Worker]:
        return able(self.connected(handler.app), handler, placement)

    def worker_changed(self, worker: Worker) -> None:
        """It connected, disconnected or changed its offer."""
        app = self._apps[worker.app]
        app.connected.pop(worker, None)
        app.free.pop(worker, None)
        self._stirred[app] = None
        if worker.link and worker.offer.slots:
            app.connected[worker] = None
            app.turns.extend(app.parked)
            app.parked.clear()
            self.slots_freed(worker)

    def slots_freed(self, worker: Worker) -> None:
        if worker.link and len(worker.held) < worker.offer.slots:
            app = self._apps[worker.app]
            app.free[worker] = None
            self._stirred[app] = None

    def assign(self) -> Iterator[tuple[Node, Worker]]:
        """Pairs to start. The caller takes each one's slot before it asks for the next."""
        while self._stirred:
            app, _ = self._stirred.popitem()
            if app.turns and app.free:
                yield from self._assign_within(app)

    def _assign_within(self, app: _App) -> Iterator[tuple[Node, Worker]]:
        free, busy = list(app.free), list[Route]()
        while app.turns and free:
            route = app.turns.popleft()
            queue = app.queues[route]
            if queue:
                worker = free[0] if len(free) == 1 else self._chance.choice(free)
                if (
                    route.placement
                    or route.preferred
                    or route.suspect
                    or not worker.takes(route.handler)
                ):
                    candidates = self.able(route.handler, route.placement)
                    if not (chosen := self._choose(app, route, candidates)):
                        (busy if candidates else app.parked).append(route)
                        continue
                    worker = chosen
                node = queue.popitem(last=False)[0]
                node.route = None
                yield node, worker
                if len(worker.held) >= worker.offer.slots:
                    free.remove(worker)
                    del app.free[worker]
            if queue:
                app.turns.append(route)
            else:
                del app.queues[route]
        app.turns.extendleft(reversed(busy))

    def _choose(self, app: _App, route: Route, candidates: list[Worker]) -> Worker | None:
        strategy = route.placement.route if route.placement else "random"
        last = self._last.get(route.handler, "")
        bound = [
            w for w in candidates if w.id == (last if strategy == "sticky" else route.preferred)
        ]
        if candidates and not bound and strategy in ("sticky", "hash"):
            # Rendezvous hashing: a worker that comes or goes moves only its own keys.
            key = route.key or route.handler.job
            bound = [
                max(candidates, key=lambda w: blake2b(f"{w.offer.name}\n{key}".encode()).digest())
            ]
        free = [
            w
            for w in bound or candidates
            if w in app.free and not (route.suspect and w.suspect in w.held)
        ]
        if not free:
            return None
        if strategy == "round_robin":
            worker = min(free, key=lambda w: (w.id <= last, w.id))
        elif strategy == "least_load":
            worker = min(free, key=lambda w: (w.load, self._chance.random()))
        else:
            worker = self._chance.choice(free)
        if strategy in ("round_robin", "sticky"):
            self._last[route.handler] = worker.id
        return worker


def able(workers: list[Worker], handler: Handler, placement: Placement | None) -> list[Worker]:
    """Those of the workers that have the job and that its placement allows."""
    having = [worker for worker in workers if worker.takes(handler)]
    if placement is None:
        return having
    allowed = [
        worker
        for worker in having
        if worker.offer.labels.issuperset(placement.labels)
        and (not placement.workers or worker.offer.name in placement.workers)
    ]
    return allowed or (having if placement.fallback else [])


def _hash_key(node: Node) -> str:
    assert node.step.placement
    if (key := node.step.placement.key) is None:
        return node.step.options.params or node.step.name
    return str(values.decode(node.run.input).get(key))
