"""The chain of nodes that determined a run's length."""

from datetime import datetime

from headrace.client.wire.resources import Run
from headrace.dag_dsl.spec import Spec


def critical_path(spec: Spec, run: Run, now: datetime) -> list[str]:
    """The node that ended last, the parent that it waited longest for, and so on, in run order.

    This is not the path with the greatest sum of durations: time spent waiting for a slot or a
    retry lengthens a run too. A node that is still at work ends `now`.
    """
    parents = {node.name: node.parents for node in spec.nodes}
    ends = {
        name: now if node.state == "retrying" else node.ended_at or now
        for name, node in run.nodes.items()
        if node.started_at
    }
    if not ends or len(parents) == 1:
        return []
    # A quick node can end at the same instant as its parent.
    end = max(ends.values())
    last = [name for name in ends if ends[name] == end]
    followed = {parent for name in last for parent in parents[name]}
    path = [next(name for name in last if name not in followed)]
    while started := [parent for parent in parents[path[-1]] if parent in ends]:
        path.append(max(started, key=ends.__getitem__))
    return path[::-1]
