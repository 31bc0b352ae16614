"""One schema and one set of queries, on SQLite or PostgreSQL."""

from .connecting import connect
from .database import Database
from .store import NamespaceStore, namespaces

__all__ = ["Database", "NamespaceStore", "connect", "namespaces"]
