"""Jobs that are not Python functions, as frozen data."""

from typing import TypeAlias

from . import values
from .frozen import Frozen


class ScriptSpec(Frozen, frozen=True, tag_field="type", tag="script"):
    source: str
    language: str = "shell"


class HttpSpec(Frozen, frozen=True, tag_field="type", tag="http"):
    url: str


class XxlSpec(Frozen, frozen=True, tag_field="type", tag="xxl"):
    handler: str

    def __post_init__(self) -> None:
        values.check_name("handler", self.handler)


RunnerSpec: TypeAlias = ScriptSpec | HttpSpec | XxlSpec
