"""Builds a request from its spec, with each value escaped for where it lands."""

import html
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from yarl import URL

from headrace.dag_dsl import Fail
from headrace.dag_dsl.placeholders import ANSWERS, Lookup, as_text, fill, join, parse
from headrace.dag_dsl.runner_spec import (
    CONTROL,
    HOST_PLACEHOLDERS,
    WITHIN_ORIGIN,
    RequestSpec,
    host_refusal,
)
from headrace.dag_dsl.values import exact_json

MAX_URL_CHARS = 64 * 1024

_JSON_TOKEN = re.compile(r'\\.|"', re.DOTALL)


class Request(NamedTuple):
    method: str
    url: URL
    #: With names in title case.
    headers: dict[str, str]
    body: bytes | None


def build(spec: RequestSpec, lookup: Lookup, first: URL | None = None) -> Request:
    """`first` is where a poll's job sent its first request."""
    headers = {name.title(): fill(text, lookup) for name, text in spec.headers.items()}
    for name, value in headers.items():
        if CONTROL.search(value):
            raise Fail(f"The header {name} would hold a line end or another control character.")
    body = None if spec.body is None else _body(spec.body, headers.get("Content-Type", ""), lookup)
    return Request(spec.method, _url(spec.url, lookup, first), headers, body)


def same_origin(one: URL, other: URL) -> bool:
    """Moving from HTTP to HTTPS on the usual ports counts as staying."""
    before, after = (one.scheme, one.port), (other.scheme, other.port)
    upgraded = (before, after) == (("http", 80), ("https", 443))
    return one.raw_host == other.raw_host and (before == after or upgraded)


def _url(template: str, lookup: Lookup, first: URL | None) -> URL:
    text, linked = "", False
    for part in parse(template):
        if isinstance(part, str):
            text += part
            continue
        value = as_text(lookup(part))
        if not text and part.name in (*HOST_PLACEHOLDERS, *ANSWERS):
            linked = part.name in ANSWERS
            text = str(parse_url(value, first)) if linked and first else value.strip()
        elif not WITHIN_ORIGIN.fullmatch(text):
            if "?" not in text and (value in (".", "..") or (not value and text.endswith("/"))):
                raise Fail(f"{part.text} is {value!r}, which would change the URL's path.")
            text += _quoted(value)
        elif part.name in HOST_PLACEHOLDERS:
            text += quote(value, safe=":[]" if part.name != "secret" else ":")
        else:
            raise host_refusal(part)
        if len(text) > MAX_URL_CHARS:
            raise Fail(f"The URL would have over {MAX_URL_CHARS:,} characters. Use a body.")
    url = parse_url(text)
    if linked and first and not same_origin(first, url):
        raise Fail(
            f"The answer's link leads to another origin, {url.origin()}. If that is right, write "
            "that origin in the poll's URL and take only an id from the answer."
        )
    return url


def parse_url(text: str, base: URL | None = None) -> URL:
    """Escapes already in the path and query stay as they are, since they may be signed."""
    text = re.sub("%(?![0-9A-Fa-f]{2})", "%25", text)
    try:
        exact = URL(quote(text, safe="%/:?#[]@!$&'()*+,;="), encoded=True)
        url = base.join(exact) if base else exact
        if url.scheme in ("http", "https") and url.raw_host:
            # An international name is wanted as IDNA, and not with percent signs.
            return url.with_host(unquote(url.raw_host)).with_fragment(None)
    except ValueError:
        pass
    raise Fail("The URL to request is not http:// or https://, a host, and any port and path.")


def _body(template: str, content_type: str, lookup: Lookup) -> bytes:
    kind = content_type.partition(";")[0].strip().lower()
    if kind.endswith("json"):
        text = join(_json_pieces(template, lookup))
    elif kind.endswith("xml") or kind == "text/html":
        text = fill(template, lookup, html.escape)
    else:
        text = fill(template, lookup, _quoted if kind.endswith("form-urlencoded") else str)
    return text.encode()


def _json_pieces(template: str, lookup: Lookup) -> Iterator[str]:
    """Inside a string a value is escaped text. Outside, it is one JSON value of its own type."""
    in_string = False
    for part in parse(template):
        if isinstance(part, str):
            in_string ^= bool(_JSON_TOKEN.findall(part).count('"') % 2)
            yield part
        elif in_string:
            yield json.dumps(as_text(lookup(part)), ensure_ascii=False)[1:-1]
        else:
            yield exact_json(part.text, lookup(part))


def _quoted(value: str) -> str:
    return quote(value, safe="")
