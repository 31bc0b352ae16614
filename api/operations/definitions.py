"""Operations on workflows and jobs, and on the workers that serve them."""

import asyncio
import heapq
from collections.abc import Sequence

from msgspec.structs import replace

from headrace.client.wire import resources as wire
from headrace.dag_dsl import graph, values
from headrace.dag_dsl.schedule_spec import CalendarSpec
from headrace.dag_dsl.spec import Key, Source
from headrace.dag_dsl.times import from_micros
from headrace.engine.driver import Driver
from headrace.engine.model import Definition

from .. import definition_views, views
from . import audit
from .common import parse_cursor

_MAX_PATH_BYTES = 2000
_MAX_LOAD_ERROR_CHARS = 16_000


class Definitions:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    async def apply(self, sources: Sequence[Source], root: str | None = None) -> wire.Applied:
        """Publish, in one commit, what the files that loaded define."""
        # Checking a large graph takes long enough to delay dispatch.
        checked = await asyncio.to_thread(lambda: [_checked(source) for source in sources])
        report = self._driver.act().publish(checked, root)
        names = map(_names, (report.created, report.updated, report.unchanged))
        applied = wire.Applied(
            next(names), next(names), next(names), report.warnings, report.errors
        )
        return await self._driver.durable(lambda: applied)

    async def get(self, key: Key) -> wire.DefinitionDetail:
        engine = self._driver.engine
        return await self._driver.durable(
            lambda: definition_views.detail(engine.catalog.find(key), engine)
        )

    async def switch(self, key: Key, *, enabled: bool) -> wire.DefinitionDetail:
        """Let the schedule and events start runs, or stop them. This outlasts any apply."""
        engine = self._driver.act()
        definition, kind = engine.catalog.find(key), "enable" if enabled else "disable"
        sides = {"enabled": definition.enabled}, {"enabled": enabled}
        engine.scheduler.switch(definition, enabled=enabled)
        audit.record(engine, f"definition.{kind}", audit.target_of(*key), *sides)
        return await self.get(key)

    async def calendars(self) -> wire.Page[CalendarSpec]:
        named = self._driver.engine.catalog.calendars
        return await self._driver.durable(
            lambda: wire.Page([named[name] for name in sorted(named)])
        )

    async def page(
        self, *, jobs: bool, cursor: str | None, limit: int
    ) -> wire.Page[wire.Definition]:
        """The jobs or the workflows, in order of name."""
        catalog = self._driver.engine.catalog
        last = catalog.by_id.get(parse_cursor(cursor) or 0)
        after = last.key if last else Key("", "")

        def look() -> wire.Page[wire.Definition]:
            keys = (key for key in catalog.by_key if bool(key.app) == jobs and key > after)
            found = [catalog.by_key[key] for key in heapq.nsmallest(limit + 1, keys)]
            more = str(found[limit - 1].id) if len(found) > limit else None
            return wire.Page(
                [definition_views.summary(each, catalog) for each in found[:limit]], more
            )

        return await self._driver.durable(look)

    async def load_errors(self) -> wire.Page[wire.LoadError]:
        files = self._driver.engine.catalog.files
        return await self._driver.durable(
            lambda: wire.Page(
                [
                    wire.LoadError(path, file.error, from_micros(file.checked))
                    for path, file in sorted(files.items())
                    if file.error is not None
                ]
            )
        )

    def workers(self) -> wire.Page[wire.Worker]:
        workers = self._driver.engine.fleet.workers
        return wire.Page([views.worker(workers[name]) for name in sorted(workers)])


def _checked(source: Source) -> Source:
    path = values.printable(source.path, _MAX_PATH_BYTES)
    values.check_text("A file's path", path, _MAX_PATH_BYTES, in_bytes=True)
    if source.error is not None:
        return Source(path, error=values.printable(source.error, _MAX_LOAD_ERROR_CHARS))
    for spec in source.specs:
        graph.check(spec)
    return replace(source, path=path)


def _names(definitions: list[Definition]) -> list[str]:
    return [str(definition.key) for definition in definitions]
