"""Zones, dates and times as people type them, and the engine's unit of time.

Python compares and subtracts datetimes of one tzinfo by their wall clocks, which is wrong across
a clock change. Compare their `to_micros` instead.
"""

import re
import unicodedata
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from .errors import DefinitionError, nearest

# Far enough from datetime's own limits that adding offsets, delays and timeouts can't overflow.
MIN_YEAR, MAX_YEAR = 1900, 2999
MAX_TIME_CHARS = 100
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SECOND = timedelta(seconds=1)
_DAY = timedelta(days=1)

_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-]) ?(\d\d?)(?::?([0-5]\d))?")
_MEANT_ZONES = {
    "cst": "Asia/Shanghai or America/Chicago",
    "ist": "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem",
    "bst": "Europe/London or Asia/Dhaka",
    "pst": "America/Los_Angeles or Asia/Manila",
    "pdt": "America/Los_Angeles",
    "mdt": "America/Denver",
    "cdt": "America/Chicago or America/Havana",
    "edt": "America/New_York",
    "cest": "Europe/Berlin",
    "jst": "Asia/Tokyo",
    "kst": "Asia/Seoul",
    "aest": "Australia/Sydney or Australia/Brisbane",
    "beijing": "Asia/Shanghai",
}

_MONTH_NAME = r"(?P<month>[a-z]{3,9})\.?"
_DAY_NUMBER = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATES = (
    r"(?P<year>\d{4}) ?[-/.年] ?(?P<month>\d\d?) ?[-/.月] ?(?P<day>\d\d?)(?!\d)(?: ?[日号])?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=\D|$|\d{6}(?!\d))",
    r"(?P<year>\d{4})-?w(?P<week>\d\d)-?(?P<day>\d)(?!\d)",
    r"(?P<first>\d\d?) ?[-/.] ?(?P<second>\d\d?) ?[-/.] ?(?P<year>\d{4})(?!\d)",
    rf"{_WEEKDAY}{_DAY_NUMBER}[-/. ]*{_MONTH_NAME}[-/, ]*(?P<year>\d{{4}})(?!\d)",
    rf"{_WEEKDAY}{_MONTH_NAME}[-/ ]*{_DAY_NUMBER}[-/, ]+(?P<year>\d{{4}})(?!\d)",
    rf"(?P<year>\d{{4}})[-/. ]{_MONTH_NAME}[-/ ]?{_DAY_NUMBER}(?!\d)",
)
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_CLOCKS = (
    r"(?P<hour>\d\d?) ?[时時点](?: ?(?P<minute>\d\d?) ?分?(?: ?(?P<second>\d\d?) ?秒)?)?",
    rf"(?P<hour>\d\d?)(?: ?: ?(?P<minute>\d\d?)(?: ?: ?(?P<second>\d\d?){_FRACTION})?)?"
    r"(?!\d)(?: ?(?P<half>[ap])\.?m\b\.?)?",
    rf"(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?(?!\d)",
)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + _MICROSECOND * micros).astimezone(zone)


# The instants that the permitted years cover in any zone.
MIN_MICROS = to_micros(datetime(MIN_YEAR, 1, 1, tzinfo=UTC) - _DAY)
MAX_MICROS = to_micros(datetime(MAX_YEAR, 12, 31, tzinfo=UTC) + 2 * _DAY)


class _PackagedZone(ZoneInfo):
    """A zone from the tzdata package. ZoneInfo(name) would prefer the machine's own files."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A zone read from a file refuses to be copied or pickled, and so would its datetimes.
        return parse_zone, (self.key,)

    def __repr__(self) -> str:
        return f"ZoneInfo({self.key!r})"


def parse_zone(name: str) -> tzinfo:
    """An IANA zone in any letter case, or a fixed offset. `GMT+8` is east of UTC."""
    if not isinstance(name, str):
        raise DefinitionError(f"A time zone is a name such as 'Asia/Shanghai', not {name!r}.")
    return _parse_zone(name)


def zone_name(tz: str | tzinfo) -> str:
    """The canonical name of a zone, which `parse_zone` reads back."""
    if isinstance(tz, tzinfo):
        # zoneinfo keeps the name in `key`, and pytz in `zone`.
        name = getattr(tz, "key", None) or getattr(tz, "zone", None)
        if name is None and (offset := tz.utcoffset(None)) is not None:
            name = str(timezone(offset))
        if name is None:
            raise DefinitionError(f"{tz!r} has no IANA name. Give one, such as 'Asia/Shanghai'.")
        tz = name
    return str(parse_zone(tz))


def parse_time(value: str | date | datetime, zone: tzinfo = UTC) -> datetime:
    """An aware time. One with no offset is in `zone`, and a date alone is that day's start."""
    if isinstance(value, datetime) and value.utcoffset() is not None:
        if not MIN_MICROS <= to_micros(value) <= MAX_MICROS:
            raise _year_error(value)
        return value
    day, clock, own_zone = _split(value)
    return at_wall_time(day, clock or time.min, own_zone or zone)


