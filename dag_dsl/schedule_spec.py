"""Schedules and calendars as frozen, JSON-able data."""

from datetime import date, datetime
from typing import Literal, TypeAlias

from .frozen import Frozen

Dialect: TypeAlias = Literal["quartz", "unix", "spring"]
Overlap: TypeAlias = Literal["skip", "queue", "replace"]
Missed: TypeAlias = Literal["latest", "ignore", "if_time", "all"]
OnTimeout: TypeAlias = Literal["fail", "disable"]


class CalendarSpec(Frozen, frozen=True):
    """A named list of days."""

    name: str
    days: tuple[date, ...]


class ScheduleSpec(Frozen, frozen=True):
    """A schedule. `on` and `avoid` name calendars, which are published beside it."""

    kind: Literal["cron", "fixed_rate", "fixed_delay", "once"]
    expr: str | None = None
    dialect: Dialect | None = None
    seconds: float | None = None
    when: datetime | None = None
    tz: str = "UTC"
    offset: float = 0.0
    overlap: Overlap = "skip"
    missed: Missed = "latest"
    on_timeout: OnTimeout = "fail"
    on: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    start: datetime | None = None
    end: datetime | None = None
