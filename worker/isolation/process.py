"""One job process, as its worker sees it."""

import asyncio
import codecs
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from headrace.dag_dsl import secrets

from ..capture import echo
from ..lines import Lines
from ..verdicts import Verdict
from . import messages
from .messages import Reply, Target

#: From SIGTERM to SIGKILL.
KILL_SECONDS = 5.0
#: Small, so that a process which floods its log takes turns with dispatch.
_READ_BYTES = 16 * 1024
#: More than a pipe or a socket holds, yet a bound for when a grandchild keeps writing.
_LAST_READS = 64


class _Output(Lines):
    """What comes through the pipes, for the log of whichever call is running."""

    book: Lines | None = None

    def put(self, source: str, line: str) -> None:
        if self.book:
            self.book.put(source, line)
        echo(source, line + "\n")


class JobProcess:
    def __init__(self, on_exit: Callable[["JobProcess"], None]) -> None:
        self._loop, self._on_exit = asyncio.get_running_loop(), on_exit
        self._socket, theirs = socket.socketpair()
        pipes = [os.pipe(), os.pipe()]
        given = [theirs.detach(), *(pipe[1] for pipe in pipes)]
        decoder = codecs.getincrementaldecoder("utf-8")
        self._pipes = {
            pipe[0]: (source, decoder("backslashreplace"))
            for source, pipe in zip(("stdout", "stderr"), pipes, strict=True)
        }
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.guest", *map(str, given)],
                stdin=subprocess.DEVNULL,
                pass_fds=given,
                start_new_session=True,
            )
        except OSError:
            self._close()
            raise
        finally:
            for descriptor in given:
                os.close(descriptor)
        self.pid = self._child.pid
        self.loaded: set[Target] = set()
        self.idle_since = 0.0
        #: It can take a call.
        self.sound = True
        self.exited = asyncio.Event()
        self._frames, self._output = messages.Frames(messages.Up), _Output()
        self._reply: asyncio.Future[Reply] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._read_socket)
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
            self._loop.add_reader(pipe, self._read_pipe, pipe)
        threading.Thread(target=self._wait, name="headrace-reaper", daemon=True).start()

    async def send(self, message: messages.Down) -> None:
        with suppress(OSError):  # Its death is reported in place of the reply.
            await self._loop.sock_sendall(self._socket, messages.frame(message))

    async def ask(self, message: Target | messages.Call, book: Lines | None) -> Reply:
        if self.exited.is_set():
            return self._death()
        self._output.book, self._reply = book, self._loop.create_future()
        await self.send(message)
        reply = await self._reply
        if not self.exited.is_set():
            self._read_pipes()
        self._output.book = None
        return reply

    def stop(self) -> "asyncio.Task[None]":
        """End its whole group, by force after a grace. The task is done when that is."""
        self.sound = False
        self._stopping = self._stopping or self._loop.create_task(self._stop())
        return self._stopping

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    async def _stop(self) -> None:
        self.signal(signal.SIGTERM)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(KILL_SECONDS):
                    await self.exited.wait()
                    while self._has_members():  # noqa: ASYNC110
                        await asyncio.sleep(0.1)
        finally:
            self.signal(signal.SIGKILL)
        await self.exited.wait()
        self._read_the_rest()
        for descriptor in (self._socket.fileno(), *self._pipes):
            self._loop.remove_reader(descriptor)
        self._close()
        self._on_exit(self)

    def _has_members(self) -> bool:
        """Zombies don't count: in a container there may be no one to reap them."""
        with suppress(OSError):
            os.killpg(self.pid, 0)
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if os.getpgid(pid) == self.pid and psutil.Process(pid).status() != "zombie":
                        return True
        return False

    def _wait(self) -> None:
        self._child.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._exited)

    def _exited(self) -> None:
        self.exited.set()
        if self.sound:  # A crash. What it started must not run beside a retry.
            self.signal(signal.SIGKILL)
        self._read_the_rest()
        self._answer(self._death())
        self.stop()

    def _death(self) -> Reply:
        how = f"exited with code {(code := self._child.returncode)}"
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return Reply(Verdict(None, f"The job's process {how}."))

    def _answer(self, reply: Reply) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)

    def _read_socket(self) -> bool:
        if not (data := self._read(self._socket.fileno())):
            return False
        book = self._output.book
        for message in self._frames.feed(data):
            match message:
                case messages.Line(source, text) if book:
                    book.put(source, text)
                case messages.Progress(fraction, note) if book:
                    book.put_progress(fraction, note)
                case messages.Hide(value):
                    secrets.hide(os.fsdecode(value))
                case Reply():
                    self._answer(message)
        return True

    def _read_pipe(self, pipe: int) -> bool:
        if not (data := self._read(pipe)):
            return False
        source, decoder = self._pipes[pipe]
        self._read_messages()  # A secret is announced before it can be written.
        self._output.write(source, decoder.decode(data))
        return True

    def _read_messages(self) -> None:
        for _ in range(_LAST_READS):
            if not self._read_socket():
                break

    def _read_pipes(self) -> None:
        for pipe in self._pipes:
            for _ in range(_LAST_READS):
                if not self._read_pipe(pipe):
                    break
        self._output.finish()

    def _read_the_rest(self) -> None:
        self._read_messages()
        self._read_pipes()

    def _read(self, descriptor: int) -> bytes:
        data = b""
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return data
        except ConnectionError:
            pass
        if not data:
            self._loop.remove_reader(descriptor)
        return data

    def _close(self) -> None:
        self._socket.close()
        for pipe in self._pipes:
            os.close(pipe)
