"""The states of runs and nodes, and every legal change between them."""

from typing import Final

from .records import BackfillRecord, NodeRecord, RunRecord

PENDING: Final = "pending"
QUEUED: Final = "queued"
RUNNING: Final = "running"
PAUSED: Final = "paused"
WAITING: Final = "waiting"
RETRYING: Final = "retrying"
SUCCEEDED: Final = "succeeded"
FAILED: Final = "failed"
UPSTREAM_FAILED: Final = "upstream_failed"
CANCELLED: Final = "cancelled"
SKIPPED: Final = "skipped"

RUN_MOVES: Final = {
    QUEUED: {RUNNING, CANCELLED, SKIPPED},
    RUNNING: {PAUSED, SUCCEEDED, FAILED, CANCELLED},
    PAUSED: {RUNNING, SUCCEEDED, FAILED, CANCELLED},
    SUCCEEDED: {QUEUED},
    FAILED: {QUEUED},
    CANCELLED: {QUEUED},
}
NODE_MOVES: Final = {
    # By hand, a node that has not started can also be given its end.
    PENDING: {QUEUED, UPSTREAM_FAILED, SKIPPED, FAILED, SUCCEEDED},
    QUEUED: {RUNNING, WAITING, FAILED, CANCELLED},
    RUNNING: {SUCCEEDED, RETRYING, FAILED, CANCELLED, QUEUED, WAITING},
    WAITING: {QUEUED, SUCCEEDED, FAILED, CANCELLED},
    RETRYING: {QUEUED, FAILED, CANCELLED},
    SUCCEEDED: {PENDING},
    SKIPPED: {PENDING},
    FAILED: {PENDING},
    UPSTREAM_FAILED: {PENDING},
    CANCELLED: {PENDING},
}
#: The states of a node that has been reached and has not ended.
UNDER_WAY: Final = frozenset({QUEUED, RUNNING, WAITING, RETRYING})
ENDED: Final = frozenset({SUCCEEDED, FAILED, UPSTREAM_FAILED, CANCELLED, SKIPPED})
BACKFILL_MOVES: Final = {RUNNING: {SUCCEEDED, FAILED, CANCELLED}}
RUN_STATES: Final = (QUEUED, RUNNING, PAUSED, SUCCEEDED, FAILED, CANCELLED, SKIPPED)


class IllegalMoveError(AssertionError):
    """The engine broke its own rules. The driver answers by reloading from the database."""


def move(
    record: RunRecord | NodeRecord | BackfillRecord, state: str, moves: dict[str, set[str]]
) -> None:
    if state not in moves.get(record.state, ()):
        row = dict(zip(record.table.columns, record.table.row(record), strict=True))
        raise IllegalMoveError(f"{record.state} -> {state} is not a legal change of {row}")
    record.state = state
