"""What authors of workflows import."""

from .chain import Chain, group
from .context import Context, Upstream
from .errors import DefinitionError, Fail, HeadraceError, UpstreamError
from .jobs import App, Job
from .workflow import Workflow

__all__ = [
    "App",
    "Chain",
    "Context",
    "DefinitionError",
    "Fail",
    "HeadraceError",
    "Job",
    "Upstream",
    "UpstreamError",
    "Workflow",
    "group",
]
