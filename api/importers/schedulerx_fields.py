"""The objects of a SchedulerX export. Reading one names the fields that have no place here."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from .conversion import Conversion

Object = dict[str, Any]

#: Bookkeeping, and numbers that count only beside a switch that is reported itself.
_IDLE = {
    *("userName", "userId", "creator", "updater", "coordinate", "contentType", "appType"),
    *("currentExecuteStatus", "alarmType", "endEarly", "jobId", "workflowId", "groupId"),
}
#: Values that ask for nothing special.
_NEUTRAL = {"weight": 1, "failRate": 100, "startTime": -1, "startTimeType": 1}


class Fields(Struct, rename="camel"):
    pass


class Timing(Fields):
    time_type: int | None = None
    time_expression: str | int = ""
    calendar: str = ""
    data_offset: int = 0
    timezone: str = ""


class Monitor(Fields):
    timeout: int = 0
    timeout_enable: bool = False
    timeout_kill_enable: bool = False
    fail_enable: bool = False
    fail_limit_times: int = 1
    miss_worker_enable: bool = False
    success_notice: bool = False
    send_channel: str = ""


class Scheduled(Fields):
    name: str
    app_name: str = ""
    description: str = ""
    max_concurrency: int = 1
    status: int = 1
    data_offset: int = 0
    timezone: str = ""
    time_config: Object = {}


class Job(Scheduled):
    job_type: str = ""
    execute_mode: str = "standalone"
    job_handler: str = ""
    class_name: str = ""
    content: str = ""
    parameters: str = ""
    max_attempt: int = 0
    attempt_interval: int = 30
    route_strategy: int = 1
    dependent_strategy: int = 1
    priority: int = 5
    xattrs: str | Object = ""
    clean_mode: str | Object = ""
    monitor_config_info: Object = {}
    contact_info_list: list[Object] = []


class Attributes(Fields):
    executor_block_strategy: int = 0


class Cleaning(Fields):
    clean_mode: str = "NUM_ONLY"
    total_remain: int = 300


class Handler(Fields):
    job_handler: str = ""
    class_name: str = ""


class Request(Fields):
    url: str
    method: str = "GET"
    timeout: int = 0
    resp_key: str = ""
    resp_value: str | int = ""
    cookie: str = ""
    content_type: str = ""


T = TypeVar("T", bound=Fields)


def parse(kind: type[T], given: object, into: Conversion) -> T:
    """`given` is an object, or one as JSON inside a string."""
    if isinstance(given, str):
        given = msgspec.json.decode(given.strip() or "{}")
    fields = {k: v for k, v in msgspec.convert(given, Object).items() if v not in (None, "")}
    for name in sorted(fields.keys() - _IDLE - set(kind.__struct_encode_fields__)):
        if fields[name] and fields[name] != _NEUTRAL.get(name):
            into.note(f"{name[:80]} does not carry over.")
    return msgspec.convert(fields, kind, strict=False)
