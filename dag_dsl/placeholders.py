"""`${...}` in the text of a definition, filled in on the worker.

Only a definition's own text is ever parsed. Values are put in and never looked at again, so
neither a trigger nor a parent can name a secret.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from . import secrets, values
from .errors import DefinitionError, nearest

if TYPE_CHECKING:
    from .context import Context

MAX_EXPANDED_CHARS = 4 * 1024 * 1024

_SIMPLE: dict[str, Callable[["Context"], Any]] = {
    "sharding": lambda ctx: ctx.shard.index if ctx.shard else 0,
    "shardingValue": lambda ctx: ctx.shard.value if ctx.shard else "",
    "shardingCount": lambda ctx: ctx.shard.count if ctx.shard else 1,
    "runId": attrgetter("run_id"),
    "workflow": attrgetter("workflow"),
    "node": attrgetter("node"),
    "attempt": attrgetter("attempt"),
}
_TIMES = {"triggerTime": "scheduled_time", "dataTime": "data_time"}
#: These read the first answer of an HTTP job, so they exist only in its poll.
ANSWERS = ("response", "responseHeader")
_KEYED = ("input", "upstream", "secret", *ANSWERS)
_NAMES = {name.lower(): name for name in (*_SIMPLE, *_TIMES, *_KEYED, "params")}

_BRACES = re.compile(r"(\$?)(\$\{\s*([A-Za-z][\w-]*+)\s*+([.:][^{}]*+)?\})")


class Placeholder(NamedTuple):
    text: str
    name: str
    #: What follows the name: a key, or a time's format.
    detail: str


Part: TypeAlias = str | Placeholder
#: Gives a placeholder's value.
Lookup: TypeAlias = Callable[[Placeholder], Any]


def expand(text: str, ctx: "Context", escape: Callable[[str], str] | None = None) -> str:
    """The text with its placeholders filled in. `escape` is applied to each value."""
    if "${" not in text:
        return text
    return fill(text, lambda part: value_of(part, ctx), escape or str)


def fill(text: str, lookup: Lookup, escape: Callable[[str], str] = str) -> str:
    return join(p if isinstance(p, str) else escape(as_text(lookup(p))) for p in parse(text))


def check(text: str, *, in_poll: bool = False) -> None:
    """Refuse a placeholder that no run could fill in."""
    for part in parse(text) if "${" in text else ():
        if isinstance(part, Placeholder) and part.name in ANSWERS and not in_poll:
            raise _only_in_poll(part)


@lru_cache(maxsize=256)
def parse(text: str) -> tuple[Part, ...]:
    """The literal pieces and the placeholders, in order."""
    parts: list[Part] = []
    done = 0
    for found in _BRACES.finditer(text):
        doubled, whole, word, rest = found.groups("")
        if name := _our_name(word):
            parts.append(text[done : found.start()])
            parts.append(whole if doubled else _placeholder(whole, word, name, rest))
            done = found.end()
    return tuple(part for part in (*parts, text[done:]) if part)


def value_of(part: Placeholder, ctx: "Context") -> Any:
    """What a placeholder stands for, with its JSON type."""
    if part.name in _SIMPLE:
        return _SIMPLE[part.name](ctx)
    if part.name in _TIMES:
        return _time(getattr(ctx, _TIMES[part.name]), part.detail)
    if part.name == "secret":
        return secrets.resolve(part.detail)
    if part.name == "params":
        if any(not isinstance(p, str) and p.name == "params" for p in parse(ctx.raw_params)):
            raise DefinitionError("params can't hold ${params}, which stands for params itself.")
        return ctx.params
    if part.name in ANSWERS:
        raise _only_in_poll(part)
    try:
        if part.name == "input":
            return pick(ctx.input, part.detail)
        return ctx.upstream[part.detail].value
    except KeyError as error:
        raise DefinitionError(f"{part.text} has no value: {error.args[0]}") from None


def pick(value: Any, path: str) -> Any:
    """The part of a JSON value at a path such as `rows.0.id`. A key may itself hold dots."""
    while path:
        if isinstance(value, dict) and path in value:
            return value[path]
        key, _, path = path.partition(".")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            known = list(value)[:1000] if isinstance(value, dict) else []
            raise KeyError(f"there is no key {key!r}.{nearest(key, known)}")
    return value


def as_text(value: object) -> str:
    """As a result reads: a string as it is, None as empty, anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else values.exact_json("The value", value)


def join(pieces: Iterable[str]) -> str:
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        size += len(piece)
        if size > MAX_EXPANDED_CHARS:
            raise DefinitionError(
                f"With its placeholders filled in, the text has over {MAX_EXPANDED_CHARS:,} "
                "characters. Pass a key or a path in place of the data."
            )
    return "".join(kept)


def _spelling(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=1024)
def _our_name(word: str) -> str | None:
    """The name that a word is or resembles. Words in capitals are a shell's variables."""
    if word.isupper() or len(word) > 32:
        return None
    spelling = _spelling(word)
    close = get_close_matches(spelling, _NAMES, 1, 0.6 if spelling.startswith("shard") else 0.8)
    return _NAMES[close[0]] if close else None


def _placeholder(whole: str, word: str, name: str, rest: str) -> Placeholder:
    mark, detail = rest[:1], rest[1:].strip()
    if _spelling(word) != name.lower():
        why = f"did you mean {name!r}?"
    elif name in _TIMES and rest and (mark != ":" or "%" not in detail):
        why = f"a time takes a strftime format, as in ${{{name}:%Y-%m-%d}}."
    elif name in _KEYED and (mark == ":" or not (detail or name in ("input", "response"))):
        why = f"write ${{{name}.NAME}}."
    elif rest and name not in (*_TIMES, *_KEYED):
        why = f"write ${{{name}}}."
    else:
        return Placeholder(whole, name, secrets.check_name(detail) if name == "secret" else detail)
    raise DefinitionError(
        f"{whole[:200]} is not a placeholder: {why} To keep it as text, double the dollar sign."
    )


def _time(moment: datetime, layout: str) -> str:
    if not layout:
        return moment.isoformat(timespec="seconds")
    # The C library's %s would read the wall clock in the worker's zone, not in the run's.
    seconds = str(int(moment.timestamp()))
    return moment.strftime(re.sub("%.", lambda m: seconds if m[0] == "%s" else m[0], layout))


def _only_in_poll(part: Placeholder) -> DefinitionError:
    return DefinitionError(
        f"{part.text} works only in an HTTP job's Poll. To keep it as text, double the dollar sign."
    )
