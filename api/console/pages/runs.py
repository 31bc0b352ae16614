"""The list of runs."""

from aiohttp import web

from headrace.dag_dsl.errors import DefinitionError, NotFoundError
from headrace.dag_dsl.spec import Key
from headrace.dag_dsl.times import parse_time, parse_zone, to_micros
from headrace.engine.states import RUN_STATES

from ...http.routing import Call
from ..page import Pages
from ..rendering import render

pages = Pages()

_FILTERS = ("of", "workflow", "app", "job", "state", "before", "backfill")
_ROWS = 50


@pages.at("/runs", takes=(*_FILTERS, "tz", "cursor"))
async def list_runs(call: Call) -> web.Response:
    asked = {name: call.query.get(name, "").strip() for name in _FILTERS}
    runs, key, page, mistake = call.namespace.runs, _key(call, asked), None, None
    try:
        page = await runs.page(
            key=key,
            state=asked["state"],
            backfill=asked["backfill"],
            cursor=call.query.get("cursor") or _cursor_at(asked["before"], call.query.get("tz")),
            limit=_ROWS,
        )
    except (DefinitionError, NotFoundError) as error:
        mistake = str(error)
    context = {"key": key, "page": page, "mistake": mistake, "filtered": any(asked.values())}
    return render(call, "runs.html", states=RUN_STATES, **context)


def _key(call: Call, asked: dict[str, str]) -> Key | None:
    """Links name a definition as the API does. People type one text, and a name may hold "/"."""
    if not (typed := asked["of"]):
        name = asked["workflow"] or asked["job"]
        return Key(asked["app"], name) if name else None
    readings = [Key("", typed)]
    readings += [Key(typed[:at], typed[at + 1 :]) for at, sign in enumerate(typed) if sign == "/"]
    known = call.namespace.driver.engine.catalog.by_key
    return next((key for key in readings if key in known), readings[-1])


def _cursor_at(before: str, tz: str | None) -> str | None:
    """Ids follow the clock, so a time is a cursor."""
    if not before:
        return None
    return str(max(1, to_micros(parse_time(before, parse_zone(tz or "UTC")))))
