"""Importing another scheduler's definitions."""

import asyncio

from msgspec.structs import asdict

from headrace.client.wire.importing import Foreign, Imported
from headrace.engine.driver import Driver

from ..importers import convert
from .transfer import Transfer


async def import_foreign(driver: Driver, asked: Foreign) -> Imported:
    """Store all that can be converted in one commit, or none of it."""
    calendars = set(driver.engine.catalog.calendars)
    made = await asyncio.to_thread(
        convert, asked.text, format=asked.format, tz=asked.tz, app=asked.app, calendars=calendars
    )
    applied = await Transfer(driver).import_(
        made.bundle, replace=asked.replace, dry_run=asked.dry_run
    )
    applied.warnings[:0] = made.notes
    return Imported(**asdict(applied), format=made.format, left_out=made.left_out)
