"""The keyword options that authors write, typed for editors."""

from collections.abc import Mapping
from typing import Any, TypedDict

from .spec import Policy
from .values import Duration, encode_input


class NodeOptions(TypedDict, total=False):
    """Options of a job, which `named` can also set for one node."""

    description: str
    params: str
    retries: int
    retry_interval: Duration
    retry_backoff: float
    retry_max_interval: Duration | None
    timeout: Duration | None


class RunOptions(TypedDict, total=False):
    """Options of a workflow, or of a job that runs alone."""

    concurrency: int | None
    input: Mapping[str, Any]


class JobOptions(NodeOptions, RunOptions, total=False):
    name: str


class WorkflowOptions(RunOptions, total=False):
    description: str


def to_policy(options: Mapping[str, Any]) -> Policy:
    fields = {name: options[name] for name in RunOptions.__annotations__ if name in options}
    if "input" in fields:
        fields["input"] = encode_input(fields["input"])
    return Policy(**fields)
