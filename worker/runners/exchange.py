"""Sends one request and follows its redirects, within the job's limits."""

import asyncio
from collections.abc import Collection

import aiohttp

from headrace.dag_dsl import Fail, addresses, secrets
from headrace.dag_dsl.runner_spec import HttpSpec

from .answers import Answer, HttpError
from .reporting import NOTE, WriteLog
from .requests import Request, parse_url, same_origin

MAX_REDIRECTS = 5

_REDIRECTS = (301, 302, 303, 307, 308)


class NoAnswerError(HttpError):
    """The connection failed or timed out."""


def new_session(spec: HttpSpec) -> aiohttp.ClientSession:
    # A connection kept between polls could be closed by its server just as it is used.
    connector = aiohttp.TCPConnector(
        force_close=True, socket_factory=None if spec.allow_link_local else addresses.checked_socket
    )
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=(_send_once,),
    )


async def exchange(
    session: aiohttp.ClientSession,
    spec: HttpSpec,
    request: Request,
    wanted: Collection[int],
    write_log: WriteLog,
) -> Answer:
    """A redirect whose status is `wanted` is the answer, and is not followed."""
    try:
        async with asyncio.timeout(spec.request_timeout):
            for _ in range(MAX_REDIRECTS + 1):
                answer = await _send(session, request, spec.max_response_bytes)
                write_log(NOTE, f"{_label(request)}: {answer.status}")
                moved = answer.status in _REDIRECTS and "Location" in answer.headers
                if not moved or answer.status in wanted:
                    return answer
                request = _redirected(request, answer)
    except TimeoutError:
        why = f"no full answer in {spec.request_timeout:g} s (request_timeout)"
    except aiohttp.ClientResponseError:
        why = "the answer is not valid HTTP"
    except (aiohttp.ClientError, ValueError) as error:
        if isinstance(getattr(error, "os_error", None), addresses.RefusedAddressError):
            raise Fail(
                f"{_label(request)} was not sent: the host's address is link-local or a cloud's "
                "metadata service. If that is meant, set allow_link_local=True."
            ) from None
        why = secrets.mask(str(error) or type(error).__name__)
    else:
        raise HttpError(f"{_label(request)} came after more than {MAX_REDIRECTS} redirects.")
    raise NoAnswerError(f"{_label(request)} failed: {why}")


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would silently repeat a GET, and so run the job twice."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientError("the server closed the connection without an answer") from None


async def _send(session: aiohttp.ClientSession, request: Request, limit: int) -> Answer:
    async with session.request(
        request.method,
        request.url,
        headers=request.headers,
        data=request.body,
        allow_redirects=False,
    ) as response:
        body = bytearray()
        async for chunk in response.content.iter_chunked(64 * 1024):
            body += chunk
            if len(body) > limit:
                raise Fail(
                    f"The answer to {_label(request)} has more than {limit:,} bytes. "
                    "Ask for less, or raise max_response_bytes."
                )
    try:
        text = body.decode(response.charset or "utf-8", "backslashreplace")
    except LookupError:
        raise HttpError(f"The answer's charset, {response.charset!r:.50}, is unknown.") from None
    return Answer(response.status, response.headers, text.removeprefix("\ufeff").strip())


def _redirected(request: Request, answer: Answer) -> Request:
    method, old, headers, body = request
    url = parse_url(answer.headers["Location"], old)
    if (answer.status == 303 and method != "HEAD") or (answer.status < 303 and method == "POST"):
        method, body = "GET", None
        headers = {name: text for name, text in headers.items() if name != "Content-Type"}
    if same_origin(old, url):
        return Request(method, url, headers, body)
    # Any header may be a credential, and so may the body.
    if body:
        raise Fail(
            f"{_label(request)} was redirected to another origin, which is not sent the body. "
            f"If {secrets.mask(str(url.origin()))} is right, use it in the job's URL."
        )
    return Request(method, url, {}, None)


def _label(request: Request) -> str:
    """The origin alone: a webhook's path or query is a credential, declared or not."""
    return secrets.mask(f"{request.method} {request.url.origin()}")
