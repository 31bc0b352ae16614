"""Cron expressions: which dialect one is in, and what its fields mean together."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from .cron_fields import (
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    YEAR,
    Unit,
    Weekdays,
    read_days,
    read_values,
    read_weekdays,
)
from .cron_match import Clock, Dates, MonthDays, Pattern
from .errors import DefinitionError, nearest
from .schedule_spec import Dialect
from .values import check_text

MAX_CRON_CHARS = 1000

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * SUN",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LAYOUTS = {
    "unix": ((5,), "Unix cron has five fields (minute hour day month weekday)"),
    "spring": ((6,), "Spring has six fields (second minute hour day month weekday)"),
    "quartz": ((6, 7), "Quartz has six or seven (second minute hour day month weekday [year])"),
}


class Expression(NamedTuple):
    text: str  # in one letter case, with single spaces
    dialect: Dialect
    pattern: Pattern


def parse_cron(expr: object, dialect: Dialect | None = None) -> Expression:
    """Read an expression. With no dialect, tell it from the expression or refuse to guess."""
    check_text("A cron expression", expr, MAX_CRON_CHARS)
    try:
        return _parse(expr, dialect)
    except DefinitionError as error:
        raise DefinitionError(f"Bad cron expression {expr!r}. {error}") from None


@lru_cache(maxsize=16384)
def _parse(expr: str, dialect: Dialect | None) -> Expression:
    text = " ".join(expr.lstrip("\ufeff").split())
    if not text.isascii():
        stray = next(char for char in text if not char.isascii())
        raise DefinitionError(f"{stray!r} (U+{ord(stray):04X}) is not ASCII; type it again.")
    if ", " in text or " ," in text:
        raise DefinitionError("A comma goes between two values, with no spaces around it.")
    if text.startswith("@"):
        text = text.lower()
        pattern = _pattern(_expand_macro(text, dialect).split(), "unix")
        return Expression(text, dialect or "unix", pattern)
    text = text.upper()
    fields = text.split()
    dialect = dialect or _tell_dialect(fields)
    return Expression(text, dialect, _pattern(fields, dialect))


def _expand_macro(macro: str, dialect: Dialect | None) -> str:
    if macro == "@reboot":
        raise DefinitionError(
            "@reboot names no time, and would fire again whenever a server restarts or takes "
            "over. Use Once(when), or trigger a run from your start-up script."
        )
    if macro.startswith("@every"):
        raise DefinitionError("For a steady period, use FixedRate(seconds).")
    if macro not in _MACROS:
        raise DefinitionError(f"The macros are {', '.join(_MACROS)}.{nearest(macro, _MACROS)}")
    if dialect == "quartz":
        raise DefinitionError("Quartz has no @ macros. Leave the dialect out.")
    return _MACROS[macro]


def _tell_dialect(fields: list[str]) -> Dialect:
    if not 5 <= len(fields) <= 7:
        layouts = "; ".join(layout for _, layout in _LAYOUTS.values())
        raise DefinitionError(f"{layouts}. This has {len(fields)}.")
    if len(fields) == 5:
        return "unix"
    if len(fields) == 7 or "?" in fields:
        return "quartz"
    _refuse_two_readings(fields[5])
    return "spring"


@lru_cache(maxsize=256)
def _refuse_two_readings(weekdays: str) -> None:
    spring = read_weekdays(weekdays, "spring")
    # Term by term, since Quartz's rule against "6#1,6#3" says nothing of what the 6 means.
    try:
        terms = [read_weekdays(term, "quartz") for term in weekdays.split(",")]
    except DefinitionError:
        return  # Only Spring has a weekday 0.
    quartz = Weekdays(
        frozenset(weekday for term in terms for weekday in term.plain),
        frozenset(nth for term in terms for nth in term.nth),
    )
    if quartz != spring:
        raise DefinitionError(
            f"The weekday {weekdays} means {quartz.in_words()} in Quartz, but "
            f"{spring.in_words()} in Spring. Name the days, as in MON-FRI; or put ? in the day of "
            "the month for Quartz; or give dialect='spring'."
        )


def _pattern(fields: list[str], dialect: Dialect) -> Pattern:
    counts, layout = _LAYOUTS[dialect]
    if len(fields) not in counts:
        raise DefinitionError(f"{layout}, but this has {len(fields)} fields.")
    if dialect == "unix":
        if "?" in fields:
            raise DefinitionError(
                "Unix cron has no ?. Write * instead, or add the seconds in front for Quartz."
            )
        fields = ["0", *fields]
    second, minute, hour, day, month, weekday, year = [*fields, "*"][:7]
    clock = Clock(
        _field(second, SECOND, dialect),
        _field(minute, MINUTE, dialect),
        _field(hour, HOUR, dialect),
    )
    dates = _dates(day, month, weekday, year, dialect)
    return Pattern(clock, dates, fixed_time=minute[0] != "*" and hour[0] != "*")


@lru_cache(maxsize=4096)
def _dates(day: str, month: str, weekday: str, year: str, dialect: Dialect) -> Dates:
    if dialect == "quartz" and (day == "?") == (weekday == "?"):
        raise DefinitionError(
            "Quartz needs ? in exactly one of the day of the month and the weekday, "
            "as in '0 0 2 * * ?' or '0 0 2 ? * MON'."
        )
    days, weekdays = read_days(day, dialect), read_weekdays(weekday, dialect)
    months = _listed(_field(month, MONTH, dialect), 12)
    years = None if year == "*" else read_values(year, YEAR, dialect)
    either = dialect == "unix" and day[0] != "*" and weekday[0] != "*"
    if days.moving or weekdays.nth:
        return Dates(f"* {months} *", False, MonthDays(days, weekdays, either), years)
    plain_days, plain_weekdays = _listed(days.plain, 31), _listed(weekdays.plain, 7)
    if either and "*" in (plain_days, plain_weekdays):
        # "1-31" or Monday is every day, whereas croniter takes "*" or Monday for Monday.
        plain_days = plain_weekdays = "*"
    return Dates(f"{plain_days} {months} {plain_weekdays}", either, None, years)


@lru_cache(maxsize=4096)
def _field(text: str, unit: Unit, dialect: Dialect) -> tuple[int, ...]:
    return read_values(text, unit, dialect)


def _listed(values: Collection[int], size: int) -> str:
    """A field in the one syntax that croniter reads as every dialect does."""
    return "*" if len(values) == size else ",".join(map(str, sorted(values)))
