"""SchedulerX's exports of jobs and of workflows."""

from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from headrace.client.wire.definitions import Document
from headrace.dag_dsl.errors import DefinitionError

from . import schedulerx_fields as sx
from . import schedulerx_jobs as jobs
from .conversion import Conversion

_ROOT = "Schedulerx-Root"
_UNSCHEDULED = (-1, 100)
_KINDS = {1: "cron", 3: "fixed_rate", 4: "fixed_delay", 5: "once"}
_OVERLAPS = {1: "queue", 2: "skip", 3: "replace"}
_REWRITE = "MapReduce code does not carry over. Write it with @app.job(mode=MapReduce())"


class _App(Struct, rename="camel"):
    job_config_info: list[sx.Object] | None = None
    app_name: str | None = None
    group_id: str | None = None


class _Edge(Struct):
    source: str = field(name="from")
    to: str


class _Export(Struct, rename="camel"):
    kind: Literal["SchedulerXJobs", "SchedulerXWorkflows"]
    content: list[_App] = []
    workflow_info: sx.Object = {}
    nodes: list[sx.Object] = []
    edges: list[_Edge] = []


def read(text: str, into: Conversion) -> None:
    try:
        given = msgspec.json.decode(text, type=_Export | list[_Export])
    except (msgspec.DecodeError, RecursionError) as error:
        raise DefinitionError(
            f"This is not an export of SchedulerXJobs or SchedulerXWorkflows: {error}."
        ) from None
    for export in given if isinstance(given, list) else [given]:
        if export.kind == "SchedulerXWorkflows":
            with into.entry(f"workflow {export.workflow_info.get('name')!r}"):
                _workflow(export, into)
        for group in export.content:
            app = (group.app_name or group.group_id or "").strip()
            for raw in group.job_config_info or ():
                with into.entry(f"job '{app}/{raw.get('name')}'"):
                    _lone_job(app, sx.parse(sx.Job, raw, into), into)


def _lone_job(app: str, job: sx.Job, into: Conversion) -> None:
    if jobs.splits(job):
        raise DefinitionError(f"{_REWRITE}.")
    document = jobs.document(job, into) | _policy(job, into)
    blocking = sx.parse(sx.Attributes, job.xattrs, into).executor_block_strategy
    if "schedule" in document and blocking in _OVERLAPS:
        document["schedule"]["overlap"] = _OVERLAPS[blocking]
    cleaning = sx.parse(sx.Cleaning, job.clean_mode, into)
    if cleaning.clean_mode == "NUM_ONLY":
        document["keep_runs"] = cleaning.total_remain
    else:
        into.note(f"cleanMode {cleaning.clean_mode[:80]} does not carry over; 300 runs are kept.")
    into.keep({"app": app, "name": into.unique(app, job.name.strip())} | document)


def _workflow(export: _Export, into: Conversion) -> None:
    info = sx.parse(sx.Scheduled, export.workflow_info, into)
    name = into.unique("", info.name.strip())
    parents: dict[str, list[str]] = {}
    for edge in export.edges:
        if edge.source != _ROOT:
            parents.setdefault(edge.to.strip(), []).append(edge.source.strip())
    nodes = []
    for raw in export.nodes:
        try:
            node = _node(name, info.app_name, sx.parse(sx.Job, raw, into), into)
        except (DefinitionError, msgspec.MsgspecError) as error:
            raise DefinitionError(f"Its node {raw.get('name')!r:.100}: {error}") from None
        nodes.append(node | {"parents": parents.pop(node["name"], [])})
    for stray in parents:
        raise DefinitionError(f"An edge leads to {stray[:100]!r}, which is not one of its nodes.")
    own = {"name": name, "description": info.description, "nodes": nodes}
    into.keep(own | _policy(info, into))


def _node(workflow: str, app: str, job: sx.Job, into: Conversion) -> Document:
    node = {"name": job.name.strip(), "app": (job.app_name or app).strip()}
    about = f"Its node {node['name']!r}"
    timing = sx.parse(sx.Timing, job.time_config, into)
    sx.parse(sx.Attributes, job.xattrs, into)
    if timing.time_expression or timing.calendar or timing.data_offset or job.data_offset:
        into.note(f"{about} loses its own time, calendar and offset: a workflow starts as a whole.")
    if job.dependent_strategy != 1:
        into.note(f"{about} loses dependentStrategy {job.dependent_strategy}. Set its when=.")
    if not job.status:
        into.note(f"{about} was disabled, but here it runs. Remove it if it must not.")
    if jobs.splits(job):
        into.note(f"{about} is a remote job. {_REWRITE} under that name, and apply it.")
        return node | jobs.options(job, into)
    # Nodes of different workflows may share a name and differ in all else.
    own = into.unique(node["app"], f"{workflow}.{node['name']}")
    into.keep({"app": node["app"], "name": own} | jobs.document(job, into))
    return node | {"job": own}


def _policy(owner: sx.Scheduled, into: Conversion) -> Document:
    policy: Document = {"concurrency": owner.max_concurrency}
    timing = sx.parse(sx.Timing, owner.time_config, into)
    offset = timing.data_offset or owner.data_offset
    if not owner.status:
        into.note("It was disabled in SchedulerX too.")
    if timing.time_type is None and timing.time_expression:
        raise DefinitionError("It has a timeExpression, but no timeType to say what kind that is.")
    if timing.time_type is None or timing.time_type in _UNSCHEDULED:
        if offset:
            into.note("dataOffset needs a schedule. Give each trigger its data time.")
        return policy
    if (kind := _KINDS.get(timing.time_type)) is None:
        raise DefinitionError(f"The timeType {timing.time_type} is unknown.")
    schedule: Document = {
        kind: _expression(kind, str(timing.time_expression).strip()),
        "tz": into.zone(timing.timezone or owner.timezone),
        "offset": offset,
        "missed": "ignore",
    }
    if kind == "cron":
        schedule["dialect"] = "quartz"
    elif kind == "fixed_rate":
        into.note("It keeps its rate, but ticks at multiples of it from 1970. Set start= to shift.")
    if calendar := timing.calendar.strip():
        if calendar not in into.calendars:
            raise DefinitionError(
                f"It fires only on the days of calendar {calendar[:100]!r}, which an export does "
                "not hold. Publish a calendar of that name, then import again."
            )
        schedule["on"] = [calendar]
    return policy | {"schedule": schedule}


def _expression(kind: str, text: str) -> str | int:
    number = text.isdecimal() and len(text) <= 13
    if kind == "once" and number and len(text) == 13:
        return datetime.fromtimestamp(int(text) / 1000, UTC).isoformat()
    return int(text) if number and kind.startswith("fixed") else text
