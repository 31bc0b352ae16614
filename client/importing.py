"""The call that imports another scheduler's definitions."""

from .blocking import Blocking, blocking
from .transport import Transport
from .wire.importing import Foreign, Imported


class ImportCalls(Transport):
    async def import_foreign(
        self,
        text: str,
        *,
        format: str | None = None,
        tz: str | None = None,
        app: str | None = None,
        replace: bool = False,
        dry_run: bool = False,
    ) -> Imported:
        """Import a SchedulerX export or a crontab. Whatever has a schedule arrives disabled."""
        body = Foreign(text, format, tz, app, replace, dry_run)
        return await self._json(Imported, "POST", "import", "foreign", body=body)


class BlockingImportCalls(Blocking):
    import_foreign = blocking(ImportCalls.import_foreign)
