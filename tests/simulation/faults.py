"""Everything that goes wrong."""

import asyncio

from headrace.dag_dsl.errors import UnavailableError
from headrace.engine.journal import micros

from .network import LEASE

FAULTS = (
    *("crash", "crash_at_commit", "doubtful_commit", "failing_reads", "takeover"),
    *("cut", "lose_messages", "partition", "kill_worker", "drain_worker", "set_clock"),
)


class Faults:
    def __init__(self, world):
        self._world, self._timeline = world, world.timeline

    async def crash(self):
        server = self._world.server
        if server.alive:
            server.kill()
            await asyncio.sleep(self._timeline.span(0.01, 8))
            self._world.start_server()

    async def crash_at_commit(self):
        """The commit lands before the crash, a while after it, or never."""

        async def mishap(land):
            self._leave_in_doubt(land)
            if server is self._world.server:
                self._timeline.spawn(self.crash())
            await asyncio.Future()

        server = self._world.server
        server.store.mishap = mishap

    async def doubtful_commit(self):
        async def mishap(land):
            self._leave_in_doubt(land)
            await asyncio.sleep(self._timeline.span(0.001, 1))
            raise UnavailableError("The commit's outcome is unknown.")

        self._world.server.store.mishap = mishap

    async def failing_reads(self):
        if self._world.server.ready:
            self._world.server.store.failing_reads = self._timeline.random.randint(1, 3)

    async def takeover(self):
        """The owner stalls in a commit, another takes over, and then the first one carries on."""
        timeline, world, old = self._timeline, self._world, self._world.server

        async def mishap(land):
            landed = timeline.maybe(0.5) and land()
            if old is world.server:
                world.start_server()
            for connection in old.connections:
                timeline.call_later(timeline.span(0.01, 4), connection.cut)
            timeline.call_later(4, old.kill)
            await asyncio.sleep(timeline.span(0.01, 3))
            return landed or land()

        old.store.mishap = mishap

    async def cut(self):
        if connection := self._worker().connection:
            connection.cut(self._timeline.span(0.001, 3))

    async def lose_messages(self):
        if connection := self._worker().connection:
            timeline = self._timeline
            connection.lose(timeline.random.choice(["up", "down"]), timeline.span(0.1, 3))

    async def partition(self):
        worker = self._doubted_worker()
        worker.reachable = False
        if worker.connection:
            worker.connection.cut(self._timeline.span(0.001, 2 * LEASE))
        await asyncio.sleep(self._timeline.random.uniform(0.5, 1.8) * LEASE)
        worker.reachable = True

    async def kill_worker(self):
        worker = self._doubted_worker()
        worker.exit(announced=self._timeline.maybe(0.5))
        self._timeline.call_later(self._timeline.span(0.01, 5), self._world.add_worker, worker.app)

    async def drain_worker(self):
        worker = self._worker()
        worker.drain()
        self._timeline.call_later(self._timeline.span(0.01, 5), self._world.add_worker, worker.app)

    async def set_clock(self):
        timeline = self._timeline
        timeline.skew += micros(timeline.span(0.1, 70)) * timeline.random.choice([-1, 1])

    def _leave_in_doubt(self, land):
        if self._timeline.maybe(0.4):
            land()
        elif self._timeline.maybe(0.5):
            self._timeline.call_later(self._timeline.span(0.001, 2), land)

    def _worker(self):
        workers = self._world.workers
        return self._timeline.random.choice([each for each in workers if each.alive] or workers)

    def _doubted_worker(self):
        worker = self._worker()
        self._world.ledger.doubted.add(worker.id)
        return worker