def parse_end(value: str | date | datetime, zone: tzinfo = UTC) -> datetime:
    """As `parse_time`, but a date alone is the last microsecond of that day."""
    if not isinstance(value, datetime):
        day, clock, _ = _split(value)
        if clock is None:
            return from_micros(to_micros(at_wall_time(day + _DAY, time.min, zone)) - 1, zone)
    return parse_time(value, zone)


def parse_date(value: str | date) -> date:
    """A day. Midnight may follow it, as spreadsheets write, but no other time."""
    day, clock, _ = _split(value)
    if clock not in (None, time.min):
        raise DefinitionError(f"{str(value)!r} has a time of day. Give the date alone: {day}.")
    return day


def parse_time_of_day(value: str | time) -> time:
    """A wall-clock time such as `11:11:11`, `9:05` or `9:05 pm`."""
    if isinstance(value, time):
        clock, rest = value, value.tzinfo is not None
    else:
        clock, tail = _read_clock(_clean(value, "time of day"), value)
        rest = bool(tail)
    if rest:
        raise DefinitionError(
            f"{str(value)!r} is not a time of day. Write it like 11:11:11 or 9:05 pm, with no zone."
        )
    return clock


def at_wall_time(day: date, time: time, zone: tzinfo) -> datetime:
    """When a zone's clocks show that time: first if they do so twice; if never, the gap's end."""
    moment = datetime.combine(day, time, zone)
    if moment.fold:
        moment = moment.replace(fold=0)
    return clock_change(moment) if offset_change(moment) > timedelta() else moment


def offset_change(wall: datetime) -> timedelta:
    """How far the clocks jump over a wall time: forward in a gap, back if it repeats, or zero."""
    return wall.replace(fold=0) - _EPOCH - (wall.replace(fold=1) - _EPOCH)


