"""Which files under a path are workflow files. Nothing here runs them."""

import ast
import os
import warnings
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from ..errors import DefinitionError

MAX_FILES = 10_000
MAX_FOLDERS = 50_000

_NOT_WORKFLOWS = {"setup.py", "__main__.py", "conftest.py"}
_NOT_SOURCES = {"__pycache__", "site-packages", "dist-packages", "node_modules"}
_NARROW = "Give the folder that holds just the workflow files."


def find_files(path: Path) -> list[Path]:
    """The file itself, or the Python files under a folder. `path` is absolute."""
    if path.is_dir():
        if files := sorted(_walk(path)):
            return files
        raise DefinitionError(
            f"{path} has no Python files, other than tests and hidden or installed ones. "
            "Give a .py file, or a folder that holds some."
        )
    if not path.exists():
        raise DefinitionError(f"{path} does not exist. Give a .py file, or a folder of them.")
    if path.suffix.lower() != ".py" or not path.is_file():
        raise DefinitionError(f"{path} is not a Python file. Give a .py file, or a folder of them.")
    return [path]


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def is_foreign(folder_name: str) -> bool:
    """Whether a folder's name shows that it holds none of the user's own code."""
    return folder_name.startswith(".") or folder_name in _NOT_SOURCES


def _walk(top: Path) -> Iterator[Path]:
    pending = deque([top])
    folders: set[str] = set()
    files: set[str] = set()
    while pending:
        path = pending.pop()
        seen = folders if path.is_dir() else files
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        for count, limit, what in (
            (len(files), MAX_FILES, "Python files"),
            (len(folders), MAX_FOLDERS, "folders"),
        ):
            if count > limit:
                raise DefinitionError(f"{top} has more than {limit:,} {what}. {_NARROW}")
        if seen is files:
            yield path
            continue
        with os.scandir(path) as entries:
            for entry in sorted(filter(_is_wanted, entries), key=lambda entry: entry.name):
                # Links wait until last, so that a file keeps its real path if it has both.
                (pending.appendleft if entry.is_symlink() else pending.append)(Path(entry))


def _is_wanted(entry: os.DirEntry[str]) -> bool:
    name, path = entry.name, Path(entry)
    if is_foreign(name):
        return False
    if path.is_dir():
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        is_output = name in ("build", "dist") and not is_package(path)
        return not (is_environment or is_output)
    if path.suffix.lower() != ".py" or name in _NOT_WORKFLOWS:
        return False
    if not path.is_file():
        # A broken link is kept, to be reported. A pipe would block whoever read it.
        return not path.exists()
    return not ((name.startswith("test_") or name.endswith("_test.py")) and _has_tests(path))


def _has_tests(file: Path) -> bool:
    """Whether pytest would find a test here, other than a job with a name like a test's."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return False  # Loading it will say what is wrong.
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    suites = [
        node
        for node in classes
        if node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
    ]
    return any(
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and node.name.startswith("test")
        and node.name not in used
        and not any(map(_is_job_decorator, node.decorator_list))
        for body in (tree.body, *(suite.body for suite in suites))
        for node in body
    )


def _is_job_decorator(decorator: ast.expr) -> bool:
    return ast.unparse(decorator).partition("(")[0].endswith("job")
