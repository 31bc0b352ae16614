"""What to alert on, and whom, as frozen, JSON-able data."""

from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec.structs import force_setattr

from . import values
from .errors import DefinitionError
from .frozen import Frozen
from .mode_spec import parse_words
from .schedule_spec import choose
from .times import parse_time_of_day

Occasion: TypeAlias = Literal["failure", "timeout", "success", "no_worker", "missed"]

BY_DEFAULT: tuple[Occasion, ...] = ("failure", "timeout")
NO_WORKER_GRACE = 60.0


class AlertSpec(Frozen, frozen=True):
    #: Contacts and groups. With none, the default contacts of the apps concerned.
    to: tuple[str, ...] = ()
    on: tuple[Occasion, ...] = BY_DEFAULT
    #: How many failures in a row it takes.
    failures: int = 1
    warn_after: float | None = None
    no_worker_after: float = NO_WORKER_GRACE
    #: A time of day, in the definition's zone.
    deadline: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "to", parse_words("contact", self.to))
        on = {choose("on", word, get_args(Occasion)) for word in parse_words("occasion", self.on)}
        values.check_count("failures", self.failures, 1)
        for option in ("warn_after", "no_worker_after"):
            if (duration := getattr(self, option)) is not None or option != "warn_after":
                force_setattr(self, option, values.to_seconds(option, duration))
        # To tune an alert is to ask for it.
        if self.failures > 1:
            on.add("failure")
        if self.no_worker_after != NO_WORKER_GRACE:
            on.add("no_worker")
        force_setattr(self, "on", tuple(sorted(on)))
        if self.deadline is not None:
            force_setattr(self, "deadline", parse_time_of_day(self.deadline).isoformat())


def read_alerts(given: object) -> AlertSpec:
    """The value of `alerts=`, from an author or from the JSON of a node's overrides."""
    if given is False:
        return AlertSpec(on=())
    if isinstance(given, dict):
        try:
            return msgspec.convert(given, AlertSpec)
        except msgspec.ValidationError as error:
            raise DefinitionError(f"alerts: {error}") from None
    if not isinstance(spec := getattr(given, "spec", given), AlertSpec):
        raise DefinitionError(
            f"alerts takes Alerts(...), or False for none, not {given!r:.100}. "
            'Try alerts=Alerts(to="ops").'
        )
    return spec
