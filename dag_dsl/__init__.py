"""What authors of workflows import."""

from .calendars import Calendar
from .chain import Chain, group
from .context import Context, Upstream
from .errors import DefinitionError, Fail, HeadraceError, UpstreamError
from .gates import approval, delay, subflow, wait_for
from .jobs import App, Job
from .modes import Broadcast, Cluster, MapReduce, Shard, Standalone
from .options import Pool
from .schedules import Cron, FixedDelay, FixedRate, Once, Schedule
from .subtasks import Result, Subtask
from .workflow import Workflow

__all__ = [
    "App",
    "Broadcast",
    "Calendar",
    "Chain",
    "Cluster",
    "Context",
    "Cron",
    "DefinitionError",
    "Fail",
    "FixedDelay",
    "FixedRate",
    "HeadraceError",
    "Job",
    "MapReduce",
    "Once",
    "Pool",
    "Result",
    "Schedule",
    "Shard",
    "Standalone",
    "Subtask",
    "Upstream",
    "UpstreamError",
    "Workflow",
    "approval",
    "delay",
    "group",
    "subflow",
    "wait_for",
]
