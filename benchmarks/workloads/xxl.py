"""What a hop costs when an XXL-JOB executor runs the jobs."""

import subprocess
import sys

from tests.support.ports import free_port
from tests.support.site import TOKEN, eventually

from ..flows import xxl
from ..rig import Rig
from ..workload import Figures, workload


@workload("xxl-chain", flow=xxl.chain, size=100, largest=10_000)
async def xxl_chain(rig: Rig) -> Figures:
    """The time includes pyxxl's own work, and reading each job's log from it."""
    site = rig.site

    def registered() -> bool:
        return any(worker.app == xxl.app.name for worker in site.client.workers())

    if not registered():
        # The site ends it, as it does every process that has its variables.
        subprocess.Popen(
            [
                sys.executable,
                "-P",
                xxl.__file__,
                f"{site.url}/xxl-job-admin/api/",
                TOKEN,
                str(free_port()),
            ],
            cwd=site.folder,
            env=site.env | {"no_proxy": "*"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        eventually(registered)
    seconds = await rig.run("chain", {f"n{rig.size - 1}": rig.size})
    return {"ms_per_hop": 1000 * seconds / rig.size}