def clock_change(wall: datetime) -> datetime:
    """The instant at which the clocks change, given a wall time that they skip or repeat."""
    low, high = sorted(to_micros(wall.replace(fold=fold)) // 10**6 for fold in (0, 1))

    def at(second: int) -> datetime:
        return (_EPOCH + _SECOND * second).astimezone(wall.tzinfo)

    before = at(low).utcoffset()
    return at(low + bisect_left(range(low, high), True, key=lambda s: at(s).utcoffset() != before))


@lru_cache(maxsize=1024)
def _parse_zone(name: str) -> tzinfo:
    text = _clean(name, "time zone")
    if text in ("utc", "z"):
        return UTC
    if match := _OFFSET.fullmatch(text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        if offset > timedelta(hours=18):
            raise DefinitionError(f"The time zone {name!r} is more than 18 hours from UTC.")
        return timezone(-offset if match[1] == "-" else offset)
    names = _zone_names()
    text = text.replace(" ", "_")
    if text in names:
        return _load_zone(names[text])
    place = text.rpartition("/")[2]
    if place in _MEANT_ZONES:
        raise DefinitionError(
            f"{name!r} is ambiguous or not an IANA time zone. Write {_MEANT_ZONES[place]}."
        )
    places = {key.rpartition("/")[2]: full for key, full in names.items() if "/" in key}
    close = get_close_matches(place, places, n=1, cutoff=0.8)
    hint = f" Did you mean {places[close[0]]!r}?" if close else nearest(text, names.values())
    raise DefinitionError(
        f"Unknown time zone {name!r}.{hint} "
        "Give an IANA name such as 'Asia/Shanghai', or an offset such as 'UTC+05:30'."
    )


@cache
def _zone_names() -> dict[str, str]:
    from importlib.resources import files

    # In reverse, so that of two zones named for one city, suggestions give the first.
    names = sorted(files("tzdata").joinpath("zones").read_text("ascii").split(), reverse=True)
    return {name.lower(): name for name in names}


@cache
def _load_zone(key: str) -> tzinfo:
    from importlib.resources import files

    with files("tzdata").joinpath(f"zoneinfo/{key}").open("rb") as file:
        return _PackagedZone.from_file(file, key=key)


def _clean(value: object, what: str) -> str:
    """Lower-case text with single spaces, and plain forms of full-width digits and dashes."""
    if not isinstance(value, str):
        raise DefinitionError(f"A {what} can't be of type {type(value).__name__}; give a string.")
    if len(value) > MAX_TIME_CHARS:
        raise DefinitionError(
            f"A {what} has at most {MAX_TIME_CHARS} characters; {value[:30]!r}... "
            f"has {len(value):,}."
        )
    text = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", value))
    return " ".join(text.replace("\ufeff", "").lower().split())


def _split(value: str | date) -> tuple[date, time | None, tzinfo | None]:
    """The day, and the time of day and zone if they are given."""
    clock = zone = None
    if isinstance(value, datetime):
        day, clock = value.date(), value.time()
    elif isinstance(value, date):
        day = value
    else:
        day, rest = _read_date(_clean(value, "date"), value)
        if rest:
            clock, rest = _read_clock(re.sub(r"^,? ?(t|at|_)? ?", "", rest), value)
        if rest:
            try:
                # Java writes "+08:00[Asia/Shanghai]", in which the offset settles the instant.
                zone = parse_zone(re.sub(r"(?<=.)\[[^\[]*\]$", "", rest).strip(" []").upper())
            except DefinitionError as error:
                raise DefinitionError(f"Can't read the end of {value!r}. {error}") from None
    if not MIN_YEAR <= day.year <= MAX_YEAR:
        raise _year_error(value)
    return day, clock, zone


def _read_date(text: str, given: str) -> tuple[date, str]:
    match = _first_match(_DATES, text)
    if match is None:
        raise DefinitionError(
            f"{given!r} is not a date. Write it year first: 2018-10-01 or 2018-10-01 11:11:11."
        )
    parts, rest = match.groupdict(), text[match.end() :]
    year = int(parts["year"])
    if "first" in parts:
        return _only_reading(year, int(parts["first"]), int(parts["second"]), given), rest
    try:
        if "week" in parts:
            return date.fromisocalendar(year, int(parts["week"]), int(parts["day"])), rest
        return date(year, _month_number(parts["month"]), int(parts["day"])), rest
    except ValueError as error:
        raise DefinitionError(f"{given!r} is not a date: {error}.") from None


def _month_number(word: str) -> int:
    for number, name in enumerate(MONTHS, 1):
        if name.lower().startswith(word):
            return number
    if not word.isdecimal():
        raise ValueError(f"no month is called {word!r}")
    return int(word)


def _only_reading(year: int, first: int, second: int, given: str) -> date:
    readings = []
    for month, day in dict.fromkeys([(first, second), (second, first)]):
        with suppress(ValueError):
            readings.append(date(year, month, day))
    if not readings:
        raise DefinitionError(f"{given!r} is not a date, whether day or month comes first.")
    if len(readings) > 1:
        both = " or ".join(f"{day} for {day.day} {MONTHS[day.month - 1]}" for day in readings)
        raise DefinitionError(f"{given!r} is ambiguous. Write {both}.")
    return readings[0]


def _read_clock(text: str, given: str) -> tuple[time, str]:
    match = _first_match(_CLOCKS, text)
    if match is None:
        raise DefinitionError(
            f"Can't read the time of day in {given!r}. Write it like 11:11:11 or 9:05 pm."
        )
    parts = match.groupdict()
    hour, minute, second = (int(parts[unit] or 0) for unit in ("hour", "minute", "second"))
    micros = int((parts.get("fraction") or "").ljust(6, "0")[:6])
    try:
        if half := parts.get("half"):
            if not 1 <= hour <= 12:
                raise ValueError("with am or pm the hour must be in 1..12")
            hour = hour % 12 + 12 * (half == "p")
        return time(hour, minute, second, micros), text[match.end() :]
    except ValueError as error:
        raise DefinitionError(f"{given!r} has no such time of day: {error}.") from None


def _first_match(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    return next(filter(None, (re.match(pattern, text) for pattern in patterns)), None)


def _year_error(value: object) -> DefinitionError:
    return DefinitionError(f"The year of {str(value)!r} must be from {MIN_YEAR} to {MAX_YEAR}.")
