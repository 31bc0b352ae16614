"""The routes for pools, the caps of apps, and the operation record."""

from typing import Literal

from headrace.client.wire import resources as wire

from ..operations import audit
from .routing import Call, Routes

routes = Routes()

_LIMITS = "/pools/{name}", "/apps/{name}/limit"
_Page = wire.Page[wire.Limit]


def _kind(call: Call) -> Literal["pool", "app"]:
    return "app" if call.route.path.endswith("/limit") else "pool"


@routes.add("GET", "/pools", answer=_Page)
async def list_limits(call: Call) -> wire.Page[wire.Limit]:
    """List the pools and the caps of apps."""
    return await call.namespace.limits.page()


@routes.add("PUT", *_LIMITS, answer=_Page, body=wire.Size)
async def set_limit(call: Call) -> wire.Page[wire.Limit]:
    """Set how many nodes may run at once."""
    return await call.namespace.limits.resize(
        _kind(call), call.path["name"], (await call.body(wire.Size)).size
    )


@routes.add("DELETE", *_LIMITS, answer=_Page)
async def remove_limit(call: Call) -> wire.Page[wire.Limit]:
    """Remove a size. An app then has no cap, and a pool has no room."""
    return await call.namespace.limits.resize(_kind(call), call.path["name"], None)


@routes.add(
    "GET",
    "/operations",
    answer=wire.Page[wire.Operation],
    takes=("type", "target", "cursor", "limit"),
)
async def list_operations(call: Call) -> wire.Page[wire.Operation]:
    """List who changed what, newest first."""
    kind, target = call.query.get("type"), call.query.get("target")
    return await audit.page(call.namespace.driver, kind=kind, target=target, **call.paging)
