"""What every change to definitions shares: its report, and its operation records."""

from headrace.client.wire.definitions import Applied, Change
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.spec import Key, Spec
from headrace.engine.core import Engine
from headrace.engine.drafting import Draft
from headrace.engine.model import Definition

from ..differences import between
from ..documents import to_document
from . import audit

MAX_SELECTED = 10_000


def report(engine: Engine, draft: Draft, *, in_detail: bool) -> Applied:
    """Call it before the draft is published."""
    others = _others(engine, draft)
    changes = {}
    if in_detail:
        changes = {str(e.spec.key): between(e.before, e.spec) for e in draft.edits if e.before}
        changes |= {name: found for name, found in others.items() if found}
    return Applied(
        created=[str(edit.spec.key) for edit in draft.edits if edit.new],
        updated=[str(edit.spec.key) for edit in draft.edits if not edit.new],
        unchanged=list(map(str, draft.unchanged)),
        warnings=draft.warnings,
        errors=draft.errors,
        removed=[str(each.key) for each in draft.removals],
        others=list(others),
        changes=changes,
    )


def publish(engine: Engine, draft: Draft) -> None:
    """Make the changes, with an operation record of each in the same commit."""
    catalog, kind = engine.catalog, f"definition.{draft.terms.cause}"
    for definition in draft.removals:
        record_deletion(engine, definition, "definition.prune")
    for edit in draft.edits:
        key, old = edit.spec.key, catalog.by_key.get(edit.spec.key)
        before = _side(old.version, edit.before) if old else None
        audit.record(engine, kind, audit.target_of(*key), before, _side(edit.version, edit.spec))
    for key, file in draft.files.items():
        old = catalog.by_key.get(key)
        if old and (old.project, bool(old.file)) != (draft.terms.project, bool(file)):
            owners = (old.project, old.file), (draft.terms.project, file)
            sides = ({"project": project, "file": file} for project, file in owners)
            audit.record(engine, "definition.take_over", audit.target_of(*key), *sides)
    for calendar in draft.calendars:
        was = catalog.calendars.get(calendar.name)
        target = f"calendars/{calendar.name}"
        audit.record(engine, "calendar.set", target, was and was.days, calendar.days)
    for limit in draft.limits:
        sized, target = (
            engine.limits.sizes.get((limit.kind, limit.name)),
            f"{limit.kind}s/{limit.name}",
        )
        audit.record(engine, f"{limit.kind}.resize", target, sized and sized.size, limit.size)
    engine.publish(draft)


def record_deletion(engine: Engine, definition: Definition, kind: str) -> None:
    before = _side(definition.version, engine.catalog.spec(definition.key))
    audit.record(engine, kind, audit.target_of(*definition.key), before, None)


def record_switch(engine: Engine, definition: Definition, *, enabled: bool) -> None:
    sides = {"enabled": definition.enabled}, {"enabled": enabled}
    kind = "definition.enable" if enabled else "definition.disable"
    audit.record(engine, kind, audit.target_of(*definition.key), *sides)


def select(engine: Engine, keys: list[Key]) -> list[Definition]:
    """Each once. One that is unknown fails them all."""
    if not 1 <= len(keys) <= MAX_SELECTED:
        raise DefinitionError(f"Name from 1 to {MAX_SELECTED:,} definitions, not {len(keys):,}.")
    return list(dict.fromkeys(map(engine.catalog.find, keys)))


def _side(version: str, spec: Spec | None) -> dict[str, object]:
    return {"version": version} | (to_document(spec) if spec else {})


def _others(engine: Engine, draft: Draft) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for calendar in draft.calendars:
        changes = found[f"calendar {calendar.name!r}"] = []
        if old := engine.catalog.calendars.get(calendar.name):
            was, days = set(old.days), set(calendar.days)
            changes.append(Change("days", sorted(was - days), sorted(days - was)))
    for limit in draft.limits:
        sized = engine.limits.sizes.get((limit.kind, limit.name))
        name = f"{'pool' if limit.kind == 'pool' else 'cap of app'} {limit.name!r}"
        found[name] = [Change("size", sized.size, limit.size)] if sized else []
    return found
