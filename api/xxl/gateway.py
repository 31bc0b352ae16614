"""The executors of one namespace, and what they ask of the server."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from headrace.dag_dsl.errors import DefinitionError, OverloadedError
from headrace.dag_dsl.values import check_name
from headrace.engine.core import Engine
from headrace.engine.driver import Driver
from headrace.engine.xxl_records import ExecutorRecord, TaskRecord

from .addresses import base_url
from .messages import Callback, Registration

if TYPE_CHECKING:
    from .executor import Executor
    from .task import Task

MAX_EXECUTORS = 1000


class Gateway:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.executors: dict[int, Executor] = {}
        #: By `logId`.
        self.tasks: dict[int, Task] = {}
        self._engine: Engine | None = None
        driver.on_commit.append(lambda _: self._follow_engine())

    async def register(self, given: Registration, token: str, *, serial: bool) -> None:
        app, address = _checked(given)
        executor = self._find(app, address)
        if executor is None:
            if len(self.executors) >= MAX_EXECUTORS:
                raise OverloadedError(f"A namespace holds at most {MAX_EXECUTORS:,} executors.")
            journal = self.driver.act().journal
            record = ExecutorRecord(journal.new_id(), app, address, serial)
            journal.save(record)
            executor = self._add(record)
        executor.heard(token)
        await self.driver.durable(lambda: None)

    async def deregister(self, given: Registration, token: str) -> None:
        if executor := self._find(*_checked(given)):
            executor.leave()
            executor.heard(token)
        await self.driver.durable(lambda: None)

    async def call_back(
        self, callbacks: Sequence[Callback], token: str, permit: Callable[[str], None]
    ) -> None:
        """Returns once the outcomes are durable. One that is late or repeated changes nothing."""
        self._follow_engine()
        known = [(self.tasks[each.log_id], each) for each in callbacks if each.log_id in self.tasks]
        for task, _ in known:
            permit(task.executor.record.app)
        for task, callback in known:
            task.answer(callback.outcome)
        for task, _ in known:
            if task.executor.token is None:
                task.executor.heard(token)
        await self.driver.durable(lambda: None)

    def _find(self, app: str, address: str) -> "Executor | None":
        self._follow_engine()
        for executor in self.executors.values():
            record = executor.record
            if record.address == address and record.app == app and not executor.over:
                return executor
        return None

    def _add(self, record: ExecutorRecord, tasks: Sequence[TaskRecord] = ()) -> "Executor":
        # Its HTTP client is slow to import, and most servers never see an executor.
        from .executor import Executor

        executor = self.executors[record.id] = Executor(self, record, tasks)
        return executor

    def _follow_engine(self) -> None:
        """Start from what is stored each time that an engine is loaded. Only tokens carry over."""
        engine = self.driver.engine
        if engine is self._engine:
            return
        before, self.executors, self.tasks, self._engine = self.executors, {}, {}, engine
        records, stored = engine.stored_xxl
        tasks: defaultdict[int, list[TaskRecord]] = defaultdict(list)
        for task in stored:
            tasks[task.executor].append(task)
        for record in records:
            executor = self._add(record, tasks[record.id])
            if (old := before.get(record.id)) and old.token:
                executor.heard(old.token)


def _checked(given: Registration) -> tuple[str, str]:
    if given.registry_group != "EXECUTOR":
        raise DefinitionError(f"registryGroup must be EXECUTOR, not {given.registry_group!r:.80}.")
    return check_name("app", given.registry_key), base_url(given.registry_value)
