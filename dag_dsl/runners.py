"""The options that authors write for scripts and HTTP jobs, and their way into specs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack
from urllib.parse import quote

from . import placeholders, values
from .errors import DefinitionError
from .options import CommonOptions
from .runner_spec import ConditionSpec, HttpSpec, PollSpec, RequestSpec, ScriptSpec
from .spec import check_option_names
from .values import Duration

Scalar: TypeAlias = str | int | float | os.PathLike[str]
Fields: TypeAlias = Mapping[str, Scalar | Sequence[Scalar]]
Statuses: TypeAlias = int | str | Iterable[int | str]
#: A status, text in the body, or JSON fields with their values.
Condition: TypeAlias = int | str | Mapping[str, Any]


class ScriptOptions(CommonOptions, total=False):
    args: Sequence[Scalar]
    env: Mapping[str, Scalar]
    cwd: str | os.PathLike[str]
    result: bool


class RequestOptions(TypedDict, total=False):
    method: str
    headers: Mapping[str, Scalar]
    query: Fields
    body: str
    json: Any
    form: Fields


class Poll:
    """After the first request, ask `url` every `interval` until the answer is done or failed."""

    def __init__(
        self,
        url: str,
        *,
        done: Condition,
        failed: Condition | None = None,
        interval: Duration = 5,
        timeout: Duration = 86400,
        **request: Unpack[RequestOptions],
    ) -> None:
        check_option_names(dict(request), tuple(RequestOptions.__annotations__))
        self.spec = PollSpec(
            _request(url, request),
            _condition(done),
            None if failed is None else _condition(failed),
            values.to_seconds("A poll's interval", interval),
            values.to_seconds("A poll's timeout", timeout),
        )


class HttpOptions(CommonOptions, RequestOptions, total=False):
    auth: tuple[str, str]
    expect_status: Statuses
    expect_json: Mapping[str, Any]
    expect_text: str
    result: bool | str
    poll: Poll
    request_timeout: Duration
    max_response_bytes: int
    allow_link_local: bool


def script_job(
    source: str, language: str, options: Mapping[str, Any]
) -> tuple[ScriptSpec, dict[str, Any]]:
    """The script's spec, and the options that every job has."""
    own, common = _divide(options, ScriptOptions)
    if "args" in own:
        if not isinstance(own["args"], list | tuple):
            raise DefinitionError("args takes a list, such as ['--day', '${dataTime:%F}'].")
        own["args"] = tuple(_text("args", each) for each in own["args"])
    if "cwd" in own:
        own["cwd"] = _text("cwd", own["cwd"])
    own["env"] = {name: _text("env", value) for name, value in _items("env", own.get("env", {}))}
    return ScriptSpec(source, language, **own), common


def http_job(url: str, options: Mapping[str, Any]) -> tuple[HttpSpec, dict[str, Any]]:
    """The request's spec, and the options that every job has."""
    own, common = _divide(options, HttpOptions)
    request = _request(
        url, {key: own.pop(key) for key in RequestOptions.__annotations__ & own.keys()}
    )
    expect = ConditionSpec(
        _statuses(own.pop("expect_status", ())),
        _fields(own.pop("expect_json", {})),
        own.pop("expect_text", ""),
    )
    if "auth" in own:
        if not isinstance(own["auth"], list | tuple) or len(own["auth"]) != 2:
            raise DefinitionError("auth takes a user and a password: ('me', Secret('PASSWORD')).")
        own["auth"] = tuple(_text("auth", each) for each in own["auth"])
    if isinstance(own.get("result"), str):
        own["result"] = _path(own["result"])
    if "poll" in own:
        if not isinstance(own["poll"], Poll):
            raise DefinitionError("poll takes Poll(url, done={'state': 'SUCCESS'}).")
        own["poll"] = own["poll"].spec
    elif common.get("timeout"):
        own.setdefault("request_timeout", values.to_seconds("timeout", common["timeout"]))
    return HttpSpec(request, expect=expect, **own), common


