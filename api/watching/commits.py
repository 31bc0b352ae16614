"""Reads a batch. Its rows are what is durable; the objects in memory may have moved on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from headrace.engine.driver import Driver
from headrace.engine.journal import Batch
from headrace.engine.model import Run
from headrace.engine.records import Record, Row


def rows(batch: Batch, record: type[Record]) -> list[Row]:
    return batch.changes.writes.get(record.table, [])


def columns(record: type[Record], *names: str) -> Callable[[Row], Any]:
    return itemgetter(*map(record.table.columns.index, names))


def runs_in(batch: Batch, driver: Driver) -> Callable[[int], Run | None]:
    """Finds a row's run, for its plan and its definition. Use it before the listener returns."""
    left, staying = {run.id: run for run in batch.leaving}, driver.engine.admission.runs
    return lambda run_id: staying.get(run_id) or left.get(run_id)


@contextmanager
def listening(driver: Driver, listener: Callable[[Batch], None]) -> Iterator[None]:
    driver.on_commit.append(listener)
    try:
        yield
    finally:
        driver.on_commit.remove(listener)
