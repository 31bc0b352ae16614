"""Who is asking, and what that allows."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["viewer", "operator", "administrator", "worker"]
#: What a route asks of its caller. An open route checks for itself, if at all.
Need: TypeAlias = Role | Literal["open"]

#: A worker runs code and is told secrets' names and inputs, which is beyond an operator.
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

    def has(self, need: Need) -> bool:
        return need == "open" or need in _MEETS[self.role]

    def reaches(self, namespace: str | None) -> bool:
        return self.namespace is None or self.namespace == namespace

    def may_work(self, namespace: str, app: str) -> bool:
        return self.has("worker") and self.reaches(namespace) and self.app in (None, app)
