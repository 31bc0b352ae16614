"""Finds definitions by name, group, tag and words, without compiling their specs."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import islice

import msgspec
from msgspec import Struct

from headrace.dag_dsl.spec import Key

from .model import Definition


class _Options(Struct):
    description: str = ""


class _Job(Struct):
    options: _Options | None = None


class _Head(Struct):
    """The part of a spec that is searched. Decoding skips the rest."""

    description: str = ""
    group: str | None = None
    tags: tuple[str, ...] = ()
    jobs: tuple[_Job, ...] = ()


class Entry(Struct, gc=False):
    group: str | None
    tags: tuple[str, ...]
    #: All that a search looks in, with case folded.
    text: str


_decode_head = msgspec.json.Decoder(_Head).decode


class Directory:
    """Both of its indexes are built as they are needed, so that starting stays quick."""

    def __init__(self, by_key: Mapping[Key, Definition]) -> None:
        self._by_key = by_key
        self._sorted: list[Definition] | None = None
        self._entries: dict[Definition, Entry] = {}

    def changed(self, definition: Definition) -> None:
        self._entries.pop(definition, None)
        self._sorted = None

    def entry(self, definition: Definition) -> Entry:
        if (entry := self._entries.get(definition)) is None:
            entry = self._entries[definition] = _read(definition)
        return entry

    def find(
        self,
        *,
        jobs: bool,
        after: Key | None = None,
        app: str | None = None,
        group: str | None = None,
        tag: str | None = None,
        search: str | None = None,
    ) -> Iterator[Definition]:
        """The jobs or the workflows in order of name. A workflow is in the apps of its nodes."""
        found: Iterator[Definition] = self._range(jobs, after, app)
        if group:
            found = (each for each in found if self.entry(each).group == group)
        if tag:
            found = (each for each in found if tag in self.entry(each).tags)
        for word in (search or "").casefold().split():
            found = self._with_word(found, word)
        if app and not jobs:
            mention = f'"app":{msgspec.json.encode(app).decode()}'
            found = (each for each in found if mention in each.text and _has_node_in(each, app))
        return found

    def _with_word(self, found: Iterator[Definition], word: str) -> Iterator[Definition]:
        return (each for each in found if word in self.entry(each).text)

    def _range(self, jobs: bool, after: Key | None, app: str | None) -> Iterator[Definition]:
        if self._sorted is None:
            self._sorted = [self._by_key[key] for key in sorted(self._by_key)]
        ordered, own = self._sorted, app if jobs else ""

        def by_app(name: str) -> int:
            return bisect_right(ordered, name, key=lambda each: each.app)

        first = max(after or Key("", ""), Key(own or "", ""))
        start = max(bisect_right(ordered, first, key=lambda each: each.key), jobs * by_app(""))
        return islice(ordered, start, None if own is None else by_app(own))


def _has_node_in(workflow: Definition, app: str) -> bool:
    return any(node.app == app for node in workflow.plan.spec.nodes)


def _read(definition: Definition) -> Entry:
    try:
        head = _decode_head(definition.text)
        if definition.app and (options := head.jobs[0].options):
            head.description = options.description
    except (ValueError, IndexError):  # A damaged one can still be found by its name.
        head = _Head()
    words = definition.app, "/", definition.name, " ", head.description, " ", head.group or "", " "
    return Entry(head.group, head.tags, ("".join(words) + " ".join(head.tags)).casefold())
