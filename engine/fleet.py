"""Which workers are alive, and what each of them holds.

A closed socket is not a death. A worker is lost when its process is known to be gone, or when it
stays silent through a lease. Silence is counted in sweeps rather than in time, so a server that
was itself paused does not blame its workers.
"""

from collections.abc import Collection, Iterable

from .attempts import Attempts
from .journal import SECOND, Journal
from .model import Link, Node, Offer, Outcome, Worker
from .routing import SUSPECT_LOSSES, Router
from .states import RUNNING

SWEEPS_PER_LEASE = 5


class Fleet:
    def __init__(self, journal: Journal, router: Router, attempts: Attempts, lease: int) -> None:
        self._journal, self._router, self._attempts, self.lease = journal, router, attempts, lease
        self.workers = attempts.workers
        self._sweeping = False

    def join(
        self,
        worker_id: str,
        app: str,
        link: Link,
        offer: Offer,
        running: Collection[int] = (),
        finished: Collection[int] = (),
        *,
        leased: bool = True,
    ) -> Worker:
        """A worker connects, and names the attempts that it is running or has results for."""
        worker = self._enrol(worker_id, app, leased=leased)
        if worker.link:
            worker.link.close()
        worker.link = link
        self.heard(worker_id)
        for attempt_id in [held for held in worker.held if held not in running]:
            node = worker.held[attempt_id]
            if attempt_id in finished:
                continue
            if node and node.state == RUNNING:
                self._attempts.send(node, worker)
            else:
                self._attempts.returned(worker, Outcome(attempt_id, 0, None))
        for attempt_id in running:
            node = worker.held.setdefault(attempt_id, None)
            if node and node.state == RUNNING:
                self._attempts.watch(node)
            else:
                self._journal.mail[link].stops.append(attempt_id)
        self.change_offer(worker, offer)
        return worker

    def change_offer(self, worker: Worker, offer: Offer) -> None:
        worker.offer = offer
        self._router.worker_changed(worker)
        if worker.link and not offer.slots:
            self._journal.mail[worker.link].drained = True

    def report(self, worker: Worker, outcomes: Iterable[Outcome]) -> None:
        assert worker.link
        acks = self._journal.mail[worker.link].acks
        for outcome in outcomes:
            self._attempts.returned(worker, outcome)
            acks.append(outcome.attempt_id)
        self.heard(worker.id)
        self._router.slots_freed(worker)

    def heard(self, worker_id: str) -> None:
        worker = self.workers.get(worker_id)
        if worker and worker.silence:
            worker.silence = 0

    def disconnect(self, worker: Worker) -> None:
        worker.link = None
        self._router.worker_changed(worker)

    def lose(self, worker_id: str, why: str = "its process exited") -> None:
        worker = self.workers.pop(worker_id, None)
        if worker is None:
            return
        if worker.link:
            worker.link.close()
        self.disconnect(worker)
        for node in worker.held.values():
            if node:
                self._attempts.lost(node, why)

    def expect(self, node: Node) -> None:
        """After a restart: the node's worker has a whole lease in which to come back."""
        assert node.worker
        worker = self._enrol(node.worker, node.step.handler.app, leased=True)
        worker.held[node.attempt_id] = node
        if node.losses >= SUSPECT_LOSSES:
            worker.suspect = node.attempt_id

    def _enrol(self, worker_id: str, app: str, *, leased: bool) -> Worker:
        if worker_id not in self.workers:
            self.workers[worker_id] = Worker(worker_id, app, silence=0 if leased else None)
        if leased and not self._sweeping:
            self._sweeping = True
            self._journal.after(self.lease // SWEEPS_PER_LEASE, self._sweep, None)
        return self.workers[worker_id]

    def _sweep(self, _: None) -> None:
        self._sweeping = False
        for worker in list(self.workers.values()):
            if worker.silence is None:
                continue
            worker.silence += 1
            if worker.silence > SWEEPS_PER_LEASE:
                self.lose(worker.id, f"no heartbeat for {self.lease / SECOND:g} s")
            else:
                self._sweeping = True
        if self._sweeping:
            self._journal.after(self.lease // SWEEPS_PER_LEASE, self._sweep, None)
