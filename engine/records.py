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
    running: Sequence[Row]
    nodes: Sequence[Row]
    #: Pairs of a definition and the number of its queued runs.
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

    async def run(self, run_id: int) -> Row | None: ...

    async def runs(
        self, *, definition: int | None, state: str | None, before: int | None, limit: int
    ) -> Sequence[Row]:
        """Runs, newest first."""

    async def queued(self, definition: int, limit: int) -> Sequence[Row]:
        """Queued runs, oldest first."""

    async def nodes(self, run_id: int) -> Sequence[Row]: ...

    async def attempts(self, run_id: int, position: int, after: int, limit: int) -> Sequence[Row]:
        """The replaced attempts of a node, oldest first."""

    async def run_for_token(self, definition: int, token: str) -> int | None: ...
