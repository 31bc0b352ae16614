"""Apps that have no worker."""

from collections.abc import Iterable

from headrace.engine.core import Engine


def unserved(engine: Engine, apps: Iterable[str]) -> list[str]:
    """Those with no worker connected, in order of name. A gate's app is empty."""
    return sorted(app for app in set(apps) if app and not engine.router.connected(app))


def apps_of_active_runs(engine: Engine) -> set[str]:
    """These include apps of which nothing is published."""
    one_of_each = {run.version: run for run in engine.admission.runs.values()}
    return {node.app for run in one_of_each.values() for node in run.plan.spec.nodes}
