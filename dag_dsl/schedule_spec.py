"""Schedules and calendars as frozen, JSON-able data.

A spec checks its own fields when it is built or decoded. `Schedule.from_spec` checks the rest:
the cron expression, the calendars that it names, and that it can fire at all.
"""

from datetime import UTC, date, datetime, timedelta
from typing import Literal, TypeAlias, get_args

from msgspec.structs import force_setattr

from .errors import DefinitionError, nearest
from .frozen import Frozen
from .times import (
    at_wall_time,
    from_micros,
    parse_date,
    parse_time,
    parse_zone,
    to_micros,
    zone_name,
)
from .values import check_name, to_seconds

Kind: TypeAlias = Literal["cron", "fixed_rate", "fixed_delay", "once"]
Dialect: TypeAlias = Literal["quartz", "unix", "spring"]
Overlap: TypeAlias = Literal["skip", "queue", "replace"]
Missed: TypeAlias = Literal["latest", "ignore", "if_time", "all"]
OnTimeout: TypeAlias = Literal["fail", "disable"]

MAX_CALENDAR_DAYS = 40_000  # every day of a century
MAX_CALENDARS = 32

_CHOICES: dict[str, tuple[str, ...]] = {
    "kind": get_args(Kind),
    "dialect": get_args(Dialect),
    "overlap": get_args(Overlap),
    "missed": get_args(Missed),
    "on_timeout": get_args(OnTimeout),
}
# The first field of each kind is required.
_OWN_FIELDS = {
    "cron": ("expr", "dialect"),
    "fixed_rate": ("seconds",),
    "fixed_delay": ("seconds",),
    "once": ("when",),
}


class CalendarSpec(Frozen, frozen=True):
    """A named list of days, in order and without repeats."""

    name: str
    days: tuple[date, ...]

    def __post_init__(self) -> None:
        check_name("calendar", self.name)
        if len(self.days) > MAX_CALENDAR_DAYS:
            raise DefinitionError(
                f"Calendar {self.name!r} lists more than {MAX_CALENDAR_DAYS:,} days; "
                "leave out the years that you don't need."
            )
        force_setattr(self, "days", tuple(sorted(set(map(parse_date, self.days)))))


class ScheduleSpec(Frozen, frozen=True):
    """A schedule. `on` and `avoid` name calendars, which are published beside it.

    Its times are kept in UTC, so that equal instants give equal specs.
    """

    kind: Kind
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

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            value = getattr(self, option)
            if value not in choices and (value is not None or option != "dialect"):
                force_setattr(self, option, choose(option, value, choices))
        self._check_kind()
        force_setattr(self, "tz", zone_name(self.tz))
        force_setattr(self, "offset", to_seconds("offset", self.offset, signed=True) or 0.0)
        if self.seconds is not None:
            force_setattr(self, "seconds", _period(self.seconds))
        for option in ("on", "avoid"):
            if (names := getattr(self, option)) != ():
                force_setattr(self, option, _calendar_names(option, names))
        for option in ("when", "start", "end"):
            if (moment := getattr(self, option)) is not None:
                force_setattr(self, option, _instant(option, moment))
        if self.start and self.end and self.end < self.start:
            raise DefinitionError(
                f"The schedule can never fire: its end, {self.end}, is before its start, "
                f"{self.start}. Swap them."
            )

    def data_time(self, scheduled: int) -> int:
        """A time plus the offset, in microseconds. Whole days are days of the zone's calendar.

        As elapsed time, "yesterday" would repeat one date and miss another when the clocks change.
        """
        days, rest = divmod(self.offset, 86400)
        if rest or not days:
            return scheduled + round(self.offset * 1_000_000)
        zone = parse_zone(self.tz)
        local = from_micros(scheduled, zone)
        return to_micros(at_wall_time(local.date() + timedelta(days), local.time(), zone))

    def _check_kind(self) -> None:
        own = _OWN_FIELDS[self.kind]
        if getattr(self, own[0]) is None:
            raise DefinitionError(f"A {self.kind} schedule needs {own[0]!r}.")
        for field in ("expr", "dialect", "seconds", "when"):
            if field not in own and getattr(self, field) is not None:
                raise DefinitionError(f"A {self.kind} schedule takes no {field!r}; remove it.")


def choose(option: str, value: object, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if word not in choices:
        raise DefinitionError(
            f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r:.100}."
            f"{nearest(word, choices)}"
        )
    return word


def _period(duration: object) -> float:
    seconds = to_seconds("A rate or delay", duration)
    if seconds < 1e-6:
        raise DefinitionError(f"A rate or delay must be a microsecond or more, not {seconds} s.")
    return round(seconds, 6)


def _calendar_names(option: str, names: object) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or len(names) > MAX_CALENDARS:
        raise DefinitionError(f"{option} must be a list of at most {MAX_CALENDARS} calendars.")
    return tuple(sorted({check_name("calendar", name) for name in names}))


def _instant(option: str, moment: object) -> datetime:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise DefinitionError(
            f"{option} must be a time with an offset, such as 2018-10-01T11:11:11+08:00, "
            f"not {str(moment)!r:.100}."
        )
    return parse_time(moment).astimezone(UTC)
