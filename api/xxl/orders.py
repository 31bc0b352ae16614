"""Turns what a worker would be sent into the arguments of `/run`."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.client.wire import protocol as wire
from headrace.dag_dsl import placeholders, values
from headrace.dag_dsl.context import Context, Parent, RunInfo
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.runner_spec import XxlSpec
from headrace.dag_dsl.subtasks import ShardInfo, decode_item

#: Java executors take requests of up to 5 MiB, and pyxxl of up to 1 MiB.
MAX_PARAMS_BYTES = 128 * 1024


class Order(NamedTuple):
    handler: str
    params: str
    shard: ShardInfo
    #: In seconds.
    timeout: float | None


class Orders:
    """Those of one start, or of the subtasks of one parcel."""

    def __init__(self, items: Iterable[wire.Item]) -> None:
        self._parents: list[Parent] = []
        self._lines: list[str] = []
        self._first = 0
        for item in items:
            match item:
                case wire.Run():
                    self._run = RunInfo(*(getattr(item, name) for name in RunInfo._fields))
                case wire.Upstream():
                    self._parents += item.parents
                case wire.Start():
                    self._call: wire.Call = item
                    self._attempt = item.attempt
                case wire.Open():
                    self._call = item
                case wire.Items():
                    self._lines += item.items.split("\n")
                case wire.Parcel():
                    self._first, self._attempt = item.start, item.attempt
        self._parents += self._call.parents
        if self._call.extras and self._call.extras.input:
            self._run = self._run._replace(input=self._call.extras.input)

    def of(self, subtask: int | None) -> Order:
        """Raises a HeadraceError if no executor could ever run it."""
        call, extras = self._call, self._call.extras
        assert extras and isinstance(extras.runner, XxlSpec)
        context = Context(self._run, call.node, self._attempt, call.params, self._parents)
        timeout = extras.timeout
        if isinstance(call, wire.Open) and subtask is not None:
            index, value = decode_item(self._lines[subtask - self._first]) or (subtask, "")
            context.subtask, context.shard = subtask, ShardInfo(index, value, call.total)
            timeout = call.mode.subtask_timeout
        shard = context.shard or ShardInfo(0, "", 1)
        params = _expand(call.params, context) if call.params else shard.value
        values.check_text("The expanded params", params, MAX_PARAMS_BYTES, in_bytes=True)
        return Order(extras.runner.handler, params, shard, timeout)


def _expand(params: str, context: Context) -> str:
    """Expanding a secret here would read the server's own environment."""
    for part in placeholders.parse(params):
        if isinstance(part, placeholders.Placeholder) and part.name == "secret":
            raise DefinitionError(
                f"An XXL-JOB executor can't be given the secret {part.detail}: only a Headrace "
                "worker resolves secrets. Have the handler read it from its own environment."
            )
    return placeholders.expand(params, context)
