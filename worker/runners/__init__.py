"""Runs the jobs that are not Python functions: scripts and HTTP requests."""

from headrace.dag_dsl import Context
from headrace.dag_dsl.errors import DefinitionError
from headrace.dag_dsl.runner_spec import HttpSpec, RunnerSpec, ScriptSpec

from .reporting import WriteLog


async def run(spec: RunnerSpec, ctx: Context, write_log: WriteLog) -> object:
    """The job's result. Once cancelled, it ends only when the work has really stopped."""
    if isinstance(spec, ScriptSpec):
        from .script import run_script

        return await run_script(spec, ctx, write_log)
    if isinstance(spec, HttpSpec):
        from .http_job import run_http

        return await run_http(spec, ctx, write_log)
    raise DefinitionError("An XXL-JOB handler runs on an XXL-JOB executor, not on this worker.")
