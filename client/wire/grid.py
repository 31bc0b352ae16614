"""A definition's nodes against its latest runs."""

from msgspec import Struct

from .resources import RunSummary


class GridRow(Struct):
    node: str
    #: One for each run. It is null if that run's version has no such node.
    states: list[str | None]


class Grid(Struct):
    """Pass `next` as `?cursor=` for the following nodes."""

    #: Oldest first.
    runs: list[RunSummary]
    rows: list[GridRow]
    next: str | None
