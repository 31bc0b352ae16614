"""A release that a person must approve if it is risky, and that always cleans up.

`headrace trigger release` goes straight through. With `--input '{"migrations": 2}'` it waits for
`headrace node approve RUN sign_off`.
"""

from dataclasses import dataclass
from datetime import timedelta

from headrace.dag_dsl import App, Context, Workflow, approval

orders, billing = App("orders"), App("billing")


@dataclass
class Release:
    version: str = "1.0.0"
    migrations: int = 0


@orders.job
def build(ctx: Context) -> str:
    ctx.branch(sign_off if ctx.input["migrations"] else smoke_test)
    return f"orders-{ctx.input['version']}.tar.gz"


sign_off = approval("sign_off", deadline=timedelta(hours=4))


@orders.job
def smoke_test(ctx: Context) -> str:
    return f"tested {ctx.upstream['build'].data}"


@billing.job
def deploy(ctx: Context) -> str:
    return f"deployed {ctx.input['version']} after {ctx.upstream[0].job_name}"


@orders.job(when="all_done")
def clean_up(ctx: Context) -> str:
    return f"cleaned up; deploy: {ctx.upstream['deploy'].state}"


release = Workflow("release", build >> [sign_off, smoke_test] >> deploy >> clean_up, input=Release)
