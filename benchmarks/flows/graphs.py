"""The peers' shapes. As there, each node adds up its parents' results and returns a string."""

import functools
import json
import operator
import os
from pathlib import Path
from typing import Any

from headrace.dag_dsl import App, Context, Job, Workflow, group

app = App("bench")


@app.job
async def add(ctx: Context) -> str:
    return str(int(ctx.params or 0) + sum(int(up.data) for up in ctx.upstream))


@app.job
def add_in_thread(ctx: Context) -> str:
    return str(int(ctx.params or 0) + sum(int(up.data) for up in ctx.upstream))


def diamond(_: int) -> Workflow:
    terms = [add.named("a", params="1"), add.named("b", params="2")]
    return Workflow("sum", terms >> add.named("last"), concurrency=None)


def chain(size: int, job: Job[..., Any] = add) -> Workflow:
    names = [*(f"n{i}" for i in range(1, size)), "last"]
    nodes = [job.named(name, params="1") for name in names]
    return Workflow("chain", functools.reduce(operator.rshift, nodes))


def fan(size: int, job: Job[..., Any] = add) -> Workflow:
    middle = [job.named(f"n{i}") for i in range(size)]
    return Workflow("fan", job.named("first", params="1") >> middle >> job.named("last"))


def chain_in_threads(size: int) -> Workflow:
    return chain(size, add_in_thread)


def fan_in_threads(size: int) -> Workflow:
    return fan(size, add_in_thread)


def montage(_: int) -> Workflow:
    graph = json.loads(Path(os.environ["BENCH_DATA"]).read_bytes())
    nodes = {name: add.named(name, params="1") for name in graph}
    links = [
        group(*map(nodes.__getitem__, parents)) >> nodes[name]
        for name, parents in graph.items()
        if parents
    ]
    return Workflow("montage", *links)
