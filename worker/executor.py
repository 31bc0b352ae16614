"""The worker's side of the protocol, apart from any socket.

An attempt is `running` until it returns, and its end then stays in the outbox until the server
acknowledges it. Each hello names both, so the server learns exactly what a broken connection lost.
"""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from headrace.client.wire import protocol as wire
from headrace.dag_dsl.context import Context, RunInfo
from headrace.dag_dsl.errors import HeadraceError
from headrace.dag_dsl.mode_spec import parse_words
from headrace.dag_dsl.values import check_name

from .attempt import Attempt
from .functions import Code, import_code
from .outbox import Outbox
from .spread import Parcel, Spread
from .threads import Threads
from .verdicts import Verdict, failure

DEFAULT_SLOTS = 64


class RefusedError(HeadraceError):
    """The server won't have this worker, and trying again can't help."""


def new_worker_id(pid: int) -> str:
    return f"{socket.gethostname()[:64]}:{pid}:{secrets.token_hex(4)}"


class Executor:
    def __init__(
        self,
        app: str,
        code: Mapping[str, Code],
        *,
        slots: int = DEFAULT_SLOTS,
        worker_id: str | None = None,
        by_path: Iterable[str] = (),
        name: str | None = None,
        labels: str | Iterable[str] = (),
        subtasks: bool = True,
    ) -> None:
        """Any job that has a path is taken. Those named in `by_path` can outlast `keep_only`."""
        self.id = worker_id or new_worker_id(os.getpid())
        self.app = app
        self.running: dict[int, Attempt | Parcel] = {}
        self.outbox = Outbox()
        #: Set once the server will send no more and all that it sent is acknowledged.
        self.drained = asyncio.Event()
        self._code = code
        self._imported: dict[str, Code] = {}
        name = check_name("worker", name) if name else self.id.rpartition(":")[0]
        self._offer = wire.Offer(
            slots, [*code, *by_path], ["path"], name, list(parse_words("label", labels)), subtasks
        )
        self._threads = Threads()
        self._spreads: dict[int, Spread] = {}
        self._epoch = 0
        self._last_sent = False
        self._run: RunInfo | None = None
        self._parents: list[wire.Parent] = []
        self._pages: list[wire.Items] = []

    def hello(self) -> wire.Hello:
        """Begin a connection. The outbox then repeats every report that is unacknowledged."""
        self._parents, self._pages = [], []
        finished = self.outbox.reconnect()
        in_use = {task.owner for task in self.running.values() if isinstance(task, Parcel)}
        self._spreads = {key: spread for key, spread in self._spreads.items() if spread in in_use}
        for task in self.running.values():
            if isinstance(task, Attempt) and task.results is not None:
                task.results.ask()
        return wire.Hello(
            wire.VERSION, self.id, self.app, self._offer, list(self.running), finished
        )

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
                self.outbox.acknowledge(item.reports)
            else:
                self._receive_rare(item)
        if self._last_sent and not self.running and not self.outbox.unacknowledged:
            self.drained.set()

    def keep_only(self, jobs: Iterable[str]) -> None:
        """Take only these jobs from now on. With none, drain."""
        kept = sorted(set(jobs).intersection(self._offer.jobs))
        self._offer = replace(
            self._offer, slots=self._offer.slots if kept else 0, jobs=kept, kinds=[]
        )
        self.outbox.say(self._offer)
        if not kept:
            self._recall(list(self.running))

    def close(self) -> None:
        for task in list(self.running.values()):
            task.stop()
        self._threads.close()

    def _receive_rare(self, item: wire.FromServer) -> None:
        match item:
            case wire.Items():
                self._pages.append(item)
            case wire.Parcel():
                spread, pages, self._pages = self._spreads[item.spread], self._pages, []
                parcel = self.running[item.attempt_id] = Parcel(item, pages, spread)
                spread.add(parcel)
                if not self._offer.slots:
                    spread.recall(parcel)
            case wire.Outcomes():
                task = self.running.get(item.attempt_id)
                if isinstance(task, Attempt) and task.results is not None:
                    task.results.receive(item)
            case wire.Upstream(parents):
                self._parents += parents
            case wire.Open():
                self._open(item)
            case wire.Recall(attempt_ids):
                self._recall(attempt_ids)
            case wire.Stop(attempt_ids):
                for attempt_id in attempt_ids:
                    if task := self.running.get(attempt_id):
                        task.stop()
            case wire.Close(spreads):
                for key in spreads:
                    self._spreads.pop(key, None)
            case wire.Welcome(epoch):
                if epoch < self._epoch:
                    raise ConnectionError("another server has taken over from this one")
                self._epoch = epoch
            case wire.Drained():
                self._last_sent = True
            case wire.Refusal(why):
                raise RefusedError(f"The server refused this worker: {why}")

    def _start(self, start: wire.Start) -> None:
        if self._parents:
            start.parents, self._parents = self._parents + start.parents, []
        if start.attempt_id in self.running:
            return
        context = Context(
            self._run_of(start), start.node, start.attempt, start.params, start.parents
        )
        attempt = self.running[start.attempt_id] = Attempt(start, context, self.outbox, self._ended)
        self._with_code(
            start,
            lambda code: (
                attempt.start(code, self._threads) if isinstance(code, Code) else attempt.end(code)
            ),
        )

    def _open(self, order: wire.Open) -> None:
        order.parents, self._parents = self._parents + order.parents, []
        if spread := self._spreads.get(order.spread):
            spread.throttle.rate = order.record_rate
            return
        spread = self._spreads[order.spread] = Spread(
            self._run_of(order), order, self.outbox, self._threads, self._ended
        )
        self._with_code(order, spread.load)

    def _run_of(self, call: wire.Call) -> RunInfo:
        assert self._run
        return (
            self._run._replace(input=call.extras.input)
            if call.extras and call.extras.input
            else self._run
        )

    def _recall(self, attempt_ids: Iterable[int]) -> None:
        for task in map(self.running.get, attempt_ids):
            if isinstance(task, Parcel):
                task.owner.recall(task)

    def _with_code(self, call: wire.Call, then: Callable[[Code | Verdict], None]) -> None:
        if code := self._code.get(call.job) or self._imported.get(call.path):
            then(code)
            return

        def load() -> Code | Verdict:
            try:
                return self._imported.setdefault(call.path, import_code(call.path))
            except BaseException as error:
                return failure(error)

        self._threads.submit(load, then)

    def _ended(self, end: wire.End) -> None:
        del self.running[end.attempt_id]
        self.outbox.report(end)
