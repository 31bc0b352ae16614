"""What a server runs beside each engine: the delivery of alerts, the log of runs, and traces."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from headrace.api.alerts.courier import Courier
from headrace.api.alerts.outlets import Outlets
from headrace.api.namespaces import Service
from headrace.api.watching.run_log import logging_runs
from headrace.dag_dsl.errors import DefinitionError
from headrace.engine.driver import Driver
from headrace.worker.logs import wants_json

if TYPE_CHECKING:
    from headrace.api.watching.traces import Tracing


@contextmanager
def open_services(outlets: Outlets, otlp_endpoint: str | None) -> Iterator[Service]:
    tracing = _tracing(otlp_endpoint) if otlp_endpoint else None

    @asynccontextmanager
    async def serve(namespace: str, driver: Driver) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if wants_json():
                stack.enter_context(logging_runs(namespace, driver))
            if tracing:
                stack.enter_context(tracing.following(namespace, driver))
            async with Courier(driver, outlets).serving(namespace):
                yield

    try:
        yield serve
    finally:
        if tracing:
            tracing.close()


def _tracing(endpoint: str) -> "Tracing":
    try:
        from headrace.api.watching.traces import Tracing
    except ModuleNotFoundError:
        raise DefinitionError(
            "--otlp-endpoint needs OpenTelemetry. Install it with pip install 'headrace[otel]'."
        ) from None
    return Tracing(endpoint)
