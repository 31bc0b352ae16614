"""When a parsed cron expression next fires.

croniter finds the days that plain lists of numbers match. Times of day, years, the `L`, `W` and
`#` forms, and the passage from wall clock to real time are done here.

A wall time is a count of seconds since 1970 on the zone's clocks, as if they never changed.
"""

import threading
from bisect import bisect_left
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from .cron_fields import LAST, Days, MovingDay, Weekdays
from .times import MAX_MICROS, clock_change, offset_change

if TYPE_CHECKING:
    from croniter import croniter

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_DAY = 86400
_LAST_DAY = MAX_MICROS // 10**6 // _DAY
_SATURDAY, _SUNDAY = 6, 0

# A croniter keeps its position, and schedules share them.
_croniter_lock = threading.Lock()


class MonthDays(NamedTuple):
    """Both day fields, for when one has a form that croniter lacks or gets wrong."""

    days: Days
    weekdays: Weekdays
    either: bool


class Dates(NamedTuple):
    """The days on which an expression fires."""

    fields: str  # day, month and weekday, for croniter
    either: bool  # a day need match only one of croniter's day fields
    month_days: MonthDays | None
    years: tuple[int, ...] | None


class Clock(NamedTuple):
    """The times at which an expression fires, in seconds from midnight."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]

    @property
    def first(self) -> int:
        return 3600 * self.hours[0] + 60 * self.minutes[0] + self.seconds[0]

    @property
    def last(self) -> int:
        return 3600 * self.hours[-1] + 60 * self.minutes[-1] + self.seconds[-1]

    @property
    def size(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def first_from(self, time: int) -> int | None:
        for hour in self.hours[bisect_left(self.hours, time // 3600) :]:
            for minute in self.minutes[bisect_left(self.minutes, time // 60 - 60 * hour) :]:
                start = 3600 * hour + 60 * minute
                if (at := bisect_left(self.seconds, time - start)) < len(self.seconds):
                    return start + self.seconds[at]
        return None


class Pattern(NamedTuple):
    clock: Clock
    dates: Dates
    fixed_time: bool  # neither the minute nor the hour starts with *

    def next_after(self, second: int, zone: tzinfo) -> int | None:
        """The first fire time after a Unix time, by the rule of Debian's cron.

        A fixed time fires once: at the end of a gap that holds it, or the first time that it
        comes round. A wildcard fires at each real instant whose wall clock matches.
        """
        now = (_EPOCH + _SECOND * second).astimezone(zone)
        offset = _offset(now)
        wall = self.next_wall(second + offset)
        if isinstance(zone, timezone):
            return None if wall is None else wall - offset
        if repeated := -offset_change(now) // _SECOND:
            change = _unix(clock_change(now))
            if now.fold and self.fixed_time:
                wall = self.next_wall(change + offset + repeated - 1)
            elif not (now.fold or self.fixed_time) and (wall is None or wall - offset >= change):
                wall = self.next_wall(change + offset - repeated - 1)
        while wall is not None:
            shown = (_EPOCH + _SECOND * wall).replace(tzinfo=zone)
            jump = offset_change(shown) // _SECOND
            if jump <= 0:
                first_pass = wall - _offset(shown)
                return first_pass if first_pass > second else first_pass - jump
            gap_end = clock_change(shown)
            if self.fixed_time:
                return _unix(gap_end)
            wall = self.next_wall(_unix(gap_end) + _offset(gap_end) - 1)
        return None

    def next_wall(self, wall: int) -> int | None:
        """The first matching wall time after `wall`."""
        today, second = divmod(wall + 1, _DAY)
        later_today = self.clock.first_from(second)
        day = _first_day(self.dates, today + (later_today is None))
        if day is None:
            return None
        return day * _DAY + (later_today if day == today and later_today else self.clock.first)


@lru_cache(maxsize=1024)
def has_a_day(dates: Dates) -> bool:
    # Every layout of a year turns up within 28 years.
    return _first_day(dates._replace(years=dates.years or tuple(range(1972, 2000))), 0) is not None


@lru_cache(maxsize=4096)  # Schedules that differ only in their times of day share the answer.
def _first_day(dates: Dates, day: int) -> int | None:
    """The first matching day from `day`, both counted from 1970."""
    from croniter import CroniterBadDateError

    matcher = _croniter(dates.fields, dates.either)
    while day <= _LAST_DAY:
        try:
            with _croniter_lock:
                day = int(matcher.get_next(float, start_time=day * _DAY - 1)) // _DAY
        except CroniterBadDateError:
            return None
        wait = _days_to_wait(dates, _EPOCH.date() + timedelta(days=day))
        if wait is None:
            return None
        if wait == 0:
            return day
        day += wait
    return None


@lru_cache(maxsize=4096)
def _croniter(dates: str, either: bool) -> "croniter":
    from croniter import croniter

    # Given no start time, it would read the clock.
    return croniter(f"0 0 0 {dates}", 0, day_or=either, second_at_beginning=True)


def _days_to_wait(dates: Dates, day: date) -> int | None:
    """Zero if the year and the month's days allow `day`; else how many can be passed over."""
    if dates.years is not None:
        index = bisect_left(dates.years, day.year)
        if index == len(dates.years):
            return None
        if dates.years[index] > day.year:
            return (date(dates.years[index], 1, 1) - day).days
    if dates.month_days is None:
        return 0
    from_monday, length = monthrange(day.year, day.month)
    matches = _matching_days(dates.month_days, (from_monday + 1) % 7, length)
    return next((match for match in matches if match >= day.day), length + 1) - day.day


@lru_cache(maxsize=4096)
def _matching_days(rule: MonthDays, first_weekday: int, length: int) -> tuple[int, ...]:
    """The days that match in a month of that length, which starts on that weekday."""
    days = rule.days.plain | {_place(form, first_weekday, length) for form in rule.days.moving}
    plain, nth = rule.weekdays
    matches = []
    for day in range(1, length + 1):
        weekday = (first_weekday + day - 1) % 7
        by_weekday = (
            weekday in plain
            or (weekday, (day + 6) // 7) in nth
            or ((weekday, LAST) in nth and day + 7 > length)
        )
        if (day in days or by_weekday) if rule.either else (day in days and by_weekday):
            matches.append(day)
    return tuple(matches)


def _place(form: MovingDay, first_weekday: int, length: int) -> int | None:
    day = form.day if form.day > 0 else length + form.day
    weekday = (first_weekday + day - 1) % 7
    if form.overhang and day == length + 1 and weekday == _SATURDAY:
        return length
    if not 1 <= day <= length:
        return None
    # The nearest working day never lies in another month.
    if form.workday and weekday == _SATURDAY:
        return day - 1 if day > 1 else day + 2
    if form.workday and weekday == _SUNDAY:
        return day + 1 if day < length else day - 2
    return day


def _unix(moment: datetime) -> int:
    return (moment - _EPOCH) // _SECOND


def _offset(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // _SECOND
