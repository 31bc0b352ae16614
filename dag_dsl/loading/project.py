"""A file or folder of workflows, and loading its files in this process."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from ..errors import DefinitionError
from ..jobs import App
from ..unused import refusing_discarded
from .definitions import AnyJob, Definitions, gather
from .discovery import find_files, is_package
from .explaining import explain
from .importing import importer


class Loader:
    """Imports files that have already been found."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        #: The folder that was given, or that of the file that was given.
        self.folder = folder
        self.files = files
        #: The folder to watch: the whole package, if `folder` is part of one.
        self.root = folder
        while is_package(self.root) and is_package(self.root.parent) and self.root.parent.name:
            self.root = self.root.parent
        #: The folder that module names start from.
        self.base = self.root.parent if is_package(self.root) else self.root
        self._homes = {str(file) for file in files}
        self._entered = False
        self._sorted_jobs: dict[App, int] = {}
        self._jobs: dict[tuple[App, str | None], list[AnyJob]] = defaultdict(list)

    def enter(self) -> None:
        """Make the project's modules importable, without importing any."""
        if not self._entered:
            importer.add(self.base, self.root, self.folder, self.files)
            self._entered = True

    def load_file(self, file: Path) -> Definitions:
        """Import a file in this process, unless it already has been, and find its definitions."""
        file = file if str(file) in self._homes else file.resolve()
        self.enter()
        try:
            with refusing_discarded():
                names = vars(importer.load(file))
            held = [value for name, value in names.items() if name != "__builtins__"]
            return gather([*held, *self._apps_behind(held, file)], partial(self._jobs_of, file))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise DefinitionError(explain(file, self.base, error)) from error

    def _apps_behind(self, held: list[object], file: Path) -> Iterator[App]:
        """The apps that a file added jobs to through a module, as in `common.app.job(...)`."""
        for module in held:
            if type(module) is ModuleType:
                for value in list(vars(module).values()):
                    if type(value) is App and self._jobs_from(value, str(file)):
                        yield value

    def _jobs_of(self, file: Path, app: App) -> list[AnyJob]:
        """A shared app also holds the jobs of other files, which are theirs to publish."""
        return self._jobs_from(app, str(file)) + self._jobs_from(app, None)

    def _jobs_from(self, app: App, home: str | None) -> list[AnyJob]:
        # Each job is sorted once, or many files that share an app would take quadratic time.
        for job in app.jobs[self._sorted_jobs.get(app, 0) :]:
            self._jobs[app, job.origin.home if job.origin.home in self._homes else None].append(job)
        self._sorted_jobs[app] = len(app.jobs)
        return self._jobs[app, home]


class Project(Loader):
    """The workflow files at a path, as they are now. Make another to see added or removed files."""

    def __init__(self, path: Path) -> None:
        try:
            path = Path(os.path.realpath(path))
            super().__init__(path if path.is_dir() else path.parent, find_files(path))
        except OSError as error:
            raise DefinitionError(
                f"{error.filename} can't be read: {error.strerror}. "
                "Check the path and its permissions."
            ) from None
