"""A chain of XXL-JOB jobs, and the pyxxl executor that runs them."""

import sys
from functools import reduce
from operator import rshift

from headrace.dag_dsl import App, Workflow

app = App("executors")


def chain(size: int) -> Workflow:
    count = app.xxl("count")
    nodes = [
        count.named(f"n{at}", params=f"${{upstream.n{at - 1}}}" if at else "0")
        for at in range(size)
    ]
    return Workflow("chain", reduce(rshift, nodes))


def execute(admin: str, token: str, port: str) -> None:
    from pyxxl import ExecutorConfig, PyxxlRunner
    from pyxxl.ctx import g

    where = {"executor_listen_host": "127.0.0.1", "executor_listen_port": int(port)}
    runner = PyxxlRunner(ExecutorConfig(admin, app.name, token, dotenv_try=False, **where))

    @runner.register
    async def count() -> int:
        return int(g.xxl_run_data.executorParams) + 1

    runner.run_executor()


if __name__ == "__main__":
    execute(*sys.argv[1:])
