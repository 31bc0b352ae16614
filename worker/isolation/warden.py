"""A small process that kills the process groups of jobs when their worker dies.

A job process can't do that itself while C code holds its GIL. This is run as a script, and reads
a line for each change: a group's id to watch it, or the id negated to forget it.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress


class Warden:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        self._groups.add(group)
        if self._process and self._process.poll() is None:
            self._tell(group)
            return
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(os.getpid())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._tell(*self._groups)

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell(-group)

    def close(self) -> None:
        """Only for when the groups are dead."""
        if process := self._process:
            self._process = None
            with process:
                process.kill()

    def _tell(self, *numbers: int) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(b"".join(b"%d\n" % number for number in numbers))


def main() -> None:
    worker, groups, unread = int(sys.argv[1]), set[int](), b""
    while True:
        if select.select([0], [], [], 2)[0]:
            if not (chunk := os.read(0, 65536)):
                break
            *lines, unread = (unread + chunk).split(b"\n")
            for number in map(int, lines):
                (groups.add if number > 0 else groups.discard)(abs(number))
        elif os.getppid() != worker:  # A job's forked child is keeping the pipe open.
            break
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
