"""The operations on users. Each namespace has its own, and so has `*`."""

from headrace.client.wire import access as wire
from headrace.client.wire.resources import Page
from headrace.dag_dsl.errors import ConflictError, DefinitionError, NotFoundError, nearest
from headrace.dag_dsl.times import from_micros
from headrace.storage.access import UserRow, new_id, now

from .common import Parts, user_name
from .identity import Identity

MAX_USERS = 1000


class Users:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._store = parts, parts.store

    async def page(self, by: Identity, scope: str) -> Page[wire.User]:
        by.require("administrator", scope)
        return Page([_view(user) for user in await self._store.users(scope)])

    async def create(self, by: Identity, scope: str, new: wire.NewUser) -> wire.User:
        _require_lasting(by, scope)
        name, hashed = user_name(new.name), await self._parts.passwords.hash(new.password)
        taken = ConflictError(f"There is already a user {name!r}.")
        others = await self._store.users(scope)
        if any(other.name == name for other in others):
            raise taken
        if len(others) >= MAX_USERS:
            raise ConflictError(f"A namespace has at most {MAX_USERS:,} users. Remove some.")
        user = UserRow(new_id(), scope, name, new.role, hashed, 0, now())
        await self._parts.record(scope, "user.create", f"users/{name}", None, _view(user))
        if not await self._store.add_user(user):
            raise taken
        return _view(user)

    async def change(self, by: Identity, scope: str, name: str, new: wire.UserChange) -> wire.User:
        _require_lasting(by, scope)
        if new.role is None and new.password is None:
            raise DefinitionError("Give a new role, a new password or both.")
        return await self.write(await self._find(scope, name), new)

    async def write(self, user: UserRow, new: wire.UserChange) -> wire.User:
        """Make a change that has been allowed."""
        hashed = None if new.password is None else await self._parts.passwords.hash(new.password)
        role = new.role or user.role
        sides = {"role": user.role}, {"role": role, "password_changed": hashed is not None}
        await self._parts.record(user.scope, "user.change", f"users/{user.name}", *sides)
        await self._store.change_user(user.id, new.role, hashed)
        await self._parts.credentials.review()
        return _view(user._replace(role=role))

    async def remove(self, by: Identity, scope: str, name: str) -> wire.User:
        by.require("administrator", scope)
        user = await self._find(scope, name)
        await self._parts.record(scope, "user.remove", f"users/{user.name}", _view(user))
        await self._store.remove_user(user.id)
        await self._parts.credentials.review()
        return _view(user)

    async def _find(self, scope: str, given: str) -> UserRow:
        name = user_name(given)
        if user := await self._store.user(scope, name):
            return user
        hint = nearest(name, (other.name for other in await self._store.users(scope)))
        raise NotFoundError(f"There is no user {name!r} in namespace {scope!r}.{hint}")


def _require_lasting(by: Identity, scope: str) -> None:
    by.require("administrator", scope)
    if by.until:
        raise wire.ForbiddenError(
            "A token that expires can't create or change users, whose rights would outlast it."
        )


def _view(user: UserRow) -> wire.User:
    return wire.User(user.name, user.role, user.scope, from_micros(user.created))
