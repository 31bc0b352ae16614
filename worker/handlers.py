"""The functions that a worker can call, and what becomes of their results and errors."""

import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from headrace.client.wire.protocol import MAX_ERROR_CHARS, MAX_TRACEBACK_CHARS
from headrace.dag_dsl import Context, Fail, Job, values
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.jobs import takes_context


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_context = function, takes_context(function)
        self.is_async = inspect.iscoroutinefunction(function)

    def call(self, context: Context) -> Any:
        return self._function(context) if self._takes_context else self._function()


class Verdict(NamedTuple):
    """The fields of an End that say how the job went."""

    result: str | None
    error: str | None = None
    traceback: str | None = None
    final: bool = False


def handlers_of(app: str, jobs: Iterable[Job[..., Any]]) -> dict[str, Handler]:
    """The app's decorated jobs, by name."""
    return {
        job.node.job: Handler(job.function) for job in jobs if job.node.app == app and job.function
    }


def import_handler(path: str) -> Handler:
    try:
        target = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise DefinitionError(
            f"The worker can't load {path!r}: {error}. Check the path, and that the module is "
            "installed or lies in the worker's folder."
        ) from error
    return Handler(target.function if isinstance(target, Job) and target.function else target)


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
