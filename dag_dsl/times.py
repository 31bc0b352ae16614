"""Zones, dates and times as people type them, and the engine's unit of time."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + _MICROSECOND * micros).astimezone(zone)


@lru_cache(maxsize=1024)
def parse_zone(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


def parse_time(value: str | datetime, zone: tzinfo = UTC) -> datetime:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)
