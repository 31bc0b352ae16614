"""The real engine and real workers in this process, joined without sockets."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeAlias

from headrace.api.namespaces import Namespaces
from headrace.api.operations import Namespace
from headrace.api.session import Session
from headrace.client.wire import protocol
from headrace.dag_dsl import DefinitionError, Job
from headrace.dag_dsl.errors import nearest
from headrace.dag_dsl.loading import Definitions
from headrace.dag_dsl.spec import Key
from headrace.storage import connect
from headrace.worker.executor import Executor
from headrace.worker.handlers import Handler

#: From a job, its name or "app/name", to a function or to the value that it would return.
Stubs: TypeAlias = Mapping[Any, Any]


@asynccontextmanager
async def embedded(
    definitions: Definitions, stubs: Stubs | None = None
) -> AsyncIterator[Namespace]:
    """A namespace in memory that holds these definitions, with a worker for each app."""
    apps = _handlers(definitions, stubs or {})
    async with AsyncExitStack() as stack:
        database = await connect(None)
        stack.push_async_callback(database.close)
        namespaces = Namespaces(database)
        stack.push_async_callback(namespaces.stop)
        namespace = await namespaces.get_or_create("default")
        applied = await namespace.definitions.apply([definitions.source("<local>")])
        for error in applied.errors.values():
            raise DefinitionError(error)
        for app, handlers in apps.items():
            await stack.enter_async_context(_worker(namespace, Executor(app, handlers)))
        yield namespace


@asynccontextmanager
async def _worker(namespace: Namespace, executor: Executor) -> AsyncIterator[None]:
    session = Session(namespace.driver, executor.hello(), leased=False)

    async def down() -> None:
        async for message in session.outgoing():
            executor.receive(protocol.decode_from_server(message))

    async def up() -> None:
        async for message in executor.outgoing():
            session.receive(protocol.decode_from_worker(message))

    tasks = [asyncio.create_task(down()), asyncio.create_task(up())]
    try:
        yield
    finally:
        executor.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _handlers(definitions: Definitions, stubs: Stubs) -> dict[str, dict[str, Handler]]:
    used = [job for workflow in definitions.workflows for job in workflow.jobs]
    # A job that is both defined here and named as remote is local, so those come last.
    jobs = {job.node.key: job for job in (*used, *definitions.jobs)}
    stand_ins = {_stubbed(name, jobs): _as_function(stub) for name, stub in stubs.items()}
    apps: dict[str, dict[str, Handler]] = {key.app: {} for key in jobs}
    for key, job in jobs.items():
        if function := stand_ins.get(key, job.function):
            apps[key.app][key.name] = Handler(function)
        elif job.spec is None:
            raise DefinitionError(
                f"The {key} is remote, so its code is not here. Run the workflow on a server "
                f"or, in a test, stand in for it with stubs={{{key.name!r}: value_or_function}}."
            )
    return apps


def _stubbed(name: object, jobs: Mapping[Key, object]) -> Key:
    label = "/".join(name.node.key) if isinstance(name, Job) else str(name)
    matches = [key for key in jobs if label in (key.name, "/".join(key))]
    if len(matches) > 1:
        raise DefinitionError(f"Several apps have a job {label!r}; stub it as 'APP/{label}'.")
    if not matches:
        hint = nearest(label, (key.name for key in jobs))
        raise DefinitionError(f"There is no job {label!r} to stub.{hint}")
    return matches[0]


def _as_function(stub: Any) -> Callable[..., Any]:
    return stub if callable(stub) else lambda: stub
