"""Renders templates, and holds what all of them can use."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

from headrace.dag_dsl.spec import Key

from ..diagram.content import duration
from ..http.routing import Call
from .navigation import NAVIGATION
from .visit import Visit

if TYPE_CHECKING:
    from jinja2 import Environment

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

#: Macros are compiled once and shared, so they can't take the visit from a template's context.
_visit: ContextVar[Visit] = ContextVar("visit")


def render(call: Call, template: str, /, **context: Any) -> web.Response:
    identity = None if call.route.role == "open" else call.identity
    return respond(Visit(call.request, identity), template, context)


def respond(visit: Visit, template: str, context: dict[str, Any]) -> web.Response:
    _visit.set(visit)
    html = _environment().get_template(template).render(context, visit=visit)
    body = html.encode(errors="backslashreplace")
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=HEADERS)


@cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        duration=duration,
        span=_span,
        zoned=_zoned,
        json=_json,
        number="{:,}".format,
        label=lambda of: key_of(of).label,
        definition_path=_definition_path,
    )
    shared: dict[str, Any] = environment.globals
    shared |= {name: _of_visit(name) for name in ("url", "api", "here", "asked", "may")}
    shared["navigation"] = NAVIGATION.items()
    shared["ui"] = environment.get_template("macros.html").module
    return environment


def key_of(of: Any) -> Key:
    """The workflow or job that a definition is, or that a run or a backfill is of."""
    return Key(of.app or "", getattr(of, "name", None) or of.workflow or of.job)


def _definition_path(of: Any) -> tuple[str, ...]:
    key = key_of(of)
    return ("jobs", *key) if key.app else ("workflows", key.name)


def _of_visit(method: str) -> Callable[..., Any]:
    return lambda *args, **options: getattr(_visit.get(), method)(*args, **options)


def _span(seconds: float) -> str:
    """A length of time that someone has chosen, in the largest unit that it is a multiple of."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    unit, size = next((each for each in units if seconds and seconds % each[1] == 0), ("second", 1))
    return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"


def _zoned(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S} {when.tzinfo}"


def _json(value: object, indent: int = 0) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
