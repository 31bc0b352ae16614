"""In a run with no server, nobody can approve a node or post an event."""

from headrace.api.operations import Namespace
from headrace.client.wire.resources import Run
from headrace.engine.states import WAITING

_LOOK_SECONDS = 0.05
_WHY = {
    "approval": "No one can approve it in a run with no server. "
    "Use a server or, in a test, Simulation.approve.",
    "event": "No one can post its event in a run with no server. "
    "Use a server or, in a test, Simulation.post_event.",
}


async def finish(namespace: Namespace, run_id: str, most: float | None = None) -> Run:
    """The run once it has ended, or after `most` seconds. Nodes that wait in vain are failed."""
    driver = namespace.driver
    if not any(each.plan.gated for each in driver.engine.catalog.by_key.values()):
        return await namespace.runs.get(run_id, wait=most)
    while True:
        engine = driver.act()
        for active in list(engine.admission.runs.values()):
            for node in list(active.nodes.values()):
                if (gate := node.step.gate) and gate.kind in _WHY and node.state == WAITING:
                    engine.admission.progress.attempts.fail(node, _WHY[gate.kind], final=True)
        run = await namespace.runs.get(run_id, wait=most or _LOOK_SECONDS)
        if run.ended_at or most:
            return run
