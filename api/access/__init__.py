"""Who may do what: users, tokens, app keys and sessions."""

from .access import Access, open_access
from .identity import Identity, Need

__all__ = ["Access", "Identity", "Need", "open_access"]
