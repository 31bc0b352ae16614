"""Opens the database that a URL names."""

from pathlib import Path

from headrace.dag_dsl.errors import DefinitionError

from .database import Database
from .sqlite import SQLite


async def connect(target: str | Path | None) -> Database:
    """Open and migrate a URL's database, a SQLite file or, for None, one in memory."""
    if not isinstance(target, str):
        return SQLite(target)
    url = target.strip().removeprefix("jdbc:")
    scheme, _, rest = url.partition("://")
    match scheme.lower().partition("+")[0]:
        case "postgres" | "postgresql" if rest:
            from .postgres import Postgres

            return await Postgres.open(url)
        case "sqlite" if rest.startswith("/") and rest[1:]:
            return SQLite(Path(rest[1:]))
    raise DefinitionError(
        "The database URL must be postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE."
    )
