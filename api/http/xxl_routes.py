"""What XXL-JOB executors call. Every answer is HTTP 200 with their envelope, a refusal too."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial, update_wrapper
from typing import Any

from aiohttp import web

from headrace.dag_dsl.errors import HeadraceError

from ..namespaces import ElsewhereError
from ..xxl import messages
from ..xxl.messages import FAILED, OK, Callback, Envelope, Registration
from .routing import Call, Handler, Routes, raw_body

routes = Routes()

_MAX_REGISTRATION_BYTES = 16 * 1024


class _Caller:
    """An executor whose token is good."""

    def __init__(self, call: Call, token: str) -> None:
        self.call, self.token, self._namespace = call, token, call.namespace_name

    def permit(self, app: str) -> None:
        if not self.call.identity.may_work(self._namespace, app):
            raise HeadraceError(
                f"The access token may not run the jobs of app {app!r:.100}. Use that app's key."
            )

    async def registration(self) -> Registration:
        chunks = _body(self.call)
        given = await messages.read(chunks, Registration, _MAX_REGISTRATION_BYTES)
        given.registry_key = given.registry_key.strip()
        self.permit(given.registry_key)
        return given


async def _body(call: Call) -> AsyncIterator[bytes]:
    try:
        yield await raw_body(call.request, messages.MAX_BYTES)
    except web.HTTPRequestEntityTooLarge:
        raise HeadraceError(
            f"The body is over the limit of {messages.MAX_BYTES:,} bytes."
        ) from None


def _route(action: str, body: Any) -> Callable[[Callable[[_Caller], Awaitable[None]]], Handler]:
    def register(serve: Callable[[_Caller], Awaitable[None]]) -> Handler:
        async def handler(call: Call) -> Envelope:
            token = call.request.headers.get(messages.TOKEN_HEADER, "").strip()
            try:
                if not (token and await call.identify(token)):
                    raise HeadraceError(
                        "The access token is wrong. Give the executor its app's key as that token."
                    )
                await serve(_Caller(call, token))
            except ElsewhereError:
                raise
            except HeadraceError as error:
                return Envelope(FAILED, str(error))
            except ValueError as error:
                return Envelope(FAILED, f"The body is not as {action} expects: {error}")
            return Envelope(OK)

        for part, suffix in (("", ""), ("/{namespace}", "_in_namespace")):
            named = update_wrapper(partial(handler), serve)
            named.__name__ += suffix  # Each operation in the OpenAPI document needs its own.
            path = f"/xxl-job-admin{part}/api/{action}"
            routes.add("POST", path, prefix="", role="open", answer=Envelope, body=body)(named)
        return handler

    return register


@_route("registry", Registration)
async def register_executor(caller: _Caller) -> None:
    """Make an XXL-JOB executor a worker of its app, or keep it one."""
    given = await caller.registration()
    # xxl-job-executor-go keeps one state for each handler, so overlapping runs swap their results.
    serial = caller.call.request.headers.get("User-Agent", "").startswith("Go-http-client/")
    namespace = await caller.call.new_or_old_namespace()
    await namespace.xxl.register(given, caller.token, serial=serial)


@_route("registryRemove", Registration)
async def deregister_executor(caller: _Caller) -> None:
    """Send an XXL-JOB executor no more work."""
    given = await caller.registration()
    await caller.call.namespace.xxl.deregister(given, caller.token)


@_route("callback", list[Callback])
async def report_from_executor(caller: _Caller) -> None:
    """Record how an XXL-JOB executor's jobs have ended."""
    callbacks = await messages.read(_body(caller.call), list[Callback])
    await caller.call.namespace.xxl.call_back(callbacks, caller.token, caller.permit)
