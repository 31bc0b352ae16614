"""Graphviz itself. It holds the GIL while it works, so only the helper process may load it."""

from typing import Any

from .errors import DiagramError


def load_graphviz() -> Any:
    try:
        import pygraphviz
    except ImportError as error:
        raise DiagramError(
            f"Graphviz won't load: {error}. It needs X11, GLib and Expat, and a font for PNG. On "
            "Debian or Ubuntu: apt-get install libx11-6 libxext6 libxrender1 libglib2.0-0 "
            "libexpat1 fonts-dejavu-core. The DOT format works without them."
        ) from None
    return pygraphviz
