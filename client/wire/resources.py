"""The documents of the HTTP API."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

from headrace.dag_dsl import errors
from headrace.dag_dsl.alert_spec import AlertSpec
from headrace.dag_dsl.mode_spec import ModeSpec, Placement
from headrace.dag_dsl.runner_spec import RunnerSpec
from headrace.dag_dsl.schedule_spec import ScheduleSpec
from headrace.dag_dsl.spec import GateSpec

T = TypeVar("T")

#: The HTTP status of each kind of error.
STATUSES: dict[type[errors.HeadraceError], int] = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.DefinitionError: 422,
    errors.OverloadedError: 429,
    errors.UnavailableError: 503,
}


class Waiting(Struct, gc=False):
    """Why a run or a node has not started: a word for programs and a sentence for people."""

    reason: str
    detail: str


class Attempt(Struct, gc=False):
    """An attempt that was followed by another."""

    attempt: int
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None
    result: str | None
    error: str | None
    traceback: str | None


class Records(Struct):
    """What the chunks of a cluster task have handled, and the most a worker may each second."""

    read: int
    written: int
    skipped: int
    rate: float | None


class SubtaskCounts(Struct):
    """The progress of a distributed node. `running` includes those that workers have prefetched."""

    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    #: While the split is still going, the total grows.
    splitting: bool
    records: Records | None


class Subtask(Struct):
    number: int
    state: str
    item: Any
    handler: str | None
    keyword: str | None
    attempts: int = 0
    worker: str | None = None
    ended_at: datetime | None = None
    result: str | None = None
    error: str | None = None
    traceback: str | None = None


class Skip(Struct):
    """A record that a chunk skipped."""

    record: str
    error: str


class SubtaskDetail(Subtask):
    checkpoint: Any = None
    records: Records | None = None
    #: The first thousand.
    skips: list[Skip] | None = None


class Node(Struct, gc=False):
    """A node of a run, as of its latest attempt."""

    state: str
    app: str
    job: str
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    attempts: int = 0
    worker: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    waiting: Waiting | None = None
    subtasks: SubtaskCounts | None = None
    #: What the job last reported, from 0 to 1, and its note.
    progress: float | None = None
    note: str | None = None
    held: bool = False
    #: The run of the workflow that this node stands for.
    child_run: str | None = None


class RunSummary(Struct):
    """A run as lists show it. The run of a lone job has `app` and `job`, and no `workflow`."""

    id: str
    workflow: str | None
    app: str | None
    job: str | None
    version: str
    state: str
    #: What started it: api, schedule, catch_up, backfill, event, after or parent.
    trigger: str
    backfill: str | None
    #: The run that this one is a node of.
    parent: str | None
    scheduled_time: datetime
    data_time: datetime
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    #: Why the run failed, or was cancelled or skipped.
    reason: str | None


class Run(RunSummary):
    """A run with its nodes."""

    input: dict[str, Any]
    waiting: Waiting | None
    nodes: dict[str, Node]


class Page(Struct, Generic[T]):
    """A part of a list. Pass `next` as `?cursor=` for the following part."""

    items: list[T]
    next: str | None = None


class Definition(Struct):
    """A workflow, or a job with its `app`."""

    name: str
    app: str | None
    description: str
    version: str
    file: str
    concurrency: int | None
    input: dict[str, Any]
    running: int
    queued: int
    enabled: bool
    #: Set if a timeout disabled it.
    disabled_reason: str | None
    schedule: ScheduleSpec | None
    schedule_text: str | None
    tz: str
    next_fire_time: datetime | None
    depends_on_past: bool
    after: list[str]
    per: str | None
    on_event: list[str]
    group: str | None
    tags: list[str]


class DefinedNode(Struct):
    """A node with the options that its next run would have."""

    app: str
    job: str
    path: str | None
    parents: list[str]
    #: False if no code base has published the job.
    published: bool
    description: str
    params: str
    retries: int
    retry_interval: float
    retry_backoff: float
    retry_max_interval: float | None
    timeout: float | None
    mode: ModeSpec | None
    placement: Placement | None
    #: "function", "path", "script", "http" or "xxl"; or what a gate waits for.
    type: str
    runner: RunnerSpec | None
    gate: GateSpec | None
    isolation: str | None
    when: str
    pool: str | None
    priority: int | None
    poll_interval: float | None
    deadline: float | None
    alerts: AlertSpec | None


class Period(Struct):
    """A period of data time in which `after` has not started a run yet."""

    start: datetime
    waiting_for: list[str]


class DefinitionDetail(Definition):
    nodes: dict[str, DefinedNode]
    input_schema: dict[str, Any] | None
    timeout: float | None
    fail_fast: bool
    #: For a one-way job, how many runs have ended in each state.
    counters: dict[str, int] | None
    next_fire_times: list[datetime]
    #: The latest hundred, newest first.
    periods: list[Period]


class FireTimes(Struct):
    """A cron expression as it was read, and when it fires."""

    expr: str
    dialect: str
    tz: str
    next: list[datetime]


class BackfillRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One run a day at `time` or, without it, one for each tick of the schedule."""

    start: str
    end: str
    time: str | None = None
    #: How many of its runs go at once, within the definition's concurrency.
    parallelism: int = 1
    depends_on_past: bool = False
    input: dict[str, Any] | None = None
    dry_run: bool = False


