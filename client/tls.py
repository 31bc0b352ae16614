"""Whom a client trusts. Only the standard library is imported, since the pulse uses this too."""

import ssl
from functools import lru_cache


@lru_cache(maxsize=8)
def context(ca_file: str | None = None, pinned: str | None = None) -> ssl.SSLContext:
    """Trusts the CAs in a file, or exactly one certificate under any name, or else the system's."""
    made = ssl.create_default_context(cafile=ca_file, cadata=pinned)
    if pinned:
        made.check_hostname = False
        made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return made
