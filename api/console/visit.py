"""What a template knows of the request that it answers."""

from urllib.parse import quote, urlencode

from aiohttp import web

from ..access import Identity, Need
from ..http import callers
from ..http.routing import NAMESPACES
from .navigation import NAVIGATION

_SECTIONS = {link.section for links in NAVIGATION.values() for link in links}


class Visit:
    def __init__(self, request: web.Request, identity: Identity | None) -> None:
        self._request, self.identity = request, identity
        self._own = identity and identity.namespace
        self.namespace = self._own or self.asked("namespace") or "default"
        section = request.path.split("/")[1]
        self.section = section if section in _SECTIONS else ""
        theme = request.cookies.get("headrace_theme")
        self.theme = theme if theme in ("light", "dark") else None
        in_session = identity and identity.is_session
        self.csrf = callers.csrf_token(request.cookies[callers.COOKIE]) if in_session else ""

    @property
    def namespaces(self) -> list[str]:
        return [self._own] if self._own else self._request.app[NAMESPACES].names

    def may(self, role: Need) -> bool:
        return bool(self.identity and self.identity.has(role))

    def asked(self, name: str) -> str:
        return self._request.query.get(name, "")

    def url(self, *parts: object, **query: object) -> str:
        """A path from its parts, each escaped, in this namespace."""
        path = "/" + "/".join(quote(str(part), safe="") for part in parts)
        return _with_query(path, {"namespace": self.namespace} | query)

    def api(self, *parts: object, **query: object) -> str:
        return self.url("api", "v1", *parts, **query)

    def here(self, **changes: object) -> str:
        """This page with other parameters. None removes one."""
        return _with_query(self._request.rel_url.raw_path, {**self._request.query, **changes})


def _with_query(path: str, query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    if given.get("namespace") == "default":
        del given["namespace"]
    return f"{path}?{urlencode(given, errors='replace')}" if given else path
