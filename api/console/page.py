"""How a page is declared."""

from collections.abc import Callable
from typing import Any

from ..access import Need
from ..http.routing import Handler, Routes


class Pages(Routes):
    def at(
        self, *paths: str, role: Need = "viewer", method: str = "GET", **details: Any
    ) -> Callable[[Handler], Handler]:
        """The handler takes a `Call` and returns what `render` gives, or a struct to send as JSON.

        `takes` names its query parameters. An error that it raises becomes a page.
        """
        return self.add(method, *paths, prefix="", role=role, answer=("text/html",), **details)