class Backfill(Struct):
    """A backfill. That of a dry run has no id and the state "planned"."""

    id: str | None
    workflow: str | None
    app: str | None
    job: str | None
    state: str
    first_data_time: datetime
    last_data_time: datetime
    total: int
    running: int
    succeeded: int
    failed: int
    parallelism: int
    created_at: datetime
    ended_at: datetime | None
    waiting: Waiting | None = None
    #: In a dry run, the first thousand.
    data_times: list[datetime] | None = None


class Worker(Struct):
    id: str
    app: str
    name: str
    labels: list[str]
    connected: bool
    #: Zero while it drains.
    slots: int
    busy: int
    cpu: float
    memory: float
    #: The jobs that it has, and the types of job that it takes whatever their names.
    jobs: list[str]
    kinds: list[str]


class LoadError(Struct):
    """A file that failed to load. Its last good definitions stay in force."""

    path: str
    error: str
    since: datetime


class Trigger(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The optional body of a request for a run."""

    input: dict[str, Any] | None = None
    data_time: str | None = None
    #: Other shards for every sharded node, or for each one that is named.
    shards: str | list[str | int] | dict[str, str | list[str | int]] | None = None


class Retry(Struct, forbid_unknown_fields=True):
    #: Use the options that the jobs have now, not those that the run began with.
    latest: bool = False


class RecordRate(Struct, forbid_unknown_fields=True):
    """Records for each worker: a number each second, text such as "600/min", or null for any."""

    record_rate: float | str | None


class Log(Struct):
    """A part of a node's log. `next` is the cursor to go on from, or null if it is whole."""

    items: "list[LogLine]"
    next: str | None


class LogLine(Struct, gc=False):
    at: datetime
    attempt: int
    subtask: int | None
    #: "stdout", "stderr", or a level such as "INFO".
    source: str
    text: str


class Marking(Struct, forbid_unknown_fields=True):
    result: Any = None


class Decision(Struct, forbid_unknown_fields=True):
    note: str | None = None


class Limit(Struct):
    """A pool, or the cap of an app."""

    kind: str
    name: str
    size: int
    running: int


class Size(Struct, forbid_unknown_fields=True):
    size: int


class Operation(Struct):
    """Who changed what, and when."""

    id: str
    at: datetime
    actor: str
    type: str
    target: str
    before: Any
    after: Any


class Heartbeat(Struct, forbid_unknown_fields=True):
    """Vouches for a worker's process, or reports that it is `gone`."""

    worker: str
    gone: bool = False
    #: The shares of its processor and of its host's memory in use, from 0 to 1.
    cpu: float = 0.0
    memory: float = 0.0


class Lease(Struct):
    """A worker that stays silent for this many seconds is lost."""

    seconds: float


class Problem(Struct):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
