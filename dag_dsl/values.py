"""Checks and encodings for the values that users supply: names, durations, input and results.

A result travels and is stored as JSON text. That keeps its type (`"123"` is not `123`) and
leaves no NUL for a database to refuse.
"""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar, cast

import msgspec
import orjson

from .errors import DefinitionError

T = TypeVar("T")
Duration: TypeAlias = float | timedelta

MAX_NAME_CHARS = 256
MAX_DESCRIPTION_CHARS = 8192
MAX_PARAMS_BYTES = 10_000
MAX_RESULT_BYTES = 1000
MAX_INPUT_BYTES = 256 * 1024
MAX_NESTING = 100
MAX_SECONDS = 100 * 366 * 86400

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# orjson would write NaN as null and refuse long integers.
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str):
        raise DefinitionError(f"The {what} name must be a string, not {type(name).__name__}.")
    if len(name) > MAX_NAME_CHARS:
        raise DefinitionError(
            f"The {what} name {name[:40]!r}... has {len(name):,} characters; "
            f"shorten it to {MAX_NAME_CHARS}."
        )
    if name in ("", ".", ".."):
        raise DefinitionError(f"The {what} name can't be {name!r}: it must fit in a URL's path.")
    if name != name.strip():
        raise DefinitionError(f"The {what} name {name!r} has spaces around it; remove them.")
    if _UNPRINTABLE.search(name):
        raise DefinitionError(f"The {what} name {name!r} holds a control character; remove it.")
    return plain(name)


def plain(value: T) -> T:
    """A subclass of `str`, such as NumPy's, as the plain string that a spec's JSON needs."""
    return cast(T, str.__str__(value)) if isinstance(value, str) else value


def check_text(option: str, text: object, limit: int, *, in_bytes: bool = False) -> None:
    if not isinstance(text, str):
        raise DefinitionError(
            f"{option} must be a string, not {type(text).__name__}; try str() or json.dumps()."
        )
    if _SURROGATE.search(text):
        raise DefinitionError(f"{option} holds a lone surrogate, which is not valid Unicode.")
    size, unit = (len(text.encode()), "bytes") if in_bytes else (len(text), "characters")
    if size > limit:
        raise DefinitionError(f"{option} has {size:,} {unit}; the limit is {limit:,}. Shorten it.")


def check_count(option: str, count: object, least: int, most: int = 1_000_000) -> None:
    if type(count) is not int or not least <= count <= most:
        raise DefinitionError(
            f"{option} must be a whole number from {least} to {most:,}, not {count!r}."
        )


def check_flag(option: str, flag: object) -> None:
    if not isinstance(flag, bool):
        raise DefinitionError(f"{option} must be True or False, not {flag!r}.")


def to_seconds(option: str, duration: object, *, zero: bool = False, signed: bool = False) -> float:
    """A duration in seconds. It must be positive unless `zero` or `signed` allows more."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise DefinitionError(f"{option} must be seconds or a timedelta, not {duration!r}.")
    if not abs(duration) <= MAX_SECONDS:
        raise DefinitionError(f"{option} must be at most 100 years, not {duration!r} seconds.")
    if not signed and (duration < 0 or (duration == 0 and not zero)):
        least = "zero or more" if zero else "more than zero"
        raise DefinitionError(f"{option} must be {least} seconds, not {duration!r}.")
    return float(duration)


def printable(text: str, limit: int) -> str:
    """Diagnostic text that any database and terminal takes, with its middle cut if too long."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [{len(text) - 2 * half:,} characters cut] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\x00", "\\x00")


def encode_input(values: object) -> str:
    """A run's input as JSON text."""
    if not isinstance(values, Mapping):
        raise DefinitionError(
            f'input must be a JSON object such as {{"day": 1}}, not {type(values).__name__}.'
        )
    if not values:
        return "{}"
    text = exact_json("input", dict(values))
    check_text("input", text, MAX_INPUT_BYTES, in_bytes=True)
    return text


def encode_result(value: object) -> str:
    """What a job returned, as JSON text. Raises rather than change or shorten it."""
    if value is None:
        return "null"
    text = value if isinstance(value, str) else exact_json("The result", value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise DefinitionError(
            "The result holds a lone surrogate, which UTF-8 can't carry. "
            "Decode the bytes that it came from with the right encoding."
        ) from None
    if size > MAX_RESULT_BYTES:
        raise DefinitionError(
            f"The result is {size} bytes; the limit is {MAX_RESULT_BYTES} bytes of UTF-8. "
            "Store the data elsewhere and return its path or key."
        )
    return orjson.dumps(text).decode() if text is value else text


def result_text(encoded: str) -> str:
    """An encoded result as users read it: a string as it is, None as empty, the rest as JSON."""
    if encoded[0] == '"':
        text: str = orjson.loads(encoded)
        return text
    return "" if encoded == "null" else encoded


def decode(encoded: str) -> Any:
    """The value of an encoded result or input, with long integers intact."""
    return msgspec.json.decode(encoded)


def exact_json(what: str, value: object) -> str:
    """Compact JSON. Refuses a value that would not come back as it is."""
    try:
        if type(value) is int:
            return str(value)
        _check_shape(value, MAX_NESTING)
        return _to_json(value)
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"{what} can't be written as JSON: {error}. "
            "Use strings, finite numbers, booleans, None, lists and dicts with string keys."
        ) from None


def _check_shape(value: object, levels: int) -> None:
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} would turn into a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        if not levels:
            raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
        for item in value:
            _check_shape(item, levels - 1)
