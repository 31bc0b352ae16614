"""Users and credentials, which all the servers of a database share."""

import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from .database import Database


class UserRow(NamedTuple):
    id: int
    scope: str
    name: str
    role: str
    password: str
    stamp: int
    created: int


class CredentialRow(NamedTuple):
    id: int
    digest: str
    kind: str
    scope: str
    name: str
    role: str
    app: str | None
    owner: int
    stamp: int | None
    created: int
    expires: int | None
    #: These two are read from the owner's row.
    owner_name: str | None = None
    owner_role: str | None = None


_STORED = CredentialRow._fields[:-2]
_USERS = f"SELECT {', '.join(UserRow._fields)} FROM hr_users WHERE scope = $1"
# The join lets one write to a user's row end their credentials, even one that is being made.
_LIVE = f"""
    SELECT {", ".join(f"c.{column}" for column in _STORED)}, u.name, u.role
    FROM hr_credentials c LEFT JOIN hr_users u ON u.id = c.owner
    WHERE (c.expires IS NULL OR c.expires > $1)
    AND (c.owner = 0 OR u.stamp = coalesce(c.stamp, u.stamp))
"""
_DIGESTS_PER_QUERY = 200
_NO_CURSOR = 2**62


def now() -> int:
    return time.time_ns() // 1000


def new_id() -> int:
    """Rises with time, and needs no counter that servers would have to share."""
    return now() * 100 + secrets.randbelow(100)


class AccessStore:
    def __init__(self, database: Database) -> None:
        self._read, self._change = database.read, database.change

    async def seal(self) -> str:
        """The database's key, made by whichever server asks first."""
        rows = await self._read("SELECT secret FROM hr_seal") or await self._change(
            "INSERT INTO hr_seal VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET id = 1 "
            "RETURNING secret",
            secrets.token_hex(32),
        )
        return str(rows[0][0])

    async def user(self, scope: str, name: str) -> UserRow | None:
        rows = await self._read(f"{_USERS} AND name = $2", scope, name)
        return UserRow(*rows[0]) if rows else None

    async def users(self, scope: str) -> list[UserRow]:
        return [UserRow(*row) for row in await self._read(f"{_USERS} ORDER BY name", scope)]

    async def add_user(self, user: UserRow) -> bool:
        """False if the name is taken."""
        sql = f"INSERT INTO hr_users VALUES ({_slots(len(user))}) ON CONFLICT DO NOTHING"
        return bool(await self._change(f"{sql} RETURNING id", *user))

    async def change_user(self, user: int, role: str | None, password: str | None) -> None:
        await self._change(
            "UPDATE hr_users SET role = coalesce($2, role), password = coalesce($3, password), "
            "stamp = stamp + $4 WHERE id = $1",
            *(user, role, password, int(password is not None)),
        )

    async def remove_user(self, user: int) -> None:
        await self._change("DELETE FROM hr_users WHERE id = $1", user)
        await self._change("DELETE FROM hr_credentials WHERE owner = $1", user)

    async def by_digest(self, digests: Sequence[str]) -> list[CredentialRow]:
        """Those of these credentials that are in force."""
        found = []
        for at in range(0, len(digests), _DIGESTS_PER_QUERY):
            some = digests[at : at + _DIGESTS_PER_QUERY]
            found += await self._live(f"c.digest IN ({_slots(len(some), first=2)})", *some)
        return found

    async def credential(self, scope: str, credential: int) -> CredentialRow | None:
        return next(iter(await self._live("c.scope = $2 AND c.id = $3", scope, credential)), None)

    async def credentials(
        self, scope: str, owner: int | None, before: int | None, limit: int
    ) -> list[CredentialRow]:
        """Newest first: those of one owner, or all."""
        return await self._live(
            "c.scope = $2 AND c.owner = coalesce($3, c.owner) AND c.id < $4 "
            "ORDER BY c.id DESC LIMIT $5",
            *(scope, owner, before or _NO_CURSOR, limit),
        )

    async def add_credential(self, credential: CredentialRow) -> None:
        await self._change("DELETE FROM hr_credentials WHERE expires < $1", now())
        sql = f"INSERT INTO hr_credentials VALUES ({_slots(len(_STORED))})"
        await self._change(sql, *credential[: len(_STORED)])

    async def remove_credential(self, credential: int) -> bool:
        """Of callers that race, one gets True."""
        sql = "DELETE FROM hr_credentials WHERE id = $1 RETURNING id"
        return bool(await self._change(sql, credential))

    async def keep_newest(self, owner: int, kind: str, count: int) -> None:
        mine = "FROM hr_credentials WHERE owner = $1 AND kind = $2"
        await self._change(
            f"DELETE {mine} AND id <= (SELECT id {mine} ORDER BY id DESC LIMIT 1 OFFSET $3)",
            *(owner, kind, count),
        )

    async def _live(self, test: str, *args: object) -> list[CredentialRow]:
        return [
            CredentialRow(*row) for row in await self._read(f"{_LIVE} AND {test}", now(), *args)
        ]


def _slots(count: int, first: int = 1) -> str:
    return ", ".join(f"${number}" for number in range(first, first + count))
