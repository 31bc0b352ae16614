"""Turning the SVG that `svg` draws into a PNG.

Graphviz's wheel holds Cairo and Pango but can't read SVG. So the shapes are spelled as xdot
operations and painted as the background of a blank graph.
"""

import re
from collections.abc import Iterator
from math import sqrt
from xml.etree.ElementTree import Element, fromstring

from .native import load_graphviz
from .theme import FONT

MAX_PIXELS = 24_000_000
MAX_SIDE = 8000
#: Small diagrams are painted at twice their size, for dense screens.
_MAX_SCALE = 2
#: Text under this many pixels is a smudge, and takes most of the time.
_MIN_TEXT = 4
#: How far from a rounded corner its control points are, as a part of the radius.
_BEND = 0.448

_NUMBER = re.compile(r"-?[\d.]+")


def to_png(svg: bytes) -> bytes:
    root = fromstring(svg)
    width, height = float(root.attrib["width"]), float(root.attrib["height"])
    area = MAX_PIXELS - 2 * MAX_SIDE  # Each side may be rounded up.
    scale = min(_MAX_SCALE, MAX_SIDE / max(width, height), sqrt(area / (width * height)))
    graph = load_graphviz().AGraph()
    # Set through the API, users' text never meets the DOT parser.
    graph.graph_attr.update(
        _background=" ".join(_paint(root, 0, height * scale, scale)), dpi="72", pad="0"
    )
    # Graphviz paints nothing for a graph with no node.
    graph.add_node("corner", shape="point", width="0", pos="1,1", style="invis")
    # Only the nop engines measure a background's text. The others crash on it.
    png: bytes = graph.draw(format="png", prog="nop2")
    return png


def _paint(group: Element, left: float, top: float, scale: float) -> Iterator[str]:
    """The operations for a group with its origin at left and top. In xdot, y grows upward."""

    def points(numbers: list[float]) -> str:
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return " ".join(f"{left + x * scale:.2f} {top - y * scale:.2f}" for x, y in pairs)

    for shape in group:
        tag, has = shape.tag.rpartition("}")[2], shape.attrib
        if tag == "g":
            x, y, zoom = _numbers(has.get("transform", "0 0 1"))
            yield from _paint(shape, left + x * scale, top - y * scale, scale * zoom)
        elif tag == "text":
            size = float(has["font-size"]) * scale
            if size >= _MIN_TEXT and shape.text:
                font = _string(f"{FONT}, {has.get('font-weight', '')}")
                at = points([float(has["x"]), float(has["y"])])
                yield f"c {_string(has['fill'])} F {size:.2f} {font}"
                yield f"T {at} -1 0 {_string(shape.text)}"
        elif tag != "title":
            numbers = _outline(has) if tag == "rect" else _numbers(has.get("d") or has["points"])
            weight = float(has.get("stroke-width", 0)) * scale
            yield f"S {_string(f'setlinewidth({weight:.2f})')}"
            yield f"c {_string(has.get('stroke', 'transparent'))}"
            if tag != "path":
                yield f"C {_string(has['fill'])}"
            operation = {"rect": "b", "path": "B", "polygon": "P"}[tag]
            yield f"{operation} {len(numbers) // 2} {points(numbers)}"


def _outline(rect: dict[str, str]) -> list[float]:
    """A rounded rectangle as Bézier curves: a corner and then a side, four times."""
    x, y, width, height, radius = (float(rect[key]) for key in ("x", "y", "width", "height", "rx"))
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    headings = [(0, -1), (1, 0), (0, 1), (-1, 0), (0, -1)]
    numbers: list[float] = []
    for (x, y), (in_x, in_y), (out_x, out_y) in zip(corners, headings, headings[1:], strict=False):
        start = [x - in_x * radius, y - in_y * radius]
        end = [x + out_x * radius, y + out_y * radius]
        bend = radius * _BEND
        numbers += start * 2 + [x - in_x * bend, y - in_y * bend]
        numbers += [x + out_x * bend, y + out_y * bend] + end * 2
    return numbers[2:] + numbers[:2] * 2


def _numbers(source: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(source)]


def _string(text: str) -> str:
    # xdot leaves some backslashes out of a string's length, and would read into what follows.
    return f"{len(text.encode())} -{text}" + " " * text.count("\\")
