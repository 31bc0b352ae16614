"""Matches queued nodes with workers that have a free slot.

Each job has its own queue and the queues of an app take turns, so neither a wide fan nor a job
that no worker has can hold up the others.
"""

import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import TypeAlias

from .model import Node, Worker
from .plan import Handler

#: After this many losses in a row a node may be what kills its workers. No two suspects share
#: a worker, so the innocent ones among them get to finish.
SUSPECT_LOSSES = 2

_Route: TypeAlias = tuple[Handler, bool]


class _App:
    def __init__(self) -> None:
        self.connected: dict[Worker, None] = {}
        self.free: dict[Worker, None] = {}
        self.queues: dict[_Route, OrderedDict[Node, None]] = {}
        #: Every route with a queue is in one of these. Parked ones have no worker.
        self.turns: deque[_Route] = deque()
        self.parked: list[_Route] = []


class Router:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._apps: defaultdict[str, _App] = defaultdict(_App)
        self._stirred: dict[_App, None] = {}

    def enqueue(self, node: Node) -> None:
        handler = node.step.handler
        app, route = self._apps[handler.app], (handler, node.losses >= SUSPECT_LOSSES)
        queue = app.queues.get(route)
        if queue is None:
            queue = app.queues[route] = OrderedDict()
            app.turns.append(route)
        queue[node] = None
        self._stirred[app] = None

    def withdraw(self, node: Node) -> None:
        handler = node.step.handler
        del self._apps[handler.app].queues[handler, node.losses >= SUSPECT_LOSSES][node]

    def connected(self, app: str) -> list[Worker]:
        return list(self._apps[app].connected) if app in self._apps else []

    def worker_changed(self, worker: Worker) -> None:
        """It connected, disconnected or changed its offer."""
        app = self._apps[worker.app]
        app.connected.pop(worker, None)
        app.free.pop(worker, None)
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
        stirred, self._stirred = self._stirred, {}
        for app in stirred:
            if app.turns and app.free:
                yield from self._assign_within(app)

    def _assign_within(self, app: _App) -> Iterator[tuple[Node, Worker]]:
        free, busy = list(app.free), list[_Route]()
        while app.turns and free:
            route = app.turns.popleft()
            queue = app.queues[route]
            if queue:
                worker = self._choose(free, *route)
                if worker is None:
                    served = any(other.takes(route[0]) for other in app.connected)
                    (busy if served else app.parked).append(route)
                    continue
                yield queue.popitem(last=False)[0], worker
                if len(worker.held) >= worker.offer.slots:
                    free.remove(worker)
                    del app.free[worker]
            if queue:
                app.turns.append(route)
            else:
                del app.queues[route]
        app.turns.extendleft(reversed(busy))

    def _choose(self, free: list[Worker], handler: Handler, suspect: bool) -> Worker | None:
        worker = free[0] if len(free) == 1 else self._chance.choice(free)
        if not suspect and worker.takes(handler):
            return worker
        able = [w for w in free if w.takes(handler) and not (suspect and w.suspect in w.held)]
        return self._chance.choice(able) if able else None
