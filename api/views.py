"""The engine's objects as the documents that users see."""

from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from headrace.client.wire import resources as wire
from headrace.dag_dsl import values
from headrace.dag_dsl.times import from_micros, parse_zone
from headrace.engine.model import Definition, Run, Worker
from headrace.engine.records import AttemptRecord, RunRecord
from headrace.engine.routing import Router
from headrace.engine.states import PENDING
from headrace.engine.waiting import Reasons, Wait, why_run_waits


def run_summary(run: RunRecord, of: Definition) -> wire.RunSummary:
    return wire.RunSummary(*_run_fields(run, of))


def run(run: Run, router: Router) -> wire.Run:
    reasons = Reasons(run, router) if run.ended is None else None
    unreached = PENDING if run.ended is None else run.state
    nodes = {}
    for position, step in enumerate(run.plan.steps):
        app, job, _ = step.handler
        node = run.nodes.get(position)
        waiting = _waiting(reasons.of(position)) if reasons else None
        if node is None:
            nodes[step.name] = wire.Node(unreached, app, job, waiting=waiting)
            continue
        nodes[step.name] = wire.Node(
            node.state,
            app,
            job,
            node.result and values.result_text(node.result),
            node.error,
            node.traceback,
            node.attempt,
            node.worker,
            _time(node.started),
            _time(node.ended),
            waiting,
        )
    fields: tuple[Any, ...] = (
        *_run_fields(run, run.of),
        values.decode(run.input),
        _waiting(why_run_waits(run)),
        nodes,
    )
    return wire.Run(*fields)


def attempt(record: AttemptRecord) -> wire.Attempt:
    started, ended = _time(record.started), _time(record.ended)
    return wire.Attempt(
        record.attempt, record.worker, started, ended, record.error, record.traceback
    )


def definition(of: Definition) -> wire.Definition:
    spec = of.plan.spec
    return wire.Definition(
        name=of.name,
        app=of.app or None,
        description=spec.jobs[0].options.description if spec.app else spec.description,
        version=of.version,
        file=of.file,
        concurrency=spec.policy.concurrency,
        input=values.decode(spec.policy.input),
        running=len(of.lane.active),
        queued=of.lane.waiting,
    )


def definition_detail(of: Definition) -> wire.DefinitionDetail:
    steps = of.plan.steps
    published = {job.key for job in of.plan.spec.jobs}
    nodes = {
        step.name: wire.DefinedNode(
            app=step.handler.app,
            job=step.handler.job,
            path=step.handler.path or None,
            parents=[steps[parent].name for parent in step.parents],
            published=step.handler[:2] in published,
            **asdict(step.options),
        )
        for step in steps
    }
    return wire.DefinitionDetail(**asdict(definition(of)), nodes=nodes)


def worker(of: Worker) -> wire.Worker:
    return wire.Worker(of.id, of.app, of.link is not None, of.offer.slots, len(of.held))


def _run_fields(run: RunRecord, of: Definition) -> tuple[Any, ...]:
    zone = parse_zone(run.tz)
    names = (None, of.app, of.name) if of.app else (of.name, None, None)
    return (
        *(str(run.id), *names, run.version, run.state, run.cause),
        *(from_micros(run.scheduled, zone), from_micros(run.data_time, zone)),
        *(from_micros(run.created), _time(run.started), _time(run.ended), run.reason),
    )


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


def _waiting(wait: Wait | None) -> wire.Waiting | None:
    return wire.Waiting(*wait) if wait else None
