"""Decides which of the ticks that passed in downtime still get a run. Its cost is bounded."""

from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from headrace.dag_dsl.schedules import Schedule

MAX_CATCH_UP = 1000


class Missed(NamedTuple):
    #: The first and the last of the ticks that get no run.
    dropped: tuple[int, int] | None
    kept: tuple[int, ...]


@lru_cache(maxsize=4096)  # After a restart, many definitions ask the same question.
def split(schedule: Schedule, first: int, until: int, keep: int) -> Missed:
    """Keep the latest `keep` of the ticks from `first` to `until`."""
    opening = (first, *islice(schedule.ticks(first, until), keep))
    if len(opening) <= keep:
        return Missed(None, opening)
    kept: list[int] = []
    last = schedule.last_tick(first, until) or first
    while len(kept) < keep:
        kept.append(last)
        last = schedule.last_tick(first, last - 1) or first
    return Missed((first, last), tuple(reversed(kept)))
