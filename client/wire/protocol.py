"""What a server and a worker say to each other.

Each WebSocket message is a JSON array of items, and each item is an array that starts with its
kind. A message holds at most MAX_MESSAGE_BYTES. Times and durations are in microseconds.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct

VERSION = 1
MAX_MESSAGE_BYTES = 16 * 1024 * 1024
MAX_SLOTS = 100_000
MAX_ERROR_CHARS = 4000
MAX_TRACEBACK_CHARS = 16_000
UPSTREAM_PAGE = 200
#: A message is closed once it passes this size.
_TARGET_BYTES = 256 * 1024

Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"\A[^\x00-\x1f]*\Z")]
#: A parent's name, app, state and result. A result is JSON text inside a string.
Parent: TypeAlias = tuple[str, str, str, str | None]


class Item(Struct, array_like=True, tag=str.lower, gc=False):
    pass


class Offer(Item):
    """What the worker takes from now on. No slots means that it is draining."""

    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)]
    jobs: list[str]
    paths: bool


class Hello(Item):
    """The worker's first item. Results for the `finished` attempts follow it."""

    version: int
    worker: Name
    app: Name
    offer: Offer
    running: list[int]
    finished: list[int]


class End(Item):
    """An attempt has returned. The worker repeats this on each connection until it is acked."""

    attempt_id: int
    elapsed: Annotated[int, Meta(ge=0)]
    result: str | None
    error: str | None = None
    traceback: str | None = None
    final: bool = False


class Welcome(Item):
    """The server's first item. A worker hangs up on an epoch older than one that it has seen."""

    epoch: int


class Run(Item):
    """The run that the following starts belong to."""

    id: int
    workflow: str | None
    trigger: str
    input: str
    scheduled_time: int
    data_time: int
    tz: str


class Upstream(Item):
    """A page of parents for the next start, which carries the last page itself."""

    parents: list[Parent]


class Start(Item):
    attempt_id: int
    attempt: int
    node: str
    job: str
    path: str
    params: str
    parents: list[Parent]


class Stop(Item):
    """These attempts no longer matter. Each keeps its slot until the worker reports its end."""

    attempt_ids: list[int]


class Ack(Item):
    """These ends are durable, and the worker may forget them."""

    attempt_ids: list[int]


class Drained(Item):
    """Answers an offer of no slots: every start that the worker will get has been sent."""


class Refusal(Item):
    """The worker broke the protocol. Connecting again won't help."""

    why: str


FromWorker: TypeAlias = Hello | Offer | End
FromServer: TypeAlias = Welcome | Run | Upstream | Start | Stop | Ack | Drained | Refusal

decode_from_worker = msgspec.json.Decoder(list[FromWorker]).decode
decode_from_server = msgspec.json.Decoder(list[FromServer]).decode
_encode = msgspec.json.Encoder().encode_into


def messages(items: Iterable[Item]) -> Iterator[bytes]:
    """Encode items into as few messages as their size allows."""
    buffer = bytearray()
    for item in items:
        buffer += b"," if buffer else b"["
        _encode(item, buffer, -1)
        if len(buffer) > _TARGET_BYTES:
            yield bytes(buffer + b"]")
            buffer.clear()
    if buffer:
        yield bytes(buffer + b"]")
