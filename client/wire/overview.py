"""The documents of a namespace's overview."""

from datetime import datetime

from msgspec import Struct

from .resources import Definition, RunSummary


class Approval(Struct):
    """A node that waits for a person."""

    run: RunSummary
    node: str
    since: datetime


class Bucket(Struct):
    """The runs that were created in a span of time, and how long those that succeeded took."""

    start: datetime
    succeeded: int
    failed: int
    other: int
    median_seconds: float | None
    p95_seconds: float | None


class Activity(Struct):
    bucket_seconds: int
    buckets: list[Bucket]
    #: If set, there were too many runs to count, and those created before this are left out.
    cut_at: datetime | None


class Overview(Struct):
    """Each list holds the first few only."""

    running: int
    queued: int
    awaiting_approval: int
    workers: int
    #: The latest failure of each workflow or job that has not succeeded since.
    failing: list[RunSummary]
    #: Runs that are running or paused, the oldest first.
    active: list[RunSummary]
    approvals: list[Approval]
    due: list[Definition]
    activity: Activity
