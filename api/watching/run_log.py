"""A line in the log for each run that ends, with fields for a log store to index."""

import logging
from contextlib import AbstractContextManager

from headrace.engine.driver import Driver
from headrace.engine.journal import SECOND, Batch
from headrace.engine.records import RunRecord
from headrace.engine.states import FAILED

from .commits import listening, rows, runs_in

log = logging.getLogger("headrace.runs")


def logging_runs(namespace: str, driver: Driver) -> AbstractContextManager[None]:
    def committed(batch: Batch) -> None:
        if not batch.endings:
            return
        find = runs_in(batch, driver)
        for stored in (RunRecord(*row) for row in rows(batch, RunRecord)):
            if stored.ended is not None and (run := find(stored.id)):
                fields = {
                    "namespace": namespace,
                    "run_id": str(run.id),
                    "definition": run.of.key.label,
                    "state": stored.state,
                    "seconds": stored.started and (stored.ended - stored.started) / SECOND,
                    "reason": stored.reason,
                }
                level = logging.WARNING if stored.state == FAILED else logging.INFO
                log.log(level, "Run %s %s.", run.id, stored.state, extra={"fields": fields})

    return listening(driver, committed)
