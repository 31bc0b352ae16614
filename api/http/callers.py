"""Finds a request's caller: by its bearer token or, from our own pages, by its cookie."""

import hashlib
import hmac

from aiohttp import web

from headrace.client.wire.access import ForbiddenError, UnauthorizedError

from ..access import Access, Identity
from ..access.sessions import SESSION_SECONDS

COOKIE = "headrace_session"
CSRF_HEADER = "X-CSRF-Token"


async def authenticate(access: Access, request: web.Request, *, cookies: bool = True) -> Identity:
    header = request.headers.get("Authorization")
    if header is None and cookies and COOKIE in request.cookies:
        return await _by_cookie(access, request)
    scheme, _, given = (header or "").partition(" ")
    if scheme.lower() != "bearer" or not given:
        raise UnauthorizedError("Send the token in the header Authorization: Bearer TOKEN.")
    if identity := await access.identify(given):
        return identity
    raise UnauthorizedError(
        "The token is wrong, revoked or expired. The administrator's is the server's "
        "HEADRACE_TOKEN, or else in the file `token` in the server's home."
    )


def check_origin(request: web.Request, *, required: bool = False) -> None:
    """SameSite lets through other ports and subdomains, so the origin is checked as well."""
    origin, host = request.headers.get("Origin", "").lower(), request.host.lower()
    # A proxy in front may be the one that speaks TLS.
    ours = [f"https://{host}"] + [f"http://{host}"] * (not request.secure)
    if (origin or required) and origin not in ours:
        raise ForbiddenError(
            "The Origin header must name this server. A proxy must pass on the Host header."
        )


def csrf_token(secret: str) -> str:
    """Only a page that the session's holder was served can know it."""
    return hashlib.sha256(f"csrf:{secret}".encode()).hexdigest()


def set_cookie(request: web.Request, response: web.StreamResponse, secret: str) -> None:
    """An empty secret removes the cookie."""
    response.headers["Cache-Control"] = "no-store"
    response.set_cookie(
        COOKIE,
        secret,
        max_age=SESSION_SECONDS if secret else 0,
        httponly=True,
        samesite="Lax",  # Strict would ask for a login after each link in an alert.
        secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
    )


async def _by_cookie(access: Access, request: web.Request) -> Identity:
    secret, changes = request.cookies[COOKIE], request.method != "GET"
    identity = await access.sessions.identify(secret)
    if identity is None:
        raise UnauthorizedError("The session has ended. Log in again, or send a token.")
    check_origin(request, required=changes)
    given = request.headers.get(CSRF_HEADER, "").encode(errors="surrogateescape")
    if changes and not hmac.compare_digest(given, csrf_token(secret).encode()):
        raise ForbiddenError(f"Send the csrf_token of GET /api/v1/session as {CSRF_HEADER}.")
    return identity
