"""Two jobs in one app hand their results to a job in another."""

from headrace.dag_dsl import App, Context, Workflow

orders, billing = App("orders"), App("billing")


@orders.job
def job_a() -> int:
    return 1


@orders.job(retries=2, retry_interval=5)
async def job_b() -> int:
    return 2


@billing.job
def job_c(ctx: Context) -> int:
    return sum(int(up.data) for up in ctx.upstream)


flow = Workflow("sum", [job_a, job_b] >> job_c)
