"""What the server and a worker cost while they do nothing."""

import asyncio

from ..flows import graphs
from ..rig import Rig
from ..workload import Figures, workload


@workload("footprint", flow=graphs.diamond, size=10, largest=120, fresh=True, peers="footprint")
async def footprint(rig: Rig) -> Figures:
    """The size is the idle seconds. Helper processes count; PostgreSQL, as for peers, does not."""
    await rig.run("sum", {"last": 3})
    processes = rig.site.processes()
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    await asyncio.sleep(rig.size)
    spent = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    return {
        "ready_s": rig.ready_s,
        "idle_rss_mib": sum(process.memory_info().rss for process in processes) / 2**20,
        "idle_cpu_pct": 100 * spent / rig.size,
    }
