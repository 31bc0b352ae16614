"""The parts of a worker that all its attempts and subtasks use."""

from collections.abc import Callable
from dataclasses import dataclass

from headrace.client.wire import protocol as wire

from .isolation.hosts import Hosts
from .logbooks import Logbooks
from .outbox import Outbox
from .threads import Threads


@dataclass(slots=True)
class Workshop:
    outbox: Outbox
    threads: Threads
    logbooks: Logbooks
    hosts: Hosts
    #: Called once for each attempt or parcel, on the loop, when its code has really returned.
    on_end: Callable[[wire.End], None]
