"""The states of runs and nodes, and every legal change between them."""

from typing import Final

from .records import BackfillRecord, NodeRecord, RunRecord

PENDING: Final = "pending"
QUEUED: Final = "queued"
RUNNING: Final = "running"
RETRYING: Final = "retrying"
SUCCEEDED: Final = "succeeded"
FAILED: Final = "failed"
UPSTREAM_FAILED: Final = "upstream_failed"
CANCELLED: Final = "cancelled"
SKIPPED: Final = "skipped"

RUN_MOVES: Final = {
    QUEUED: {RUNNING, CANCELLED, SKIPPED},
    RUNNING: {SUCCEEDED, FAILED, CANCELLED},
}
NODE_MOVES: Final = {
    PENDING: {QUEUED, UPSTREAM_FAILED},
    QUEUED: {RUNNING, CANCELLED},
    RUNNING: {SUCCEEDED, RETRYING, FAILED, CANCELLED},
    RETRYING: {QUEUED, CANCELLED},
}
BACKFILL_MOVES: Final = {RUNNING: {SUCCEEDED, FAILED, CANCELLED}}
RUN_STATES: Final = (QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED, SKIPPED)


class IllegalMoveError(AssertionError):
    """The engine broke its own rules. The driver answers by reloading from the database."""


def move(
    record: RunRecord | NodeRecord | BackfillRecord, state: str, moves: dict[str, set[str]]
) -> None:
    if state not in moves.get(record.state, ()):
        row = dict(zip(record.table.columns, record.table.row(record), strict=True))
        raise IllegalMoveError(f"{record.state} -> {state} is not a legal change of {row}")
    record.state = state
