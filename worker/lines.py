"""Turns what a job writes into lines that are masked, bounded and fit to store."""

from headrace.dag_dsl import secrets, values

MAX_LINE_CHARS = 16_000
#: An unfinished line is kept far past the cut, so that a secret across the cut is still masked.
_MAX_HELD_CHARS = 8 * MAX_LINE_CHARS
_MAX_NOTE_CHARS = 200


class Lines:
    """The Logbook of one attempt or subtask, short of where its lines go."""

    def __init__(self) -> None:
        #: For each source: its unfinished line, and how many characters were cut from that.
        self._held: dict[str, tuple[str, int]] = {}

    def add(self, source: str, text: str) -> None:
        self._clean(source, secrets.mask(text), 0)

    def write(self, source: str, text: str) -> None:
        held, cut = self._held.pop(source, ("", 0))
        rest = held + text
        if "\n" in text:
            # Masked before it is split, since a secret can span lines.
            *lines, rest = secrets.mask(rest).split("\n")
            for line in lines:
                self._clean(source, line.removesuffix("\r"), cut)
                cut = 0
        if len(rest) > _MAX_HELD_CHARS:
            rest, cut = rest[:_MAX_HELD_CHARS], cut + len(rest) - _MAX_HELD_CHARS
        if rest:
            self._held[source] = rest, cut

    def progress(self, fraction: float | None, note: str | None) -> None:
        self.put_progress(fraction, note and values.printable(secrets.mask(note), _MAX_NOTE_CHARS))

    def finish(self) -> None:
        for source in list(self._held):
            self.write(source, "\n")

    def put(self, source: str, line: str) -> None:
        """Take a line that is already clean."""
        raise NotImplementedError

    def put_progress(self, fraction: float | None, note: str | None) -> None:
        raise NotImplementedError

    def _clean(self, source: str, line: str, cut: int) -> None:
        if cut or len(line) > MAX_LINE_CHARS:
            cut += max(0, len(line) - MAX_LINE_CHARS)
            line = f"{line[:MAX_LINE_CHARS]} [{cut:,} characters cut]"
        plain = line.isascii() and "\0" not in line
        self.put(source, line if plain else values.printable(line, len(line)))
