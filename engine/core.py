"""The pure engine of one namespace.

It never awaits, reads a clock or draws an unseeded number. A caller sets the time, reports
events to its parts, and takes a batch with `flush`. Nothing in a batch may be acted on, or
shown to anyone, before its rows are durable.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from headrace.dag_dsl import values
from headrace.dag_dsl.errors import ConflictError
from headrace.dag_dsl.spec import Key, Source

from .admission import Admission
from .catalog import Catalog
from .journal import Batch, Journal, Moment
from .model import Run
from .plan import Plan, Plans
from .publishing import Published, Publisher
from .records import IdempotencyRecord, Row, Snapshot
from .routing import Router
from .states import QUEUED


class Engine:
    def __init__(
        self, snapshot: Snapshot, plans: Plans, moment: Moment, *, seed: int, lease: int
    ) -> None:
        self.epoch = snapshot.epoch
        counters = {name: value for name, value in snapshot.counters}  # noqa: C416
        self.journal = Journal(moment, seed, counters.get("id", 0))
        self.catalog = Catalog(plans, snapshot.definitions, snapshot.files)
        self.router = Router(self.journal.random)
        self.admission = Admission(self.journal, self.router, lease)
        self.fleet = self.admission.progress.fleet
        self._publisher = Publisher(self.journal, self.catalog)

    def resume(self, snapshot: Snapshot, plans: Mapping[str, Plan]) -> None:
        """Take up the unfinished runs, given the plan of each running one."""
        nodes: defaultdict[int, list[Row]] = defaultdict(list)
        for row in snapshot.nodes:
            nodes[row[0]].append(row)
        for row in snapshot.running:
            run = self.to_run(row, plans[row[2]])
            self.admission.runs[run.id] = run.of.lane.active[run.id] = run
            self.admission.progress.resume(run, nodes.pop(run.id, ()))
        for definition_id, count in snapshot.queued:
            definition = self.catalog.by_id[definition_id]
            definition.lane.spilled = count
            self.admission.stir(definition)

    def to_run(self, row: Row, plan: Plan) -> Run:
        return Run(*row, of=self.catalog.by_id[row[1]], plan=plan)

    def set_time(self, moment: Moment) -> None:
        self.journal.now, self.journal.steady = moment

    def publish(self, sources: Sequence[Source], root: str | None = None) -> Published:
        report = self._publisher.publish(sources, root)
        for definition in report.updated:
            self.admission.stir(definition)  # Its concurrency may have grown.
        return report

    def trigger(
        self, key: Key, input: str = "{}", data_time: int | None = None, token: str | None = None
    ) -> Run:
        """Ask for a run. The caller has made sure that the idempotency `token` is new."""
        definition = self.catalog.find(key)
        plan, now = definition.plan, self.journal.now
        if plan.error:
            raise ConflictError(f"The {key} can't run. {plan.error}")
        self.admission.check_capacity(definition)
        input = _merge(plan.spec.policy.input, input)
        run = Run(
            *(self.journal.new_id(), definition.id, plan.version, QUEUED, "api", input),
            *(now, now if data_time is None else data_time, "UTC", now),
            of=definition,
            plan=plan,
        )
        if token is not None:
            self.journal.save(IdempotencyRecord(definition.id, token, run.id, now))
        self.admission.submit(run)
        return run

    def flush(self) -> Batch:
        """Fire what is due, start what can start, and hand over all that has gathered."""
        self.journal.delays.fire(self.journal.steady)
        self.admission.admit()
        self.admission.progress.attempts.dispatch()
        return self.journal.take()

    def until_due(self) -> int | None:
        """Microseconds until a flush has something to do unasked."""
        when = self.journal.delays.earliest()
        return None if when is None else when - self.journal.steady


def _merge(defaults: str, given: str) -> str:
    if "{}" in (defaults, given):
        return given if defaults == "{}" else defaults
    return values.encode_input(values.decode(defaults) | values.decode(given))
