"""Workflows and jobs: their lists, the page of each, and their forms."""

from functools import partial
from typing import Any

from aiohttp import web

from headrace.dag_dsl.errors import NotFoundError
from headrace.dag_dsl.spec import Key

from ...http.definition_routes import of_definitions
from ...http.routing import Call
from ...operations.grid import grid
from .. import form_fields
from ..page import Pages
from ..rendering import render
from ..unserved import unserved

pages = Pages()

_FILTERS = "search", "group", "tag", "app"
_TABS = "overview", "grid", "versions", "backfills", "document"
_ROWS = 50
_RECENT = 8
_MAX_FORM_NODES = 200
#: The index of which workflows use a job compiles all of them at its first use.
_MAX_INDEXED = 2000


@pages.at("/workflows", "/jobs", takes=(*_FILTERS, "cursor"))
async def list_definitions(call: Call) -> web.Response:
    jobs = call.route.path == "/jobs"
    asked: dict[str, Any] = {name: call.query.get(name, "").strip() for name in _FILTERS}
    page = await call.namespace.definitions.page(
        jobs=jobs, cursor=call.query.get("cursor"), limit=_ROWS, runs=_RECENT, **asked
    )
    return render(
        call,
        "definitions.html",
        jobs=jobs,
        page=page,
        filtered=any(asked.values()),
        is_node=partial(_is_node, call),
    )


def _is_node(call: Call, app: str | None, name: str) -> bool | None:
    """Whether it is a job in some workflow. None if that would take long to find out."""
    catalog = call.namespace.driver.engine.catalog
    if not app:
        return False
    return bool(catalog.users(Key(app, name))) if len(catalog.by_key) <= _MAX_INDEXED else None


@pages.at(*of_definitions(), takes=("tab", "cursor", "before", "after"))
async def show_definition(call: Call) -> web.Response:
    tab = call.query.get("tab") or _TABS[0]
    if tab not in _TABS:
        raise NotFoundError(f"This page has no such tab. It has {', '.join(_TABS)}.")
    of = await call.namespace.definitions.get(call.key)
    apps = (node.app for node in of.nodes.values())
    return render(
        call,
        "definition.html",
        of=of,
        tab=tab,
        tabs=_TABS,
        unserved=unserved(call.namespace.driver.engine, apps),
        is_node=_is_node(call, of.app, of.name),
        **await _tab(call, tab),
    )


async def _tab(call: Call, tab: str) -> dict[str, Any]:
    namespace, key, cursor = call.namespace, call.key, call.query.get("cursor")
    if tab == "grid":
        return {"page": await grid(namespace.driver, key, cursor)}
    if tab == "backfills":
        return {"page": await namespace.backfills.page(key=key, cursor=cursor, limit=_ROWS)}
    if tab == "document":
        return {"document": (await namespace.editing.document(key)).document}
    if tab == "versions":
        page = await namespace.versions.page(key, cursor=cursor, limit=_ROWS)
        before, after = call.query.get("before"), call.query.get("after")
        comparable = before or (page.items and page.items[0].number > 1)
        difference = await namespace.versions.difference(key, before, after) if comparable else None
        return {"page": page, "difference": difference}
    return {"page": await namespace.runs.page(key=key, limit=_RECENT)}


# A workflow may be named "new".
@pages.at("/workflows/-/new", "/jobs/new", role="administrator")
async def create_definition(call: Call) -> web.Response:
    job = call.route.path.startswith("/jobs")
    return _form(call, job, {"type": "script"} if job else {}, key=None, version=None, file="")


@pages.at(*of_definitions("/edit"), role="administrator")
async def edit_definition(call: Call) -> web.Response:
    key: Key = call.key
    found = await call.namespace.editing.document(key)
    return _form(
        call, bool(key.app), found.document, key=key, version=found.version, file=found.file
    )


def _form(call: Call, job: bool, document: dict[str, Any], **context: Any) -> web.Response:
    sections = form_fields.JOB if job else form_fields.WORKFLOW
    return render(
        call,
        "definition_form.html",
        job=job,
        sections=sections,
        held=form_fields.filled(sections, document),
        defaults=form_fields.DEFAULTS,
        nodes=document.get("nodes", []),
        max_nodes=_MAX_FORM_NODES,
        **context,
    )
