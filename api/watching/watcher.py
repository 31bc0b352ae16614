"""The operations that watch a namespace."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from headrace.dag_dsl.errors import DefinitionError, NotFoundError
from headrace.dag_dsl.spec import Key
from headrace.engine.driver import Driver
from headrace.engine.records import RunRecord

from .stream import Reader, Stream

if TYPE_CHECKING:
    from .metrics import Metrics


class Watcher:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.stream = Stream(driver)
        self._metrics: Metrics | None = None

    def metrics(self) -> bytes:
        if self._metrics is None:
            from .metrics import Metrics

            self._metrics = Metrics(self._driver, self.stream)
        return self._metrics.render()

    async def changes(
        self, key: Key | None, run_id: int | None, last_id: str | None
    ) -> AbstractContextManager[Reader]:
        """A reader of one definition's changes, of one run's, or of all."""
        if key and run_id is not None:
            raise DefinitionError("Filter by a run or by a definition, not by both.")
        if key:
            return self.stream.reading(self._driver.engine.catalog.find(key).id, last_id)
        if not (
            run_id is None
            or run_id in self._driver.engine.admission.runs
            or await self._driver.store.row(RunRecord.table, run_id)
        ):
            raise NotFoundError(f"There is no run {run_id}.")
        return self.stream.reading(run_id, last_id)
