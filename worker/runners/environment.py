"""The variables and the file through which a script learns of its run."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from headrace.dag_dsl import Context, UpstreamError
from headrace.dag_dsl.placeholders import as_text
from headrace.dag_dsl.runner_spec import CONTEXT_PREFIX

from .reporting import NOTE, WriteLog, facts

#: Linux takes 128 KiB for one variable, and as little as that for all on a small stack.
MAX_VARIABLE_BYTES = 16 * 1024
#: For the input's variables, and again for the parents'.
MAX_GROUP_BYTES = 64 * 1024

_CREDENTIALS = ("HEADRACE_TOKEN", "HEADRACE_APP_KEY", "HEADRACE_DB")


def inherited() -> dict[str, str]:
    """The worker's variables, less its own settings and any copy of its credentials."""
    private = {value for name in _CREDENTIALS if (value := os.environ.get(name))}
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HEADRACE_", CONTEXT_PREFIX)) and value not in private
    }


def describe_run(ctx: Context, file: Path, write_log: WriteLog) -> dict[str, str]:
    """Write the whole context to the file, and return as much of it as variables can hold."""
    known = facts(ctx) | {"params": ctx.params}
    parents: dict[str, dict[str, Any]] = {}
    for up in ctx.upstream:
        parent = parents[up.job_name] = {"app": up.app, "state": up.state}
        with suppress(UpstreamError):
            parent.update(data=up.data, value=up.value)
    file.write_bytes(msgspec.json.encode(known | {"input": ctx.input, "upstream": parents}))

    results = {name: parent["data"] for name, parent in parents.items() if "data" in parent}
    variables = {f"{CONTEXT_PREFIX}FILE": str(file)}
    left_out: list[str] = []
    for prefix, group in (("", known), ("INPUT_", ctx.input), ("UPSTREAM_", results)):
        variables |= _fitting(CONTEXT_PREFIX + prefix, group, left_out)
    if left_out:
        write_log(
            NOTE,
            f"{len(left_out):,} of the context's variables are not set, such as {left_out[0]}: too "
            f"large, with a NUL, or with another's name. The file ${CONTEXT_PREFIX}FILE has them.",
        )
    return variables


def _fitting(prefix: str, group: Mapping[str, object], left_out: list[str]) -> dict[str, str]:
    names = [prefix + re.sub("[^A-Za-z0-9]", "_", key).upper() for key in group]
    uses, room, fitting = Counter(names), MAX_GROUP_BYTES, {}
    for name, text in zip(names, map(as_text, group.values()), strict=True):
        size = len(name) + len(text.encode())
        if uses[name] > 1 or "\0" in text or size > min(room, MAX_VARIABLE_BYTES):
            left_out.append(name[:100])
        else:
            fitting[name] = text
            room -= size
    return fitting
