"""Checks the address that an executor registers, which the server will dial."""

import re
from urllib.parse import urlsplit

from headrace.dag_dsl.addresses import is_refused
from headrace.dag_dsl.errors import DefinitionError

MAX_ADDRESS_CHARS = 256
_FORM = re.compile(
    r"https?://(?P<host>[\w.-]+|\[[\w:.%]+\])(:\d{1,5})?(/[\w./~%-]*)?", re.ASCII | re.IGNORECASE
)
#: A host that can only be an IP address, in some spelling.
_NUMERIC = re.compile(r"\[.*|(\w*\.)*(\d+|0x[\da-f]*)\.?", re.IGNORECASE)


def base_url(given: str) -> str:
    """The address in one spelling, with a slash at its end. A name is checked as it is dialled."""
    address = given.strip()
    try:
        if len(address) > MAX_ADDRESS_CHARS or not (form := _FORM.fullmatch(address)):
            raise ValueError(address)
        parts = urlsplit(address)
        if parts.port == 0 or not form["host"].encode("idna"):
            raise ValueError(address)
    except ValueError:
        raise DefinitionError(
            "An executor's address is like http://10.0.0.5:9999/, with no login or query, "
            f"and has at most {MAX_ADDRESS_CHARS} characters."
        ) from None
    if _NUMERIC.fullmatch(form["host"]) and is_refused(form["host"].strip("[]")):
        raise DefinitionError(
            f"{address} is link-local, a cloud's metadata service or no IP address at all. "
            "Set the executor's address to one that the server may dial."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}/"
