"""Runs one attempt that holds a slot: a whole job, or a step of a distributed one."""

import time

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Context
from headrace.dag_dsl.context import current
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.values import encode_input

from .functions import Code, Function
from .isolation.hosts import Away
from .results import Results
from .splitting import Splitter
from .strands import Strand, strand_for
from .verdicts import Verdict, failure, success
from .workshop import Workshop

_STOPPED = Verdict(None, "Stopped.")


class Attempt:
    results: Results | None = None
    code: Code | None = None
    _strand: Strand | None = None
    _away: Away | None = None
    _elapsed = 0
    #: The server has been told that it has not begun.
    _waiting = False
    _handed_back = False

    def __init__(self, order: wire.Start, context: Context, shop: Workshop) -> None:
        self.order, self._context, self._shop = order, context, shop

    def start(self, code: Code | Verdict) -> None:
        """Takes the job's code or, if that can't be had, its failure."""
        if self._context.cancelled:  # It ended while it waited.
            return
        if not isinstance(code, Code):
            self._end(code)
            return
        order, hosts, self.code = self.order, self._shop.hosts, code
        try:
            function = code.main if order.step in ("", "split") else code.hook(order.step)
            if (order.extras or hosts.cluster) and order.step != "split":
                timeout = order.extras.timeout if order.extras else None
                light = order.step in ("", "before")  # Results to reduce are not sent to a cluster.
                self._away = hosts.choose(order, code, function, timeout=timeout, on_cluster=light)
        except DefinitionError as error:
            self._end(failure(error)._replace(traceback=None))
            return
        if self._waiting:
            self.clock(running=True)
        on_loop = function.is_async or self._away is not None
        self._strand = strand = strand_for(self._shop.threads, is_async=on_loop)
        strand.start(self._run(strand, code, function), self._end)

    def clock(self, running: bool) -> None:
        """Its timeout does not count the time that it waits in this worker."""
        if running == self._waiting and not self._context.cancelled:
            self._waiting, self._began = not running, time.monotonic_ns()
            self._shop.outbox.report(wire.Clock(self.order.attempt_id, 0, running))

    def stop(self) -> None:
        if self._context.cancelled:
            return
        self._context.cancelled = True
        if self._strand:
            self._strand.interrupt()
        else:
            self._end(_STOPPED)

    def hand_back(self) -> None:
        """Give it up, if it is certain not to have begun."""
        if self._strand is None or (self._waiting and self._away and self._away.host.recallable):
            self._handed_back = not self._context.cancelled or self._handed_back
            self.stop()

    def _end(self, verdict: Verdict) -> None:
        context, attempt_id = self._context, self.order.attempt_id
        if self.results is not None:
            self.results.close()
        if context.opened:
            context.opened.finish()
            self._shop.logbooks.send(attempt_id)
        if self._handed_back:
            self._shop.on_end(wire.End(attempt_id, 0, None, handed_back=True))
            return
        passed = encode_input(context.passed) if context.passed else None
        self._shop.on_end(wire.End(attempt_id, self._elapsed, *verdict, passed, context.chosen))

    async def _run(self, strand: Strand, code: Code, function: Function) -> Verdict:
        context, step = self._context, self.order.step
        if context.cancelled:
            return _STOPPED
        current.set(context)
        self._began = time.monotonic_ns()
        try:
            if not (step or self._away):
                return success(await strand.call(function, context))
            return success(await self._run_rare(strand, code, function))
        except BaseException as error:
            return failure(error)
        finally:
            self._elapsed = 0 if self._waiting else (time.monotonic_ns() - self._began) // 1000

    async def _run_rare(self, strand: Strand, code: Code, function: Function) -> object:
        context, step, outbox = self._context, self.order.step, self._shop.outbox
        if step == "split":
            splitter = Splitter(self.order.attempt_id, context, code.handlers, outbox)
            await splitter.stream(strand, await strand.call(function, context))
            return None
        if step in ("reduce", "after"):
            self.results = Results(self.order.attempt_id, outbox)
            await strand.wait(self.results.fetch())
        if self._away:
            call = self._away.call(context, self.clock, hook=step, results=self.results)
            return await strand.wait(call)
        arguments = () if self.results is None else (self.results,)
        return await strand.call(function, context, *arguments)
