"""The documents with which definitions are published, edited and moved between servers."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from headrace.dag_dsl.spec import Source

from .resources import Definition, RunSummary

#: A job or a workflow, with its options named as in a workflow file.
Document: TypeAlias = dict[str, Any]


class Apply(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What files define."""

    sources: list[Source]
    #: The file or folder that was read in full. What was published from it before is looked for.
    root: str | None = None
    project: str | None = None
    #: The folder that the project's files are named from.
    base: str | None = None
    prune: bool = False
    take_over: bool = False
    dry_run: bool = False


class Change(Struct):
    """A field, such as `schedule.tz` or `nodes.load.retries`. What is absent is null."""

    field: str
    before: Any
    after: Any


class Applied(Struct):
    """What changed or, in a dry run, would. Each is named as in "workflow 'sum'"."""

    created: list[str]
    updated: list[str]
    unchanged: list[str]
    warnings: list[str]
    #: Why each refused file changed nothing.
    errors: dict[str, str]
    removed: list[str] = []
    #: The calendars, pools and caps that are new or changed.
    others: list[str] = []
    #: In a dry run, the fields that differ in each thing that exists already.
    changes: dict[str, list[Change]] = {}


class Listed(Definition):
    #: Empty, like `file`, for one that was made through the API.
    project: str
    #: As many as were asked for, newest first.
    recent_runs: list[RunSummary]


class Labels(Struct):
    """How many definitions have each value."""

    apps: dict[str, int]
    groups: dict[str, int]
    tags: dict[str, int]


class Editable(Struct):
    """A definition as data. Only one with no `file` can be changed through the API."""

    document: Document
    version: str
    file: str
    project: str
    warnings: list[str] = []


class Version(Struct):
    """An entry in a definition's history."""

    number: int
    version: str
    at: datetime
    actor: str
    #: apply, create, edit, copy, import or rollback.
    cause: str
    current: bool


class Difference(Struct):
    before: str
    after: str
    changes: list[Change]


class Rollback(Struct, forbid_unknown_fields=True):
    #: A number from the history, or a version. By default the one before the current.
    to: int | str | None = None


class Ref(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A workflow, or a job with its `app`."""

    name: str
    app: str | None = None


class Selection(Struct, forbid_unknown_fields=True):
    definitions: list[Ref]


class Deletion(Selection):
    #: Also those that a file owns, for when the file is gone.
    force: bool = False


class Copy(Ref, kw_only=True):
    #: The name of the copy.
    to: str


class Copies(Struct, forbid_unknown_fields=True):
    definitions: list[Copy]


class Name(Struct, forbid_unknown_fields=True):
    name: str


class Done(Struct):
    """The definitions that an operation on several has changed."""

    changed: list[str]


class Bundle(Struct, forbid_unknown_fields=True):
    """An export. A definition that was enabled or disabled by hand has that under `switch`."""

    format: Literal["headrace/1"] = "headrace/1"
    jobs: list[Document] = []
    workflows: list[Document] = []
    #: The days of each, as a list or as text.
    calendars: dict[str, list[str] | str] = {}
    pools: dict[str, int] = {}
    app_limits: dict[str, int] = {}
