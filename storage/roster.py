"""The leases of the servers that share a PostgreSQL database, and who owns each namespace.

Each statement stands alone and commits by itself, so a frozen server holds no lock and a
transaction pooler changes nothing. Only the database's clock is read.
"""

from typing import NamedTuple

from .database import Database

_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_RENEW = f"""
INSERT INTO hr_servers VALUES ($1, $2, $3, $4, {_NOW} + $5)
ON CONFLICT (id) DO UPDATE SET expires = excluded.expires
"""
_SURVEY = f"""
SELECT id, url, token, expires < {_NOW} FROM hr_servers
UNION ALL SELECT owner, name, NULL, NULL FROM hr_namespaces
"""
_EVICT = f"DELETE FROM hr_servers WHERE expires < {_NOW}"
_SUCCEED = "DELETE FROM hr_servers WHERE place = $2 AND id <> $1"
_LEAVE = "DELETE FROM hr_servers WHERE id = $1"
# The new epoch fences the giver at once, before the taker has loaded anything.
_HAND_OVER = "UPDATE hr_namespaces SET owner = $3, epoch = epoch + 1 WHERE name = $2 AND owner = $1"


class Member(NamedTuple):
    id: str
    place: str
    url: str
    token: str


class Peer(NamedTuple):
    url: str
    token: str
    expired: bool


class Survey(NamedTuple):
    servers: dict[str, Peer]
    #: The id of each namespace's last owner, which may no longer be among the servers.
    owners: dict[str, str]


class Roster:
    def __init__(self, database: Database, me: Member) -> None:
        self._run, self.me = database.promptly, me

    async def succeed(self) -> None:
        """End the lease of whatever had this server's host and port before it."""
        await self._run(_SUCCEED, self.me.id, self.me.place)

    async def renew(self, seconds: float) -> None:
        await self._run(_RENEW, *self.me, round(seconds * 1_000_000))

    async def survey(self) -> Survey:
        rows = await self._run(_SURVEY)
        servers = {row[0]: Peer(row[1], row[2], row[3]) for row in rows if row[2] is not None}
        return Survey(servers, {row[1]: row[0] for row in rows if row[2] is None})

    async def evict_expired(self) -> None:
        await self._run(_EVICT)

    async def hand_over(self, namespace: str, taker: str) -> None:
        await self._run(_HAND_OVER, self.me.id, namespace, taker)

    async def leave(self) -> None:
        await self._run(_LEAVE, self.me.id)
