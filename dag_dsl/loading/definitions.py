"""Finds the workflows, jobs and apps that values hold."""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from ..errors import DefinitionError
from ..jobs import App, Job
from ..origin import Origin
from ..spec import Key, Source, Spec
from ..workflow import Workflow

AnyJob: TypeAlias = Job[..., Any]

_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset)


@dataclass(frozen=True)
class Definitions:
    """Live definitions, each once, in order of name."""

    workflows: list[Workflow]
    #: The jobs whose code is here, including those that the workflows use.
    jobs: list[AnyJob]
    #: The names of all the apps seen, including those of remote jobs.
    apps: list[str]

    def source(self, path: str) -> Source:
        owners: list[Workflow | AnyJob] = [*self.workflows, *self.jobs]
        calendars = dict.fromkeys(calendar for owner in owners for calendar in owner.calendars)
        specs = tuple(spec for spec, _ in self.located())
        limits = tuple({limit: None for owner in owners for limit in owner.limits})
        return Source(path, specs, tuple(calendar.spec for calendar in calendars), limits=limits)

    def located(self) -> Iterator[tuple[Spec, Origin]]:
        """Each spec, and where it was defined."""
        yield from ((flow.spec, flow.origin) for flow in self.workflows)
        yield from ((job.spec, job.origin) for job in self.jobs if job.spec)


class DuplicateError(DefinitionError):
    """Two different definitions have one name."""

    def __init__(self, key: Key, first: Origin, second: Origin) -> None:
        where = f"both at {first}" if first == second else f"at {first} and at {second}"
        rename = "with name=..." if key.app else "of them"
        super().__init__(
            f"There are duplicate definitions of {key}, {where}. "
            f"Rename one {rename}, or define it once and import it where it is needed."
        )
        self.origins = (first, second)


def collect(*objects: object) -> Definitions:
    """The definitions among workflows, jobs, apps and any collections of them."""
    return gather(objects, lambda app: app.jobs)


def gather(objects: Iterable[object], jobs_of: Callable[[App], Iterable[AnyJob]]) -> Definitions:
    """Like `collect`, but takes from each app only the jobs that `jobs_of` picks."""
    workflows: dict[Key, Workflow] = {}
    candidates: list[AnyJob] = []
    apps: set[str] = set()
    for found in _walk(objects):
        if isinstance(found, Workflow):
            _add(workflows, found.spec.key, found)
            candidates += found.jobs
        elif isinstance(found, App):
            apps.add(found.name)
            candidates += jobs_of(found)
        else:
            candidates.append(found.base)
    jobs: dict[Key, AnyJob] = {}
    for job in candidates:
        apps.add(job.node.app)
        if job.spec:
            _add(jobs, job.spec.key, job)
            try:
                job.spec.jobs[0].check_complete()
            except DefinitionError as error:
                raise DefinitionError(f"{error} It is defined at {job.origin}.") from None
    return Definitions(
        [workflows[key] for key in sorted(workflows)],
        [jobs[key] for key in sorted(jobs)],
        sorted(apps - {""}),
    )


def _add(known: dict[Key, Any], key: Key, definition: Workflow | AnyJob) -> None:
    if (first := known.setdefault(key, definition)) is not definition:
        raise DuplicateError(key, *sorted((first.origin, definition.origin)))


def _walk(objects: Iterable[object]) -> Iterator[Workflow | App | AnyJob]:
    """Runs no code of the user's: `isinstance` would wake a lazy proxy, and `iter` a subclass."""
    stack: list[Any] = list(objects)
    seen: set[int] = set()
    while stack:
        value = stack.pop()
        kind = type(value)
        if not issubclass(kind, (Workflow, App, Job, dict, *_COLLECTIONS)) or id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(kind, dict):
            items: Iterable[object] = chain(dict.keys(value), dict.values(value))
        elif issubclass(kind, _COLLECTIONS):
            items = next(base for base in _COLLECTIONS if issubclass(kind, base)).__iter__(value)
        else:
            yield value
            items = value.subflows if issubclass(kind, Workflow) else ()
        # What the collector doesn't track holds no instance, so plain data is passed at C speed.
        stack.extend(filter(gc.is_tracked, items))
