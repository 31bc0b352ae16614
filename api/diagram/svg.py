"""Drawing a diagram's content on its layout.

`raster` makes PNGs from this drawing and knows only the four shapes at the end of this file. There
is no style sheet or script, so the SVG shows under a strict content security policy.
"""

from collections import Counter
from collections.abc import Iterator
from html import escape

from . import text, theme
from .content import Card, Content, word
from .layout import Layout, Place
from .theme import ARROW, CARD_HEIGHT, CARD_PADDING, INK, MUTED, NAME_SIZE, PAPER

_MARGIN = 36
_HEADER = 88
_MIN_WIDTH = 480
#: In a diagram larger than this the header grows, to stay legible when the whole is in view.
_SCREEN = 1500
_SMALL = 11
_LINE = 19
_MANY_EDGES = 500


def draw(content: Content, layout: Layout) -> bytes:
    zoom = round(max(layout.width, layout.height) / _SCREEN)
    zoom = max(1, min(zoom, layout.width // _MIN_WIDTH))
    margin = _MARGIN * zoom
    inner = max(layout.width, _MIN_WIDTH)
    legend, legend_height = _legend(content, inner / zoom, layout.height / zoom + 40)
    top = margin + _HEADER * zoom
    width, height = inner + 2 * margin, top + layout.height + legend_height * zoom + margin
    apps = theme.app_colours(card.app for card in content.cards)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{theme.FONT}">',
        f"<title>{escape(content.tooltip)}</title>",
        _rect(0, 0, width, height, 0, PAPER),
        f'<g class="header" transform="translate({margin} {margin}) scale({zoom})">',
        *_header(content, inner / zoom),
        f'</g><g class="legend" transform="translate({margin} {top}) scale({zoom})">',
        *legend,
        f'</g><g class="graph" transform="translate({margin} {top}) scale(1)">',
        *(_rect(*panel, 14, theme.PANEL) for panel in layout.panels),
        *_edges(content, layout, zoom),
        *(
            _card(card, place, layout.card_width, apps[card.app])
            for card, place in zip(content.cards, layout.places, strict=True)
        ),
        "</g></svg>\n",
    ]
    return "\n".join(parts).encode()


def _header(content: Content, width: float) -> Iterator[str]:
    state = word(content.state)
    badge = text.width(state, 12) + 24 if state else 0
    title = text.shorten(content.title, _cells(width - badge - 14, 20))
    yield _text(0, 16, title, 20, INK, bold=True)
    if state:
        tone, left = theme.tone(content.state), text.width(title, 20) + 14
        yield _rect(left, -2, badge, 22, 11, tone.ink)
        yield _text(left + 12, 13, state, 12, PAPER, bold=True)
    yield _text(0, 39, text.shorten(content.subtitle, _cells(width, 12)), 12, MUTED)
    yield _rect(0, 53, width, 1, 0, theme.FAINT_EDGE)


def _legend(content: Content, width: float, top: float) -> tuple[list[str], int]:
    """The count of nodes in each state and the key to the critical path, and their height."""
    counts = Counter(card.state for card in content.cards if card.state)
    keys: list[tuple[str, theme.Tone | None]]
    keys = [(f"{count:,} {word(state)}", theme.tone(state)) for state, count in counts.items()]
    if any(card.critical for card in content.cards):
        keys.append(("critical path", None))
    shapes, x, y = [], 0.0, top
    for label, tone in keys:
        needed = 20 + text.width(label, _SMALL)
        if x + needed > width:
            x, y = 0, y + 22
        if tone:
            shapes.append(_rect(x, y - 10, 13, 13, 3, tone.fill, tone.border))
        else:
            shapes.append(_rect(x, y - 5, 14, 3, 1, INK))
        shapes.append(_text(x + 20, y, label, _SMALL, MUTED))
        x += needed + 20
    return shapes, round(y - top) + 40 if keys else 0


def _edges(content: Content, layout: Layout, zoom: int) -> Iterator[str]:
    colour = theme.FAINT_EDGE if len(layout.edges) > _MANY_EDGES else theme.EDGE
    cards, critical = content.cards, []
    heads = {}
    for edge in layout.edges:
        if (cards[edge.parent].name, cards[edge.child].name) in content.critical_edges:
            critical.append(edge)
        else:
            yield _curve(edge.path, colour, 1.3)
            heads[edge.child] = theme.EDGE
    for edge in critical:
        yield _curve(edge.path, INK, min(1.5 + zoom, 7))
        heads[edge.child] = INK
    for child, fill in heads.items():
        yield _arrowhead(layout.places[child].x, layout.places[child].y, fill)


def _card(card: Card, place: Place, width: int, app_colour: str) -> str:
    tone = theme.tone(card.state)
    # A definition's card has fewer lines. Edges meet a card's middle, so it can shrink about that.
    height = CARD_HEIGHT if card.state else CARD_HEIGHT - _LINE * (1 if card.detail else 2) + 4
    x, top = place.x + CARD_PADDING, place.y - height // 2
    cells = _cells(width - 2 * CARD_PADDING, _SMALL)
    border = (INK, 2.5) if card.critical else (tone.border, 1.3)
    y = top + 28
    shapes = [
        f'<g class="node{" critical" if card.critical else ""}" data-node="{escape(card.name)}"'
        + (f' data-state="{escape(card.state)}">' if card.state else ">"),
        f"<title>{escape(card.tooltip)}</title>",
        _rect(place.x, top, width, height, 8, tone.fill, *border),
        _rect(x - 2, top - 8, text.width(place.app_label, 10) + 14, 17, 5, app_colour),
        _text(x + 5, top + 4, place.app_label, 10, PAPER, bold=True),
        _text(x, y, place.label, NAME_SIZE, INK, bold=True),
    ]
    if card.state:
        y += _LINE
        state = text.line(word(card.state), cells)
        shapes.append(_text(x, y, state, _SMALL, tone.ink, bold=True))
        if card.timing:
            timing = text.line(card.timing, max(1, cells - len(state) - 1))
            right = place.x + width - CARD_PADDING
            shapes.append(_text(right - text.width(timing, _SMALL), y, timing, _SMALL, MUTED))
    if card.detail:
        shapes.append(_text(x, y + _LINE, text.line(card.detail, cells), _SMALL, MUTED))
    if card.progress is not None:
        length, bottom = width - 2 * CARD_PADDING, top + height - 7
        shapes.append(_rect(x, bottom, length, 3, 0, theme.FAINT_EDGE))
        shapes.append(_rect(x, bottom, length * card.progress, 3, 0, tone.ink))
    return "".join(shapes) + "</g>"


def _cells(width: float, size: int) -> int:
    return int(width / (text.CELL * size))


def _rect(
    x: float,
    y: float,
    width: float,
    height: float,
    radius: int,
    fill: str,
    stroke: str = "",
    weight: float = 1.3,
) -> str:
    outline = f' stroke="{stroke}" stroke-width="{weight}"' if stroke else ""
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="{radius}" '
        f'fill="{fill}"{outline}/>'
    )


def _text(x: float, y: float, words: str, size: int, fill: str, *, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" fill="{fill}"{weight}>'
        f"{escape(words)}</text>"
    )


def _curve(path: str, stroke: str, weight: float) -> str:
    return f'<path d="{path}" fill="none" stroke="{stroke}" stroke-width="{weight}"/>'


def _arrowhead(x: int, y: int, fill: str) -> str:
    back = x - ARROW - 2
    return f'<polygon points="{x},{y} {back},{y - 5} {back},{y + 5}" fill="{fill}"/>'
