"""One try at handing a message to a receiver. No error holds a URL or a secret."""

import os
from collections.abc import Iterable
from contextlib import suppress
from email.message import EmailMessage
from email.utils import format_datetime
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from headrace.client.wire.alerts import AlertMessage
from headrace.dag_dsl.addresses import RefusedAddressError, checked_socket
from headrace.dag_dsl.values import printable

from .checks import LINK_LOCAL
from .outlets import Outlets
from .shapes import Post, text_of

TIMEOUT = 10
_MAX_ANSWER_BYTES = 64 * 1024


class DeliveryError(Exception):
    """`final` if trying again can't help."""

    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final


def new_session() -> aiohttp.ClientSession:
    # No limit on connections, so that slow receivers can't use up those of the others.
    connector = aiohttp.TCPConnector(limit=0, socket_factory=checked_socket)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


async def post(
    http: aiohttp.ClientSession,
    request: Post,
    secret: str | None,
    verdict: tuple[str, str] | None = None,
) -> None:
    url, answer = request.url, b""
    try:
        async with http.post(
            url, data=request.body, headers=request.headers, allow_redirects=False
        ) as response:
            while verdict and len(answer) < _MAX_ANSWER_BYTES and not response.content.at_eof():
                answer += await response.content.read(_MAX_ANSWER_BYTES)
    except aiohttp.ClientConnectorError as error:
        if isinstance(error.os_error, RefusedAddressError):
            raise DeliveryError(LINK_LOCAL, final=True) from None
        raise DeliveryError(f"Can't connect to {url.host}: {_cause(error)}.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise DeliveryError(f"The request failed with {type(error).__name__}.") from None
    if not 200 <= response.status < 300:
        hint = " Redirects are not followed; give the final URL." * (response.status // 100 == 3)
        raise DeliveryError(f"The receiver answered {response.status}.{hint}")
    if verdict:
        fields: dict[str, Any] = {}
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(answer, type=dict[str, Any])
        code, message = map(fields.get, verdict)
        if code is None:
            raise DeliveryError(f"The answer has no {verdict[0]!r}. Check the URL and the format.")
        if code != 0:
            hidden = secret, url.user, url.password, *url.parts[1:], *url.query.values()
            raise DeliveryError(_scrubbed(f"The receiver answered {code}: {message}", hidden))


async def mail(outlets: Outlets, to: str, message: AlertMessage) -> None:
    import aiosmtplib

    if not (outlets.smtp and outlets.mail_from):
        raise DeliveryError("There is no mail server. Start the server with --smtp.", final=True)
    url, letter = URL(outlets.smtp.strip()), EmailMessage()
    letter["From"], letter["To"] = outlets.mail_from, to
    # An encoded word could smuggle a line break past the check on the plain text.
    letter["Subject"] = " ".join(f"Headrace: {message.title}".replace("=?", "= ?").split())
    letter["Date"] = format_datetime(message.created_at)
    letter["Message-ID"] = f"<{message.id}.headrace@{outlets.mail_from.rpartition('@')[2]}>"
    letter["Auto-Submitted"] = "auto-generated"
    letter.set_content(text_of(message), cte="quoted-printable")
    try:
        await aiosmtplib.send(
            letter,
            sender=outlets.mail_from,
            recipients=[to],
            hostname=url.host,
            port=url.explicit_port,
            username=url.user,
            password=url.password,
            use_tls=url.scheme == "smtps",
            start_tls=url.scheme == "smtp",
        )
    except (aiosmtplib.SMTPException, OSError) as error:
        raise DeliveryError(_scrubbed(f"The mail was not sent: {error}", [url.password])) from None


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed, or its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the name is not known"
    return os.strerror(error.errno) if error.errno else "no address answered"


def _scrubbed(text: str, hidden: Iterable[str | None]) -> str:
    """A receiver may quote what it was sent."""
    for piece in sorted(filter(None, hidden), key=len, reverse=True):
        text = text.replace(piece, "***")
    return printable(text, 300)
