"""Cron expressions: the dialects, the day forms, clock changes and refusals."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from croniter import croniter

from headrace.dag_dsl.schedules import Cron, Schedule
from headrace.dag_dsl.times import parse_zone

VECTORS = Path(__file__).resolve().parents[2] / "shared" / "cron" / "vectors.jsonl"
MINUTE = timedelta(minutes=1)


def ticks(schedule, after, count):
    moment = datetime.fromisoformat(after) if isinstance(after, str) else after
    found = []
    while len(found) < count and (moment := schedule.next_after(moment)):
        found.append(moment)
    return found


def days(expr, count, dialect=None, after="2025-01-01T00:00Z"):
    return " ".join(f"{tick:%m-%d}" for tick in ticks(Cron(expr, dialect=dialect), after, count))


@pytest.mark.skipif(not VECTORS.exists(), reason="the shared cron vectors are absent")
def test_every_vector_passes():
    cases = [json.loads(line) for line in VECTORS.read_text("utf-8").splitlines()]
    assert cases
    for case in cases:
        if case.get("invalid"):
            with pytest.raises(ValueError, match="Bad cron expression"):
                Cron(case["expr"], dialect=case["dialect"])
            continue
        cron = Cron(case["expr"], dialect=case["dialect"], tz=case["zone"])
        assert [tick.isoformat() for tick in ticks(cron, case["after"], 5)] == case["next"], case
        if case["next"]:
            assert Cron(case["expr"], tz=case["zone"]) == cron


@pytest.mark.parametrize(
    ("expr", "dialect", "weekday"),
    [
        ("0 9 * * 4", None, "Thu"),
        ("0 0 9 ? * 4", None, "Wed"),
        ("0 0 9 * * 4", "spring", "Thu"),
        ("0 0 9 ? * 4", "spring", "Thu"),
        ("0 0 9 * * 7", "spring", "Sun"),
        ("0 0 9 * * 0", None, "Sun"),
        ("0 9 * * 7", None, "Sun"),
        ("0 0 9 ? * 7", None, "Sat"),
        ("@weekly", "spring", "Sun"),
    ],
)
def test_weekday_numbers_follow_the_dialect(expr, dialect, weekday):
    coming = ticks(Cron(expr, dialect=dialect), "2025-01-01T00:00Z", 3)
    assert [f"{tick:%a}" for tick in coming] == [weekday] * 3


@pytest.mark.parametrize(
    ("expr", "dialect"),
    [
        ("0 2 * * *", "unix"),
        ("@Daily", "unix"),
        ("0 0 2 * * ?", "quartz"),
        ("0 0 2 ? * 2 2030", "quartz"),
        ("0 0 2 * * *", "spring"),
        ("0 0 2 * * mon-fri", "spring"),
        ("0 0 2 * * 1-7", "spring"),
        ("0 0 2 * * FRI#2", "spring"),
    ],
)
def test_the_dialect_is_told_from_the_expression(expr, dialect):
    assert Cron(expr).spec.dialect == dialect


@pytest.mark.parametrize(
    ("weekday", "quartz", "spring"),
    [
        ("4", "Wednesday", "Thursday"),
        ("2-3", "Monday, Tuesday", "Tuesday, Wednesday"),
        ("6L", "the last Friday", "the last Saturday"),
        ("2#1,2#3", "the first Monday, the third Monday", "the first Tuesday, the third Tuesday"),
        ("*/4", "Sunday, Thursday", "Monday, Friday"),
    ],
)
def test_a_weekday_with_two_readings_is_refused_with_both(weekday, quartz, spring):
    with pytest.raises(ValueError, match=f"{quartz} in Quartz, but {spring} in Spring"):
        Cron(f"0 0 9 * * {weekday}")


def test_case_and_spacing_do_not_matter():
    assert Cron(" 0\t0  9 ? jan fril\r\n", dialect="Quartz").spec == Cron("0 0 9 ? JAN FRIL").spec


@pytest.mark.parametrize(
    ("expr", "dialect", "expected"),
    [
        ("0 0 9 L-3 * ?", None, "01-28 02-25 03-28"),
        ("0 0 9 L-3W 5-6,9 ?", None, "05-28 06-27 09-26"),
        ("0 0 9 L-30W 2-5 ?", None, "03-03 05-01"),
        ("0 0 9 LW 5,8 ?", None, "05-30 08-29"),
        ("0 0 9 1W 2,6 ?", None, "02-03 06-02"),
        ("0 0 9 ? * 6#5", None, "01-31 05-30 08-29"),
        ("0 0 9 30-3/2 * ?", None, "01-01 01-03 01-30 02-01"),
        ("0 0 9 ? * FRI-TUE/2", None, "01-03 01-05 01-07 01-10"),
        ("0 0 9 1 JAN/5 ?", None, "01-01 06-01 11-01"),
        ("0 9 L * 0#1", None, "01-05 01-31 02-02"),
        ("0 0 9 13 * FRI", None, "06-13 02-13"),
        ("0 0 9 L * FRI", None, "01-31 02-28 10-31"),
        ("0 0 9 1,15W,L 2 *", None, "02-01 02-14 02-28"),
        ("0 0 9 ? * 1#1,5L", "spring", "01-06 01-31 02-03"),
        ("0 0 9 ? * ?", "spring", "01-01 01-02"),
        ("0 0 9 * * SAT-SUN", None, "01-04 01-05 01-11"),
        ("0 0 9 * * SUN-MON", None, "01-05 01-06 01-12"),
        ("0 0 9 * * 7-1", "spring", "01-05 01-06 01-12"),
    ],
)
def test_day_forms(expr, dialect, expected):
    assert days(expr, len(expected.split()), dialect) == expected


def test_31w_takes_a_friday_the_30th_only_in_quartz():
    assert days("0 0 9 31W * ?", 1, after="2027-04-01T00:00Z") == "04-30"
    assert days("0 0 9 31W * ?", 1, "spring", after="2027-04-01T00:00Z") == "05-31"


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("", "five fields.*This has 0"),
        ("@reboot", "restarts"),
        ("@dialy", "Did you mean '@daily'"),
        ("@every 5m", "FixedRate"),
        ("0 9 * * monday", "Did you mean 'MON'"),
        ("0 9 1, 15 * *", "no spaces"),
        ("0 0 12 * * ？", "U\\+FF1F"),
        ("0 12 * * ?", "Unix cron has no \\?"),
        ("0 22-2 * * *", "22-23,0-2"),
        ("0 0 22-2 * * *", "only Quartz"),
        ("0 0 2 * * * *", "exactly one"),
        ("0 0/90 * * * ?", "at most 59"),
        ("0 0 9 1W,15W * ?", "can't be part of a list"),
        ("0 9 15W * *", "Use Quartz"),
        ("0 0 9 L-31 * ?", "L-30 is the limit"),
        ("0 0 9 ? * 6#6", "1 to 5"),
        ("0 0 9 1 1 ? 1969", "year must be from 1970"),
        ("0," * 600 + "0 * * * *", "the limit is 1,000"),
        (5, "must be a string"),
    ],
)
def test_bad_expressions_are_refused_with_the_cause(expr, message):
    with pytest.raises(ValueError, match=message):
        Cron(expr)


@pytest.mark.parametrize(
    "expr",
    [
        "0 0 30 2 *",
        "0 0 0 30 2 ?",
        "0 0 0 31 4,6 *",
        "0 0 0 29 2 ? 2025",
        "0 0 0 L-29 2 ?",
        "0 0 0 1 * MON#2",
        "0 0 0 15W * SUN",
    ],
)
def test_an_expression_that_can_never_fire_is_refused(expr):
    with pytest.raises(ValueError, match="can never fire"):
        Cron(expr)


def test_explicit_quartz_with_no_day_has_no_ticks_and_cannot_be_published():
    cron = Cron("0 0 0 30 2 ?", dialect="quartz")
    assert ticks(cron, "2025-01-01T00:00Z", 1) == []
    with pytest.raises(ValueError, match="can never fire"):
        Schedule.from_spec(cron.spec, {})


def test_a_wildcard_that_falls_only_in_gaps_is_refused():
    with pytest.raises(ValueError, match="can never fire"):
        Cron("0 */5 2 ? 3 SUN#2", tz="America/New_York", start="2020-01-01")


def test_a_rare_day_is_found_across_a_century_that_skips_its_leap_year():
    coming = ticks(Cron("0 0 0 29 2 MON"), "2070-01-01T00:00Z", 2)
    assert [tick.year for tick in coming] == [2072, 2112]


def test_plain_unix_expressions_agree_with_croniter_reading_them_as_typed():
    rng = random.Random(1)

    def field(low, high):
        first, last = sorted(rng.sample(range(low, high + 1), 2))
        return rng.choice(["*", first, f"{first},{last}", f"{first}-{last}", f"{first}-{last}/2"])

    for _ in range(300):
        expr = f"{field(0, 59)} {field(0, 23)} {field(1, 28)} {field(1, 12)} {field(1, 6)}"
        after = datetime.fromtimestamp(rng.randrange(2 * 10**9), UTC)
        oracle = croniter(expr, after)
        assert ticks(Cron(expr), after, 3) == [oracle.get_next(datetime) for _ in range(3)], expr


CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10T07:00Z"),
    ("America/New_York", "2024-11-03T06:00Z"),
    ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
    ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("America/Sao_Paulo", "2017-10-15T03:00Z"),
    ("America/Sao_Paulo", "2018-02-18T02:00Z"),
    ("America/St_Johns", "2010-11-07T02:31Z"),
    ("Antarctica/Troll", "2024-10-27T01:00Z"),
    ("Europe/Dublin", "2024-10-27T01:00Z"),
]


def walk_the_clock(instants, zone, minutes, hours, fixed_time):
    """Cron as a daemon runs it: wake each minute and look at the wall clock."""
    latest = instants[0].astimezone(zone).replace(tzinfo=None)
    for instant in instants[1:]:
        wall = instant.astimezone(zone).replace(tzinfo=None)
        due = [wall]
        if fixed_time:
            due = [latest + MINUTE * n for n in range(1, (wall - latest) // MINUTE + 1)]
            latest = max(latest, wall)
        if any(time.minute in minutes and time.hour in hours for time in due):
            yield instant


@pytest.mark.parametrize(("tz", "change"), CLOCK_CHANGES)
def test_ticks_around_a_clock_change_match_a_minute_by_minute_walk(tz, change):
    rng = random.Random(change)
    zone, change = parse_zone(tz), datetime.fromisoformat(change)
    assert change.astimezone(zone).utcoffset() != (change - MINUTE).astimezone(zone).utcoffset()
    instants = [change + MINUTE * n for n in range(-200, 1800)]
    for _ in range(25):
        minute, minutes = rng.choice(
            [("*/20", {0, 20, 40}), ("0", {0}), ("15,45", {15, 45}), ("0-59", range(60))]
        )
        one = rng.choice([23, 0, 1, 2, 3])
        hour, hours = rng.choice([("*", range(24)), (str(one), {one}), ("0-2", {0, 1, 2})])
        fired = list(walk_the_clock(instants, zone, minutes, hours, "*" not in minute + hour))
        cron = Cron(f"{minute} {hour} * * *", tz=tz)
        for after in instants[:400:10]:
            expected = next(instant for instant in fired if instant > after)
            assert cron.next_after(after).astimezone(UTC) == expected, (cron, after)


@pytest.mark.parametrize(("tz", "change"), CLOCK_CHANGES)
@pytest.mark.parametrize("expr", ["* * * * * ?", "* 0-59 0-23 * * ?", "30 1 * * *", "@hourly"])
def test_the_next_tick_is_strictly_later_in_either_pass_of_a_repeated_hour(expr, tz, change):
    cron = Cron(expr, tz=tz)
    for seconds in [*range(-7200, 7201, 450), -1, -1e-6, 1e-6]:
        instant = datetime.fromisoformat(change) + timedelta(seconds=seconds)
        assert cron.next_after(instant.astimezone(cron.zone)).astimezone(UTC) > instant
