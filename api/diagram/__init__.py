"""Diagrams of definitions and runs, as SVG, PNG and DOT.

`content` decides what a diagram says and `layout` where it goes. `svg` draws it, and a PNG is that
drawing rasterised. Layout and rasterising happen in a `helper` process.
"""

from .errors import DiagramError
from .service import FORMATS, Diagrams

__all__ = ["FORMATS", "DiagramError", "Diagrams"]
