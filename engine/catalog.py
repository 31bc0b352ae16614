"""The published workflows and jobs of a namespace."""

from collections.abc import Iterable

from headrace.dag_dsl.errors import NotFoundError, nearest
from headrace.dag_dsl.spec import Key

from .model import Definition
from .plan import Plans
from .records import FileRecord, Row

#: Suggesting a name compares it with every candidate, so large catalogs go without.
_MAX_CANDIDATES = 2000


class Catalog:
    def __init__(self, plans: Plans, definitions: Iterable[Row], files: Iterable[Row]) -> None:
        self.plans = plans
        self.by_key: dict[Key, Definition] = {}
        self.by_id: dict[int, Definition] = {}
        self.files = {row[0]: FileRecord(*row) for row in files}
        for *fields, text in definitions:
            self.add(Definition(*fields, text=text or "", plans=plans))

    def add(self, definition: Definition) -> None:
        self.by_key[definition.key] = self.by_id[definition.id] = definition

    def find(self, key: Key) -> Definition:
        if key in self.by_key:
            return self.by_key[key]
        hint = ""
        if len(self.by_key) <= _MAX_CANDIDATES:
            alike = (other for other in self.by_key if bool(other.app) == bool(key.app))
            hint = nearest(_spelling(key), map(_spelling, alike))
        raise NotFoundError(f"There is no {key}.{hint or ' Publish it with headrace apply.'}")


def _spelling(key: Key) -> str:
    return f"{key.app}/{key.name}" if key.app else key.name
