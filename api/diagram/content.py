"""What a diagram says, in whichever format it is drawn."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from headrace.client.wire.resources import Node, Run
from headrace.dag_dsl.spec import NodeSpec, Spec
from headrace.dag_dsl.values import printable

from .critical import critical_path
from .text import visible

#: Enough for any result and for the two ends of a very long error.
_TOOLTIP_CHARS = 4000


class Card(NamedTuple):
    """One node. In a definition's diagram it has no state."""

    name: str
    app: str
    detail: str
    tooltip: str
    state: str = ""
    timing: str = ""
    critical: bool = False
    #: From 0 to 1.
    progress: float | None = None


class Content(NamedTuple):
    title: str
    subtitle: str
    tooltip: str
    state: str
    #: In the order of the spec's nodes.
    cards: list[Card]
    critical_edges: set[tuple[str, str]]


def describe(spec: Spec, run: Run | None) -> Content:
    title = f"{spec.app}/{spec.name}" if spec.app else spec.name
    if run is None:
        about = {job.key: job.options.description for job in spec.jobs}
        cards = [_defined(node, about.get(node.key, "")) for node in spec.nodes]
        apps = {node.app for node in spec.nodes if node.app}
        subtitle = f"{_count(len(cards), 'node')} · {_count(len(apps), 'app')}"
        return Content(title, subtitle, _tooltip(title, spec.description), "", cards, set())
    now = run.ended_at or datetime.now(UTC)
    path = critical_path(spec, run, now)
    critical = set(path)
    cards = [_ran(node, run.nodes[node.name], now, node.name in critical) for node in spec.nodes]
    subtitle = _join(f"run {run.id}", _duration(run.started_at, now))
    tooltip = _tooltip(title, subtitle, run.reason, run.waiting.detail if run.waiting else None)
    return Content(title, subtitle, tooltip, run.state, cards, set(pairwise(path)))


def word(state: str) -> str:
    return state.replace("_", " ")


def tag(node: NodeSpec) -> str:
    """What a card is labelled with: its app, or the kind of its gate."""
    return node.app or node.job


def gist(node: Node) -> str:
    """The one thing that there is room to say on a card."""
    if node.waiting:
        return node.waiting.detail
    if (counts := node.subtasks) and not (node.state == "succeeded" and node.result):
        done = f"{counts.succeeded:,} of {counts.total:,}{'+' * counts.splitting}"
        return f"{done} · {counts.failed:,} failed" if counts.failed else f"{done} subtasks"
    if node.state == "running" and (node.note or node.progress is not None):
        return _join("" if node.progress is None else f"{node.progress:.0%}", node.note or "")
    return (f"= {node.result}" if node.result else node.error) or ""


def progress(node: Node) -> float | None:
    if counts := node.subtasks:
        return counts.succeeded / counts.total if counts.total else None
    return node.progress if node.state == "running" else None


def _defined(node: NodeSpec, description: str) -> Card:
    description = node.overrides.get("description", description)
    detail = description or ("" if node.job == node.name or node.gate else f"job {node.job}")
    return Card(node.name, node.app, detail, _tooltip(node.name, _job(node), description))


def _ran(spec: NodeSpec, node: Node, now: datetime, critical: bool) -> Card:
    took = _duration(node.started_at, node.ended_at or now)
    waits = node.waiting.detail if node.waiting else None
    tooltip = _tooltip(
        spec.name,
        _job(spec),
        _join(word(node.state), took, _count(node.attempts, "attempt") if node.attempts else ""),
        "on the critical path" if critical else "",
        node.worker and f"worker: {node.worker}",
        waits and f"waiting: {waits}",
        node.result and f"result: {node.result}",
        node.error and f"error: {node.error}",
    )
    timing = _join("held" * node.held, f"try {node.attempts}" if node.attempts > 1 else "", took)
    shown = node.state, timing, critical, progress(node)
    return Card(spec.name, spec.app, gist(node), tooltip, *shown)


def _job(node: NodeSpec) -> str:
    return f"{node.job} gate" if node.gate else f"job {node.app}/{node.job}"


def _duration(start: datetime | None, end: datetime) -> str:
    return "" if start is None else duration((end - start).total_seconds())


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 0.0001:
        return "<0.1 ms"
    if seconds < 0.00995:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _join(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _tooltip(*lines: str | None) -> str:
    return visible(printable("\n".join(filter(None, lines)), _TOOLTIP_CHARS))
