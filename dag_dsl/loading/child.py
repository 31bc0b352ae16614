"""The process in which a scan runs users' files.

Its argument is the socket to the scan. Its standard input is a pipe that closes when the scan's
process dies, and its standard error is a file that the scan reads after a crash or a hang.
"""

import faulthandler
import fcntl
import io
import os
import resource
import select
import signal
import sys
import threading
import time
import traceback
from concurrent.futures.thread import _threads_queues
from pathlib import Path
from typing import BinaryIO, NoReturn, TypeVar

import msgspec

from ..errors import DefinitionError
from ..spec import Source
from .definitions import collect
from .explaining import MOVE_IT, explain, locate
from .messages import LENGTH, Loaded, Setup, frame
from .project import Loader

T = TypeVar("T")

_THREAD_GRACE_SECONDS = 0.5


class _NoInput(io.FileIO):
    def readinto(self, *_: object) -> NoReturn:
        raise DefinitionError(f"The file reads standard input while it is loading. {MOVE_IT}")

    read = readall = readinto


def main() -> None:
    channel = int(sys.argv[1])
    os.set_inheritable(channel, False)
    _die_with_parent(os.dup(0))
    dump = os.dup(2)
    _dump_stack_on_death(dump)
    for stream in (0, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    pid = os.getpid()
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as answers:
        setup = _receive(requests, Setup)
        files = [Path(os.fsdecode(file)) for file in setup.files]
        loader = Loader(Path(os.fsdecode(setup.folder)), files)
        while True:
            file = files[_receive(requests, int)]
            faulthandler.dump_traceback_later(setup.timeout, exit=True, file=dump)
            loaded = _load(loader, file)
            if os.getpid() != pid:
                os._exit(0)  # The file forked, and only one of the two may answer.
            faulthandler.cancel_dump_traceback_later()
            answers.write(frame(loaded))
            answers.flush()


def _dump_stack_on_death(dump: int) -> None:
    faulthandler.enable(dump, all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pid, plain_exit = os.getpid(), os._exit

    def dump_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(dump, all_threads=False)
        plain_exit(status)

    os._exit = dump_and_exit


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel signal us when the pipe closes. A watching thread would need the GIL."""
    signal.signal(signal.SIGIO, _die)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        _die()


def _die(*_: object) -> None:
    os.killpg(os.getpid(), signal.SIGKILL)


def _receive(requests: BinaryIO, kind: type[T]) -> T:
    if not (header := requests.read(LENGTH.size)):
        _die()
    return msgspec.json.decode(requests.read(*LENGTH.unpack(header)), type=kind)


def _load(loader: Loader, file: Path) -> Loaded:
    # Each file gets its own streams, since scripts often wrap or close them.
    sys.argv = [str(file)]
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_NoInput(os.devnull)))
    streams = [
        Path(os.devnull).open("w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        for _ in range(2)
    ]
    # Held here too: a stream that was dropped would close the file under its new wrapper.
    sys.stdout, sys.stderr = streams
    folder = Path().stat()
    found, error = collect(), None
    try:
        found = loader.load_file(file)
    except DefinitionError as failure:
        error = str(failure)
    except KeyboardInterrupt as failure:
        error = explain(file, loader.base, failure)
    thread_error = _lingering_thread(loader, file)
    spoiled = bool(thread_error) or not os.path.samestat(Path().stat(), folder)
    if error := error or thread_error:
        return Loaded(Source("", error=error), spoiled=spoiled)
    origins = tuple(
        (os.fsencode(at.file), at.line, os.fsencode(at.home), at.home_line)
        for _, at in found.located()
    )
    return Loaded(found.source(""), origins, spoiled)


def _lingering_thread(loader: Loader, file: Path) -> str | None:
    deadline = time.monotonic() + _THREAD_GRACE_SECONDS
    for thread in threading.enumerate():
        # Python itself stops the idle threads of a pool when it exits.
        if thread.daemon or thread is threading.current_thread() or thread in _threads_queues:
            continue
        thread.join(deadline - time.monotonic())
        if top := sys._current_frames().get(thread.ident or 0):
            stack = [(at.f_code.co_filename, line) for at, line in traceback.walk_stack(top)]
            what = (
                f"Loading left the thread {thread.name!r} running, which would keep a worker "
                "from exiting. Start it in a job, or give it daemon=True."
            )
            return locate(file, loader.base, stack[::-1], what)
    return None


if __name__ == "__main__":
    main()
