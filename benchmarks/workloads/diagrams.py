"""Drawing runs."""

import time

import orjson

from ..flows import graphs
from ..rig import Rig, WrongResultError, check
from ..workload import Figures, workload
from .graphs import MONTAGE


@workload("montage-diagram", flow=graphs.montage, data=MONTAGE, fresh=True)
async def montage_diagram(rig: Rig) -> Figures:
    """The first diagram lays the graph out; that of the next run only colours it."""
    figures = {}
    for metric in ("first_ms", "next_ms"):
        check(run := orjson.loads(await rig.trigger("montage")), {})
        began = time.perf_counter()
        svg = await rig.request("GET", f"/api/v1/runs/{run['id']}/diagram.svg")
        figures[metric] = 1000 * (time.perf_counter() - began)
        if svg.count(b"succeeded") < len(run["nodes"]):
            raise WrongResultError("The diagram does not show every node as succeeded.")
    return figures
