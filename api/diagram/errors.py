"""The error of diagrams."""

from headrace.dag_dsl.errors import HeadraceError


class DiagramError(HeadraceError):
    """The diagram is too large or too slow to draw, or Graphviz won't load."""
