"""The workloads, in a module for each subject. Every module here is loaded."""

import pkgutil
from importlib import import_module

from ..workload import Workload


def find_all() -> dict[str, Workload]:
    """By name, with the peers' workloads first."""
    names = sorted((m.name for m in pkgutil.iter_modules(__path__)), key=lambda n: n != "graphs")
    return {
        found.name: found
        for name in names
        for found in vars(import_module(f"{__name__}.{name}")).values()
        if isinstance(found, Workload)
    }
