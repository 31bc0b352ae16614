"""A namespace of its own on a real server, with jobs that a test defines as closures.

Its workers run in a thread of the test's process, and connect over the real WebSocket.
"""

import asyncio
import threading
import uuid

from headrace.client import Client
from headrace.client.home import Endpoint
from headrace.dag_dsl.loading import collect
from headrace.worker.agent import Agent
from headrace.worker.executor import Executor
from headrace.worker.functions import code_of
from tests.support.site import TOKEN, eventually


class Stage:
    def __init__(self, site):
        self.site, self.namespace = site, uuid.uuid4().hex
        self.client = Client(site.url, token=TOKEN, namespace=self.namespace)
        #: For jobs to wait on. It is set at the end, so that no thread outlives the test.
        self.gate = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._agents = []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def stop():
            for agent in self._agents:
                agent.cancel()
            await asyncio.gather(*self._agents, return_exceptions=True)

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

    def worker(self, app, *things, slots=64):
        """Start a worker with the app's jobs among `things`, or with all. Returns its id."""

        async def start():
            handlers = code_of(app.name, collect(things or app).jobs)
            executor = Executor(app.name, handlers, slots=slots)
            agent = Agent(executor, Endpoint(self.site.url, TOKEN, self.namespace))
            self._agents.append(asyncio.create_task(agent.run()))
            return executor.id

        started = self._call(start())
        eventually(lambda: any(worker.id == started for worker in self.client.workers()))
        return started

    def host(self, app, *things, slots=64):
        """Publish an app and workflows, and start its worker."""
        self.publish(app, things)
        return self.worker(app, slots=slots)

    def busy(self):
        return sum(worker.busy for worker in self.client.workers())

    def http(self, method, path, *args, **details):
        path += f"{'&' if '?' in path else '?'}namespace={self.namespace}"
        return self.site.http(method, f"/api/v1{path}", *args, **details)

    def cli(self, *args, env=None):
        return self.site.cli(*args, env={"HEADRACE_NAMESPACE": self.namespace} | (env or {}))

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
