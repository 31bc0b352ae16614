"""Runs one attempt that holds a slot: a whole job, or a step of a distributed one."""

import time
from collections.abc import Callable

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import Context
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.values import encode_input

from .functions import Code, Function
from .outbox import Outbox
from .results import Results
from .splitting import Splitter
from .strands import Strand, strand_for
from .threads import Threads
from .verdicts import Verdict, failure, success

_STOPPED = Verdict(None, "Stopped.")


class Attempt:
    """Calls `on_end` exactly once, on the loop, when the function has really returned."""

    results: Results | None = None
    _strand: Strand | None = None
    _elapsed = 0

    def __init__(
        self,
        start: wire.Start,
        context: Context,
        outbox: Outbox,
        on_end: Callable[[wire.End], None],
    ) -> None:
        self._id, self._step, self._context = start.attempt_id, start.step, context
        self._outbox, self._on_end = outbox, on_end

    def start(self, code: Code, threads: Threads) -> None:
        try:
            function = code.main if self._step in ("", "split") else code.hook(self._step)
        except DefinitionError as error:
            self.end(failure(error))
            return
        self._strand = strand = strand_for(threads, is_async=function.is_async)
        strand.start(self._run(strand, code, function), self.end)

    def stop(self) -> None:
        self._context.cancelled = True
        if self._strand:
            self._strand.interrupt()

    def end(self, verdict: Verdict) -> None:
        if self.results is not None:
            self.results.close()
        context = self._context
        passed = encode_input(context.passed) if context.passed else None
        self._on_end(wire.End(self._id, self._elapsed, *verdict, passed, context.chosen))

    async def _run(self, strand: Strand, code: Code, function: Function) -> Verdict:
        if self._context.cancelled:
            return _STOPPED
        began = time.monotonic_ns()
        try:
            if self._step in ("", "before"):
                return success(await strand.call(function, self._context))
            if self._step == "split":
                splitter = Splitter(self._id, self._context, code.handlers, self._outbox)
                await splitter.stream(strand, await strand.call(function, self._context))
                return success(None)
            self.results = Results(self._id, self._outbox)
            await strand.wait(self.results.fetch())
            return success(await strand.call(function, self._context, self.results))
        except BaseException as error:
            return failure(error)
        finally:
            self._elapsed = (time.monotonic_ns() - began) // 1000
