"""One loading process, as the scan sees it."""

import asyncio
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import IO

import msgspec

from .explaining import MOVE_IT, locate
from .messages import LENGTH, Loaded, Setup, frame
from .project import Project

# A process times itself, so as to say where it was. This covers its start, or a frozen timer.
_MARGIN_SECONDS = 10
_STACK_HEADING = b"(most recent call first)"
_DUMPED_FRAME = re.compile(rb'^  File "(.*)", line (\d+) in ', re.MULTILINE)


class Ended(Exception):
    """The process gave no answer for a file. The message is that file's error."""

    def __init__(self, error: str, *, hung: bool) -> None:
        super().__init__(error)
        self.hung = hung


@dataclass
class LoadingProcess:
    project: Project
    timeout: float
    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    dump: IO[bytes]

    async def load(self, position: int) -> Loaded:
        """Load the project's file at that position. Raises `Ended` if the process doesn't last."""
        try:
            async with asyncio.timeout(self.timeout + _MARGIN_SECONDS):
                self.writer.write(frame(position))
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    (size,) = LENGTH.unpack(await self.reader.readexactly(LENGTH.size))
                    return msgspec.json.decode(await self.reader.readexactly(size), type=Loaded)
                await self.process.wait()
        except TimeoutError:
            pass
        except msgspec.DecodeError as error:
            what = f"What the file defines can't be read back: {error}"
            file = self.project.files[position]
            raise Ended(locate(file, self.project.base, [], what), hung=False) from None
        raise self._ended(position)

    def _ended(self, position: int) -> Ended:
        self.dump.seek(0)
        dump, code = self.dump.read(), self.process.returncode
        if hung := code is None or b"Timeout (" in dump:
            what = f"Loading timed out after {self.timeout:g} s. {MOVE_IT}"
        elif code < 0:
            what = f"Loading crashed Python: {signal.strsignal(-code)}. {MOVE_IT}"
        elif dump and _STACK_HEADING not in dump:
            what = f"The process that loads files failed: {dump.decode(errors='replace')}"
        else:
            what = f"The file made Python exit with code {code} while it was loading. {MOVE_IT}"
        # faulthandler lists the main thread last, innermost frame first, in escaped ASCII.
        frames = _DUMPED_FRAME.findall(dump.rpartition(_STACK_HEADING)[2])
        stack = [(name.decode("unicode_escape", "replace"), int(line)) for name, line in frames]
        file = self.project.files[position]
        return Ended(locate(file, self.project.base, stack[::-1], what), hung=hung)


@asynccontextmanager
async def loading_process(project: Project, timeout: float) -> AsyncIterator[LoadingProcess]:
    """A process in a session of its own, killed on leaving with all that it has started."""
    with tempfile.TemporaryFile() as dump, ExitStack() as stack:
        lifeline, held_open = os.pipe()
        stack.callback(os.close, lifeline)
        stack.callback(os.close, held_open)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.child", str(theirs.fileno())),
            stdin=lifeline,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=dump,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()
        # Something that the file forked would otherwise hold the socket open after a crash.
        reaper = asyncio.create_task(process.wait())
        reaper.add_done_callback(lambda _: _kill_group(process))
        try:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            with closing(writer):
                files = [bytes(file) for file in project.files]
                writer.write(frame(Setup(bytes(project.folder), files, timeout)))
                yield LoadingProcess(project, timeout, process, reader, writer, dump)
        finally:
            if not reaper.done():
                _kill_group(process)
                await reaper


def _kill_group(process: asyncio.subprocess.Process) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
