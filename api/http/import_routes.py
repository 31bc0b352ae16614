"""The route that imports another scheduler's definitions."""

from headrace.client.wire.importing import MAX_TEXT_CHARS, Foreign, Imported

from ..operations import importing
from .routing import Call, Routes

routes = Routes()


@routes.add("POST", "/import/foreign", answer=Imported, body=Foreign, max_body=4 * MAX_TEXT_CHARS)
async def import_foreign(call: Call) -> Imported:
    """Import a SchedulerX export or a crontab. Whatever has a schedule arrives disabled."""
    asked = await call.body(Foreign)
    return await importing.import_foreign((await call.new_or_old_namespace()).driver, asked)
