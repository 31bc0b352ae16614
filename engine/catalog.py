"""The published workflows and jobs of a namespace."""

from contextlib import suppress

import msgspec

from headrace.dag_dsl.errors import DefinitionError, NotFoundError, nearest
from headrace.dag_dsl.schedule_spec import CalendarSpec, ScheduleSpec
from headrace.dag_dsl.schedules import Schedule
from headrace.dag_dsl.spec import Key

from .model import Definition
from .plan import Plans
from .records import CalendarRecord, FileRecord, Snapshot

#: Suggesting a name compares it with every candidate, so large catalogs go without.
_MAX_CANDIDATES = 2000


class Catalog:
    def __init__(self, plans: Plans, snapshot: Snapshot) -> None:
        self.plans = plans
        self.by_key: dict[Key, Definition] = {}
        self.by_id: dict[int, Definition] = {}
        self.files = {file.path: file for file in snapshot.all_of(FileRecord)}
        self.calendars: dict[str, CalendarSpec] = {}
        self._schedules: dict[ScheduleSpec, Schedule] = {}
        for stored in snapshot.all_of(CalendarRecord):
            with suppress(ValueError):  # A damaged one stops only the schedules that name it.
                self.calendars[stored.name] = msgspec.json.decode(stored.spec, type=CalendarSpec)
        for *fields, text in snapshot.definitions:
            self.add(Definition(*fields, text=text or "", plans=plans))

    def add(self, definition: Definition) -> None:
        self.by_key[definition.key] = self.by_id[definition.id] = definition

    def set_calendar(self, calendar: CalendarSpec) -> None:
        self.calendars[calendar.name] = calendar
        self._schedules.clear()

    def schedule(self, definition: Definition) -> Schedule | None:
        """None also if it is damaged, or if its calendars have come to forbid every tick."""
        spec = definition.policy.schedule
        if spec and spec not in self._schedules:
            with suppress(DefinitionError):
                self._schedules[spec] = Schedule.from_spec(spec, self.calendars)
        return self._schedules.get(spec) if spec else None

    def zone_name(self, definition: Definition) -> str:
        """Its own zone or, if it has none, that of the first definition that it comes after."""
        policy = definition.policy
        if policy.after and not policy.tz and (first := self.by_key.get(Key(*policy.after[0]))):
            policy = first.policy
        return policy.schedule.tz if policy.schedule else policy.tz or "UTC"

    def find(self, key: Key) -> Definition:
        if key in self.by_key:
            return self.by_key[key]
        hint = ""
        if len(self.by_key) <= _MAX_CANDIDATES:
            alike = (other.label for other in self.by_key if bool(other.app) == bool(key.app))
            hint = nearest(key.label, alike)
        raise NotFoundError(f"There is no {key}.{hint or ' Publish it with headrace apply.'}")
