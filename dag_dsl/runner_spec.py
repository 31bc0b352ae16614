"""Jobs that are not Python functions, as frozen data. Each spec checks its own fields."""

import re
import textwrap
from collections.abc import Sized
from typing import TypeAlias
from urllib.parse import urlsplit

from msgspec import field
from msgspec.structs import force_setattr

from . import placeholders, secrets, values
from .errors import DefinitionError
from .frozen import Frozen
from .placeholders import Placeholder
from .schedule_spec import choose

MAX_SOURCE_BYTES = 256 * 1024
MAX_BODY_BYTES = 256 * 1024
#: For a URL, an argument, a variable, a header or a condition.
MAX_TEXT_BYTES = 8192
MAX_ENTRIES = 100
MAX_RESPONSE_BYTES = 64 * 1024 * 1024

#: The variables through which a script learns of its run.
CONTEXT_PREFIX = "CTX_"
#: The placeholders that may pick a host, since no trigger or parent has a say in them.
HOST_PLACEHOLDERS = ("secret", "sharding", "shardingValue")
#: Matches the start of a URL for as long as its host and port may go on.
WITHIN_ORIGIN = re.compile(r"[^/?#]*((?<=:)//?[^/?#]*)?")
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

_LANGUAGES = {
    **dict.fromkeys(("shell", "sh", "bash"), "shell"),
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("go", "golang"), "go"),
    "java": "java",
}
_METHODS = ("get", "post", "put", "patch", "delete", "head", "options")
_VARIABLE = re.compile(r"[A-Za-z_]\w{0,255}", re.ASCII)
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]{1,256}", re.ASCII)


class ScriptSpec(Frozen, frozen=True, tag_field="type", tag="script"):
    source: str
    language: str = "shell"
    #: None passes the job's params, if it has any.
    args: tuple[str, ...] | None = None
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    #: Whether the last line of output is the result.
    result: bool = True

    def __post_init__(self) -> None:
        language = choose("language", self.language, tuple(_LANGUAGES))
        force_setattr(self, "language", _LANGUAGES[language])
        force_setattr(self, "source", _clean_source(self.source))
        values.check_flag("result", self.result)
        _check_entries("args", self.args or ())
        _check_entries("env", self.env)
        for name in self.env:
            if not _VARIABLE.fullmatch(name) or name.startswith(CONTEXT_PREFIX):
                raise DefinitionError(
                    f"env can't set {name!r:.100}. Use letters, digits and underscores, "
                    f"and leave {CONTEXT_PREFIX}* to the run's context."
                )
        folder = () if self.cwd is None else (self.cwd,)
        for option, texts in (("args", self.args), ("env", self.env.values()), ("cwd", folder)):
            for text in texts or ():
                values.check_text(f"A value of {option}", text, MAX_TEXT_BYTES, in_bytes=True)
                placeholders.check(text)
                if "\0" in text:
                    raise DefinitionError(f"{option} holds a NUL, which no process can be given.")


class RequestSpec(Frozen, frozen=True):
    url: str
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    #: The Content-Type header says how values are escaped in it.
    body: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "method", choose("method", self.method, _METHODS).upper())
        values.check_text("The URL", self.url, MAX_TEXT_BYTES, in_bytes=True)
        if self.body is not None:
            values.check_text("The body", self.body, MAX_BODY_BYTES, in_bytes=True)
        _check_entries("headers", self.headers)
        if len({name.lower() for name in self.headers}) < len(self.headers):
            raise DefinitionError("headers names one header twice, in different cases.")
        for name, value in self.headers.items():
            values.check_text(f"The header {name!r:.100}", value, MAX_TEXT_BYTES, in_bytes=True)
            if not _HEADER.fullmatch(name) or CONTROL.search(value):
                raise DefinitionError(
                    f"The header {name!r:.100} is not valid: a name has no spaces or colons, "
                    "and a value no line ends or other control characters."
                )
            if name.lower() in ("content-length", "transfer-encoding"):
                raise DefinitionError(f"Remove the header {name}: it follows from the body.")

    def check_placeholders(self, *, in_poll: bool) -> None:
        for text in (self.url, self.body or "", *self.headers.values()):
            placeholders.check(text, in_poll=in_poll)
        _check_url(self.url)


