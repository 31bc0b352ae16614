"""Schedules, by the one and by the hundred thousand."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from headrace.dag_dsl import App, Context, Cron, FixedRate

TICK_SECONDS = 0.02


async def lateness(ctx: Context) -> float:
    """Seconds from the run's scheduled time to this job's own start."""
    return time.time() - ctx.scheduled_time.timestamp()


def _jobs(schedules: Iterable[Cron | FixedRate | None], **options: Any) -> App:
    app = App("bench")
    for number, schedule in enumerate(schedules):
        app.job(lateness, name=f"job-{number}", schedule=schedule, **options)
    return app


def dormant(size: int) -> App:
    """Each has a cron expression of its own, and none is due for months."""
    month = (datetime.now(UTC) + timedelta(days=180)).month
    days = (f"{n % 60} {n // 60 % 60} {n // 3600 % 24} {1 + n // 86400}" for n in range(size))
    return _jobs(Cron(f"{day} {month} ?", tz="Europe/Berlin") for day in days)


def ticking(_: int) -> App:
    return _jobs([FixedRate(TICK_SECONDS)], concurrency=None, enabled=False)


def minutely(_: int) -> App:
    return _jobs([Cron("* * * * *")], concurrency=None, enabled=False)


def together(size: int, when: datetime | None = None) -> App:
    """All tick at one time of day, if one is given."""
    return _jobs([Cron(f"{when:%S %M %H} * * ?") if when else None] * size)
