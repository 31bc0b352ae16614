"""What authors of workflows import."""

from .alerts import Alerts
from .calendars import Calendar
from .chain import Chain, group
from .context import Context, Upstream
from .errors import DefinitionError, Fail, HeadraceError, UpstreamError
from .gates import approval, delay, subflow, wait_for
from .jobs import App, Job
from .modes import Broadcast, Cluster, MapReduce, Shard, Standalone
from .options import Pool
from .runners import Poll
from .schedules import Cron, FixedDelay, FixedRate, Once, Schedule
from .secrets import Secret
from .subtasks import Result, Subtask
from .workflow import Workflow

__all__ = [
    "Alerts",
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
    "Poll",
    "Pool",
    "Result",
    "Schedule",
    "Secret",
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
