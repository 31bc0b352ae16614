"""What authors of workflows import."""

from .calendars import Calendar
from .chain import Chain, group
from .context import Context, Upstream
from .errors import DefinitionError, Fail, HeadraceError, UpstreamError
from .jobs import App, Job
from .schedules import Cron, FixedDelay, FixedRate, Once, Schedule
from .workflow import Workflow

__all__ = [
    "App",
    "Calendar",
    "Chain",
    "Context",
    "Cron",
    "DefinitionError",
    "Fail",
    "FixedDelay",
    "FixedRate",
    "HeadraceError",
    "Job",
    "Once",
    "Schedule",
    "Upstream",
    "UpstreamError",
    "Workflow",
    "group",
]
