"""The JSON of XXL-JOB 2.2 to 3.4, with the differences between its versions evened out."""

import json
from collections.abc import AsyncIterable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from headrace.dag_dsl.errors import DefinitionError

T = TypeVar("T")

TOKEN_HEADER = "XXL-JOB-ACCESS-TOKEN"
OK, FAILED = 200, 500
MAX_BYTES = 8 * 1024 * 1024


class TooLargeError(DefinitionError):
    """A body is over its limit."""


class Envelope(Struct):
    code: int
    msg: Any = None


class Reply(Envelope):
    #: The payload is `content` up to 3.2, and `data` after it.
    content: Any = None
    data: Any = None


class Registration(Struct, rename="camel"):
    registry_group: str
    registry_key: str
    registry_value: str


class Callback(Struct, rename="camel"):
    log_id: int
    handle_code: int | None = None
    handle_msg: Any = None
    #: Where 2.2 has the outcome.
    execute_result: Envelope | None = None

    @property
    def outcome(self) -> Envelope:
        if self.handle_code is None and self.execute_result:
            return self.execute_result
        return Envelope(self.handle_code or 0, self.handle_msg)


class LogPage(Struct, rename="camel"):
    to_line_num: int = 0
    log_content: str | None = None
    is_end: bool = False


async def read(chunks: AsyncIterable[bytes], kind: type[T], limit: int = MAX_BYTES) -> T:
    """A body, whatever type it is labelled with. Raises ValueError if it is not a `kind`."""
    raw = bytearray()
    async for chunk in chunks:
        raw += chunk
        if len(raw) > limit:
            raise TooLargeError(f"The body is over the limit of {limit:,} bytes.")
    try:
        # msgspec would refuse a whole batch of callbacks for one NaN or lone surrogate.
        return msgspec.convert(json.loads(raw.decode("utf-8-sig", "surrogateescape")), kind)
    except RecursionError:
        raise DefinitionError("The body is nested too deeply.") from None
