"""Builds the OpenAPI 3.1 document from the routes and the wire types."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from headrace.client.wire.resources import Problem
from headrace.engine.states import RUN_STATES

from ..diagram import FORMATS
from .routing import MAX_LIMIT, MAX_WAIT, PREFIX, Route

_TEXT = {"type": "string"}
_PARAMETERS: dict[str, tuple[dict[str, Any], str]] = {
    "namespace": ({**_TEXT, "default": "default"}, "The namespace."),
    "wait": (
        {"type": "number", "minimum": 0, "maximum": MAX_WAIT},
        "Hold the answer until the end, for at most this many seconds.",
    ),
    "limit": (
        {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": 100},
        "How many items a page holds at most.",
    ),
    "cursor": (_TEXT, "The `next` of the page before."),
    "state": ({"enum": list(RUN_STATES)}, "Only those in this state."),
    "format": ({"enum": list(FORMATS)}, "The diagram's format."),
    "Idempotency-Key": (_TEXT, "A key that this definition has seen gives the run it gave then."),
    "workflow": (_TEXT, "A workflow's name."),
    "app": (_TEXT, "An app's name."),
    "job": (_TEXT, "A job's name."),
    "name": (_TEXT, "The name."),
    "node": (_TEXT, "A node's name."),
    "backfill": (_TEXT, "Only the runs of the backfill with this id."),
    "expr": (_TEXT, "A cron expression."),
    "tz": (_TEXT, "A time zone; UTC by default."),
    "dialect": ({"enum": ["quartz", "unix", "spring"]}, "By default, told from the expression."),
    "after": (_TEXT, "Show the times after this one; by default, after now."),
    "count": ({"type": "integer", "minimum": 1, "maximum": 1000, "default": 5}, "How many."),
    "search": (_TEXT, "Only subtasks whose keyword, or else whose item, holds this text."),
    "number": ({"type": "integer", "minimum": 0}, "A subtask's number."),
    "attempt": ({"type": "integer", "minimum": 0}, "Only this attempt."),
    "subtask": ({"type": "integer", "minimum": 0}, "Only this subtask."),
    "type": (_TEXT, "Only operations of this type, such as run.cancel."),
    "target": (_TEXT, "Only operations on this, such as workflows/NAME or runs/ID."),
    "id": (_TEXT, "The id."),
}


def document(routes: Sequence[Route]) -> dict[str, Any]:
    used = [kind for route in routes for kind in (route.answer, route.body)]
    kinds = list({kind: None for kind in (Problem, *used) if kind and not isinstance(kind, tuple)})
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    by_kind = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, by_kind)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any, media: str = "application/json") -> dict[str, Any]:
        if isinstance(kind, tuple):
            return {other: {} for other in kind}
        return {media: {"schema": schemas[kind]}}

    parameters = [_parameter(route, name, "path") for name in re.findall(r"{(\w+)}", route.path)]
    for name in (*route.takes, "namespace"):
        parameters.append(_parameter(route, name, "query" if name.islower() else "header"))
    collection = re.split(r"\W", route.path.removeprefix(f"{PREFIX}/"))[0]
    operation = {
        "operationId": f"{collection}.{route.handler.__name__}",
        "tags": [collection],
        "summary": route.handler.__doc__ or "",
        "parameters": parameters,
        "responses": {
            str(route.status): {"description": "Success", "content": content(route.answer)},
            "default": {
                "description": "An error",
                "content": content(Problem, "application/problem+json"),
            },
        },
    }
    if route.body:
        operation["requestBody"] = {"content": content(route.body)}
    return operation


def _parameter(route: Route, name: str, where: str) -> dict[str, Any]:
    schema, description = (route.describes or {}).get(name) or _PARAMETERS[name]
    return {
        "name": name,
        "in": where,
        "required": where == "path",
        "schema": schema,
        "description": description,
    }
