"""Tells whose a token is."""

import hmac

from .identity import Identity

ROOT = Identity("administrator", "administrator")


class Access:
    def __init__(self, token: str) -> None:
        self._root = token.encode()

    async def identify(self, token: str) -> Identity | None:
        given = token.strip().encode(errors="surrogatepass")
        return ROOT if hmac.compare_digest(given, self._root) else None
