"""The states of a definition's nodes in its latest runs."""

from contextlib import suppress

from headrace.client.wire.grid import Grid, GridRow
from headrace.client.wire.resources import RunSummary
from headrace.dag_dsl.errors import NotFoundError
from headrace.dag_dsl.spec import Key
from headrace.engine.driver import Driver
from headrace.engine.records import NodeRecord
from headrace.engine.states import CANCELLED, PENDING, SKIPPED

from .common import parse_cursor
from .runs import Runs

RUNS = 20
NODES = 40


async def grid(driver: Driver, key: Key, cursor: str | None = None) -> Grid:
    """The rows are the nodes of the current version, in order of name."""
    steps, start = driver.engine.catalog.find(key).plan.steps, parse_cursor(cursor) or 0
    names = [step.name for step in steps[start : start + NODES]]
    runs = (await Runs(driver).page(key=key, limit=RUNS)).items[::-1]
    columns = [await _states(driver, run, names) for run in runs]
    rows = [GridRow(name, [column.get(name) for column in columns]) for name in names]
    return Grid(runs, rows, str(start + NODES) if start + NODES < len(steps) else None)


async def _states(driver: Driver, run: RunSummary, names: list[str]) -> dict[str, str]:
    plan, positions = await driver.plan(run.version), {}
    for name in names:
        with suppress(NotFoundError):
            positions[plan.position(name)] = name
    if not positions:
        return {}
    span = "position", min(positions), max(positions) + 1
    rows = await driver.store.select(NodeRecord.table, int(run.id), between=span)
    nodes = (NodeRecord(*row) for row in rows)
    reached = {node.position: node.state for node in nodes if node.state != PENDING}
    unreached = PENDING if not run.ended_at else SKIPPED if run.state == SKIPPED else CANCELLED
    return {name: reached.get(position, unreached) for position, name in positions.items()}
