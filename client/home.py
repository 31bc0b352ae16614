"""Where a server keeps its token and address, and how local commands find them."""

import ipaddress
import os
import secrets
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from headrace.dag_dsl.errors import DefinitionError

from . import tls

DEFAULT_PORT = 8765


class Home:
    def __init__(self, path: Path | str | None = None) -> None:
        chosen = path or os.environ.get("HEADRACE_HOME") or "~/.headrace"
        self.path = Path(chosen).expanduser().absolute()

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def read(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_text("utf-8-sig").strip() or None
        return None

    def write(self, name: str, text: str) -> None:
        """Readable by the owner alone, and never seen half written."""
        draft = self.path / f".{name}.{os.getpid()}"
        draft.touch(mode=0o600)
        draft.write_text(text + "\n", "utf-8")
        draft.replace(self.path / name)

    def ensure_token(self) -> str:
        token = self.read("token")
        if token is None:
            self.write("token", token := secrets.token_urlsafe(32))
        return token


@dataclass(frozen=True)
class Endpoint:
    """How to reach a namespace. What is not given comes from the variables, then from the home.

    The home is read at each use, since a worker may start before its server has written it.
    """

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    namespace: str | None = None
    home: Path | str | None = None
    ca_file: Path | str | None = None

    def urls(self) -> list[str]:
        listed = self.url or os.environ.get("HEADRACE_URL") or Home(self.home).read("url") or ""
        urls = [_clean_url(part) for part in listed.replace(",", " ").split()]
        return urls or [f"http://127.0.0.1:{DEFAULT_PORT}"]

    def headers(self, url: str) -> dict[str, str]:
        token = self.token or os.environ.get("HEADRACE_TOKEN")
        home = Home(self.home)
        # The home's token must not go to some other machine that a URL names.
        if not token and (_is_loopback(url) or url == home.read("url")):
            token = home.read("token")
        return {"Authorization": f"Bearer {clean_token(token)}"} if token else {}

    def query(self) -> dict[str, str]:
        """With no namespace named, the server takes the token's."""
        namespace = self.namespace or os.environ.get("HEADRACE_NAMESPACE")
        return {"namespace": namespace} if namespace else {}

    def trust(self, url: str) -> dict[str, str | None]:
        """The arguments of `tls.context` for this URL; none if it has no TLS."""
        if not url.startswith("https:"):
            return {}
        home = Home(self.home)
        # The home's server is reached by its address, which its certificate need not name.
        if url == home.read("url") and (pinned := home.read("certificate")):
            return {"pinned": pinned}
        ca_file = self.ca_file or os.environ.get("HEADRACE_CA_FILE")
        return {"ca_file": str(Path(ca_file).expanduser().absolute()) if ca_file else None}

    def ssl(self, url: str) -> ssl.SSLContext | bool:
        """What aiohttp takes as `ssl=`."""
        if not (trust := self.trust(url)):
            return True
        try:
            return tls.context(**trust)
        except OSError as error:
            raise DefinitionError(
                f"Can't read PEM certificates from {trust.get('ca_file') or 'the home'}: {error}"
            ) from None


def clean_token(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise DefinitionError("A token must be printable ASCII, since it travels in a header.")
    return token


def _clean_url(text: str) -> str:
    url = (text if "://" in text else f"http://{text}").rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        bare = not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and bare:
            return parts.geturl()
    raise DefinitionError("A server's URL must look like http://HOST:PORT.")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
