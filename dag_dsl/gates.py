"""Nodes that wait and hold no worker: for a time, for an event, for a person."""

from typing import Any, TypedDict, Unpack

from .jobs import Job
from .spec import GateSpec, NodeSpec, When, check_option_names
from .values import Duration, plain, to_seconds


class GateOptions(TypedDict, total=False):
    description: str
    when: When


def delay(name: str, seconds: Duration, **options: Unpack[GateOptions]) -> Job[..., Any]:
    """A node that succeeds after this long."""
    return gate(name, GateSpec("delay", _seconds(seconds)), options)


def wait_for(
    event: str,
    *,
    name: str | None = None,
    match: str | None = None,
    deadline: Duration | None = None,
    **options: Unpack[GateOptions],
) -> Job[..., Any]:
    """A node whose result is the payload of the first such event since its run started.

    With `match`, the payload and the run's input must have the same value under that key.
    """
    return gate(name or event, GateSpec("event", _seconds(deadline), plain(event), match), options)


def approval(
    name: str, *, deadline: Duration | None = None, **options: Unpack[GateOptions]
) -> Job[..., Any]:
    """A node that a person approves or rejects. It fails if no one has by the deadline."""
    return gate(name, GateSpec("approval", _seconds(deadline)), options)


def subflow(
    workflow: str,
    *,
    name: str | None = None,
    deadline: Duration | None = None,
    **options: Unpack[GateOptions],
) -> Job[..., Any]:
    """A node that runs the published workflow of this name. A Workflow itself can be a node too."""
    return gate(
        name or workflow, GateSpec("workflow", _seconds(deadline), plain(workflow)), options
    )


def gate(name: str, spec: GateSpec, options: Any) -> Job[..., Any]:
    check_option_names(dict(options), tuple(GateOptions.__annotations__))
    return Job(NodeSpec(plain(name), "", spec.kind, (), dict(options), spec))


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else to_seconds("A delay or deadline", duration)
