"""Runs an HTTP job: one request, and then any polling."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import quote

from msgspec.structs import replace

from headrace.dag_dsl import Context, secrets
from headrace.dag_dsl.placeholders import Placeholder, expand, value_of
from headrace.dag_dsl.runner_spec import HttpSpec, PollSpec

from .answers import Answer, HttpError
from .exchange import NoAnswerError, exchange, new_session
from .reporting import NOTE, WriteLog, as_result, facts
from .requests import Request, build, same_origin

#: Failing the attempt could submit the work again, so a poll bears this many setbacks in a row.
MAX_POLL_SETBACKS = 10

Send: TypeAlias = Callable[[Request, Collection[int]], Awaitable[Answer]]

_SUCCESS = tuple(range(200, 300))
_PASSING = (408, 429, *range(500, 600))
_TOO_LARGE = "Pick one JSON field with result='path.to.field', or set result=False."


async def run_http(spec: HttpSpec, ctx: Context, write_log: WriteLog) -> object:
    told = {
        f"X-Headrace-{name.replace('_', '-').title()}": quote(str(value), safe=":+/")
        for name, value in facts(ctx).items()
    }
    request = build(spec.request, partial(value_of, ctx=ctx))
    request = request._replace(headers=told | request.headers | _authorization(spec, ctx))
    expected = replace(spec.expect, statuses=spec.expect.statuses or _SUCCESS)
    async with new_session(spec) as session:
        send: Send = partial(exchange, session, spec, write_log=write_log)
        answer = await send(request, expected.statuses)
        if why := answer.mismatch(expected):
            raise HttpError(f"{why} {answer}")
        if spec.poll:
            asking = build(spec.poll.request, partial(_poll_value, ctx, answer), request.url)
            kept = request.headers if same_origin(request.url, asking.url) else told
            headers = {name: text for name, text in kept.items() if name != "Content-Type"}
            asking = asking._replace(headers=headers | asking.headers)
            answer = await _poll(spec.poll, asking, send, write_log)
    if spec.result is False:
        return None
    value = answer.text if spec.result is True else answer.field(spec.result)
    return as_result(value, write_log, _TOO_LARGE)


def _authorization(spec: HttpSpec, ctx: Context) -> dict[str, str]:
    if not spec.auth:
        return {}
    pair = ":".join(expand(text, ctx) for text in spec.auth)
    encoded = base64.b64encode(pair.encode()).decode()
    if secrets.mask(pair) != pair:
        secrets.hide(encoded)
    return {"Authorization": f"Basic {encoded}"}


def _poll_value(ctx: Context, first: Answer, part: Placeholder) -> Any:
    if part.name == "response":
        return first.field(part.detail) if part.detail else first.text
    return first.header(part.detail) if part.name == "responseHeader" else value_of(part, ctx)


async def _poll(poll: PollSpec, request: Request, send: Send, write_log: WriteLog) -> Answer:
    """The answer that says that the remote work is done."""
    wanted = poll.done.statuses + (poll.failed.statuses if poll.failed else ())
    done = replace(poll.done, statuses=poll.done.statuses or _SUCCESS)
    setbacks, last = 0, "There was no answer."
    try:
        async with asyncio.timeout(poll.timeout):
            while setbacks < MAX_POLL_SETBACKS:
                await asyncio.sleep(poll.interval)
                try:
                    answer = await send(request, wanted)
                except NoAnswerError as error:
                    setbacks, last = setbacks + 1, str(error)
                    write_log(NOTE, last)
                    continue
                if poll.failed and not answer.mismatch(poll.failed):
                    raise HttpError(f"The remote work failed. {answer}")
                if not (why := answer.mismatch(done)):
                    return answer
                if answer.status not in _SUCCESS + _PASSING:
                    raise HttpError(f"The poll was refused. {answer}")
                setbacks = setbacks + 1 if answer.status in _PASSING else 0
                previous, last = last, f"{why} {answer}"
                if last != previous:
                    write_log(NOTE, f"Not done yet. {last}")
    except TimeoutError:
        raise HttpError(f"The remote work was not done in {poll.timeout:g} s. {last}") from None
    raise HttpError(f"{setbacks} polls in a row failed. {last}")
