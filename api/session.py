"""One connection to a worker: turns its items into events, and the engine's mail into items."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.errors import DefinitionError
from headrace.engine.driver import Driver
from headrace.engine.model import Mail, Offer, Outcome, Start, Worker


class Session:
    """The engine's Link to a worker. The transport feeds `receive` and drains `outgoing`."""

    def __init__(self, driver: Driver, hello: wire.Hello, *, leased: bool = True) -> None:
        if hello.version != wire.VERSION:
            raise DefinitionError(
                f"The worker speaks protocol {hello.version} and the server {wire.VERSION}. "
                "Install the same release of Headrace on both."
            )
        self._driver = driver
        self._mail: deque[Mail] = deque()
        self._stirred = asyncio.Event()
        self._open = True
        engine = driver.act()
        self._epoch = engine.epoch
        self._worker: Worker = engine.fleet.join(
            *(hello.worker, hello.app, self, _offer(hello.offer)),
            *(set(hello.running), set(hello.finished)),
            leased=leased,
        )

    def deliver(self, mail: Mail) -> None:
        self._mail.append(mail)
        self._stirred.set()

    def close(self) -> None:
        self._open = False
        self._stirred.set()

    def hang_up(self) -> None:
        """The transport has ended."""
        if self._open:
            self.close()
            self._driver.act().fleet.disconnect(self._worker)

    def receive(self, items: Sequence[wire.FromWorker]) -> None:
        if not self._open:
            return
        fleet = self._driver.act().fleet
        fleet.report(self._worker, [_outcome(item) for item in items if type(item) is wire.End])
        for item in items:
            if type(item) is wire.Offer:
                fleet.change_offer(self._worker, _offer(item))

    async def outgoing(self) -> AsyncIterator[bytes]:
        """The messages to send, until the engine closes the link."""
        for message in wire.messages([wire.Welcome(self._epoch)]):
            yield message
        while self._open:
            for message in wire.messages(self._items()):
                yield message
            await self._stirred.wait()
            self._stirred.clear()

    def _items(self) -> Iterator[wire.Item]:
        run = None
        while self._mail and self._open:
            mail = self._mail.popleft()
            for start in mail.starts:
                if start.node.run is not run:
                    run = start.node.run
                    yield wire.Run(
                        *(run.id, None if run.of.app else run.of.name, run.cause, run.input),
                        *(run.scheduled, run.data_time, run.tz),
                    )
                yield from _start_items(start)
            if mail.stops:
                yield wire.Stop(mail.stops)
            if mail.acks:
                yield wire.Ack(mail.acks)
            if mail.drained:
                yield wire.Drained()


def _start_items(start: Start) -> Iterator[wire.Item]:
    step, nodes = start.node.step, start.node.run.nodes
    page: list[wire.Parent] = []
    for position in step.parents:
        if len(page) == wire.UPSTREAM_PAGE:
            yield wire.Upstream(page)
            page = []
        parent = nodes[position]
        page.append((parent.step.name, parent.step.handler.app, parent.state, parent.result))
    _, job, path = step.handler
    yield wire.Start(
        start.attempt_id, start.attempt, step.name, job, path, step.options.params, page
    )


def _offer(offer: wire.Offer) -> Offer:
    return Offer(offer.slots, frozenset(offer.jobs), offer.paths)


def _outcome(end: wire.End) -> Outcome:
    """Cleaned here, so that nothing a worker sends can fail a batch or a job downstream."""
    if end.error is not None:
        # Twice the worker's limits, so that text which it has cut is not cut again.
        error = values.printable(end.error, 2 * wire.MAX_ERROR_CHARS)
        trace = end.traceback and values.printable(end.traceback, 2 * wire.MAX_TRACEBACK_CHARS)
        return Outcome(end.attempt_id, end.elapsed, None, error, trace, end.final)
    try:
        result = values.encode_result(values.decode(end.result or "null"))
    except (ValueError, RecursionError) as error:
        return Outcome(end.attempt_id, end.elapsed, None, f"Bad result: {error}", None, True)
    return Outcome(end.attempt_id, end.elapsed, result)
