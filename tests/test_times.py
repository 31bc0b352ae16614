"""Zones, dates and times as people type them."""

import copy
import os
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest

from headrace.dag_dsl.times import (
    at_wall_time,
    from_micros,
    parse_date,
    parse_end,
    parse_time,
    parse_time_of_day,
    parse_zone,
    to_micros,
    zone_name,
)

SHANGHAI = parse_zone("Asia/Shanghai")
NEW_YORK = parse_zone("America/New_York")


@pytest.mark.parametrize(
    ("typed", "name", "hours"),
    [
        (" asia/SHANGHAI ", "Asia/Shanghai", 8),
        ("America/New York", "America/New_York", -5),
        ("GMT+8", "UTC+08:00", 8),
        ("utc -3", "UTC-03:00", -3),
        ("UTC+05:30", "UTC+05:30", 5.5),
        ("+0545", "UTC+05:45", 5.75),
        ("\u221203:30", "UTC-03:30", -3.5),
        ("Etc/GMT+8", "Etc/GMT+8", -8),
        ("Z", "UTC", 0),
        ("GMT+0", "UTC", 0),
        (UTC, "UTC", 0),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo", 9),
        (timezone(timedelta(hours=8), "CST"), "UTC+08:00", 8),
    ],
)
def test_zones_have_one_name_that_reads_back(typed, name, hours):
    assert zone_name(typed) == zone_name(name) == name
    assert datetime(2025, 1, 1, tzinfo=parse_zone(name)).utcoffset() == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CST", "Asia/Shanghai or America/Chicago"),
        ("Asia/Beijing", "Write Asia/Shanghai"),
        ("Asia/Shangai", "Did you mean 'Asia/Shanghai'"),
        ("berlin", "Did you mean 'Europe/Berlin'"),
        ("localtime", "Unknown time zone"),
        ("../zones", "Unknown time zone"),
        ("", "Unknown time zone"),
        ("GMT+25", "18 hours"),
        ("x" * 101, "at most 100"),
        (8, "a name such as"),
    ],
)
def test_bad_zones_are_refused_with_the_fix(name, message):
    with pytest.raises(ValueError, match=message):
        parse_zone(name)


def test_neither_the_machines_zone_nor_its_zone_files_count(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_bytes(files("tzdata").joinpath("zoneinfo/UTC").read_bytes())
    code = (
        "from headrace.dag_dsl.times import *\n"
        "print(parse_time('2025-1-1'), parse_time('2025-1-1', parse_zone('Asia/Tokyo')))"
    )
    env = os.environ | {"TZ": "America/Chicago", "PYTHONTZPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed == "2025-01-01 00:00:00+00:00 2025-01-01 00:00:00+09:00\n"


def test_times_in_a_zone_can_be_copied_and_pickled():
    moment = parse_time("2025-01-01", SHANGHAI)
    assert pickle.loads(pickle.dumps(moment)).tzinfo is copy.deepcopy(moment).tzinfo is SHANGHAI


@pytest.mark.parametrize(
    "typed",
    [
        "2018-10-1", "2018/10/01", "2018.10.1", "2018年10月1日", "20181001", "２０１８－１０－０１",
        "\ufeff 2018 - 10 - 01 \r\n", "1 Oct 2018", "October 1st, 2018", "01-OCT-2018",
        "2018-Oct-01", "Monday, 1 October 2018", "2018-W40-1", "2018-10-01 00:00:00",
        date(2018, 10, 1),
    ],
)  # fmt: skip
def test_dates_as_typed(typed):
    assert parse_date(typed) == date(2018, 10, 1)
    assert parse_time(typed, SHANGHAI).isoformat() == "2018-10-01T00:00:00+08:00"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("2023-7-13 9:05", "09:05:00+08:00"),
        ("2023-07-13T09:05:01Z", "09:05:01+00:00"),
        ("2023-07-13t09:05:01.5z", "09:05:01.500000+00:00"),
        ("2023-07-13T09:05:01,123456789-05:00", "09:05:01.123456-05:00"),
        ("2023-07-13 09:05:01 +0530", "09:05:01+05:30"),
        ("20230713T090501Z", "09:05:01+00:00"),
        ("20230713090501", "09:05:01+08:00"),
        ("2023年7月13日 9时5分1秒", "09:05:01+08:00"),
        ("Jul 13, 2023 at 9:05 PM", "21:05:00+08:00"),
        ("Thu, 13 Jul 2023 09:05:01 GMT", "09:05:01+00:00"),
        ("2023-07-13 09:05 America/New_York", "09:05:00-04:00"),
        ("2023-07-13T09:05+02:00[Europe/Paris]", "09:05:00+02:00"),
        ("13/07/2023  09:05", "09:05:00+08:00"),
        ("7/13/2023", "00:00:00+08:00"),
        (datetime.fromisoformat("2023-07-13T09:05"), "09:05:00+08:00"),
        (datetime(2023, 7, 13, 9, 5, tzinfo=UTC), "09:05:00+00:00"),
    ],
)
def test_times_as_typed(typed, expected):
    assert parse_time(typed, SHANGHAI).isoformat() == f"2023-07-13T{expected}"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("03/04/2024", "ambiguous.*2024-03-04 for 4 March or 2024-04-03 for 3 April"),
        ("31/31/2024", "not a date"),
        ("24-03-04", "year first"),
        ("2024-03", "year first"),
        ("2024-03-041", "year first"),
        ("1700000000", "year first"),
        ("2023-02-29", "not a date"),
        ("1 Foo 2023", "no month"),
        ("2023-02-01 25:00", "no such time"),
        ("2023-02-01 10:00 CST", "America/Chicago"),
        ("2023-02-01 soon", "time of day"),
        ("9999-12-31", "1900 to 2999"),
        (datetime.max.replace(tzinfo=UTC), "1900 to 2999"),
        (date.min, "1900 to 2999"),
        ("2023-02-01" + " " * 100, "at most 100"),
        (20230201, "give a string"),
    ],
)
def test_bad_times_are_refused_with_the_cause(typed, message):
    with pytest.raises(ValueError, match=message):
        parse_time(typed)


