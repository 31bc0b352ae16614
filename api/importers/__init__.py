"""Pure functions from another scheduler's text to an export of ours, with notes on the losses."""

from collections.abc import Collection

from headrace.client.wire.importing import FORMATS, MAX_TEXT_CHARS
from headrace.dag_dsl import values
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.schedule_spec import choose
from headrace.dag_dsl.times import zone_name

from . import crontab, schedulerx
from .conversion import Conversion

__all__ = ["Conversion", "convert"]


def convert(
    text: str,
    *,
    format: str | None = None,
    tz: str | None = None,
    app: str | None = None,
    calendars: Collection[str] = (),
) -> Conversion:
    """`calendars` names those that exist already, since an export holds no days."""
    values.check_text("The text to import", text, MAX_TEXT_CHARS)
    text = text.lstrip("\ufeff")
    if format:
        words = tuple(name.replace("-", "_") for name in FORMATS)
        format = choose("format", format, words).replace("_", "-")
    elif text.lstrip().startswith(("{", "[")):
        format = "schedulerx"
    else:
        format = crontab.tell_form(text)
    into = Conversion(format, zone_name(tz) if tz else None, calendars)
    if format != "schedulerx":
        crontab.read(text, values.check_name("app", app or "cron"), into)
    elif app:
        raise DefinitionError("A SchedulerX export names its own apps. Leave the app out.")
    else:
        schedulerx.read(text, into)
    into.finish()
    return into
