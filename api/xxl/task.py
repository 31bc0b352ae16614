"""One `/run`, from before it is sent until its end is known or given up on."""

import asyncio
import math
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from headrace.client.wire.protocol import MAX_ERROR_CHARS, MAX_TRACEBACK_CHARS
from headrace.dag_dsl import values
from headrace.dag_dsl.errors import DefinitionError
from headrace.engine.journal import SECOND, micros
from headrace.engine.xxl_records import TaskRecord

from .dialing import DialError, UnreachedError
from .messages import MAX_BYTES, OK, Envelope, LogPage, TooLargeError
from .orders import Order

if TYPE_CHECKING:
    from .assignment import Assignment

MAX_LOG_CHARS = 1_000_000
MAX_LINE_CHARS = 8000
_LINES_A_ROW = 1000
_PAGES_A_LOOK = 50
#: A Java executor repeats a callback that the server missed every 30 s.
_REPEAT_SECONDS = 40.0
#: While a log is quiet, the time between looks grows by up to this factor.
_SLOWEST = 4
#: What pyxxl gives as a log's first line until the log exists.
_NO_LOG = "No such logid logs."


class Ending(NamedTuple):
    elapsed: int = 0
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    final: bool = False
    #: No one knows how far it got.
    lost: bool = False


class Task:
    """`run` and `resume` give None for a task that another worker may have for free."""

    def __init__(self, assignment: "Assignment", record: TaskRecord) -> None:
        self.executor, self.record = assignment.executor, record
        self._assignment = assignment
        self._woken = asyncio.Event()
        self._killed = self._late = False
        self._doubt = ""
        self.executor.gateway.tasks[record.id] = self
        self.executor.job_ids.add(record.job_id)

    @classmethod
    def new(cls, assignment: "Assignment", subtask: int | None, order: Order) -> Self:
        executor = assignment.executor
        journal = executor.act().journal
        record = TaskRecord(
            *(journal.new_id(), executor.record.id, assignment.id, subtask, order.handler),
            *(executor.take_job_id(order.handler), journal.now, micros(order.timeout or 0)),
        )
        journal.save(record)
        return cls(assignment, record)

    @property
    def answered(self) -> bool:
        return self.record.elapsed is not None

    def wake(self) -> None:
        self._woken.set()

    def answer(self, outcome: Envelope) -> None:
        """The first outcome stands."""
        if self.answered:
            return
        record = self.record
        record.elapsed = self._age()
        if outcome.code == OK:
            try:
                record.result = values.encode_result(outcome.msg)
            except DefinitionError as error:
                record.error, record.final = str(error), True
            # The executor has the timeout too, so a success was in time however late we hear of it.
            # Not so with Go, which reports one whenever the handler returns.
            if record.timeout and not self.executor.record.serial:
                record.elapsed = min(record.elapsed, record.timeout)
        else:
            text = "" if outcome.msg is None else str(outcome.msg).strip()
            text = text or f"The executor reported code {outcome.code}, with no message."
            record.error = values.printable(text, MAX_TRACEBACK_CHARS)
        self.executor.act().journal.save(record)
        self._assignment.stop_clock()
        self.wake()

    def drop(self) -> None:
        self.executor.act().journal.drop(self.record)
        self.executor.job_ids.discard(self.record.job_id)
        del self.executor.gateway.tasks[self.record.id]

    async def run(self, order: Order) -> Ending | None:
        executor, record = self.executor, self.record
        await executor.driver.durable(lambda: None)
        if self._assignment.stopped or not executor.open:
            return None
        try:
            reply = await executor.dial(
                "run",
                jobId=record.job_id,
                executorHandler=order.handler,
                executorParams=order.params,
                # An id is free once its callback has come, which is just before its thread is.
                executorBlockStrategy="SERIAL_EXECUTION",
                executorTimeout=min(math.ceil(order.timeout or 0), 2**31 - 1),
                logId=record.id,
                logDateTime=record.began // 1000,
                glueType="BEAN",
                glueSource="",
                glueUpdatetime=0,
                broadcastIndex=order.shard.index,
                broadcastTotal=order.shard.count,
            )
        except UnreachedError:
            return None
        except DialError as error:
            self._doubt = f" It may never have begun: {values.printable(str(error), 500)}."
        else:
            if reply.code != OK and not self.answered:
                why = f"The executor at {executor.record.address} refused the job: {reply.msg}"
                return Ending(error=values.printable(why, MAX_ERROR_CHARS))
        return await self._follow(2 * executor.driver.lease)

    async def resume(self) -> Ending | None:
        return await self._follow(max(2 * self.executor.driver.lease, _REPEAT_SECONDS))

    async def _follow(self, patience: float) -> Ending | None:
        """A restarted executor says nothing of it. The only sign is an idle id with no callback."""
        executor, pause, idle = self.executor, self.executor.pace, 0.0
        while not self.answered:
            if executor.gone or idle >= patience:
                executor.change_series()
                why = (
                    executor.gone or "it neither runs the job nor has reported it; did it restart?"
                )
                return self._ending(f"Worker {executor.worker.id} lost the job: {why.rstrip('.')}")
            waited = await self._rest(pause)
            if self.answered or executor.gone or executor.token is None:
                continue
            with suppress(DialError):
                if self._due_to_die() and not self._killed:
                    await self._kill()
                elif await self._pull_log():
                    pause = executor.pace
                elif (await executor.dial("idleBeat", jobId=self.record.job_id)).code == OK:
                    idle += waited
                else:
                    idle, pause = 0.0, min(2 * pause, _SLOWEST * executor.pace)
                    if self._killed and not self.answered:  # The kill overtook the run.
                        await self._kill()
        try:
            if executor.token is None:
                raise DialError("the server has restarted, and has yet to see its token again")
            await self._pull_log()
        except DialError as error:
            self._note(f"[The rest of the log could not be read from the executor: {error}]")
        return self._ending()

    async def _rest(self, pause: float) -> float:
        """Until the next look, or until something happens. Gives the seconds that count as idle."""
        if self.record.subtask is not None and self.record.timeout and not self._late:
            left = (self.record.timeout - self._age()) / SECOND
            pause = min(pause, max(left, 0 if self.executor.token else pause))
        try:
            await asyncio.wait_for(self._woken.wait(), pause)
        except TimeoutError:
            return pause
        self._woken.clear()
        return 0.0

    def _due_to_die(self) -> bool:
        """The engine times a whole job, and the worker a subtask."""
        self._late = self._late or (self.record.subtask is not None and self._is_late(self._age()))
        return self._late or self._assignment.stopped

    async def _kill(self) -> None:
        try:
            await self.executor.dial("kill", jobId=self.record.job_id)
        except DialError:
            self.executor.change_series()
            raise
        self._killed = True

    def _ending(self, lost: str | None = None) -> Ending | None:
        record = self.record
        elapsed = self._age() if record.elapsed is None else record.elapsed
        if record.subtask is not None:
            if self._late or (not lost and self._is_late(elapsed)):
                limit = f"{record.timeout / SECOND:g} s"
                return Ending(
                    elapsed, None, f"Timed out: the subtask ran past its timeout of {limit}."
                )
            if self._killed:  # Even a success may only mean that it returned when told to.
                return None
        if lost:
            return Ending(elapsed, None, f"{lost}.{self._doubt}", lost=True)
        if record.error is None:
            return Ending(elapsed, record.result)
        first, _, rest = record.error.partition("\n")  # Java sends a whole stack trace.
        error = values.printable(first.rstrip(), MAX_ERROR_CHARS)
        return Ending(elapsed, None, error, record.error if rest else None, record.final)

    async def _pull_log(self) -> bool:
        """Store the lines that are new. Says whether there were any."""
        record, first = self.record, self.record.next_line
        for _ in range(_PAGES_A_LOOK):
            if record.logged >= MAX_LOG_CHARS or not (page := await self._next_page()):
                break
            text = (page.log_content or "")[: MAX_LOG_CHARS - record.logged]
            lines = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
            record.next_line, record.logged = page.to_line_num + 1, record.logged + len(text)
            self._note(*lines)
            if record.logged >= MAX_LOG_CHARS:
                self._note(f"[The log is cut at {MAX_LOG_CHARS:,} characters.]")
            if page.is_end:
                break
        return record.next_line > first

    async def _next_page(self) -> LogPage | None:
        record = self.record
        where = {"logDateTim": record.began // 1000, "fromLineNum": record.next_line}
        try:
            reply = await self.executor.dial("log", logId=record.id, **where)
            page = msgspec.convert(reply.data or reply.content or {}, LogPage)
        except msgspec.ValidationError:
            return None
        except DialError as error:
            if not isinstance(error.__cause__, TooLargeError):
                raise
            # Java answers with all of the rest, so it would never get any shorter.
            record.logged = MAX_LOG_CHARS
            self._note(f"[The log is cut: the executor sent over {MAX_BYTES:,} bytes at once.]")
            return None
        is_new = reply.code == OK and record.next_line <= page.to_line_num < 2**31
        return page if is_new and page.log_content not in (None, "", _NO_LOG) else None

    def _note(self, *lines: str) -> None:
        """The place in the log is saved with its lines, so none is stored twice."""
        self.executor.act().journal.save(self.record)
        for at in range(0, len(lines), _LINES_A_ROW):
            clean = (
                values.printable(line, MAX_LINE_CHARS) for line in lines[at : at + _LINES_A_ROW]
            )
            self._assignment.log(self.record.subtask, clean)

    def _age(self) -> int:
        return max(0, self.executor.act().journal.now - self.record.began)

    def _is_late(self, elapsed: int) -> bool:
        return 0 < self.record.timeout < elapsed
