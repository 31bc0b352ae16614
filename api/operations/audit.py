"""The operation record: who changed what, stored in the same commit as the change."""

from collections import Counter
from contextvars import ContextVar

import msgspec

from headrace.client.wire import resources as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.times import from_micros
from headrace.engine.core import Engine
from headrace.engine.driver import Driver
from headrace.engine.model import Run
from headrace.engine.records import OperationRecord

from .common import newest

#: Who is asking. The HTTP layer sets it for each request.
actor: ContextVar[str] = ContextVar("actor", default="server")

_MAX_SIDE_BYTES = 256 * 1024
#: More than a person asks for. A row for each of a program's triggers would slow them, and
#: push every other change out of the record.
TRIGGERS_A_MINUTE = 10
_MINUTE = 60_000_000


def record(
    engine: Engine,
    kind: str,
    target: str,
    before: object = None,
    after: object = None,
    *,
    by: str | None = None,
) -> None:
    """`kind` is like "run.cancel", and `target` like "runs/ID" or what `target_of` gives."""
    journal = engine.journal
    what = by or actor.get(), kind, values.printable(target, 600), journal.now
    journal.save(OperationRecord(journal.new_id(), *what, _side(before), _side(after)))


class Triggers:
    """Records the first triggers in each minute that one actor gives one definition."""

    def __init__(self) -> None:
        self._until = 0
        self._counts = Counter[tuple[str, int]]()

    def record(self, engine: Engine, run: Run) -> None:
        if run.plan.one_way:
            return
        if not self._until - _MINUTE <= engine.journal.now < self._until:
            self._until = engine.journal.now + _MINUTE
            self._counts.clear()
        key = actor.get(), run.definition
        self._counts[key] += 1
        if (count := self._counts[key]) <= TRIGGERS_A_MINUTE:
            last = {"last_recorded_this_minute": True} if count == TRIGGERS_A_MINUTE else {}
            after = {"run": str(run.id), **last}
            record(engine, "definition.run", target_of(*run.of.key), None, after)


def target_of(app: str, name: str) -> str:
    return f"jobs/{app}/{name}" if app else f"workflows/{name}"


async def page(
    driver: Driver, *, kind: str | None, target: str | None, cursor: str | None, limit: int
) -> wire.Page[wire.Operation]:
    """Operations, newest first."""
    kind, target = kind and kind.strip().lower(), target and target.strip()
    kind, target = (text and values.printable(text, 600) for text in (kind or None, target or None))
    return await newest(
        driver, OperationRecord, _view, None, cursor, limit, kind=kind, target=target
    )


def _side(state: object) -> str | None:
    if state is None:
        return None
    encoded = msgspec.json.encode(state)
    if len(encoded) > _MAX_SIDE_BYTES:
        encoded = msgspec.json.encode({"left_out": f"{len(encoded):,} bytes"})
    return encoded.decode()


def _view(stored: OperationRecord, _: Engine) -> wire.Operation:
    sides = (values.decode(side or "null") for side in (stored.before, stored.after))
    return wire.Operation(
        str(stored.id), from_micros(stored.at), stored.actor, stored.kind, stored.target, *sides
    )
