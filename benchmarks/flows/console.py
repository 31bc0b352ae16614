"""Workflows for the console to show."""

from datetime import UTC, datetime, timedelta

from headrace.dag_dsl import App, Context, Cron, Workflow, approval

app = App("bench")


@app.job
async def add(ctx: Context) -> int:
    return int(ctx.params or sum(up.value for up in ctx.upstream))


def gated_fan(size: int) -> Workflow:
    """It waits for approval, so that pages can be opened on a run before it gets going."""
    middle = [add.named(f"n{i}") for i in range(size)]
    first = approval("go") >> add.named("first", params="1")
    return Workflow("fan", first >> middle >> add.named("last"), concurrency=None)


def catalog(runs: int) -> list[object]:
    """A scheduled job for every ten runs. None is due for months."""
    month = (datetime.now(UTC) + timedelta(days=180)).month
    jobs = [
        app.job("time:time", name=f"job-{n}", schedule=Cron(f"{n % 60} {n // 60 % 24} 1 {month} *"))
        for n in range(1 + runs // 10)
    ]
    return [gated_fan(1), jobs]
