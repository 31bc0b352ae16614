"""What open event streams and a dead alert receiver cost the fan."""

import asyncio
import socket
from contextlib import AsyncExitStack
from statistics import median

import aiohttp
import orjson

from ..flows import watching
from ..rig import Rig, WrongResultError
from ..workload import Figures, workload

_STREAMS = 100
_RUNS = 15


async def _rate(rig: Rig, name: str, runs: int = _RUNS) -> float:
    """Over several runs, since a stream publishes only ten times a second."""
    seconds = [await rig.run(name, {"last": rig.size}) for _ in range(runs)]
    return runs * (rig.size + 2) / sum(seconds)


def _against(rate: float, alone: float) -> Figures:
    return {"nodes_per_s": rate, "alone_nodes_per_s": alone, "share_of_alone": rate / alone}


async def _read_every_run(stream: aiohttp.ClientResponse) -> None:
    mark, tail, ended = b'"state":"succeeded"', b"", 0
    while ended < _RUNS:
        if not (chunk := await stream.content.readany()):
            raise WrongResultError(f"A stream ended after {ended} of {_RUNS} runs.")
        ended += (tail + chunk).count(mark)
        tail = (tail + chunk[-len(mark) :])[1 - len(mark) :]


# Fresh, because a server goes on gathering changes for a while after its last reader has left.
@workload("fan-streams", flow=watching.fans, size=1000, fresh=True)
async def fan_with_streams(rig: Rig) -> Figures:
    """Every stream follows the fan itself, which is the most that they can cost."""
    await _rate(rig, "fan", 3)
    alone = await _rate(rig, "fan")
    async with AsyncExitStack() as stack:
        readers = []
        for _ in range(_STREAMS):
            stream = await stack.enter_async_context(rig.http.get("/api/v1/stream?workflow=fan"))
            readers.append(asyncio.create_task(_read_every_run(stream)))
        rate = await _rate(rig, "fan")
        await asyncio.gather(*readers)
    return _against(rate, alone)


@workload("fan-dead-receiver", flow=watching.fans, size=1000)
async def fan_with_a_dead_receiver(rig: Rig) -> Figures:
    """The receiver takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as dead:
        url = f"http://127.0.0.1:{dead.getsockname()[1]}/"
        rig.site.client.set_contact("dead", webhook=url)
        pairs = [
            (await _rate(rig, "alerting", 1), await _rate(rig, "fan", 1)) for _ in range(_RUNS)
        ]
    if not orjson.loads(await rig.request("GET", "/api/v1/alerts?state=pending"))["items"]:
        raise WrongResultError("No alert was waiting for the dead receiver.")
    return _against(*map(median, zip(*pairs, strict=True)))
