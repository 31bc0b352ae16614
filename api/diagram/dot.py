"""A diagram as DOT source, for any Graphviz to lay out."""

import graphviz

from headrace.dag_dsl.spec import Spec

from . import text, theme
from .content import Content, tag, word
from .layout import APP_CELLS, NAME_CELLS

_FONT_SIZE = 11


def write(content: Content, spec: Spec) -> bytes:
    graph = graphviz.Digraph()
    font = {"fontname": "monospace", "fontcolor": theme.INK}
    title = _literal(content.title, word(content.state), content.subtitle)
    graph.attr(label=title, tooltip=_tooltip(content.tooltip), labelloc="t", rankdir="LR", **font)
    graph.attr("node", shape="box", style="rounded,filled", fontsize=str(_FONT_SIZE), **font)
    graph.attr("edge", color=theme.EDGE)
    # A name as an id would be read as a port if it held a colon.
    ids = {node.name: f"n{number}" for number, node in enumerate(spec.nodes)}
    names = text.distinct_labels(ids, NAME_CELLS)
    apps = text.distinct_labels(map(tag, spec.nodes), APP_CELLS)
    for card, defined in zip(content.cards, spec.nodes, strict=True):
        tone = theme.tone(card.state)
        lines = (
            names[card.name],
            f"[{apps[tag(defined)]}]",
            f"{word(card.state)}  {card.timing}".strip(),
            text.line(card.detail, NAME_CELLS),
        )
        # Without a CJK font, Graphviz would measure wide characters too narrow.
        points = max(text.width(line, _FONT_SIZE) for line in lines) + 2 * theme.CARD_PADDING
        graph.node(
            ids[card.name],
            _literal(*lines),
            tooltip=_tooltip(card.tooltip),
            width=f"{points / 72:.2f}",
            fillcolor=tone.fill,
            color=theme.INK if card.critical else tone.border,
            penwidth="2.5" if card.critical else None,
        )
    for node in spec.nodes:
        for parent in node.parents:
            if (parent, node.name) in content.critical_edges:
                graph.edge(ids[parent], ids[node.name], color=theme.INK, penwidth="2.5")
            else:
                graph.edge(ids[parent], ids[node.name])
    source: str = graph.source
    return source.encode()


def _literal(*lines: str) -> str:
    """Lines in which Graphviz finds no markup, escape or entity."""
    escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in lines if line)
    label: str = graphviz.nohtml("\\n".join(escaped))
    return label


def _tooltip(tooltip: str) -> str:
    # Graphviz unescapes a tooltip twice.
    return _literal(*tooltip.replace("\\", "\\\\").split("\n"))
