"""Opens the database that a URL names."""

from pathlib import Path

from headrace.dag_dsl.errors import DefinitionError

from .database import Database
from .sqlite import SQLite


async def connect(target: str | Path | None) -> Database:
    """Open and migrate a URL's database, a SQLite file or, for None, one in memory."""
    place = locate(target) if isinstance(target, str) else target
    if not isinstance(place, str):
        return SQLite(place)
    from .postgres import Postgres

    return await Postgres.open(place)


def locate(target: str) -> str | Path:
    """The PostgreSQL URL or the SQLite file that a URL names."""
    url = target.strip().removeprefix("jdbc:")
    scheme, _, rest = url.partition("://")
    match scheme.lower().partition("+")[0]:
        case "postgres" | "postgresql" if rest:
            return url
        case "sqlite" if rest.startswith("/") and rest[1:]:
            return Path(rest[1:])
    raise DefinitionError(
        "The database URL must be postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE."
    )
