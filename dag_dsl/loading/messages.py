"""What a scan and its loading processes say to each other: JSON, after its length."""

import struct

import msgspec

from ..frozen import Frozen
from ..spec import Source

LENGTH = struct.Struct("!Q")


class Setup(Frozen, frozen=True):
    """The first message to a process. Each later one is the position of a file to load."""

    folder: bytes
    files: list[bytes]
    timeout: float


class Loaded(Frozen, frozen=True):
    """The answer for one file."""

    #: Its path is left empty, since a path need not be valid Unicode.
    source: Source
    #: The `Origin` of each spec, with its paths as bytes.
    origins: tuple[tuple[bytes, int, bytes, int], ...] = ()
    #: Whether the file left the process unfit to load another.
    spoiled: bool = False


def frame(message: Setup | Loaded | int) -> bytes:
    body = msgspec.json.encode(message)
    return LENGTH.pack(len(body)) + body
