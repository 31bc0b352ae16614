"""Previews a cron expression. It needs no server, so the command line calls it directly."""

from datetime import UTC, datetime
from typing import Any

from headrace.client.wire.resources import FireTimes
from headrace.dag_dsl.schedules import Cron, Schedule
from headrace.dag_dsl.times import parse_time
from headrace.dag_dsl.values import check_count

MAX_COUNT = 1000


def fire_times(
    expr: str, *, count: int | str = 5, after: str | None = None, **options: Any
) -> FireTimes:
    number = int(count) if str(count).isdecimal() and len(str(count)) < 10 else count
    check_count("count", number, 1, MAX_COUNT)
    cron = Schedule.from_spec(Cron(expr, **options).spec, {})
    start = parse_time(after, cron.zone) if after else datetime.now(UTC)
    spec = cron.spec
    return FireTimes(str(spec.expr), str(spec.dialect), spec.tz, cron.upcoming(start, int(number)))
