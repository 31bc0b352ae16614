"""The options that authors write for scripts and HTTP jobs."""

from collections.abc import Mapping
from typing import Any

from .options import CommonOptions
from .runner_spec import HttpSpec, ScriptSpec
from .spec import check_option_names


class ScriptOptions(CommonOptions, total=False):
    pass


class HttpOptions(CommonOptions, total=False):
    pass


def script_job(
    source: str, language: str, options: Mapping[str, Any]
) -> tuple[ScriptSpec, dict[str, Any]]:
    """The script's spec, and the options that every job has."""
    check_option_names(dict(options), tuple(ScriptOptions.__annotations__))
    return ScriptSpec(source, language), dict(options)


def http_job(url: str, options: Mapping[str, Any]) -> tuple[HttpSpec, dict[str, Any]]:
    """The request's spec, and the options that every job has."""
    check_option_names(dict(options), tuple(HttpOptions.__annotations__))
    return HttpSpec(url), dict(options)
