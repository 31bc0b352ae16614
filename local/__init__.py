"""Headrace in one process or one command: for tests, `headrace run` and `headrace serve`."""

from .running import run, run_async
from .simulation import Simulation

__all__ = ["Simulation", "run", "run_async"]