def test_a_date_with_a_time_of_day_is_not_cut_short():
    with pytest.raises(ValueError, match="date alone: 2023-07-13"):
        parse_date("2023-7-13 09:05")


@pytest.mark.parametrize(
    ("typed", "tz", "expected"),
    [
        ("2018-10-07", "GMT+8", "2018-10-07T23:59:59.999999+08:00"),
        (date(2999, 12, 31), "GMT-12", "2999-12-31T23:59:59.999999-12:00"),
        ("2018-10-07 00:00", "GMT+8", "2018-10-07T00:00:00+08:00"),
        ("2018-02-17", "America/Sao_Paulo", "2018-02-17T23:59:59.999999-03:00"),
        ("2017-10-14", "America/Sao_Paulo", "2017-10-14T23:59:59.999999-03:00"),
    ],
)
def test_an_end_with_no_time_of_day_takes_in_the_whole_day(typed, tz, expected):
    assert parse_end(typed, parse_zone(tz)).isoformat() == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("11:11:11", time(11, 11, 11)),
        (" 9:05 ", time(9, 5)),
        ("9:05 pm", time(21, 5)),
        ("12 A.M.", time(0)),
        ("12:30PM", time(12, 30)),
        (time(7), time(7)),
    ],
)
def test_times_of_day_as_typed(typed, expected):
    assert parse_time_of_day(typed) == expected


@pytest.mark.parametrize("typed", ["", "24:00", "13:00 pm", "9:60", "9.30", "9:05+08:00", "905"])
def test_bad_times_of_day_are_refused(typed):
    with pytest.raises(ValueError, match="time of day"):
        parse_time_of_day(typed)


@pytest.mark.parametrize(
    ("tz", "wall", "expected"),
    [
        ("America/New_York", "2024-03-10 02:30:00.5", "2024-03-10T03:00:00-04:00"),
        ("America/New_York", "2024-03-10 02:00:00", "2024-03-10T03:00:00-04:00"),
        ("America/New_York", "2024-11-03 01:30:00", "2024-11-03T01:30:00-04:00"),
        ("Australia/Lord_Howe", "2024-10-06 02:29:59", "2024-10-06T02:30:00+11:00"),
        ("Pacific/Apia", "2011-12-30 12:00:00", "2011-12-31T00:00:00+14:00"),
    ],
)
def test_a_skipped_time_is_the_gaps_end_and_a_repeated_one_its_first_pass(tz, wall, expected):
    zone, naive = parse_zone(tz), datetime.fromisoformat(wall)
    assert at_wall_time(naive.date(), naive.time(), zone).isoformat() == expected
    assert parse_time(wall, zone).isoformat() == expected


def test_micros_tell_the_passes_of_a_repeated_hour_apart():
    first = to_micros(parse_time("2024-11-03 01:30", NEW_YORK))
    second = from_micros(first + 3600 * 10**6, NEW_YORK)
    assert second.isoformat() == "2024-11-03T01:30:00-05:00"
    assert to_micros(second) - first == 3600 * 10**6
