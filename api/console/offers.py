"""Which operations the state of a run or a node allows. The engine has the last word."""

from headrace.client.wire.resources import Run
from headrace.engine.plan import Plan
from headrace.engine.states import (
    CANCELLED,
    ENDED,
    FAILED,
    PAUSED,
    QUEUED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    UNDER_WAY,
    WAITING,
)


def for_run(run: Run) -> set[str]:
    allowed = {
        "pause": run.state == RUNNING,
        "resume": run.state == PAUSED,
        "cancel": run.ended_at is None,
        "retry": run.state in (FAILED, CANCELLED),
        "rerun": run.state in (SUCCEEDED, FAILED, CANCELLED),
    }
    return {verb for verb, so in allowed.items() if so}


def for_node(run: Run, plan: Plan, name: str) -> set[str]:
    if run.started_at is None or run.state == QUEUED:
        return set()
    at, node = plan.position(name), run.nodes[name]
    gate, state, going = plan.steps[at].gate, node.state, run.state in (RUNNING, PAUSED)
    at_gate = gate.kind if gate and state == WAITING else None
    busy_below = (run.nodes[plan.steps[each].name].state == RUNNING for each in plan.below([at]))
    # A node that its run never reached is shown as cancelled too.
    above = (run.nodes[plan.steps[each].name].state for each in plan.steps[at].parents)
    unreached = state == CANCELLED and CANCELLED in above
    allowed = {
        "approve": at_gate == "approval",
        "reject": at_gate == "approval",
        "rerun": state in ENDED and not unreached and not any(busy_below),
        "succeed": state != SUCCEEDED,
        "skip": state not in (SUCCEEDED, SKIPPED),
        "kill": state in UNDER_WAY,
        "hold": going and not (node.held or state in ENDED or state == RUNNING or at_gate),
        "release": going and node.held,
    }
    return {verb for verb, so in allowed.items() if so}
