"""Words a failure to load as `file:line: what went wrong, and the fix`."""

import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ..errors import HeadraceError
from ..values import printable
from .definitions import DuplicateError
from .discovery import is_foreign
from .importing import RESERVED

Place: TypeAlias = tuple[str, int]

MAX_ERROR_CHARS = 4000
MOVE_IT = 'Move that work into a job, or under `if __name__ == "__main__":`.'

_OURS = Path(__file__).parent.parent
_NO_SHIFT = re.compile(r"unsupported operand type\(s\) for >>=?: '(\w+)' and '(\w+)'")


def explain(file: Path, base: Path, error: BaseException) -> str:
    stack = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, DuplicateError):
        stack += [
            (origin.home, origin.home_line) for origin in error.origins if origin.home == str(file)
        ]
    if isinstance(error, SyntaxError) and error.filename:
        stack.append((error.filename, error.lineno or 1))
    return locate(file, base, stack, _describe(file, error))


def locate(file: Path, base: Path, stack: Sequence[Place], what: str) -> str:
    """Lead with the file's own line, then the project's deepest. `stack` is outermost first."""
    own = [f"{name}:{line}" for name, line in stack if name == str(file)]
    deepest = [f"{name}:{line}" for name, line in stack if _is_users(Path(name), base)][-1:]
    places = dict.fromkeys((own[-1:] or [str(file)]) + deepest)
    return printable(f"{': in '.join(places)}: {what}", MAX_ERROR_CHARS)


def _is_users(file: Path, base: Path) -> bool:
    return (
        file.is_relative_to(base)
        and not file.is_relative_to(_OURS)
        and not any(map(is_foreign, file.relative_to(base).parts))
    )


def _describe(file: Path, error: BaseException) -> str:
    if isinstance(error, HeadraceError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"sys.exit({error.code!r}) was called while the file was loading. {MOVE_IT}"
    if isinstance(error, SyntaxError):
        what = f"{type(error).__name__}: {error.msg}"
    else:
        what = "".join(traceback.format_exception_only(error)).strip()
    hint = _hint(file, error, what)
    return f"{what.removesuffix('.')}. {hint}" if hint else what


def _hint(file: Path, error: BaseException, what: str) -> str:
    if isinstance(error, TypeError) and (shift := _NO_SHIFT.search(what)):
        if {"function", "method"} & set(shift.groups()):
            return "A plain function is not a job. Decorate it with @app.job."
        if {"list", "tuple"} >= set(shift.groups()):
            return "Python has no >> between two lists. Write group(a, b) >> [c, d]."
        return "If these are meant to be jobs, don't call them: write a >> b, not a() >> b()."
    if isinstance(error, SyntaxError) and re.search("codec|encoding|null bytes", what):
        return "Save the file as UTF-8, or name its encoding in a first line like `# coding: gbk`."
    if isinstance(error, ImportError | AttributeError):
        module = error.name if isinstance(error, ImportError) else _module_name(what)
        top = (module or "").partition(".")[0]
        if top in RESERVED and (hidden := file.with_name(f"{top}.py")).exists():
            return f"The name {top!r} is taken by a standard module. To import {hidden}, rename it."
        if module and isinstance(error, ModuleNotFoundError):
            return "Check the name, or install it in the Python environment that runs Headrace."
        if "no known parent package" in what:
            return "Drop the dot, or add an __init__.py to make the folder a package."
    return ""


def _module_name(what: str) -> str | None:
    found = re.search(r"module '([\w.]+)' has no attribute", what)
    return found[1] if found else None
