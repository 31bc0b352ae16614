"""The calls on nodes, pools and the operation record."""

from headrace.dag_dsl import values

from .blocking import Blocking, blocking
from .transport import Transport
from .wire import resources as wire


class NodeCalls(Transport):
    async def rerun_node(self, run_id: str, node: str) -> wire.Run:
        """Run a node again, with its descendants."""
        return await self._on_node(run_id, node, "rerun")

    async def succeed_node(self, run_id: str, node: str, result: object = None) -> wire.Run:
        """Mark a node as succeeded, with a result for the nodes after it."""
        values.encode_result(result)  # The encoder alone would turn NaN into null.
        return await self._on_node(run_id, node, "succeed", wire.Marking(result))

    async def skip_node(self, run_id: str, node: str) -> wire.Run:
        return await self._on_node(run_id, node, "skip")

    async def kill_node(self, run_id: str, node: str) -> wire.Run:
        """Fail a node now, with no retry."""
        return await self._on_node(run_id, node, "kill")

    async def hold_node(self, run_id: str, node: str) -> wire.Run:
        return await self._on_node(run_id, node, "hold")

    async def release_node(self, run_id: str, node: str) -> wire.Run:
        return await self._on_node(run_id, node, "release")

    async def approve(self, run_id: str, node: str, note: str | None = None) -> wire.Run:
        return await self._on_node(run_id, node, "approve", wire.Decision(note))

    async def reject(self, run_id: str, node: str, note: str | None = None) -> wire.Run:
        return await self._on_node(run_id, node, "reject", wire.Decision(note))

    async def log(
        self,
        run_id: str,
        node: str,
        *,
        attempt: int | None = None,
        subtask: int | None = None,
        cursor: str | None = None,
        wait: float = 0,
    ) -> wire.Log:
        """The next lines of a node's log. With none yet, wait that long for some."""
        asked = {"attempt": attempt, "subtask": subtask, "cursor": cursor, "wait": wait}
        return await self._json(wire.Log, "GET", "runs", run_id, "nodes", node, "log", **asked)

    async def limits(self) -> list[wire.Limit]:
        """The pools, and the caps of apps."""
        return (await self._json(wire.Page[wire.Limit], "GET", "pools")).items

    async def set_limit(
        self, name: str, size: int | None, *, of_app: bool = False
    ) -> list[wire.Limit]:
        """Set the size of a pool or the cap of an app, or with None remove it."""
        path = ("apps", name, "limit") if of_app else ("pools", name)
        method, body = ("DELETE", None) if size is None else ("PUT", wire.Size(size))
        return (await self._json(wire.Page[wire.Limit], method, *path, body=body)).items

    async def operations(
        self,
        *,
        type: str | None = None,
        target: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> wire.Page[wire.Operation]:
        """Who changed what, newest first."""
        asked = {"type": type, "target": target, "limit": limit, "cursor": cursor}
        return await self._json(wire.Page[wire.Operation], "GET", "operations", **asked)

    async def _on_node(self, run_id: str, node: str, verb: str, body: object = None) -> wire.Run:
        return await self._json(wire.Run, "POST", "runs", run_id, "nodes", node, verb, body=body)


class BlockingNodeCalls(Blocking):
    rerun_node = blocking(NodeCalls.rerun_node)
    succeed_node = blocking(NodeCalls.succeed_node)
    skip_node = blocking(NodeCalls.skip_node)
    kill_node = blocking(NodeCalls.kill_node)
    hold_node = blocking(NodeCalls.hold_node)
    release_node = blocking(NodeCalls.release_node)
    approve = blocking(NodeCalls.approve)
    reject = blocking(NodeCalls.reject)
    log = blocking(NodeCalls.log)
    limits = blocking(NodeCalls.limits)
    set_limit = blocking(NodeCalls.set_limit)
    operations = blocking(NodeCalls.operations)