def _divide(options: Mapping[str, Any], known: type) -> tuple[dict[str, Any], dict[str, Any]]:
    check_option_names(dict(options), tuple(known.__annotations__))
    if options.get("isolation") or options.get("poll_interval"):
        raise DefinitionError(
            "isolation= and poll_interval= are for Python functions. "
            "To try again, use retries=, or poll=Poll(...) in an HTTP job."
        )
    own: dict[str, Any] = {}
    common: dict[str, Any] = {}
    for key, value in options.items():
        if key in CommonOptions.__annotations__:
            common[key] = values.plain(value)
        elif value is not None:
            own[key] = values.plain(value)
        elif key == "result":
            own[key] = False
    return own, common


def _request(url: str, options: Mapping[str, Any]) -> RequestSpec:
    url = _text("The URL", url).strip()
    if query := _urlencoded("query", options.get("query", {})):
        url = url.partition("#")[0]
        url += ("&" if "?" in url else "?") + query
    given = _items("headers", options.get("headers", {}))
    headers = {name.strip(): _text("headers", value).strip() for name, value in given}
    body, kind = _body(options)
    if kind and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = kind
    return RequestSpec(url, options.get("method", "POST" if kind else "GET"), headers, body)


def _body(options: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The body and its usual content type."""
    match [key for key in ("body", "json", "form") if options.get(key) is not None]:
        case []:
            return None, None
        case ["json"]:
            return values.exact_json("json", options["json"]), "application/json"
        case ["form"]:
            return _urlencoded("form", options["form"]), "application/x-www-form-urlencoded"
        case ["body"] if isinstance(body := values.plain(options["body"]), str):
            is_json = re.match(r'\s*(\{\s*["}]|\[\s*[{"\]])', body)
            return body, "application/json" if is_json else "text/plain; charset=utf-8"
    raise DefinitionError("Give just one of body= (text), json= (any JSON) and form= (a dict).")


def _urlencoded(option: str, fields: object) -> str:
    """The worker escapes the placeholders' values, so the placeholders stay as they are."""

    def escaped(value: object) -> str:
        parts = placeholders.parse(_text(option, value))
        return "".join(quote(p, safe="") if isinstance(p, str) else p.text for p in parts)

    return "&".join(
        f"{escaped(name)}={escaped(value)}"
        for name, given in _items(option, fields)
        for value in _listed(given)
    )


def _condition(given: Condition) -> ConditionSpec:
    if isinstance(given, str):
        return ConditionSpec(text=values.plain(given))
    if isinstance(given, int):
        return ConditionSpec(_statuses(given))
    return ConditionSpec(fields=_fields(given))


def _statuses(given: object) -> tuple[int, ...]:
    statuses: set[int] = set()
    for each in _listed(given):
        for word in str(each).lower().replace(",", " ").split():
            if not re.fullmatch(r"[1-5](\d\d|xx)", word):
                raise DefinitionError(f"A status is a number such as 200, or '2xx', not {word!r}.")
            statuses.update(range(int(word.replace("x", "0")), int(word.replace("x", "9")) + 1))
    return tuple(sorted(statuses))


def _fields(given: object) -> dict[str, tuple[str, ...]]:
    return {
        _path(path): tuple(sorted(values.plain(placeholders.as_text(v)) for v in _listed(allowed)))
        for path, allowed in _items("A condition on JSON fields", given)
    }


def _path(path: str) -> str:
    """`$.rows[0].id`, as JSONPath has it, is `rows.0.id`."""
    return re.sub(r"\[(\d+)\]", r".\1", path.strip()).removeprefix("$.").removeprefix(".")


def _listed(given: object) -> Iterable[Any]:
    return given if isinstance(given, list | tuple | set | frozenset | range) else [given]


def _items(option: str, given: object) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise DefinitionError(f"{option} takes a dict whose keys are strings.")
    return [(values.plain(key), value) for key, value in given.items()]


def _text(option: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | int | float):
        raise DefinitionError(f"{option} takes text or numbers, not {type(value).__name__}.")
    text = values.plain(placeholders.as_text(value))
    values.check_text(option, text, placeholders.MAX_EXPANDED_CHARS)
    return text
