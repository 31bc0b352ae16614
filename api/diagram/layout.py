"""Where a diagram's parts go: the same for every run of one version. Units are pixels."""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from .theme import LAYER_GAP

#: The most cells that the labels of a node and of an app may take.
NAME_CELLS = 34
APP_CELLS = 22

Point: TypeAlias = tuple[float, float]
#: The left, top, width and height of a rectangle.
Box: TypeAlias = tuple[float, float, float, float]


class Geometry(NamedTuple):
    """What a way of placing nodes returns. The origin is the top left."""

    width: float
    height: float
    #: The middle of each card's left side.
    anchors: dict[str, Point]
    #: For each parent and child, a start and then three points for each cubic Bézier curve.
    curves: dict[tuple[str, str], list[Point]]
    #: The outline of each layer that is folded into several columns.
    panels: list[Box]


class Place(Struct, array_like=True, gc=False):
    """A node's shortened names, and the middle of its card's left side."""

    label: str
    app_label: str
    x: int
    y: int


class Edge(Struct, array_like=True, gc=False):
    """A dependency between two nodes, given by their index, and its SVG path."""

    parent: int
    child: int
    path: str


class Layout(Struct):
    width: int
    height: int
    card_width: int
    #: In the order of the spec's nodes.
    places: list[Place]
    edges: list[Edge]
    panels: list[Box]


def layer_gap(rows: int) -> int:
    """The room between layers: more beside tall ones, whose edges have far to climb."""
    return max(LAYER_GAP, 9 * rows)


def smooth(points: list[Point]) -> list[Point]:
    """Join the points with curves that leave and arrive level."""
    curve = points[:1]
    for (x, y), (to_x, to_y) in pairwise(points):
        middle = (x + to_x) / 2
        curve += [(middle, y), (middle, to_y), (to_x, to_y)]
    return curve
