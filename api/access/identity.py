"""Who is asking, and what that allows."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, cast

from headrace.client.wire.access import EVERYWHERE, ForbiddenError, Role
from headrace.storage.access import CredentialRow

#: What a route asks of its caller. An open route checks for itself, if at all.
Need: TypeAlias = Role | Literal["open"]

TOKEN, KEY, SESSION, CODE = "token", "key", "session", "code"

#: A worker decides what jobs do and return, which is beyond an operator.
_MEETS: dict[str, set[str]] = {
    "viewer": {"viewer"},
    "operator": {"viewer", "operator"},
    "administrator": {"viewer", "operator", "administrator", "worker"},
    "worker": {"worker"},
}


@dataclass(frozen=True)
class Identity:
    #: As the operation record shows it.
    name: str
    role: Role
    #: None spans all namespaces.
    namespace: str | None = None
    #: The app of an app key.
    app: str | None = None
    #: What it came from. The server's own token is stored nowhere.
    credential: CredentialRow | None = None

    @classmethod
    def of(cls, row: CredentialRow) -> "Identity":
        name, role = f"{row.kind}:{row.name}", row.role
        if row.owner_role:
            user = f"user:{row.owner_name}"
            name = user if row.kind == SESSION else f"{user}/{name}"
            # A session follows its user's role, and a token never exceeds it.
            if row.kind == SESSION or role not in _MEETS[row.owner_role]:
                role = row.owner_role
        namespace = None if row.scope == EVERYWHERE else row.scope
        return cls(name, cast(Role, role), namespace, row.app, row)

    @property
    def user(self) -> int:
        """The id of the user behind it, or 0."""
        return self.credential.owner if self.credential else 0

    @property
    def is_session(self) -> bool:
        return bool(self.credential and self.credential.kind == SESSION)

    @property
    def until(self) -> int | None:
        """When its rights end. A session ends too, but its holder can log in again."""
        return self.credential.expires if self.credential and not self.is_session else None

    def has(self, need: Need) -> bool:
        return need == "open" or need in _MEETS[self.role]

    def reaches(self, namespace: str) -> bool:
        return self.namespace in (None, namespace)

    def may_work(self, namespace: str, app: str) -> bool:
        return self.has("worker") and self.reaches(namespace) and self.app in (None, app)

    def require(self, need: Need, namespace: str | None = None) -> None:
        """The refusal is the same whether or not that namespace exists."""
        if not self.has(need):
            wanted = "an app key or an administrator" if need == "worker" else f"the role {need}"
            raise ForbiddenError(f"This needs {wanted}, and {self.name} has the role {self.role}.")
        if namespace is not None and not self.reaches(namespace):
            raise ForbiddenError(
                f"{self.name} is bound to namespace {self.namespace!r} and can act only there."
            )


ROOT = Identity("administrator", "administrator")
