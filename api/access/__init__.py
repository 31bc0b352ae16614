"""Who may do what: users, tokens, app keys and sessions."""

from .access import Access
from .identity import Identity, Need

__all__ = ["Access", "Identity", "Need"]
