"""Refuses statements such as a bare `a >> b`, which build a value and throw it away."""

import ast
import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

from .errors import DefinitionError
from .origin import user_frame

Built: TypeAlias = Literal[">>", "Workflow"]

_FIXES = {
    ">>": "This `>>` statement does nothing: it builds a value and drops it. "
    'Pass it to a workflow, as in flow = Workflow("name", a >> b).',
    "Workflow": "This workflow is built and dropped, so loading can't find it. "
    "Give it a name, as in flow = Workflow(...).",
}
_bare_by_file: ContextVar[dict[str, set[tuple[Built, int]]]] = ContextVar("bare_by_file")


@contextmanager
def refusing_discarded() -> Iterator[None]:
    """Turn the check on, as loading does. Tests and notebooks may drop what they like."""
    token = _bare_by_file.set({})
    try:
        yield
    finally:
        _bare_by_file.reset(token)


def refuse_if_discarded(built: Built) -> None:
    known = _bare_by_file.get(None)
    if known is None:
        return
    frame = user_frame()
    file = frame.f_code.co_filename
    if file not in known:
        known[file] = set(_bare_statements(file))
    if known[file] and (built, frame.f_lineno) in known[file]:
        raise DefinitionError(_FIXES[built])


def _bare_statements(file: str) -> Iterator[tuple[Built, int]]:
    linecache.checkcache(file)
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.Expr):
            yield from _dropped(node.value)


def _dropped(value: ast.expr) -> Iterator[tuple[Built, int]]:
    match value:
        case ast.BinOp(op=ast.RShift()):
            yield ">>", value.lineno
        case ast.Call(ast.Name("Workflow") | ast.Attribute(attr="Workflow")):
            yield "Workflow", value.lineno
        case ast.ListComp(item):
            yield from _dropped(item)
        case ast.Tuple(items) | ast.List(items):
            for item in items:
                yield from _dropped(item)
