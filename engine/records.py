"""What the engine stores: one class for each table, and the contract that a store meets.

Times are microseconds since 1970. The engine's objects subclass these records and add what
they keep only in memory.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from headrace.dag_dsl.errors import HeadraceError

Row: TypeAlias = Sequence[Any]


class Table:
    """A record class as a table. Its first `key` columns identify a row in a namespace."""

    def __init__(self, name: str, key: int, record: "type[Record]") -> None:
        self.name, self.record = name, record
        self.columns = record.__struct_fields__
        self.key = self.columns[:key]
        self.row: Callable[[Record], Row] = attrgetter(*self.columns)


class Record(Struct, eq=False):
    table: ClassVar[Table]


R = TypeVar("R", bound=type[Record])
TABLES: list[Table] = []


def table(name: str, *, key: int) -> Callable[[R], R]:
    def register(record: R) -> R:
        record.table = Table(name, key, record)
        TABLES.append(record.table)
        return record

    return register


@table("hr_counters", key=1)
class CounterRecord(Record):
    name: str
    value: int


@table("hr_files", key=1)
class FileRecord(Record):
    """A file that has failed to load. `error` is None once it is mended."""

    path: str
    error: str | None
    checked: int


@table("hr_versions", key=1)
class VersionRecord(Record):
    version: str
    definition: int
    spec: str
    created: int


@table("hr_definitions", key=1)
class DefinitionRecord(Record):
    id: int
    app: str
    name: str
    version: str
    file: str
    #: Whether it has `after` or `on_event`, so that a start needn't read every spec.
    listens: bool = False
    #: Set by hand or by a timeout. None follows the spec.
    switch: bool | None = None
    disabled_reason: str | None = None
    #: The schedule's cursor. No tick at or before `last_tick` ever fires again.
    next_tick: int | None = None
    last_tick: int | None = None
    #: The unfinished run whose end a fixed delay counts from.
    tick_run: int | None = None
    #: A JSON list of the data times whose failure holds back later ones.
    gaps: str = "[]"


@table("hr_calendars", key=1)
class CalendarRecord(Record):
    name: str
    spec: str


@table("hr_periods", key=2)
class PeriodRecord(Record):
    """What `after` has seen in the period that starts at this data time."""

    definition: int
    period: int
    #: A JSON list of the awaited definitions that have succeeded.
    arrived: str
    run_id: int | None = None


@table("hr_backfills", key=1)
class BackfillRecord(Record):
    """Its runs are made one by one as they can start, from a schedule pinned as JSON."""

    id: int
    definition: int
    state: str
    ticks: str
    first_time: int
    last_time: int
    total: int
    parallelism: int
    depends_on_past: bool
    input: str
    created: int
    next_time: int | None
    #: With `depends_on_past`, the data time whose failure holds the rest.
    gap: int | None = None
    started: int = 0
    succeeded: int = 0
    failed: int = 0
    ended: int | None = None


@table("hr_runs", key=1)
class RunRecord(Record):
    id: int
    definition: int
    version: str
    state: str
    cause: str
    input: str
    scheduled: int
    data_time: int
    tz: str
    created: int
    #: The database refuses a second run of a definition with the same tick.
    tick: int | None = None
    backfill: int | None = None
    #: Waits ahead of the ordinary queue, and always in memory.
    urgent: bool = False
    started: int | None = None
    ended: int | None = None
    reason: str | None = None


@table("hr_nodes", key=2)
class NodeRecord(Record):
    """A node, by its position in the run's spec. It has no row until it starts or ends."""

    run_id: int
    position: int
    state: str
    attempt: int = 0
    #: The attempt that a worker may still be running, or 0.
    attempt_id: int = 0
    #: How many attempts in a row were lost with their worker.
    losses: int = 0
    worker: str | None = None
    started: int | None = None
    ended: int | None = None
    retry_at: int | None = None
    result: str | None = None
    error: str | None = None
    traceback: str | None = None


@table("hr_attempts", key=3)
class AttemptRecord(Record):
    """An attempt that a later one replaced in its node's row."""

    run_id: int
    position: int
    attempt: int
    worker: str | None
    started: int | None
    ended: int | None
    error: str | None
    traceback: str | None


@table("hr_idempotency", key=2)
class IdempotencyRecord(Record):
    definition: int
    token: str
    run_id: int
    created: int


Changes: TypeAlias = dict[Table, list[Row]]


class Snapshot(NamedTuple):
    """All that an engine needs to carry on. Rows are in the order of their record's fields."""

    epoch: int
    counters: Sequence[Row]
    files: Sequence[Row]
    #: Each row has its spec appended.
    definitions: Sequence[Row]
    calendars: Sequence[Row]
    periods: Sequence[Row]
    backfills: Sequence[Row]
    #: The runs that are running, or queued and urgent.
    runs: Sequence[Row]
    nodes: Sequence[Row]
    #: Pairs of a definition and the number of its other queued runs.
    queued: Sequence[Row]


class DeposedError(HeadraceError):
    """Another server owns the namespace now. This one must stop."""


class Store(Protocol):
    """One namespace of a database. A method that can't reach it raises UnavailableError."""

    async def acquire(self) -> Snapshot:
        """Raise the epoch, so that no earlier write can still land, then read the state."""

    async def commit(self, epoch: int, changes: Changes) -> None:
        """Write all the rows durably, or none of them."""

    async def spec(self, version: str) -> str: ...

    async def row(self, table: Table, row_id: int) -> Row | None: ...

    async def newest(
        self, table: Table, *, before: int | None, limit: int, **equal: object
    ) -> Sequence[Row]:
        """Rows by falling id, whose columns equal the values that are not None."""

    async def queued(self, definition: int, limit: int) -> Sequence[Row]:
        """Queued runs, oldest first."""

    async def nodes(self, run_id: int) -> Sequence[Row]: ...

    async def attempts(self, run_id: int, position: int, after: int, limit: int) -> Sequence[Row]:
        """The replaced attempts of a node, oldest first."""

    async def run_for_token(self, definition: int, token: str) -> int | None: ...
