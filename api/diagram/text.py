"""Users' text, made safe and short.

Diagrams are set in a monospaced font and measured in cells, two for a wide character. So a label's
width depends on no font that the server may lack.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

#: The width of a cell, as a part of the font's size.
CELL = 0.61

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def width(text: str, size: float) -> float:
    return cell_len(text) * CELL * size


def visible(text: str) -> str:
    """The text with Python's escapes for the characters that XML or DOT can't hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def line(text: str, cells: int) -> str:
    """The start of the text, on one line of at most so many cells."""
    text = visible(" ".join(text.split(maxsplit=cells)[:cells])[: 4 * cells])
    return text if cell_len(text) <= cells else _head(text, cells - 1) + "…"


def shorten(name: str, cells: int) -> str:
    """The name without its middle, since names tend to differ at one end."""
    if cell_len(name) <= cells:
        return name
    tail = (cells - 1) // 2
    return f"{_head(name, cells - 1 - tail)}…{_head(name[::-1], tail)[::-1]}"


def distinct_labels(names: Iterable[str], cells: int) -> dict[str, str]:
    """A short label for each name, no two alike."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[shorten(name, cells)].append(name)
    labels = {}
    for label, group in alike.items():
        # Names that differ only in the middle show the place where they part.
        pairs = enumerate(zip(min(group), max(group), strict=False))
        start = next((at for at, (low, high) in pairs if low != high), len(min(group))) - 3
        for name in group:
            if len(group) == 1 or name == label:
                labels[name] = label
            else:
                labels[name] = line(f"{_head(name, cells // 3)}…{name[start:]}", cells)
    uses = Counter(labels.values())
    for number, (name, label) in enumerate(labels.items(), 1):
        if uses[label] > 1:
            mark = f"#{number}"
            labels[name] = shorten(label, cells - len(mark)) + mark
    return labels


def _head(text: str, cells: int) -> str:
    return set_cell_size(text[: 4 * cells], cells).rstrip()
