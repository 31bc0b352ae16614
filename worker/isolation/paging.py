"""Copies the results that reduce reads into a job process, a page at a time."""

import os
from collections.abc import Iterator
from typing import cast

from ..outbox import Outbox
from ..results import Results


def pages_of(results: Results) -> Iterator[bytes]:
    for offset, size in results._pages:
        yield os.pread(results._file.fileno(), size, offset)


class CopiedResults(Results):
    def __init__(self) -> None:
        super().__init__(0, cast(Outbox, None))  # It never fetches.

    def append(self, page: bytes) -> None:
        self._pages.append((self._file.tell(), self._file.write(page)))
        self._file.flush()

    def count(self, total: int) -> None:
        self._count = total
