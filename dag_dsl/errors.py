"""The exceptions that every layer shares, divided by what the caller should do."""

from collections.abc import Iterable
from difflib import get_close_matches


class HeadraceError(Exception):
    """The base of every error that Headrace raises on purpose."""


class DefinitionError(HeadraceError, ValueError):
    """A definition or a value is wrong: mend it and try again."""


class NotFoundError(HeadraceError, LookupError):
    """Nothing has that name or id."""


class ConflictError(HeadraceError):
    """The present state forbids the operation."""


class OverloadedError(HeadraceError):
    """A queue is full. Nothing was stored; try again later."""


class UnavailableError(HeadraceError):
    """The server or its database can't be reached; try again later."""


class UpstreamError(HeadraceError):
    """A job read the result of a parent that has none."""


class Fail(HeadraceError):
    """Raise this in a job to fail its node at once, whatever retries are left."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or nothing if none is close."""
    spellings = {name.casefold(): name for name in known}
    close = get_close_matches(word[:256].casefold(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
