"""Runs a command in a session of its own, and leaves nothing of that session behind.

The loop's own subprocesses won't do. uvloop's write to sockets, on which `> /dev/stderr` fails, and
asyncio's are not seen to end while a background child holds a pipe.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from .output import Output

#: From SIGTERM to SIGKILL.
GRACE_SECONDS = 5.0
#: How long what a script leaves running may go on: time for a `tee` to flush or a daemon to detach.
LINGER_SECONDS = 1.0
#: Small enough that a flood of short lines leaves the loop responsive.
_READ_BYTES = 16 * 1024
#: The most that a pipe holds.
_PIPE_BYTES = 1024 * 1024

# Its input ends only if the worker dies, since the worker otherwise kills it first.
_WATCHDOG = 'read group; read _; kill -s KILL -- "-$group"; rm -rf -- "$1"'


async def run_process(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str | Path | None,
    scratch: Path,
    stdout: Output,
    stderr: Output,
) -> int:
    """The exit code, negative for a signal. `scratch` is removed if the worker is killed."""
    with ExitStack() as stack:
        watchdog = stack.enter_context(_watchdog(scratch))
        process = subprocess.Popen(  # noqa: ASYNC220
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        assert process.stdout and process.stderr
        session = process.pid
        try:
            watchdog.write(b"%d\n" % session)
            ends = [
                _exit_of(process),
                stack.enter_context(_reading(process.stdout, stdout)),
                stack.enter_context(_reading(process.stderr, stderr)),
            ]
            await _supervise(session, ends)
        except BaseException:
            _signal(session, signal.SIGKILL)
            raise
        return process.returncode


async def _supervise(session: int, ends: list[asyncio.Future[None]]) -> None:
    tidy = False
    try:
        await asyncio.wait(ends[:1])
        _, still_open = await asyncio.wait(ends, timeout=LINGER_SECONDS)
        tidy = not still_open and await _until(lambda: not _has_group(session), LINGER_SECONDS)
    finally:
        if not tidy:
            await _stop(session)
            await asyncio.wait(ends[:1], timeout=GRACE_SECONDS)


async def _stop(session: int) -> None:
    _signal(session, signal.SIGTERM)
    if not await _until(lambda: not _groups(session), GRACE_SECONDS):
        await _until(lambda: not _signal(session, signal.SIGKILL), GRACE_SECONDS)


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll, because nothing reports the end of processes that are not our children."""
    now = asyncio.get_running_loop().time
    deadline, pause = now() + seconds, 0.002
    while not condition():
        if now() >= deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.1)
    return True


def _has_group(session: int) -> bool:
    try:
        os.killpg(session, 0)
    except OSError:
        return False
    return bool(_groups(session))


def _groups(session: int) -> set[int]:
    """The session's groups with a live process. Programs such as `timeout` start their own."""
    import psutil

    groups = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                groups.add(os.getpgid(pid))
    return groups


def _signal(session: int, number: signal.Signals) -> bool:
    """Whether anything was left to signal."""
    groups = _groups(session)
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)
    return bool(groups)


def _exit_of(process: subprocess.Popen[bytes]) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    exited = loop.create_future()

    def wait() -> None:
        process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(exited.set_result, None)

    threading.Thread(target=wait, name="headrace-script", daemon=True).start()
    return exited


@contextmanager
def _reading(pipe: IO[bytes], output: Output) -> Iterator[asyncio.Future[None]]:
    loop, descriptor = asyncio.get_running_loop(), pipe.fileno()
    ended = loop.create_future()

    def read() -> None:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, _READ_BYTES):
                output.feed(data)
            else:
                loop.remove_reader(descriptor)
                ended.set_result(None)

    with pipe:
        os.set_blocking(descriptor, False)
        loop.add_reader(descriptor, read)
        try:
            yield ended
        finally:
            loop.remove_reader(descriptor)
            with suppress(BlockingIOError):  # A busy loop may not have read the last lines.
                output.feed(os.read(descriptor, _PIPE_BYTES))
            output.close()


@contextmanager
def _watchdog(scratch: Path) -> Iterator[IO[bytes]]:
    """A shell that is told a process group, and kills it if this process dies."""
    with subprocess.Popen(
        ("/bin/sh", "-c", _WATCHDOG, "headrace-watchdog", scratch),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        try:
            yield shell.stdin
        finally:
            shell.kill()
