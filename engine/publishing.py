"""Applies what files define to the catalog.

A workflow's version includes the options of its jobs, so publishing a job makes new versions of
the workflows that use it, whichever code base they came from.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from pathlib import PurePath
from typing import TypeAlias

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.schedules import Schedule
from headrace.dag_dsl.spec import JobSpec, Key, Policy, Source, Spec

from .catalog import Catalog
from .journal import Journal
from .model import Definition, Run
from .plan import Plan
from .records import CalendarRecord, FileRecord, VersionRecord

#: Told of a new version, with the policy before it, if any.
Change: TypeAlias = Callable[[Definition, Policy | None], None]


class Published(Struct):
    created: list[Definition] = field(default_factory=list)
    updated: list[Definition] = field(default_factory=list)
    unchanged: list[Definition] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    calendars: list[str] = field(default_factory=list)
    #: Why each refused file changed nothing.
    errors: dict[str, str] = field(default_factory=dict)


class Publisher:
    def __init__(self, journal: Journal, catalog: Catalog, on_change: Change) -> None:
        self._journal, self._catalog, self._on_change = journal, catalog, on_change
        self._users: defaultdict[Key, set[Key]] | None = None

    def publish(self, sources: Sequence[Source], root: str | None = None) -> Published:
        """Publish the sound sources. Errors kept for other files under `root` are cleared."""
        report = Published(errors={s.path: s.error for s in sources if s.error is not None})
        while True:
            sound = [source for source in sources if source.path not in report.errors]
            given = {spec.key: (spec, source.path) for source in sound for spec in source.specs}
            faults = dict(self._faults(sound, given)) | dict(self._schedule_faults(sound))
            if not faults:
                break
            report.errors |= faults
        self._store_calendars(sound, report)
        self._store_all(given, report)
        self._record_errors(sources, root, report.errors)
        return report

    def refreshed(self, run: Run) -> Plan:
        """Store, without making it current, a run's graph under the newest options."""
        spec, current = run.plan.spec, {(n.name, n.key): n for n in run.of.plan.spec.nodes}
        nodes = tuple(
            replace(node, overrides=current.get((node.name, node.key), node).overrides)
            for node in spec.nodes
        )
        published = filter(None, map(self._stored, spec.used_jobs))
        spec = replace(spec, nodes=nodes, jobs=tuple(job.jobs[0] for job in published))
        version, text = _versioned(spec)
        if version not in (run.version, run.of.version):
            self._journal.save(VersionRecord(version, run.definition, text, self._journal.now))
        return self._catalog.plans.compile(version, text, spec)

    def _faults(
        self, sources: Sequence[Source], given: dict[Key, tuple[Spec, str]]
    ) -> Iterator[tuple[str, str]]:
        for source in sources:
            for spec in source.specs:
                rival, path = given[spec.key]
                if rival != spec:
                    twice = f"The {spec.key} is defined in {source.path} and in {path}. Rename one."
                    yield from ((source.path, twice), (path, twice))
                elif not spec.app:
                    for key in spec.used_jobs:
                        job = given[key][0] if key in given else self._stored(key)
                        if job and job.policy != Policy():
                            yield source.path, f"{source.path}: {_not_alone(job, spec.key)}"
                elif spec.policy != Policy():
                    for user in self._users_of(spec.key) - given.keys():
                        yield source.path, f"{source.path}: {_not_alone(spec, user)}"

    def _schedule_faults(self, sources: Sequence[Source]) -> Iterator[tuple[str, str]]:
        named = {c.name: (c, source.path) for source in sources for c in source.calendars}
        calendars = self._catalog.calendars | {name: entry[0] for name, entry in named.items()}
        for source in sources:
            for calendar in source.calendars:
                rival, path = named[calendar.name]
                if rival != calendar:
                    twice = (
                        f"Two different calendars are named {calendar.name!r}, in {source.path} "
                        f"and in {path}. Rename one, or define it once and import it."
                    )
                    yield from ((source.path, twice), (path, twice))
            for schedule, spec in {spec.policy.schedule: spec for spec in source.specs}.items():
                try:
                    if schedule:
                        Schedule.from_spec(schedule, calendars)
                except DefinitionError as error:
                    yield source.path, f"{source.path}: the schedule of {spec.key}: {error}"

    def _store_calendars(self, sources: Sequence[Source], report: Published) -> None:
        for calendar in (calendar for source in sources for calendar in source.calendars):
            if self._catalog.calendars.get(calendar.name) != calendar:
                self._catalog.set_calendar(calendar)
                text = msgspec.json.encode(calendar).decode()
                self._journal.save(CalendarRecord(calendar.name, text))
                report.calendars.append(calendar.name)

    def _store_all(self, given: dict[Key, tuple[Spec, str]], report: Published) -> None:
        workflows = {key: entry for key, entry in given.items() if not key.app}
        for key, (spec, path) in given.items():
            if key.app and self._store(spec, path, report):
                for user in sorted(self._users_of(key) - workflows.keys()):
                    definition = self._catalog.by_key[user]
                    workflows[user] = definition.plan.spec, definition.file
        for key, (spec, path) in workflows.items():
            jobs: list[JobSpec] = []
            for used in spec.used_jobs:
                if job := given[used][0] if used in given else self._stored(used):
                    jobs.extend(job.jobs)
                elif key in given:
                    report.warnings.append(
                        f"The {key} uses the {used}, which no one has published. Check the name, "
                        "or apply the code base that defines it."
                    )
            self._store(replace(spec, jobs=tuple(jobs)), path, report)
        for key, (spec, _) in given.items():
            for awaited in (Key(*other) for other in spec.policy.after):
                if awaited not in self._catalog.by_key:
                    report.warnings.append(
                        f"The {key} comes after the {awaited}, which no one has published."
                    )

    def _store(self, spec: Spec, path: str, report: Published) -> bool:
        """Make this the current version. Says whether that changed anything."""
        journal, (version, text) = self._journal, _versioned(spec)
        definition = self._catalog.by_key.get(spec.key)
        if definition and definition.text == text:
            if definition.file != path:
                definition.file = path
                journal.save(definition)
            report.unchanged.append(definition)
            return False
        before = definition.policy if definition else None
        if definition:
            self._index(definition, used=False)
            definition.version, definition.text, definition.file = version, text, path
            report.updated.append(definition)
        else:
            plans = self._catalog.plans
            definition = Definition(
                journal.new_id(), *spec.key, version, path, text=text, plans=plans
            )
            self._catalog.add(definition)
            report.created.append(definition)
        definition.compiled = self._catalog.plans.compile(version, text, spec)
        self._index(definition, used=True)
        self._on_change(definition, before)
        journal.save(definition)
        journal.save(VersionRecord(version, definition.id, text, journal.now))
        return True

    def _record_errors(
        self, sources: Sequence[Source], root: str | None, errors: dict[str, str]
    ) -> None:
        files, seen = self._catalog.files, {source.path for source in sources}
        for path in errors.keys() - files.keys():
            files[path] = FileRecord(path, None, 0)
        for path, record in files.items():
            covered = path in seen or (root and PurePath(path).is_relative_to(root))
            if covered and record.error != errors.get(path):
                record.error, record.checked = errors.get(path), self._journal.now
                self._journal.save(record)

    def _stored(self, key: Key) -> Spec | None:
        definition = self._catalog.by_key.get(key)
        return definition.plan.spec if definition and not definition.plan.error else None

    def _users_of(self, job: Key) -> set[Key]:
        """The workflows that use a job. The index is built at the first apply, not at start."""
        if self._users is None:
            self._users = defaultdict(set)
            for definition in self._catalog.by_key.values():
                self._index(definition, used=True)
        return self._users.get(job, set())

    def _index(self, definition: Definition, *, used: bool) -> None:
        if self._users is None or definition.app:
            return
        for job in definition.plan.spec.used_jobs:
            users = self._users[job]
            (users.add if used else users.discard)(definition.key)


def _versioned(spec: Spec) -> tuple[str, str]:
    encoded = msgspec.json.encode(spec)
    return blake2b(encoded, digest_size=8).hexdigest(), encoded.decode()


def _not_alone(job: Spec, workflow: Key) -> str:
    default = Policy()
    option = next(
        name
        for name in Policy.__struct_fields__
        if getattr(job.policy, name) != getattr(default, name)
    )
    return (
        f"The {job.key} sets {option}=, which is for a job that runs alone, but it is a node of "
        f"{workflow}, and a workflow starts as a whole. Move {option}= to the workflow."
    )
