"""For each language, the command that runs a source text."""

import asyncio
import hashlib
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakValueDictionary

from headrace.dag_dsl import HeadraceError
from headrace.dag_dsl.runner_spec import ScriptSpec

from .environment import inherited
from .output import Output
from .processes import run_process
from .reporting import WriteLog

#: The most recently used are kept.
MAX_GO_BUILDS = 100

_FILES = {"shell": "script.sh", "python": "script.py", "go": "main.go", "java": "Main.java"}
_JAVA_UTF8 = tuple(f"-D{what}.encoding=UTF-8" for what in ("file", "stdout", "stderr"))

_building: WeakValueDictionary[tuple[object, Path], asyncio.Lock] = WeakValueDictionary()


class ScriptError(HeadraceError):
    """A script could not be started, or ended badly."""


async def command_for(spec: ScriptSpec, scratch: Path, write_log: WriteLog) -> list[str]:
    file = scratch / _FILES[spec.language]
    file.write_bytes(spec.source.encode())
    match spec.language:
        case "python":
            return [sys.executable, "-u", "-X", "utf8", str(file)]
        case "java":
            return [_program("java", "a JDK, 11 or later"), *_JAVA_UTF8, str(file)]
        case "go":
            return [str(await _go_build(file, write_log))]
    # Reading the #! line here lets a script run from a folder that is mounted noexec.
    first = spec.source.partition("\n")[0]
    named = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return [*(named or [shutil.which("bash") or "/bin/sh"]), str(file)]


def _program(name: str, package: str) -> str:
    if path := shutil.which(name):
        return path
    raise ScriptError(f"This worker has no `{name}` on its PATH. Install {package}.")


async def _go_build(file: Path, write_log: WriteLog) -> Path:
    go, cache = _program("go", "Go"), _go_cache()
    compiler = Path(go).stat()
    key = f"{compiler.st_size} {compiler.st_mtime_ns} ".encode() + file.read_bytes()
    program = cache / hashlib.sha256(key).hexdigest()
    # Shards that start together wait for one build.
    async with _building.setdefault((asyncio.get_running_loop(), program), asyncio.Lock()):
        with suppress(FileNotFoundError):
            os.utime(program)
            return program
        with TemporaryDirectory(prefix=".", dir=cache) as folder:
            built, errors = Path(folder, "main"), Output("stderr", write_log)
            if await run_process(
                (go, "build", "-trimpath", "-o", str(built), file.name),
                env={"XDG_CACHE_HOME": str(cache.parents[1]), "GOTMPDIR": folder} | inherited(),
                cwd=file.parent,
                scratch=Path(folder),
                stdout=Output("stderr", write_log),
                stderr=errors,
            ):
                raise ScriptError(f"The Go source did not build: {errors.last_shown}")
            built.replace(program)
    with suppress(FileNotFoundError):  # Another worker is pruning too.
        for old in sorted(cache.glob("[!.]*"), key=os.path.getmtime)[:-MAX_GO_BUILDS]:
            old.unlink()
    return program


def _go_cache() -> Path:
    """A folder that no other user can put a program in."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    cache = base / "headrace" / "go"
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        status = cache.lstat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
            return cache
        why = "it must belong to the worker's user and have mode 700"
    except OSError as error:
        why = str(error.strerror)
    raise ScriptError(f"Go builds can't be kept in {cache}: {why}. Mend it or set XDG_CACHE_HOME.")
