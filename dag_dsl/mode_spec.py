"""How a job is spread over workers, and which workers it may use, as frozen data."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, get_args

from msgspec.structs import force_setattr

from . import values
from .errors import DefinitionError
from .frozen import Frozen
from .schedule_spec import choose

Kind: TypeAlias = Literal["broadcast", "shard", "map_reduce", "cluster"]
Route: TypeAlias = Literal["random", "round_robin", "sticky", "least_load", "hash"]
Dispatch: TypeAlias = Literal["push", "pull"]
Strategy: TypeAlias = Literal["round_robin", "load"]
Shards: TypeAlias = tuple[tuple[int, str], ...]

MAX_SHARDS = 10_000
MAX_SHARD_BYTES = 1000
MAX_CONCURRENCY = 10_000

#: The decorators that each kind of job has.
HOOKS: dict[str, tuple[str, ...]] = {
    "broadcast": ("before", "after"),
    "shard": ("reduce",),
    "map_reduce": ("map", "reduce"),
    "cluster": ("split", "before", "read", "process", "write", "after", "reduce"),
}


class ModeSpec(Frozen, frozen=True):
    kind: Kind
    #: The decorators that the job has used.
    hooks: tuple[str, ...] = ()
    shards: Shards = ()
    subtask_concurrency: int = 5
    subtask_retries: int = 0
    subtask_retry_interval: float = 0.0
    subtask_timeout: float | None = None
    failover: bool = False
    reduce_on_failure: bool = False
    master_works: bool = True
    dispatch: Dispatch = "push"
    strategy: Strategy = "round_robin"
    #: Subtasks a second.
    dispatch_rate: float | None = None
    batch_size: int = 5
    queue_size: int = 10
    #: None is 1,000 under pull, and otherwise no limit.
    global_concurrency: int | None = None
    #: Records a second on each worker.
    record_rate: float | None = None
    max_skips: int = 0

    def __post_init__(self) -> None:
        for option in ("subtask_concurrency", "batch_size"):
            values.check_count(option, getattr(self, option), 1, MAX_CONCURRENCY)
        for option in ("subtask_retries", "queue_size", "max_skips"):
            values.check_count(option, getattr(self, option), 0)
        if self.global_concurrency is not None:
            values.check_count("global_concurrency", self.global_concurrency, 1)
        for option in ("failover", "reduce_on_failure", "master_works"):
            values.check_flag(option, getattr(self, option))
        for option, choices in (("dispatch", Dispatch), ("strategy", Strategy)):
            force_setattr(self, option, choose(option, getattr(self, option), get_args(choices)))
        for option in ("dispatch_rate", "record_rate"):
            force_setattr(self, option, parse_rate(option, getattr(self, option)))
        interval = values.to_seconds(
            "subtask_retry_interval", self.subtask_retry_interval, zero=True
        )
        force_setattr(self, "subtask_retry_interval", interval)
        if self.subtask_timeout is not None:
            timeout = values.to_seconds("subtask_timeout", self.subtask_timeout)
            force_setattr(self, "subtask_timeout", timeout)
        if self.kind == "shard":
            _check_shards(self.shards)

    @property
    def opening(self) -> str:
        """The step that one worker runs before the subtasks, if there is one."""
        if self.kind in ("map_reduce", "cluster"):
            return "split"
        return "before" if "before" in self.hooks else ""

    @property
    def closing(self) -> str:
        """The step that gives the job its result, if there is one."""
        step = "after" if self.kind == "broadcast" else "reduce"
        return step if step in self.hooks else ""


class Placement(Frozen, frozen=True):
    """Which of an app's workers run a job."""

    route: Route = "random"
    #: For the route "hash": the key of the run's input whose value is hashed.
    key: str | None = None
    workers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    fallback: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "route", choose("route", self.route, get_args(Route)))
        force_setattr(self, "workers", parse_words("worker", self.workers))
        force_setattr(self, "labels", parse_words("label", self.labels))
        values.check_flag("fallback", self.fallback)
        if self.key is not None:
            values.check_name("input key's", self.key)
            if self.route != "hash":
                raise DefinitionError('key= applies only to route="hash".')
        if self.fallback and not (self.workers or self.labels):
            raise DefinitionError("fallback= applies only with workers= or labels=.")


def parse_words(what: str, given: object) -> tuple[str, ...]:
    """Names from a list, from text with commas, or as "key=value" from a dict."""
    if isinstance(given, Mapping):
        given = [f"{key}={value}" for key, value in given.items()]
    elif isinstance(given, str):
        given = [word.strip() for word in given.split(",") if word.strip()]
    if not isinstance(given, list | tuple | set | frozenset) or len(given) > 1000:
        raise DefinitionError(f"Give a list of at most 1,000 {what} names, not {given!r:.100}.")
    return tuple(sorted({values.check_name(what, word) for word in given}))


def parse_rate(option: str, given: object) -> float | None:
    """A number each second, from a number or from text such as "100/s" or "600/min"."""
    if given is None:
        return None
    form = r"\s*(\d+\.?\d*|\.\d+)\s*(?:(?:/|per)\s*(?:s|sec|second|(m|min|minute)))?\s*"
    if isinstance(given, str) and (match := re.fullmatch(form, given.lower())):
        given = float(match[1]) / (60 if match[2] else 1)
    if isinstance(given, bool) or not isinstance(given, int | float) or not 1e-6 <= given <= 1e9:
        raise DefinitionError(
            f'{option} must be a positive number each second, or like "600/min", '
            f"not {given!r:.100}."
        )
    return float(given)


def parse_shards(given: object) -> Shards:
    """Shards from a list of values, or from "0=a,1=b" with commas or line ends."""
    if isinstance(given, str):
        values.check_text("The list of shards", given, MAX_SHARDS * MAX_SHARD_BYTES)
        entries = filter(None, map(str.strip, re.split("[,，\r\n]", given.lstrip("\ufeff"))))
        shards = sorted(map(_shard, entries))
    elif (
        isinstance(given, Sequence)
        and not isinstance(given, bytes | bytearray)
        and all(type(v) is int or isinstance(v, str) for v in given[: MAX_SHARDS + 1])
    ):
        shards = [(index, str(value)) for index, value in enumerate(given[: MAX_SHARDS + 1])]
    else:
        raise DefinitionError(
            f'Shards are a list of strings or like "0=a,1=b", not {given!r:.100}.'
        )
    _check_shards(shards)
    return tuple(shards)


def _shard(entry: str) -> tuple[int, str]:
    match = re.fullmatch(r"(\d{1,9})\s*[=＝]\s*(.*)", entry)
    if not match:
        raise DefinitionError(
            f"The shard {entry[:80]!r} is not INDEX=VALUE, as in 0=north,1=south. "
            "For values that hold commas, pass a list."
        )
    if re.search(r"[\s;；、|]\d+\s*[=＝]", match[2]):
        raise DefinitionError(
            f"{entry[:80]!r} could be one shard or several. "
            "Put commas between shards, or pass a list."
        )
    return int(match[1]), match[2]


def _check_shards(shards: Sequence[tuple[int, str]]) -> None:
    if not 1 <= len(shards) <= MAX_SHARDS:
        raise DefinitionError(
            f"A job has from 1 to {MAX_SHARDS:,} shards; for more, use MapReduce."
        )
    seen = set()
    for index, value in shards:
        values.check_text(f"Shard {index}", value, MAX_SHARD_BYTES, in_bytes=True)
        if index in seen:
            raise DefinitionError(f"The shard index {index} is repeated. Give each shard its own.")
        seen.add(index)
