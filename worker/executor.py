"""The worker's side of the protocol, apart from any socket.

An attempt is in `running` until it returns, and then in `finished` until the server acknowledges
it. Each hello names both, so the server learns exactly what a broken connection lost.
"""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterable, Mapping

from headrace.client.wire import protocol as wire
from headrace.dag_dsl.context import Context, RunInfo
from headrace.dag_dsl.errors import HeadraceError

from .attempt import Attempt
from .handlers import Handler, Verdict, failure, import_handler
from .threads import Threads

DEFAULT_SLOTS = 64


class RefusedError(HeadraceError):
    """The server won't have this worker, and trying again can't help."""


def new_worker_id(pid: int) -> str:
    return f"{socket.gethostname()[:64]}:{pid}:{secrets.token_hex(4)}"


class Executor:
    def __init__(
        self,
        app: str,
        handlers: Mapping[str, Handler],
        *,
        slots: int = DEFAULT_SLOTS,
        worker_id: str | None = None,
        by_path: Iterable[str] = (),
    ) -> None:
        """Any job that has a path is taken. Those named in `by_path` can outlast `keep_only`."""
        self.id = worker_id or new_worker_id(os.getpid())
        self.app = app
        self.running: dict[int, Attempt] = {}
        self.finished: dict[int, wire.End] = {}
        #: Set once the server will send no more and all that it sent is acknowledged.
        self.drained = asyncio.Event()
        self._handlers = handlers
        self._imported: dict[str, Handler] = {}
        self._offer = wire.Offer(slots, [*handlers, *by_path], True)
        self._threads = Threads()
        self._unsent: list[wire.Item] = []
        self._stirred = asyncio.Event()
        self._epoch = 0
        self._last_sent = False
        self._run: RunInfo | None = None
        self._parents: list[wire.Parent] = []

    def hello(self) -> wire.Hello:
        """Begin a connection. `outgoing` then repeats every result that is unacknowledged."""
        self._unsent, self._parents = list(self.finished.values()), []
        held = list(self.running), list(self.finished)
        return wire.Hello(wire.VERSION, self.id, self.app, self._offer, *held)

    async def outgoing(self) -> AsyncIterator[bytes]:
        while True:
            self._stirred.clear()
            unsent, self._unsent = self._unsent, []
            for message in wire.messages(unsent):
                yield message
            await self._stirred.wait()

    def receive(self, items: Iterable[wire.FromServer]) -> None:
        for item in items:
            if type(item) is wire.Start:
                self._start(item)
            elif type(item) is wire.Run:
                self._run = RunInfo(
                    *(item.id, item.workflow, item.trigger, item.input),
                    *(item.scheduled_time, item.data_time, item.tz),
                )
            elif type(item) is wire.Ack:
                for attempt_id in item.attempt_ids:
                    self.finished.pop(attempt_id, None)
            else:
                self._receive_rare(item)
        if self._last_sent and not self.running and not self.finished:
            self.drained.set()

    def keep_only(self, jobs: Iterable[str]) -> None:
        """Take only these jobs from now on. With none, drain."""
        kept = sorted(set(jobs).intersection(self._offer.jobs))
        self._offer = wire.Offer(self._offer.slots if kept else 0, kept, False)
        self._send(self._offer)

    def close(self) -> None:
        for attempt in self.running.values():
            attempt.stop()
        self._threads.close()

    def _receive_rare(self, item: wire.FromServer) -> None:
        match item:
            case wire.Upstream(parents):
                self._parents += parents
            case wire.Stop(attempt_ids):
                for attempt_id in self.running.keys() & attempt_ids:
                    self.running[attempt_id].stop()
            case wire.Welcome(epoch):
                if epoch < self._epoch:
                    raise ConnectionError("another server has taken over from this one")
                self._epoch = epoch
            case wire.Drained():
                self._last_sent = True
            case wire.Refusal(why):
                raise RefusedError(f"The server refused this worker: {why}")

    def _start(self, start: wire.Start) -> None:
        assert self._run
        parents = start.parents
        if self._parents:
            parents, self._parents = self._parents + parents, []
        if start.attempt_id in self.running or start.attempt_id in self.finished:
            return
        context = Context(self._run, start.node, start.attempt, start.params, parents)
        attempt = self.running[start.attempt_id] = Attempt(start.attempt_id, context, self._ended)
        handler = self._handlers.get(start.job) or self._imported.get(start.path)
        if handler:
            attempt.start(handler, self._threads)
        else:
            self._import_then_start(start.path, attempt)

    def _import_then_start(self, path: str, attempt: Attempt) -> None:
        def load() -> Handler | Verdict:
            try:
                return import_handler(path)
            except BaseException as error:
                return failure(error)

        def loaded(outcome: Handler | Verdict) -> None:
            if isinstance(outcome, Verdict):
                attempt.end(outcome)
            else:
                self._imported[path] = outcome
                attempt.start(outcome, self._threads)

        self._threads.submit(load, loaded)

    def _ended(self, end: wire.End) -> None:
        del self.running[end.attempt_id]
        self.finished[end.attempt_id] = end
        self._send(end)

    def _send(self, item: wire.Item) -> None:
        self._unsent.append(item)
        self._stirred.set()
