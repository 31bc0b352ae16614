"""Definitions as frozen, JSON-able data: all that a server ever learns about a workflow file.

A spec checks its own fields when it is built or decoded. `graph.check` checks its shape.
"""

import re
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from msgspec import field
from msgspec.structs import force_setattr

from . import values
from .errors import DefinitionError, nearest
from .frozen import Frozen
from .mode_spec import ModeSpec, Placement
from .schedule_spec import CalendarSpec, ScheduleSpec, choose
from .times import zone_name

Period: TypeAlias = Literal["hour", "day", "week", "month"]

MAX_AWAITED = 1000

_PATH = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")


class Key(NamedTuple):
    """What identifies a definition in a namespace. A workflow's app is empty."""

    app: str
    name: str

    @property
    def label(self) -> str:
        """As it is typed in a command."""
        return f"{self.app}/{self.name}" if self.app else self.name

    def __str__(self) -> str:
        return f"{'job' if self.app else 'workflow'} {self.label!r}"


class Options(Frozen, frozen=True):
    """How a job's attempts run."""

    description: str = ""
    params: str = ""
    retries: int = 0
    retry_interval: float = 30.0
    retry_backoff: float = 1.0
    retry_max_interval: float | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        values.check_text("description", self.description, values.MAX_DESCRIPTION_CHARS)
        values.check_text("params", self.params, values.MAX_PARAMS_BYTES, in_bytes=True)
        values.check_count("retries", self.retries, 0)
        interval = values.to_seconds("retry_interval", self.retry_interval, zero=True)
        force_setattr(self, "retry_interval", interval)
        for option in ("retry_max_interval", "timeout"):
            if (duration := getattr(self, option)) is not None:
                force_setattr(self, option, values.to_seconds(option, duration))
        if type(self.retry_backoff) not in (int, float) or not 1 <= self.retry_backoff <= 1000:
            raise DefinitionError(
                "retry_backoff is the factor by which each wait grows, from 1 to 1,000, "
                f"not {self.retry_backoff!r}. Try retry_backoff=2."
            )
        force_setattr(self, "retry_backoff", float(self.retry_backoff))


class JobSpec(Frozen, frozen=True):
    """A job. Workers find it by its name, or by its `module:function` path if it has one."""

    app: str
    name: str
    path: str = ""
    options: Options = Options()
    mode: ModeSpec | None = None
    placement: Placement | None = None

    def __post_init__(self) -> None:
        values.check_name("app", self.app)
        values.check_name("job", self.name)
        if self.path and not (len(self.path) <= 1024 and _PATH.fullmatch(self.path)):
            raise DefinitionError(
                f"{self.path[:200]!r} is not a function's path. Write 'package.module:function', "
                "or name a decorated job with @app.job(name=...)."
            )
        if self.path and self.mode and self.mode.opening == "split":
            raise DefinitionError(
                "A job that splits needs handlers beside it, so it can't be named by a path. "
                "Define it with @app.job in its own code base, and use app.remote(name) here."
            )

    @property
    def key(self) -> Key:
        return Key(self.app, self.name)

    def check_complete(self) -> None:
        """Refuse a distributed job that lacks a function it can't do without."""
        needed = {"map_reduce": "map", "cluster": "read"}.get(self.mode.kind) if self.mode else None
        if self.mode and needed and needed not in self.mode.hooks:
            raise DefinitionError(
                f"The {self.key} needs a function decorated with @{self.name}.{needed}."
            )
        if self.mode and self.mode.reduce_on_failure and not self.mode.closing:
            raise DefinitionError(
                f"The {self.key} sets reduce_on_failure but has no @{self.name}.reduce."
            )


class NodeSpec(Frozen, frozen=True):
    """A job's place in a workflow, with the options that it has only there."""

    name: str
    app: str
    job: str
    parents: tuple[str, ...] = ()
    overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        values.check_name("node", self.name)
        values.check_name("app", self.app)
        values.check_name("job", self.job)
        if self.overrides:
            check_option_names(self.overrides, Options.__struct_fields__)
            checked = Options(**self.overrides)
            plain = {option: getattr(checked, option) for option in sorted(self.overrides)}
            force_setattr(self, "overrides", plain)

    @property
    def key(self) -> Key:
        return Key(self.app, self.job)


class Policy(Frozen, frozen=True):
    """When the runs of a workflow or a lone job start."""

    concurrency: int | None = 1
    input: str = "{}"
    schedule: ScheduleSpec | None = None
    enabled: bool = True
    depends_on_past: bool = False
    #: The definitions, as (app, name), whose success in one period starts a run.
    after: tuple[tuple[str, str], ...] = ()
    per: Period = "day"
    on_event: tuple[str, ...] = ()
    #: The zone of a definition that has no schedule to give it one.
    tz: str | None = None

    def __post_init__(self) -> None:
        if self.concurrency is not None:
            values.check_count("concurrency (None for no bound)", self.concurrency, 1)
        if self.input != "{}":
            force_setattr(self, "input", values.encode_input(values.decode(self.input)))
        for option in ("enabled", "depends_on_past"):
            values.check_flag(option, getattr(self, option))
        if self.tz is not None:
            force_setattr(self, "tz", zone_name(self.tz))
        if self.schedule and self.tz:
            raise DefinitionError("Give tz= to the schedule, which sets the zone of the runs.")
        if self.after or self.on_event or self.per != "day":
            self._check_events()

    def _check_events(self) -> None:
        force_setattr(self, "per", choose("per", self.per, get_args(Period)))
        if self.per != "day" and not self.after:
            raise DefinitionError("per= is the period for after=; add after=[...] or remove it.")
        if self.after and self.schedule:
            raise DefinitionError(
                "after= and schedule= would each start runs on their own. Keep one of them."
            )
        if max(len(self.after), len(self.on_event)) > MAX_AWAITED:
            raise DefinitionError(f"after= and on_event= take at most {MAX_AWAITED:,} names each.")
        for app, name in self.after:
            values.check_name("app", app or name)
            values.check_name("after=", name)
        for name in self.on_event:
            values.check_name("event", name)


class Spec(Frozen, frozen=True):
    """A workflow, or a job as a graph of one node.

    A workflow is published without `jobs`. The server fills them in from the published jobs, and
    the result is the version that a run keeps.
    """

    name: str
    nodes: tuple[NodeSpec, ...]
    app: str = ""
    description: str = ""
    jobs: tuple[JobSpec, ...] = ()
    policy: Policy = Policy()

    def __post_init__(self) -> None:
        values.check_name("job" if self.app else "workflow", self.name)
        values.check_text("description", self.description, values.MAX_DESCRIPTION_CHARS)
        if self.key in self.policy.after:
            raise DefinitionError(f"The {self.key} can't come after itself; try depends_on_past.")

    @property
    def key(self) -> Key:
        return Key(self.app, self.name)


class Source(Frozen, frozen=True):
    """What one file defines, or why it failed to load."""

    path: str
    specs: tuple[Spec, ...] = ()
    calendars: tuple[CalendarSpec, ...] = ()
    error: str | None = None


def check_option_names(given: dict[str, Any], known: tuple[str, ...]) -> None:
    for option in given:
        if option not in known:
            hint = nearest(option, known) or f" The options are {', '.join(known)}."
            raise DefinitionError(f"Unknown option {option!r}.{hint}")
