"""Makes secrets, tells whose they are, and ends their requests when they are revoked.

A secret ends in a seal that only this database's servers can make, so a guess costs no query. A
sealed one is read once and then remembered, whether it is in force or not. Those in use are read
again together every few seconds, which is how a revocation reaches the other servers.
"""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from headrace.client.wire.access import UnauthorizedError
from headrace.dag_dsl.errors import UnavailableError
from headrace.storage.access import AccessStore, CredentialRow, new_id, now

from .identity import Identity

REVIEW_SECONDS = 2.0
#: After this many reviews without use a credential is forgotten, so an idle server reads nothing.
_IDLE_REVIEWS = 30
_DEAD_REMEMBERED = 100_000
_SEAL_CHARS = 16


@dataclass
class _Known:
    identity: Identity
    expires: int | None
    idle: int = 0
    requests: dict[asyncio.Task[Any] | None, asyncio.Timeout] = field(default_factory=dict)


class Credentials:
    def __init__(self, store: AccessStore, seal: str) -> None:
        self._store, self._key = store, seal.encode()
        self._known: dict[str, _Known] = {}
        self._dead: LRUCache[str, bool] = LRUCache(_DEAD_REMEMBERED)
        # One read at a time: a burst shares its answer, and no old answer can undo a review.
        self._reading = asyncio.Lock()
        self._in_use = asyncio.Event()

    def draft(
        self, kind: str, scope: str, name: str, role: str, *, owner: int = 0, **rest: Any
    ) -> tuple[str, CredentialRow]:
        """A new secret, and the row that puts it in force once it is stored."""
        body = f"hr_{secrets.token_hex(24)}"
        secret = body + self._seal(body)
        rest = {"app": None, "stamp": None, "expires": None, "created": now()} | rest
        row = CredentialRow(new_id(), _digest(secret), kind, scope, name, role, owner=owner, **rest)
        return secret, row

    async def identify(self, secret: str, *kinds: str) -> Identity | None:
        if not secret.isascii():
            return None
        digest = _digest(secret)
        known = self._known.get(digest) or await self._look_up(secret, digest)
        if known is None or (known.expires and known.expires <= now()):
            return None
        known.idle = 0
        row = known.identity.credential
        return known.identity if row and row.kind in kinds else None

    @asynccontextmanager
    async def while_in_force(self, credential: CredentialRow) -> AsyncIterator[None]:
        """Interrupts the block if the credential is revoked, expires or changes its role."""
        task, known = asyncio.current_task(), self._known[credential.digest]
        try:
            async with asyncio.timeout(None) as ending:
                known.requests[task] = ending
                yield
        except TimeoutError:
            if not ending.expired():
                raise
            raise UnauthorizedError("The token or session ended during the request.") from None
        finally:
            del known.requests[task]

    async def review(self) -> None:
        """Drop what is no longer as it was. The request that asks for this gets to finish."""
        async with self._reading:
            rows = {row.digest: row for row in await self._store.by_digest(list(self._known))}
            for digest, known in list(self._known.items()):
                if rows.get(digest) != known.identity.credential:
                    del self._known[digest]
                    for task, ending in known.requests.items():
                        if task is not asyncio.current_task():
                            ending.reschedule(0)

    async def keep_reviewing(self) -> None:
        while await self._in_use.wait():
            await asyncio.sleep(REVIEW_SECONDS)
            for digest, known in list(self._known.items()):
                known.idle = 0 if known.requests else known.idle + 1
                if known.idle > _IDLE_REVIEWS:
                    del self._known[digest]
            with suppress(UnavailableError):
                await self.review()
            if not self._known:
                self._in_use.clear()

    async def _look_up(self, secret: str, digest: str) -> _Known | None:
        body, seal = secret[:-_SEAL_CHARS], secret[-_SEAL_CHARS:]
        if not hmac.compare_digest(seal, self._seal(body)) or self._dead.get(digest):
            return None
        async with self._reading:
            if digest not in self._known and digest not in self._dead:
                if rows := await self._store.by_digest([digest]):
                    self._known[digest] = _Known(Identity.of(rows[0]), rows[0].expires)
                    self._in_use.set()
                else:
                    self._dead[digest] = True
        return self._known.get(digest)

    def _seal(self, body: str) -> str:
        return hmac.digest(self._key, body.encode(), "sha256").hex()[:_SEAL_CHARS]


def _digest(secret: str) -> str:
    """A fast hash is enough for 192 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()
