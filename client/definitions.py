"""The calls on workflows and jobs."""

from collections.abc import Sequence

from headrace.dag_dsl.spec import Source

from .blocking import Blocking, blocking
from .runs import path_of
from .transport import Transport
from .wire import resources as wire


class DefinitionCalls(Transport):
    async def apply(self, sources: Sequence[Source], root: str | None = None) -> wire.Applied:
        return await self._json(wire.Applied, "POST", "apply", body=wire.Apply([*sources], root))

    async def definition(self, name: str, *, app: str | None = None) -> wire.DefinitionDetail:
        return await self._json(wire.DefinitionDetail, "GET", *path_of(name, app))

    async def enable(self, name: str, *, app: str | None = None) -> wire.DefinitionDetail:
        return await self._json(wire.DefinitionDetail, "POST", *path_of(name, app), "enable")

    async def disable(self, name: str, *, app: str | None = None) -> wire.DefinitionDetail:
        return await self._json(wire.DefinitionDetail, "POST", *path_of(name, app), "disable")


class BlockingDefinitionCalls(Blocking):
    apply = blocking(DefinitionCalls.apply)
    definition = blocking(DefinitionCalls.definition)
    enable = blocking(DefinitionCalls.enable)
    disable = blocking(DefinitionCalls.disable)
