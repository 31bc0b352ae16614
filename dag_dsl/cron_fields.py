"""One field of a cron expression, read as a dialect reads it.

Whatever the dialect, a weekday comes out as 0 for Sunday to 6 for Saturday.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from .errors import DefinitionError, nearest
from .schedule_spec import Dialect
from .times import MAX_YEAR, MONTHS

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
LAST = -1


class Unit(NamedTuple):
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()  # for low, low + 1...


_WEEKDAY_WORDS = tuple(name[:3].upper() for name in WEEKDAYS)
SECOND = Unit("second", 0, 59)
MINUTE = Unit("minute", 0, 59)
HOUR = Unit("hour", 0, 23)
DAY = Unit("day of the month", 1, 31)
MONTH = Unit("month", 1, 12, tuple(name[:3].upper() for name in MONTHS))
YEAR = Unit("year", 1970, MAX_YEAR)
_WEEKDAY_UNITS = {
    "quartz": Unit("weekday", 1, 7, _WEEKDAY_WORDS),
    "unix": Unit("weekday", 0, 7, _WEEKDAY_WORDS),
    "spring": Unit("weekday", 0, 7, _WEEKDAY_WORDS),
}

_TERM = re.compile(r"(?:(?P<all>\*)|(?P<first>\w+)(?:-(?P<last>\w+))?)?(?:/(?P<step>\d+))?")
_MOVING_DAY = re.compile(r"(?:L(?:-(?P<back>\d+))?|(?P<day>\d+)(?=W))(?P<workday>W)?")
_NTH_WEEKDAY = re.compile(r"(?P<weekday>\d+|[A-Z]{3})(?:L|#(?P<nth>\d+))")


class MovingDay(NamedTuple):
    """`L`, `L-3`, `LW`, `L-3W` or `15W`. Day 0 is the month's last, and -3 is three before it."""

    day: int
    workday: bool
    overhang: bool  # as in Quartz: 31W is the 30th of a 30-day month that ends on a Friday


class NthWeekday(NamedTuple):
    """`FRI#3`, or `FRIL` if `nth` is LAST."""

    weekday: int
    nth: int


class Days(NamedTuple):
    plain: frozenset[int]
    moving: frozenset[MovingDay]


class Weekdays(NamedTuple):
    plain: frozenset[int]
    nth: frozenset[NthWeekday]

    def in_words(self) -> str:
        ordinals = ("first", "second", "third", "fourth", "fifth", "last")
        words = [WEEKDAYS[weekday] for weekday in sorted(self.plain)]
        for weekday, nth in sorted(self.nth):
            words.append(f"the {ordinals[LAST if nth == LAST else nth - 1]} {WEEKDAYS[weekday]}")
        return ", ".join(words)


@lru_cache(maxsize=1024)
def read_values(text: str, unit: Unit, dialect: Dialect) -> tuple[int, ...]:
    """The numbers that a list of values, ranges and steps stands for, in order."""
    return tuple(sorted({n for term in text.split(",") for n in _expand(term, unit, dialect)}))


def read_days(text: str, dialect: Dialect) -> Days:
    plain: set[int] = set()
    moving = set()
    for term in ("*" if text == "?" else text).split(","):
        match = _MOVING_DAY.fullmatch(term)
        if match is None:
            plain.update(_expand(term, DAY, dialect))
            continue
        _check_alone(term, text, dialect)
        if dialect == "unix" and term not in ("L", "LW"):
            raise DefinitionError(f"Unix cron has no {term}. Use Quartz, as in '0 0 9 {term} * ?'.")
        back = int(match["back"] or 0)
        if back > 30:
            raise DefinitionError(f"{term} is before the first of any month; L-30 is the limit.")
        day = _number(match["day"], DAY) if match["day"] else -back
        overhang = dialect == "quartz" and day == 31
        moving.add(MovingDay(day, bool(match["workday"]), overhang))
    return Days(frozenset(plain), frozenset(moving))


def read_weekdays(text: str, dialect: Dialect) -> Weekdays:
    unit = _WEEKDAY_UNITS[dialect]
    if dialect == "quartz" and text == "L":
        text = "SAT"
    plain: set[int] = set()
    nths = set()
    for term in ("*" if text == "?" else text).split(","):
        match = _NTH_WEEKDAY.fullmatch(term)
        if match is None:
            plain.update((number - unit.low) % 7 for number in _expand(term, unit, dialect))
            continue
        _check_alone(term, text, dialect)
        if match["nth"] and not 1 <= int(match["nth"]) <= 5:
            raise DefinitionError(f"In {term}, the number after # must be from 1 to 5.")
        weekday = (_number(match["weekday"], unit) - unit.low) % 7
        nths.add(NthWeekday(weekday, int(match["nth"] or LAST)))
    return Weekdays(frozenset(plain), frozenset(nths))


def _check_alone(term: str, text: str, dialect: Dialect) -> None:
    if dialect == "quartz" and term != text:
        raise DefinitionError(
            f"In Quartz, {term} can't be part of a list. Use it alone, or give dialect='spring'."
        )


def _expand(term: str, unit: Unit, dialect: Dialect) -> Iterable[int]:
    match = _TERM.fullmatch(term)
    # Only Quartz lets "/5" stand for "*/5".
    if not term or not match or (term[0] == "/" and dialect != "quartz"):
        raise DefinitionError(
            f"Can't read {term!r} as the {unit.name}. Write *, a value, a range such as "
            f"{unit.low}-{unit.high} or a step such as */2, with commas between several."
        )
    step = _step(match["step"], unit, bounded=dialect == "quartz" and not match["last"])
    first, last = unit.low, unit.high
    if match["first"]:
        first = _number(match["first"], unit)
        if match["last"]:
            last = _number(match["last"], unit)
        elif not match["step"]:
            last = first
    if dialect == "spring" and unit.name == "weekday":
        # Spring's week runs from Monday to Sunday, 7, though a range may also start on Sunday.
        if match["all"]:
            first = 1
        elif match["last"]:
            last = 7 if match["last"] == "SUN" and first else last
            first = 0 if first == 7 and last != 7 else first
        elif match["first"] == "SUN":
            first = last = 7
    if first <= last:
        return range(first, last + 1, step)
    if unit is YEAR:
        raise DefinitionError(f"The years {term} run backwards. Write {last}-{first}.")
    if dialect != "quartz":
        raise DefinitionError(
            f"The {unit.name} range {term} runs backwards, which only Quartz allows. "
            f"Split it, as in {first}-{unit.high},{unit.low}-{last}."
        )
    size = unit.high - unit.low + 1
    return (unit.low + (n - unit.low) % size for n in range(first, last + size + 1, step))


def _step(digits: str | None, unit: Unit, *, bounded: bool) -> int:
    step = int(digits or 1)
    if step == 0:
        raise DefinitionError(f"The step of the {unit.name} must be 1 or more.")
    if bounded and step > unit.high:
        raise DefinitionError(
            f"The step of the {unit.name} must be at most {unit.high}, not {step}. "
            "For a longer period, step the next field or use FixedRate."
        )
    return step


def _number(word: str, unit: Unit) -> int:
    if word in unit.words:
        return unit.low + unit.words.index(word)
    if word.isdigit() and unit.low <= int(word) <= unit.high:
        return int(word)
    names = f" or {unit.words[0]} to {unit.words[-1]}" if unit.words else ""
    raise DefinitionError(
        f"The {unit.name} must be from {unit.low} to {unit.high}{names}, not {word}."
        f"{nearest(word[:3], unit.words)}"
    )
