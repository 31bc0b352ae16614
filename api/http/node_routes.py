"""The routes for the nodes of a run."""

from headrace.client.wire import resources as wire

from .routing import Call, Routes

routes = Routes()

_NODE = "/runs/{id}/nodes/{node}"


def _which(call: Call) -> tuple[str, str]:
    return call.path["id"], call.path["node"]


@routes.add("GET", f"{_NODE}/log", answer=wire.Log, takes=("attempt", "subtask", "cursor", "wait"))
async def read_log(call: Call) -> wire.Log:
    """Read a node's log. With `wait`, hold the answer until there are more lines."""
    attempt, subtask = call.count("attempt"), call.count("subtask")
    return await call.namespace.nodes.log(
        *_which(call),
        attempt=attempt,
        subtask=subtask,
        cursor=call.query.get("cursor"),
        wait=call.wait,
    )


@routes.add("POST", f"{_NODE}/rerun", answer=wire.Run)
async def rerun_node(call: Call) -> wire.Run:
    """Run a node again, with its descendants."""
    return await call.namespace.nodes.rerun(*_which(call))


@routes.add("POST", f"{_NODE}/succeed", answer=wire.Run, body=wire.Marking)
async def mark_node_succeeded(call: Call) -> wire.Run:
    """Mark a node as succeeded, with a result for the nodes after it."""
    return await call.namespace.nodes.succeed(*_which(call), (await call.body(wire.Marking)).result)


@routes.add("POST", f"{_NODE}/skip", answer=wire.Run)
async def skip_node(call: Call) -> wire.Run:
    """End a node as skipped."""
    return await call.namespace.nodes.skip(*_which(call))


@routes.add("POST", f"{_NODE}/kill", answer=wire.Run)
async def kill_node(call: Call) -> wire.Run:
    """Fail a node now, with no retry."""
    return await call.namespace.nodes.kill(*_which(call))


@routes.add("POST", f"{_NODE}/hold", answer=wire.Run)
async def hold_node(call: Call) -> wire.Run:
    """Keep a node from starting."""
    return await call.namespace.nodes.hold(*_which(call))


@routes.add("POST", f"{_NODE}/release", answer=wire.Run)
async def release_node(call: Call) -> wire.Run:
    """Let a held node start."""
    return await call.namespace.nodes.hold(*_which(call), held=False)


@routes.add("POST", f"{_NODE}/approve", answer=wire.Run, body=wire.Decision)
async def approve_node(call: Call) -> wire.Run:
    """Approve a node that waits for approval."""
    note = (await call.body(wire.Decision)).note
    return await call.namespace.nodes.decide(*_which(call), approved=True, note=note)


@routes.add("POST", f"{_NODE}/reject", answer=wire.Run, body=wire.Decision)
async def reject_node(call: Call) -> wire.Run:
    """Reject a node that waits for approval, which fails it."""
    note = (await call.body(wire.Decision)).note
    return await call.namespace.nodes.decide(*_which(call), approved=False, note=note)
