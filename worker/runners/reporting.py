"""What scripts and requests have in common: the facts going in, and the result coming out."""

from collections.abc import Callable
from typing import TypeAlias

from headrace.dag_dsl import Context, Fail, secrets
from headrace.dag_dsl.placeholders import as_text
from headrace.dag_dsl.values import MAX_RESULT_BYTES

#: Takes a line's source and its text.
WriteLog: TypeAlias = Callable[[str, str], None]
#: The source of the lines that a runner writes itself.
NOTE = "headrace"


def facts(ctx: Context) -> dict[str, str | int]:
    known: dict[str, str | int] = {
        "run_id": ctx.run_id,
        "workflow": ctx.workflow or "",
        "node": ctx.node,
        "attempt": ctx.attempt,
        "trigger": ctx.trigger,
        "scheduled_time": ctx.scheduled_time.isoformat(timespec="seconds"),
        "data_time": ctx.data_time.isoformat(timespec="seconds"),
    }
    if shard := ctx.shard:
        known.update(shard_index=shard.index, shard_value=shard.value, shard_count=shard.count)
    return known


def as_result(value: object, write_log: WriteLog, fix: str) -> object:
    """The value as it may be stored. `fix` is what to do about one that is too large."""
    text = as_text(value)
    if (masked := secrets.mask(text)) != text:
        write_log(NOTE, f"The result held a secret, which is stored as {secrets.MASK}.")
        value = masked
    if (size := len(masked.encode())) > MAX_RESULT_BYTES:
        raise oversized(size, fix)
    return value


def oversized(size: int, fix: str) -> Fail:
    # The work is done, so another attempt would only repeat it.
    return Fail(
        f"The result is {size} bytes; the limit is {MAX_RESULT_BYTES} bytes of UTF-8. {fix}"
    )