class ConditionSpec(Frozen, frozen=True):
    """What an answer must be like. Each part that is given must hold."""

    statuses: tuple[int, ...] = ()
    #: For each path into the JSON body, the values that it may have, as text.
    fields: dict[str, tuple[str, ...]] = field(default_factory=dict)
    text: str = ""

    def __post_init__(self) -> None:
        _check_entries("A list of statuses", self.statuses, 500)
        for status in self.statuses:
            values.check_count("A status", status, 100, 599)
        _check_entries("A condition", self.fields)
        values.check_text("A condition's text", self.text, MAX_TEXT_BYTES, in_bytes=True)
        for path, allowed in self.fields.items():
            values.check_name("JSON field's", path)
            values.check_count(f"The number of values for {path!r}", len(allowed), 1, MAX_ENTRIES)
            values.check_text(f"The condition on {path!r}", "".join(allowed), MAX_TEXT_BYTES)
        for text in (self.text, *(text for allowed in self.fields.values() for text in allowed)):
            secrets.refuse_in("a condition", text, "Test another part of the answer.")


class PollSpec(Frozen, frozen=True):
    request: RequestSpec
    done: ConditionSpec
    failed: ConditionSpec | None = None
    interval: float = 5.0
    timeout: float = 86400.0

    def __post_init__(self) -> None:
        self.request.check_placeholders(in_poll=True)
        for option in ("interval", "timeout"):
            seconds = values.to_seconds(f"A poll's {option}", getattr(self, option))
            force_setattr(self, option, seconds)
        if ConditionSpec() in (self.done, self.failed):
            raise DefinitionError(
                "A poll's done= and failed= can't be empty. Try done={'state': 'SUCCESS'}."
            )


class HttpSpec(Frozen, frozen=True, tag_field="type", tag="http"):
    request: RequestSpec
    #: A user and a password, for Basic authentication.
    auth: tuple[str, str] | None = None
    #: With no statuses, any 2xx will do.
    expect: ConditionSpec = field(default_factory=ConditionSpec)
    #: The body, nothing, or the JSON field at this path.
    result: bool | str = True
    poll: PollSpec | None = None
    request_timeout: float = 60.0
    max_response_bytes: int = 1024 * 1024
    allow_link_local: bool = False

    def __post_init__(self) -> None:
        self.request.check_placeholders(in_poll=False)
        for text in self.auth or ():
            values.check_text("auth", text, MAX_TEXT_BYTES, in_bytes=True)
            placeholders.check(text)
        if self.auth and "authorization" in map(str.lower, self.request.headers):
            raise DefinitionError("Give either auth= or an Authorization header, not both.")
        if not isinstance(self.result, bool):
            values.check_name("result field's", self.result)
        seconds = values.to_seconds("request_timeout", self.request_timeout)
        force_setattr(self, "request_timeout", seconds)
        values.check_count("max_response_bytes", self.max_response_bytes, 1, MAX_RESPONSE_BYTES)
        values.check_flag("allow_link_local", self.allow_link_local)


class XxlSpec(Frozen, frozen=True, tag_field="type", tag="xxl"):
    handler: str

    def __post_init__(self) -> None:
        values.check_name("handler", self.handler)


RunnerSpec: TypeAlias = ScriptSpec | HttpSpec | XxlSpec


def host_refusal(part: Placeholder) -> DefinitionError:
    return DefinitionError(
        f"{part.text} can't be part of a URL's host, or whoever supplies it could redirect the "
        "request. Put a / before it. Only a secret or a shard may pick the host."
    )


def _clean_source(source: str) -> str:
    values.check_text("The script's source", source, MAX_SOURCE_BYTES, in_bytes=True)
    secrets.refuse_in("a script's source", source, "Pass it with env={'NAME': Secret(...)}.")
    # A lone CR may be meant, as in `tr -d '\r'`, unless it is how the lines end.
    if source.endswith("\r") and "\n" not in source:
        source = source.replace("\r", "\n")
    source = re.sub(r"(?<!\r)\r+\n", "\n", source.lstrip("\ufeff"))
    source = textwrap.dedent(source).lstrip("\n")
    if not source or "\0" in source:
        raise DefinitionError("The script's source is empty or holds a NUL. Give it as plain text.")
    return source


def _check_entries(option: str, entries: Sized, most: int = MAX_ENTRIES) -> None:
    if len(entries) > most:
        raise DefinitionError(f"{option} has {len(entries):,} entries; the limit is {most}.")


def _check_url(url: str) -> None:
    parts = placeholders.parse(url)
    sample = ""
    for part in parts:
        if isinstance(part, str):
            sample += part
        elif not sample and part.name in (*HOST_PLACEHOLDERS, *placeholders.ANSWERS):
            return  # The worker checks what this turns out to be.
        elif part.name not in HOST_PLACEHOLDERS and WITHIN_ORIGIN.fullmatch(sample):
            raise host_refusal(part)
        else:
            sample += "1"
    try:
        split = urlsplit(sample)
        if split.scheme in ("http", "https") and split.hostname and split.port != 0:
            return
    except ValueError:
        pass
    raise DefinitionError("The URL must be http:// or https://, a host, and any port and path.")
