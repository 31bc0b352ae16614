"""The events of the stream."""

from typing import Literal

from msgspec import Struct


class Change(Struct, gc=False):
    """What has changed in one run. Changes that follow closely give only the latest state."""

    run_id: str
    workflow: str | None
    app: str | None
    job: str | None
    #: None if only its nodes have changed.
    state: str | None
    reason: str | None
    #: The states of the nodes that have changed, by name.
    nodes: dict[str, str]
    #: For distributed nodes: how many subtasks have succeeded, have failed, and there are.
    subtasks: dict[str, tuple[int, int, int]]


class Reset(Struct):
    """Changes before this point are not in the stream, so fetch whatever you show."""

    reason: Literal["start", "restart", "gap"]
    detail: str
