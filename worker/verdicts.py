"""What becomes of a function's result or error."""

import traceback
from typing import NamedTuple

from headrace.client.wire.protocol import MAX_ERROR_CHARS, MAX_TRACEBACK_CHARS
from headrace.dag_dsl import Fail, values
from headrace.dag_dsl.errors import DefinitionError


class Verdict(NamedTuple):
    """The fields of an End that say how the job went."""

    result: str | None
    error: str | None = None
    traceback: str | None = None
    final: bool = False


def success(value: object) -> Verdict:
    try:
        return Verdict(values.encode_result(value))
    except DefinitionError as error:
        # The job has done its work, so another attempt would repeat that and fail again.
        return Verdict(None, str(error), None, True)
    except Exception as error:
        return failure(error)


def failure(error: BaseException) -> Verdict:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    try:
        report = traceback.TracebackException(type(error), error, frames)
    except Exception as trouble:  # Its class has a __getattr__ that raises, for one.
        stand_in = Exception(f"it can't be printed ({type(trouble).__name__})")
        report = traceback.TracebackException(type(error), stand_in, frames)
    final, message = isinstance(error, Fail), str(report)
    if not (final and message):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    return Verdict(
        None,
        values.printable(message, MAX_ERROR_CHARS),
        values.printable("".join(report.format()), MAX_TRACEBACK_CHARS),
        final,
    )
