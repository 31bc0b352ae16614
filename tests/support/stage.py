"""A namespace of its own on a real server, with jobs that a test defines as closures.

Its workers run in a thread of the test's process, and connect over the real WebSocket.
"""

import asyncio
import threading
import uuid
from collections import Counter
from contextlib import contextmanager

from headrace.client import Client
from headrace.client.home import Endpoint
from headrace.dag_dsl import App
from headrace.dag_dsl.loading import collect
from headrace.worker.agent import Agent
from headrace.worker.executor import Executor
from headrace.worker.functions import code_of
from tests.support.site import TOKEN, eventually


class Gauge:
    """Counts what is going on at once: under each key, and in all under None."""

    def __init__(self):
        self.now, self.peak, self.total = Counter(), Counter(), Counter()
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, key=None):
        with self._lock:
            for counter in (self.now, self.total):
                counter.update({key, None})
            self.peak |= self.now
        try:
            yield
        finally:
            with self._lock:
                self.now.subtract({key, None})

    def reaches(self, count):
        eventually(lambda: self.now[None] >= count)


class Stage:
    def __init__(self, site):
        self.site, self.namespace = site, uuid.uuid4().hex
        self.client = Client(site.url, token=TOKEN, namespace=self.namespace)
        #: For jobs to wait on. It is set at the end, so that no thread outlives the test.
        self.gate = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._agents = {}
        self._executors = {}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def stop():
            for agent in self._agents.values():
                agent.cancel()
            await asyncio.gather(*self._agents.values(), return_exceptions=True)

        self.gate.set()
        self._call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.client.close()

    def publish(self, *things):
        applied = self.client.apply([collect(things).source("flows.py")])
        assert not applied.errors
        return applied

    def worker(self, app, *things, slots=64, **offer):
        """Start a worker with the app's jobs among `things`, or with all. Returns its id.

        `offer` may hold its `name` and `labels`, and whether it takes `subtasks`.
        """

        async def start():
            handlers = code_of(app.name, collect(things or app).jobs)
            executor = Executor(app.name, handlers, slots=slots, **offer)
            agent = Agent(executor, Endpoint(self.site.url, TOKEN, self.namespace))
            self._agents[executor.id] = asyncio.create_task(agent.run())
            self._executors[executor.id] = executor
            return executor.id

        started = self._call(start())
        eventually(lambda: any(worker.id == started for worker in self.client.workers()))
        return started

    def host(self, app, *things, slots=64):
        """Publish an app and workflows, and start its worker."""
        self.publish(app, things)
        return self.worker(app, slots=slots)

    def crew(self, define, names, **options):
        """A worker for each name, with the jobs that `define(app, name)` makes. Ids by name.

        What `define` returns, such as a workflow, is published with the app.
        """
        ids = {}
        for name in names:
            app = App("shop")
            flows = define(app, name) or ()
            if not ids:
                self.publish(app, flows)
            ids[name] = self.worker(app, name=name, **options)
        return ids

    def finish(self, job, **details):
        """Run a lone job of app "shop" to its end. Returns the run and its node."""
        return self.ended(self.client.trigger(job, app="shop", **details))

    def ended(self, run):
        run = self.client.run(run.id, wait=60)
        assert run.ended_at, run
        return run, run.nodes.get(run.job)

    def counts(self, run, node=None, **wanted):
        """A node's counts of subtasks, once they have these values."""

        def reached():
            counts = self.client.run(run.id).nodes[node or run.job].subtasks
            return counts and all(getattr(counts, k) == v for k, v in wanted.items()) and counts

        return eventually(reached)

    def drain(self, worker_id):
        """Have a worker do as on SIGTERM."""
        self._loop.call_soon_threadsafe(self._executors[worker_id].keep_only, [])
        eventually(lambda: all(w.id != worker_id or not w.slots for w in self.client.workers()))

    def lose(self, worker_id):
        """End a worker in the midst of its work, and wait until the server knows."""
        self._loop.call_soon_threadsafe(self._agents[worker_id].cancel)
        eventually(lambda: all(worker.id != worker_id for worker in self.client.workers()))

    def busy(self):
        return sum(worker.busy for worker in self.client.workers())

    def http(self, method, path, *args, **details):
        path += f"{'&' if '?' in path else '?'}namespace={self.namespace}"
        return self.site.http(method, f"/api/v1{path}", *args, **details)

    def cli(self, *args, env=None):
        return self.site.cli(*args, env={"HEADRACE_NAMESPACE": self.namespace} | (env or {}))

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
