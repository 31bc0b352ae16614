"""An HTTP answer, and the conditions that a job puts on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace.dag_dsl import HeadraceError, secrets, values
from headrace.dag_dsl.placeholders import as_text, pick
from headrace.dag_dsl.runner_spec import ConditionSpec

_EXCERPT_CHARS = 500


class HttpError(HeadraceError):
    """A request got no answer, or not the one expected."""


@dataclass
class Answer:
    status: int
    #: By name in any case.
    headers: Mapping[str, str]
    text: str

    def __str__(self) -> str:
        body = values.printable(secrets.mask(self.text), _EXCERPT_CHARS)
        return f"The answer was {self.status}{': ' if body else '.'}{body}"

    def field(self, path: str) -> Any:
        try:
            return pick(self._json, path)
        except KeyError as error:
            raise HttpError(f"Can't read the field {path!r}: {error.args[0]} {self}") from None

    def header(self, name: str) -> str:
        if name not in self.headers:
            raise HttpError(f"The header {name} is missing. {self}")
        return self.headers[name]

    def mismatch(self, condition: ConditionSpec) -> str | None:
        """How the answer falls short of the condition, or None if it doesn't."""
        if condition.statuses and self.status not in condition.statuses:
            return "The status is not one that the job expects."
        if condition.text not in self.text:
            return f"The body does not hold {condition.text!r}."
        for path, allowed in condition.fields.items():
            try:
                found = as_text(pick(self._json, path))
            except KeyError as error:
                return f"Can't read the field {path!r}: {error.args[0]}"
            if found not in allowed:
                return f"The field {path!r} is not {' or '.join(map(repr, allowed))}."
        return None

    @cached_property
    def _json(self) -> Any:
        try:
            return values.decode(self.text)
        except (ValueError, RecursionError):
            raise KeyError("the body is not JSON.") from None
