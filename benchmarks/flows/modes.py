"""Distributed jobs."""

from collections.abc import Iterable, Iterator
from typing import Any

from headrace.dag_dsl import App, Context, MapReduce, Result, Workflow

app = App("bench")


def _map_reduce(size: int, handler: Any) -> list[Workflow]:
    @app.job(mode=MapReduce())
    def split() -> Iterator[int]:
        yield from range(size)

    split.map(handler)

    @split.reduce
    def total(results: Iterable[Result]) -> int:
        return sum(int(result.data) for result in results)

    @app.job
    async def add(ctx: Context) -> int:
        return int(ctx.params or 0) + sum(int(up.data) for up in ctx.upstream)

    terms = [add.named("a", params="1"), add.named("b", params="2")]
    return [
        Workflow("map", split >> add.named("last")),
        Workflow("sum", terms >> add.named("last")),
    ]


def no_op(size: int) -> list[Workflow]:
    async def same(item: int) -> int:
        return item

    return _map_reduce(size, same)


def no_op_in_threads(size: int) -> list[Workflow]:
    def same(item: int) -> int:
        return item

    return _map_reduce(size, same)


def cpu_bound(size: int) -> list[Workflow]:
    def spin(item: int) -> int:
        return item + 0 * sum(n * n for n in range(300_000))

    return _map_reduce(size, spin)
