"""The `alerts=` option of jobs and workflows."""

from collections.abc import Sequence
from datetime import time
from typing import Any

from .alert_spec import BY_DEFAULT, NO_WORKER_GRACE, AlertSpec, Occasion
from .values import Duration


class Alerts:
    """Whom to tell of what: `Alerts(to="ops", failures=3, deadline="06:00")`.

    `to` names contacts and groups, and defaults to the app's contacts. `warn_after` warns of
    something that is still running, and lets it run on. `deadline` is a time of day by which
    a run must have succeeded.
    """

    def __init__(
        self,
        to: str | Sequence[str] = (),
        *,
        on: Occasion | Sequence[Occasion] = BY_DEFAULT,
        failures: int = 1,
        warn_after: Duration | None = None,
        no_worker_after: Duration = NO_WORKER_GRACE,
        deadline: str | time | None = None,
    ) -> None:
        given: tuple[Any, ...] = to, on, failures, warn_after, no_worker_after, deadline
        self.spec = AlertSpec(*given)
