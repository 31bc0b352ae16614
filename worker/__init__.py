"""The agent that runs an app's jobs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .embedding import Worker
    from .settings import WAIT_ALL, WAIT_RUNNING

__all__ = ["WAIT_ALL", "WAIT_RUNNING", "Worker"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a job process does not load aiohttp.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".embedding" if name == "Worker" else ".settings", __name__), name)
