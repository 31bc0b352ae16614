"""XXL-JOB executors as workers of an app.

An executor can't say what it holds, and a repeated `/run` may run twice. So a task is stored
before its `/run` is sent, and a stored task is never sent again. An attempt with no stored task
was never sent, and is handed back for free.

The gateway holds a namespace's executors; an executor holds assignments, which are the engine's
attempts and parcels; an assignment runs as tasks, one for each `/run`.
"""

from .gateway import Gateway

__all__ = ["Gateway"]
