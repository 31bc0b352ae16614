"""A script's stream of bytes as lines of the log, in bounded memory."""

from headrace.dag_dsl import secrets

from .reporting import WriteLog

MAX_LINE_BYTES = 64 * 1024


class Output:
    """A line ends at LF, CRLF or CR, so a progress bar gives lines too."""

    def __init__(self, source: str, write_log: WriteLog) -> None:
        self._source, self._write_log = source, write_log
        self._start = bytearray()
        self._size = 0
        self._after_cr = False
        #: The last line that is not blank, before masking, and its full size in bytes.
        self.last, self.last_size = "", 0
        #: The same line as it was logged.
        self.last_shown = ""

    def feed(self, data: bytes) -> None:
        fresh = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        for piece in fresh.splitlines(keepends=True):
            content = piece.rstrip(b"\r\n")
            self._start += content[: MAX_LINE_BYTES - len(self._start)]
            self._size += len(content)
            if len(content) < len(piece):
                self._end_line()

    def close(self) -> None:
        if self._size:
            self._end_line()

    def _end_line(self) -> None:
        line, size = self._start.decode(errors="backslashreplace"), self._size
        self._start.clear()
        self._size = 0
        if size > MAX_LINE_BYTES:
            shown = f"{secrets.mask_start(line)} [cut from {size:,} bytes]"
        else:
            shown = secrets.mask(line)
        shown = shown.replace("\0", "\\x00")
        if line := line.strip():
            self.last, self.last_size, self.last_shown = line, size, shown
        self._write_log(self._source, shown)
