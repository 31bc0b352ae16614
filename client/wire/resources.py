"""The documents of the HTTP API."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Waiting(Struct, gc=False):
    """Why a run or a node has not started: a word for programs and a sentence for people."""

    reason: str
    detail: str


class Attempt(Struct, gc=False):
    """An attempt that failed and was followed by another."""

    attempt: int
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None
    traceback: str | None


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


class RunSummary(Struct):
    """A run as lists show it. The run of a lone job has `app` and `job`, and no `workflow`."""

    id: str
    workflow: str | None
    app: str | None
    job: str | None
    version: str
    state: str
    trigger: str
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
