"""Jobs that cost their worker something: a process, a shell, or many lines of log."""

import time

from headrace.dag_dsl import App, Chain, Context, Job, Workflow

app = App("bench")


def _chain(name: str, job: Job[..., object], size: int) -> Workflow:
    chain: Chain = job.named("first")
    for number in range(size - 2):
        chain = chain >> job.named(f"n{number}")
    return Workflow(name, chain >> job.named("last"))


@app.job
def one() -> int:
    return 1


def hops(size: int) -> list[Workflow]:
    return [
        _chain("thread", one, size),
        _chain("process", app.job(lambda: 1, name="apart", isolation="process"), size),
        _chain("script", app.script("shell", "echo 1"), size),
    ]


def chatter(size: int) -> list[Workflow]:
    @app.job
    def talk(ctx: Context) -> int:
        """Prints at the rate in its params, or else as fast as it can."""
        began, rate = time.monotonic(), float(ctx.params or "inf")
        for number in range(size):
            print(f"row {number:7} was copied to the warehouse")
            if number % 100 == 99 and (ahead := began + number / rate - time.monotonic()) > 0:
                time.sleep(ahead)
        return size

    return [
        Workflow("flood", one >> talk),
        Workflow("steady", one >> talk.named("talk", params="50000")),
        _chain("thread", one, 2),
    ]
