"""What a worker and a job process say to each other: MessagePack, each after its length."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from headrace.dag_dsl.context import Parent, RunInfo
from headrace.dag_dsl.subtasks import ShardInfo

from ..verdicts import Verdict

_LENGTH = 4


class Message(Struct, array_like=True, tag=True):
    pass


class Program(Message):
    """How another process gets the worker's code. It is the first message."""

    app: str
    #: An embedding application's `sys.path`.
    search_path: list[str] = []
    #: A project's folder and files, with the source of each as the worker imported it.
    folder: str | None = None
    files: list[str] = []
    sources: dict[str, bytes] = {}
    #: The module of a custom loader, that module's file, and the loader's name in it.
    loader: tuple[str, str, str] | None = None


class Target(Struct, array_like=True, tag=True, frozen=True):
    """Asks for a job to be loaded, from its path, its module, or a file of the project."""

    job: str
    path: str = ""
    module: str = ""
    file: str = ""


class Page(Message):
    """A page of the results for the next call."""

    data: bytes


class Call(Message):
    target: Target
    #: A hook, or else the handler of `item`, or else the job's own function.
    hook: str
    handler: str
    item: str | None
    run: RunInfo
    node: str
    attempt: int
    params: str
    parents: list[Parent]
    subtask: int | None
    shard: ShardInfo | None
    #: How many results the pages hold, for a hook that takes them.
    results: int | None


class Line(Message):
    source: str
    text: str


class Progress(Message):
    fraction: float | None
    note: str | None


class Hide(Message):
    """The job has read a secret, which the worker must mask in what comes through its pipes."""

    value: bytes


class Reply(Message):
    """Answers a target or a call."""

    verdict: Verdict
    passed: str | None = None
    chosen: list[str] | None = None
    #: What a handler has yielded.
    children: list[str | tuple[str, str, str]] | None = None


Down: TypeAlias = Program | Target | Page | Call
Up: TypeAlias = Line | Progress | Hide | Reply

_encode = msgspec.msgpack.Encoder().encode


def frame(message: Down | Up) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_LENGTH) + body


class Frames:
    """Finds the messages in a stream of bytes."""

    def __init__(self, kinds: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kinds).decode
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        unread = self._unread
        unread += data
        while (end := _LENGTH + int.from_bytes(unread[:_LENGTH])) <= len(unread):
            body = unread[_LENGTH:end]
            del unread[:end]
            yield self._decode(body)
