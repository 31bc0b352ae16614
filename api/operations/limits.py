"""Operations on pools and on the caps of apps."""

from typing import Literal

from headrace.client.wire import resources as wire
from headrace.dag_dsl.errors import NotFoundError, nearest
from headrace.dag_dsl.spec import LimitSpec
from headrace.engine.driver import Driver

from . import audit


class Limits:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    async def page(self) -> wire.Page[wire.Limit]:
        limits = self._driver.engine.limits
        return await self._driver.durable(
            lambda: wire.Page(
                [
                    wire.Limit(*key, limits.sizes[key].size, limits.used[key])
                    for key in sorted(limits.sizes)
                ]
            )
        )

    async def resize(
        self, kind: Literal["pool", "app"], name: str, size: int | None
    ) -> wire.Page[wire.Limit]:
        """Set a size, or with None remove it. It holds until a file gives another."""
        engine, key = self._driver.act(), (kind, name)
        before = engine.limits.sizes.get(key)
        if size is not None:
            LimitSpec(kind, name, size)
        elif before is None:
            hint = nearest(name, (other for sort, other in engine.limits.sizes if sort == kind))
            raise NotFoundError(f"The {kind} {name[:256]!r} has no size.{hint}")
        engine.limits.resize(key, size)
        audit.record(engine, f"{kind}.resize", f"{kind}s/{name}", before and before.size, size)
        return await self.page()
