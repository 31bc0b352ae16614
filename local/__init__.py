"""Headrace in one process or one command: for tests, `headrace run` and `headrace serve`."""

from .running import run, run_async

__all__ = ["run", "run_async"]
