"""MapReduce: its rate, its memory, and what it does to a small workflow beside it."""

import asyncio

from ..flows import modes
from ..rig import APP, Rig
from ..workload import Figures, Target, percentiles, workload

_TARGET = Target("subtasks_per_s", "floor", at_least=0.75)


async def _rate(rig: Rig) -> float:
    return rig.size / await rig.run("map", {"last": sum(range(rig.size))})


@workload(
    "map",
    flow=modes.no_op,
    size=1_000_000,
    largest=10_000_000,
    floor="fan",
    peers="map",
    target=_TARGET,
)
async def map_reduce(rig: Rig) -> Figures:
    return {"subtasks_per_s": await _rate(rig), **rig.peak_memory()}


@workload("map-def", flow=modes.no_op_in_threads, size=1_000_000, largest=10_000_000, floor="fan")
async def map_reduce_in_threads(rig: Rig) -> Figures:
    return await map_reduce.measure(rig)


@workload("beside-map", flow=modes.no_op, size=1_000_000, largest=10_000_000)
async def beside_map(rig: Rig) -> Figures:
    """The sum workflow, on the worker that is running the subtasks."""
    mapping, seconds = asyncio.create_task(_rate(rig)), []
    while not (seconds and mapping.done()):
        seconds.append(await rig.run("sum", {"last": 3}))
        await asyncio.wait([mapping], timeout=0.01)
    await mapping
    return percentiles(seconds)


@workload("beside-map-def", flow=modes.no_op_in_threads, size=1_000_000, largest=10_000_000)
async def beside_map_in_threads(rig: Rig) -> Figures:
    return await beside_map.measure(rig)


@workload("map-cpu", flow=modes.cpu_bound, size=400, fresh=True)
async def map_on_two_workers(rig: Rig) -> Figures:
    alone = await _rate(rig)
    rig.site.worker(APP)
    return {"two_workers_speedup": await _rate(rig) / alone}
