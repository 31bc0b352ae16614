"""Where in a user's files something was defined."""

import sys
from types import FrameType
from typing import NamedTuple


class Origin(NamedTuple):
    """The line that made a definition, and the module-level statement that led to it."""

    file: str
    line: int
    home: str
    home_line: int

    def __str__(self) -> str:
        here, there = f"{self.file}:{self.line}", f"{self.home}:{self.home_line}"
        return here if here == there else f"{here} (called from {there})"


def user_frame() -> FrameType:
    """The innermost frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back:
        frame = frame.f_back
    return frame


def _is_file_level(frame: FrameType) -> bool:
    """Code given to `exec` is a module too, but its name, `<string>`, tells no two apart."""
    return frame.f_code.co_name == "<module>" and not frame.f_code.co_filename.startswith("<")


def here() -> Origin:
    frame = top = user_frame()
    while not _is_file_level(top) and top.f_back:
        top = top.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno, top.f_code.co_filename, top.f_lineno)
