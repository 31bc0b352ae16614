"""The routes for the subtasks of a distributed node."""

from typing import Any

from headrace.client.wire import resources as wire

from .routing import Call, Routes

routes = Routes()

_NODE = "/runs/{id}/nodes/{node}"


@routes.add(
    "GET",
    f"{_NODE}/subtasks",
    answer=wire.Page[wire.Subtask],
    takes=("state", "search", "cursor", "limit"),
)
async def list_subtasks(call: Call) -> wire.Page[wire.Subtask]:
    """List subtasks by number. A long search may give a short page that still has a `next`."""
    filters: dict[str, Any] = {name: call.query.get(name) for name in ("state", "search")}
    return await call.namespace.subtasks.page(
        call.path["id"], call.path["node"], **filters, **call.paging
    )


@routes.add("GET", f"{_NODE}/subtasks/{{number}}", answer=wire.SubtaskDetail)
async def get_subtask(call: Call) -> wire.SubtaskDetail:
    """Show a subtask, with its checkpoint and skipped records if it is a chunk."""
    return await call.namespace.subtasks.get(
        call.path["id"], call.path["node"], call.path["number"]
    )


@routes.add("POST", f"{_NODE}/subtasks/{{number}}/retry", answer=wire.Run)
async def retry_subtask(call: Call) -> wire.Run:
    """Run one failed subtask again."""
    return await call.namespace.subtasks.retry(
        call.path["id"], call.path["node"], call.path["number"]
    )


@routes.add("POST", f"{_NODE}/rate", answer=wire.Run, body=wire.RecordRate)
async def set_record_rate(call: Call) -> wire.Run:
    """Change how many records each worker of a running cluster task may handle."""
    rate = (await call.body(wire.RecordRate)).record_rate
    return await call.namespace.subtasks.set_record_rate(call.path["id"], call.path["node"], rate)
