"""What a person waits for at a terminal or in a test."""

import runpy
import time
from pathlib import Path

import msgspec
import orjson

from ..flows import graphs
from ..rig import Rig, check
from ..workload import Figures, percentiles, workload

SUM = Path(__file__).resolve().parents[2] / "examples/sum.py"


@workload("cli-help")
async def cli_help(rig: Rig) -> Figures:
    return {"ms": 1000 * rig.command("--help")[0]}


@workload("cli-run")
async def cli_run(rig: Rig) -> Figures:
    seconds, output = rig.command("run", SUM, "--json")
    check(orjson.loads(output), {"job_c": 3})
    return {"ms": 1000 * seconds}


@workload("cli-trigger", flow=graphs.diamond)
async def cli_trigger(rig: Rig) -> Figures:
    seconds, output = rig.command("trigger", "sum", "--wait", "--json")
    check(orjson.loads(output), {"last": 3})
    return {"ms": 1000 * seconds}


@workload("local-run", size=50)
async def local_run(rig: Rig) -> Figures:
    from headrace import local  # The other workloads keep the engine out of the load generator.

    flow, times = runpy.run_path(str(SUM))["flow"], []
    for _ in range(rig.size):
        began = time.perf_counter()
        run = local.run(flow)
        times.append(time.perf_counter() - began)
        check(msgspec.to_builtins(run), {"job_c": 3})
    return percentiles(times)
