"""Laying a spec out: with Graphviz where that is quick and shapely, and otherwise on a grid."""

import graphviz
import networkx as nx

from headrace.dag_dsl.graph import to_networkx
from headrace.dag_dsl.spec import Spec

from . import grid, text
from .content import tag
from .layout import APP_CELLS, NAME_CELLS, Edge, Geometry, Layout, Place, Point, layer_gap, smooth
from .native import load_graphviz
from .theme import ARROW, CARD_HEIGHT, CARD_PADDING, NAME_SIZE, ROW_GAP

_MIN_CARD_WIDTH = 216
# Graphviz's time grows faster than the count of nodes plus the layers that edges cross.
_MAX_GRAPHVIZ_WORK = 1500
# Past these, a drawing that fits a screen is a hairline.
_MAX_WIDE, _MAX_TALL = 12, 5
_SCREEN = 2400
_INCH = 72


def lay_out(spec: Spec) -> Layout:
    graph = to_networkx(spec)
    names = text.distinct_labels(graph, NAME_CELLS)
    apps = text.distinct_labels(map(tag, spec.nodes), APP_CELLS)
    widest = max(text.width(label, NAME_SIZE) for label in names.values())
    card_width = max(_MIN_CARD_WIDTH, round(widest) + 2 * CARD_PADDING)
    geometry = _place(graph, card_width)
    index = {name: number for number, name in enumerate(graph)}
    return Layout(
        round(geometry.width),
        round(geometry.height),
        card_width,
        [
            Place(names[node.name], apps[tag(node)], *map(round, geometry.anchors[node.name]))
            for node in spec.nodes
        ],
        [
            Edge(index[parent], index[child], _path(curve))
            for (parent, child), curve in geometry.curves.items()
        ],
        geometry.panels,
    )


def _place(graph: "nx.DiGraph[str]", card_width: int) -> Geometry:
    layers = list(nx.topological_generations(graph))
    depth = {name: number for number, layer in enumerate(layers) for name in layer}
    work = len(graph) + sum(depth[child] - depth[parent] for parent, child in graph.edges)
    if work <= _MAX_GRAPHVIZ_WORK:
        found = _with_graphviz(graph, card_width, layer_gap(max(map(len, layers))))
        if found.width <= max(_SCREEN, _MAX_WIDE * found.height) and found.height <= max(
            _SCREEN, _MAX_TALL * found.width
        ):
            return found
    return grid.place(graph, layers, card_width)


def _with_graphviz(graph: "nx.DiGraph[str]", card_width: int, gap: int) -> Geometry:
    """Graphviz sees only empty boxes, so neither users' text nor fonts affect it."""
    ids = {name: f"n{number}" for number, name in enumerate(graph)}
    source = graphviz.Digraph()
    source.attr(rankdir="LR", nodesep=_inches(ROW_GAP), ranksep=_inches(gap), nslimit="5")
    source.attr("node", shape="box", label="", height=_inches(CARD_HEIGHT))
    source.attr("node", width=_inches(card_width + ARROW))
    source.attr("edge", dir="none", tailport="e", headport="w")
    for made_up in ids.values():
        source.node(made_up)
    source.edges((ids[parent], ids[child]) for parent, child in graph.edges)
    placed = load_graphviz().AGraph(string=source.source)
    placed.layout("dot")
    _, _, width, height = map(float, placed.graph_attr["bb"].split(","))

    def point(pair: str, shift: float = 0) -> Point:
        x, y = map(float, pair.split(","))
        return x + shift - ARROW, height - y

    anchors = {
        name: point(placed.get_node(made_up).attr["pos"], (ARROW - card_width) / 2)
        for name, made_up in ids.items()
    }
    curves = {}
    for parent, child in graph.edges:
        curve = [point(at) for at in placed.get_edge(ids[parent], ids[child]).attr["pos"].split()]
        # Between neighbouring layers nothing is in the way, and Graphviz's curves wander.
        direct = curve[-1][0] - curve[0][0] < gap + card_width
        curves[parent, child] = smooth([curve[0], curve[-1]]) if direct else curve
    return Geometry(width - ARROW, height, anchors, curves, [])


def _inches(pixels: int) -> str:
    return f"{pixels / _INCH:.4f}"


def _path(curve: list[Point]) -> str:
    start, *rest = (f"{x:.0f},{y:.0f}" for x, y in curve)
    return f"M{start}C{' '.join(rest)}"
