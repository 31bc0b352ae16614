"""A nightly load of the day before, a report that follows it, and a job that an event starts.

The load starts disabled: `headrace enable nightly` lets it fire, and
`headrace backfill nightly --start 2018-10-01 --end 2018-10-07` runs it for past days.
"""

from datetime import timedelta

from headrace.dag_dsl import App, Calendar, Context, Cron, Workflow

orders = App("orders")

holidays = Calendar("holidays", ["2030-01-01", "2030-05-01", "2030-10-01"])


@orders.job(retries=3, retry_interval=timedelta(minutes=5))
def extract(ctx: Context) -> str:
    return f"orders-{ctx.data_time:%Y-%m-%d}.csv"


@orders.job
def load(ctx: Context) -> str:
    return f"loaded {ctx.upstream['extract'].data}"


@orders.job(on_event="file.arrived")
def import_file(ctx: Context) -> str:
    return f"imported {ctx.input['path']}"


two_at_night = Cron("0 0 2 * * ?", tz="Asia/Shanghai", offset=-timedelta(days=1), avoid=holidays)
nightly = Workflow("nightly", extract >> load, schedule=two_at_night, enabled=False)


@orders.job(after=nightly, per="day")
def report(ctx: Context) -> str:
    return f"report for {ctx.data_time:%A %d %B %Y}"
