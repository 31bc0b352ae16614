"""The keyword options that authors write, typed for editors."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Any, TypedDict

from .calendars import Calendar
from .errors import DefinitionError
from .modes import Mode
from .schedules import Schedule
from .spec import Period, Policy, Spec
from .values import Duration, encode_input, plain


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
    schedule: Schedule | None
    enabled: bool
    depends_on_past: bool
    #: Workflows, their names, or lone jobs: one, or a list.
    after: object
    per: Period
    on_event: str | Sequence[str]
    tz: str | tzinfo


class JobOptions(NodeOptions, RunOptions, total=False):
    name: str
    mode: Mode
    #: Only workers with one of these names, and with all of these labels.
    workers: str | Sequence[str]
    labels: str | Sequence[str] | Mapping[str, str]
    #: Use any worker while no such worker is connected.
    fallback: bool


class WorkflowOptions(RunOptions, total=False):
    description: str


def to_policy(options: Mapping[str, Any]) -> Policy:
    fields = {name: options[name] for name in RunOptions.__annotations__ if name in options}
    if "input" in fields:
        fields["input"] = encode_input(fields["input"])
    if (schedule := fields.get("schedule")) is not None:
        if not isinstance(schedule, Schedule):
            example = f"Cron({schedule!r})" if isinstance(schedule, str) else "FixedRate(60)"
            raise DefinitionError(
                f"schedule takes Cron, FixedRate, FixedDelay or Once. Try schedule={example}."
            )
        fields["schedule"] = schedule.spec
    for option, read in (("after", _awaited), ("on_event", plain)):
        if option in fields:
            given = fields[option]
            listed = given if isinstance(given, list | tuple) else [given] * (given is not None)
            fields[option] = tuple(dict.fromkeys(map(read, listed)))
    return Policy(**fields)


def calendars_of(options: Mapping[str, Any]) -> tuple[Calendar, ...]:
    schedule: Schedule | None = options.get("schedule")
    return schedule.calendars if schedule else ()


def _awaited(other: Any) -> tuple[str, str]:
    if isinstance(other, str):
        return "", plain(other)
    if node := getattr(other, "node", None):
        return node.app, node.job
    if isinstance(spec := getattr(other, "spec", None), Spec):
        return spec.app, spec.name
    raise DefinitionError(f"after= takes workflows, their names or jobs, not {other!r:.100}.")
