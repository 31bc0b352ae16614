"""The fan, and a copy of it that alerts on every run and watches every node."""

from typing import Any

from headrace.dag_dsl import Alerts, App, Context, Workflow

app = App("bench")


@app.job
async def add(ctx: Context) -> str:
    return str(int(ctx.params or 0) + sum(int(up.data) for up in ctx.upstream))


def _fan(name: str, size: int, **options: Any) -> Workflow:
    middle = [add.named(f"n{i}", **options) for i in range(size)]
    return Workflow(name, add.named("first", params="1") >> middle >> add.named("last"), **options)


def fans(size: int) -> list[Workflow]:
    alerts = Alerts("dead", on=("success", "failure", "no_worker"), warn_after=60)
    return [_fan("fan", size), _fan("alerting", size, alerts=alerts)]
