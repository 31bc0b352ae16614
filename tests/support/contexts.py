"""A job's context and secrets, for calling a runner with no engine around it."""

import json

import msgspec
import pytest

from headrace.dag_dsl import Context, Secret, secrets
from headrace.dag_dsl.context import RunInfo
from headrace.dag_dsl.runner_spec import RunnerSpec
from headrace.dag_dsl.subtasks import ShardInfo
from headrace.worker import runners

MARCH_1 = 1_709_251_200 * 10**6


def context(*, input=None, upstream=None, parents=(), params="", shard=None):
    times = (MARCH_1 + 86_400 * 10**6, MARCH_1, "Asia/Shanghai")
    run = RunInfo(41, "flow", "api", json.dumps(input or {}), *times)
    succeeded = [
        (name, "app", "succeeded", json.dumps(value)) for name, value in (upstream or {}).items()
    ]
    ctx = Context(run, "step", 2, params, [*succeeded, *parents])
    ctx.shard = shard and ShardInfo(*shard)
    return ctx


async def perform(job, log=None, **details):
    """Run a script or HTTP job, after its spec has been through JSON as on the wire."""
    spec = msgspec.json.decode(msgspec.json.encode(job.spec.jobs[0].runner), type=RunnerSpec)
    lines = [] if log is None else log
    return await runners.run(spec, context(**details), lambda *line: lines.append(line))


@pytest.fixture(name="secret")
def secret_fixture(monkeypatch):
    """Makes a secret of a value. What it hides is forgotten after the test."""
    monkeypatch.setattr(secrets, "_forms", ())
    monkeypatch.setattr(secrets, "_values", set())

    def make(value, name="TEST_SECRET"):
        monkeypatch.setenv(name, value)
        return Secret(name)

    return make
