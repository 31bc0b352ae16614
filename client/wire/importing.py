"""The documents with which another scheduler's definitions are brought over."""

from msgspec import Struct

from .definitions import Applied

FORMATS = ("schedulerx", "crontab", "system-crontab")
MAX_TEXT_CHARS = 16_000_000


class Foreign(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A SchedulerX export or a crontab."""

    text: str
    #: schedulerx, crontab or system-crontab. By default it is told from the text.
    format: str | None = None
    #: The zone of the old scheduler, for schedules that name none.
    tz: str | None = None
    #: The app of a crontab's jobs; by default "cron".
    app: str | None = None
    replace: bool = False
    dry_run: bool = False


class Imported(Applied, kw_only=True):
    """Its `warnings` name all that did not carry over."""

    format: str
    #: The entries that were not imported at all.
    left_out: list[str]
