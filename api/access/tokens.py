"""The operations on tokens and app keys. No one can grant more than they have."""

import msgspec

from headrace.client.wire import access as wire
from headrace.client.wire.resources import Page
from headrace.dag_dsl.errors import ConflictError, DefinitionError, NotFoundError
from headrace.dag_dsl.times import from_micros
from headrace.dag_dsl.values import check_name
from headrace.storage.access import CredentialRow, now

from ..operations.common import parse_cursor, parse_id
from .common import Parts, clean_name
from .identity import KEY, TOKEN, Identity

MAX_TOKENS = 1000
MAX_LIFE_SECONDS = 10 * 366 * 86400


class Tokens:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._store = parts, parts.store

    async def page(
        self, by: Identity, scope: str, *, cursor: str | None, limit: int
    ) -> Page[wire.Token]:
        owner = _owner_in_charge(by, scope)
        rows = await self._store.credentials(scope, owner, parse_cursor(cursor), limit + 1)
        following = str(rows[limit - 1].id) if len(rows) > limit else None
        return Page([_view(row) for row in rows[:limit]], following)

    async def create(self, by: Identity, scope: str, new: wire.NewToken) -> wire.IssuedToken:
        _owner_in_charge(by, scope)
        role = _role(new, scope)
        by.require(role)
        # Workers must not stop on the day that whoever made their key leaves.
        kind, owner = (KEY, 0) if new.app else (TOKEN, by.user)
        secret, row = self._parts.credentials.draft(
            *(kind, scope, clean_name("token", new.name), role),
            owner=owner,
            app=new.app,
            expires=_expiry(by, new.expires_in),
            owner_name=by.credential.owner_name if owner and by.credential else None,
        )
        if len(await self._store.credentials(scope, owner, None, MAX_TOKENS)) >= MAX_TOKENS:
            raise ConflictError(f"The limit of {MAX_TOKENS:,} tokens is reached. Revoke some.")
        await self._parts.record(scope, "token.create", f"tokens/{row.id}", None, _view(row))
        await self._store.add_credential(row)
        return wire.IssuedToken(**msgspec.structs.asdict(_view(row)), secret=secret)

    async def revoke(self, by: Identity, scope: str, token_id: str) -> wire.Token:
        owner = _owner_in_charge(by, scope)
        row = await self._store.credential(scope, parse_id("token", token_id))
        if row is None or owner not in (None, row.owner):
            raise NotFoundError(f"There is no token {token_id} in namespace {scope!r}.")
        await self._parts.record(scope, "token.revoke", f"tokens/{row.id}", _view(row))
        await self._store.remove_credential(row.id)
        await self._parts.credentials.review()
        return _view(row)


def _owner_in_charge(by: Identity, scope: str) -> int | None:
    """Whose tokens the caller manages; None for everyone's."""
    by.require("viewer", scope)
    if by.has("administrator"):
        return None
    # Otherwise a leaked token could make another before it was revoked.
    if not by.is_session:
        raise wire.ForbiddenError(
            "Tokens are managed by an administrator, or by their user after logging in."
        )
    return by.user


def _role(new: wire.NewToken, scope: str) -> wire.Role:
    if new.app is None:
        if new.role == "worker":
            raise DefinitionError("A worker's token is an app key. Name its app.")
        return new.role or "viewer"
    check_name("app", new.app)
    if new.role not in (None, "worker"):
        raise DefinitionError("An app key has the role worker. Leave out the role or the app.")
    if scope == wire.EVERYWHERE:
        raise DefinitionError("An app key belongs to one namespace. Name it.")
    return "worker"


def _expiry(by: Identity, seconds: float | None) -> int | None:
    if seconds is None:
        return by.until
    if not 0 < seconds <= MAX_LIFE_SECONDS:
        raise DefinitionError(
            f"expires_in must be above 0 and at most {MAX_LIFE_SECONDS:,} seconds (ten years)."
        )
    expires = now() + round(seconds * 1_000_000)
    if by.until and expires > by.until:
        raise wire.ForbiddenError(
            f"{by.name} expires at {from_micros(by.until):%Y-%m-%d %H:%M:%S} UTC, "
            "and can't make a token that outlasts it."
        )
    return expires


def _view(row: CredentialRow) -> wire.Token:
    return wire.Token(
        *(str(row.id), row.kind, row.name, Identity.of(row).role, row.scope, row.app),
        user=row.owner_name,
        created_at=from_micros(row.created),
        expires_at=from_micros(row.expires) if row.expires else None,
    )
