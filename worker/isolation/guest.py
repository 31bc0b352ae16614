"""A job process. It runs one call at a time, in its main thread, until its worker hangs up.

Its arguments are three descriptors: a socket to the worker, and pipes that become its standard
output and error. What Python code prints goes through the socket at once, in order with what it
logs, so a crash loses none of it. The pipes carry what C code and child processes write.
"""

import asyncio
import contextvars
import ctypes
import inspect
import os
import socket
import sys
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from headrace.dag_dsl import Context, secrets
from headrace.dag_dsl.subtasks import decode_item
from headrace.dag_dsl.values import encode_input

from .. import children
from ..capture import Tee, capture
from ..functions import Code
from ..lines import Lines
from ..logs import log_to_stderr
from ..verdicts import failure, success
from . import messages, programs
from .messages import Call, Reply, Target
from .paging import CopiedResults


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self.socket.close)

    def send(self, message: messages.Up) -> None:
        data = messages.frame(message)
        with self._lock, suppress(OSError):  # With the worker gone, the next read ends this.
            self.socket.sendall(data)


class _Book(Lines):
    def __init__(self, channel: _Channel, context: Context) -> None:
        super().__init__()
        self._channel, self._context = channel, context

    def put(self, source: str, line: str) -> None:
        if capture.only is self._context:
            self._channel.send(messages.Line(source, line))

    def put_progress(self, fraction: float | None, note: str | None) -> None:
        if capture.only is self._context:
            self._channel.send(messages.Progress(fraction, note))


class _Guest:
    def __init__(self, channel: _Channel) -> None:
        self._channel = channel
        self._code: dict[Target, Code] = {}
        self._results: CopiedResults | None = None
        self._runner = asyncio.Runner()
        self._libc = ctypes.CDLL(None)

    def receive(self, message: messages.Down) -> None:
        match message:
            case Call():
                self._reply(contextvars.Context().run(self._call, message))
            case messages.Page(data):
                self._copied().append(data)
            case Target():
                self._reply(self._load(message))
            case messages.Program():
                self._find = programs.adopt(message)
                if message.folder:
                    log_to_stderr(jobs=True)

    def _load(self, target: Target) -> Reply:
        try:
            self._code[target] = self._find(target)
        except BaseException as error:
            return Reply(failure(error))
        log_to_stderr(jobs=True)  # Last, so that an application's own setup comes first.
        return Reply(success(None))

    def _call(self, call: Call) -> Reply:
        context = capture.only = Context(
            *(call.run, call.node, call.attempt, call.params, call.parents),
            lambda context: _Book(self._channel, context),
        )
        context.subtask, context.shard, yielded = call.subtask, call.shard, None
        try:
            value = self._invoke(call, context)
            if inspect.isawaitable(value):
                value = self._runner.run(_await(value), context=contextvars.copy_context())
            if type(value) is children.Yielded:
                yielded, value = value
            verdict = success(value)
        except BaseException as error:
            verdict = failure(error)
        context.logbook.finish()
        capture.only = None
        if self._results is not None:
            self._results.close()
            self._results = None
        passed = encode_input(context.passed) if context.passed else None
        return Reply(verdict, passed, context.chosen, yielded)

    def _invoke(self, call: Call, context: Context) -> Any:
        code = self._code[call.target]
        if call.item is not None:
            handler = children.collecting(code.handler(call.handler), code.handlers)
            return handler.call(context, decode_item(call.item))
        function = code.hook(call.hook) if call.hook else code.main
        if call.results is None:
            return function.call(context)
        self._copied().count(call.results)
        return function.call(context, self._results)

    def _copied(self) -> CopiedResults:
        if self._results is None:
            self._results = CopiedResults()
        return self._results

    def _reply(self, reply: Reply) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The job may have closed or replaced it.
                stream.flush()
        self._libc.fflush(None)
        self._channel.send(reply)


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _share_secrets(channel: _Channel) -> None:
    hide = secrets.hide

    def hide_in_both(value: str) -> None:
        channel.send(messages.Hide(os.fsencode(value)))
        hide(value)

    secrets.hide = hide_in_both


def main() -> None:
    talk, *pipes = map(int, sys.argv[1:])
    del sys.argv[1:]
    for number, source, pipe in zip((1, 2), ("stdout", "stderr"), pipes, strict=True):
        shown = os.fdopen(os.dup(number), "w", buffering=1, errors="backslashreplace")
        os.dup2(pipe, number)
        os.close(pipe)
        getattr(sys, source).reconfigure(line_buffering=True)
        setattr(sys, source, Tee(source, getattr(sys, source), shown))
    capture.acquire()
    channel, frames = _Channel(talk), messages.Frames(messages.Down)
    _share_secrets(channel)
    guest = _Guest(channel)
    with suppress(OSError):
        while data := channel.socket.recv(65536):
            for message in frames.feed(data):
                guest.receive(message)
    os._exit(0)  # Threads that jobs left behind must not keep it alive.


if __name__ == "__main__":
    main()
