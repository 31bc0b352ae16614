"""Random definitions. Each seed uses only some features, so that those it has meet often."""

from msgspec.structs import replace

from headrace.dag_dsl.mode_spec import ModeSpec, Placement
from headrace.dag_dsl.schedule_spec import ScheduleSpec
from headrace.dag_dsl.spec import (
    GateSpec,
    JobSpec,
    LimitSpec,
    NodeSpec,
    Options,
    Policy,
    Source,
    Spec,
)
from headrace.dag_dsl.times import from_micros
from headrace.engine.journal import SECOND

from .timeline import START

FEATURES = (
    *("rules", "steering", "retries", "timeouts", "sensors", "gates", "nesting", "limits"),
    *("priorities", "modes", "placement", "schedules", "past", "events", "one_way", "fail_fast"),
)
RULES = ("all_succeeded", "all_done", "any_succeeded", "any_failed", "none_failed")
EVENTS = ("ping", "pong")
POOLS = ("small", "large")


class Scenario:
    def __init__(self, chance, features):
        self._chance, self.features = chance, features
        self.apps = ["a", "b"][: chance.randint(1, 2)]
        self.limits = [("pool", pool) for pool in POOLS] + [("app", "a")]
        names = [f"{'sensor' if self._uses('sensors') else 'job'}{at}" for at in range(3)]
        self._shared = [(chance.choice(self.apps), name) for name in names]
        self._flows = [("", f"flow{at}") for at in range(chance.randint(1, 3))]
        #: What can be triggered. Each may contain, or come after, only those later in the list.
        self.startable = self._flows + [("a", "lone")] * chance.randint(0, 1)
        self.specs = {}
        for key in self._shared + self.startable:
            self._define(key)

    def source(self):
        sizes = [LimitSpec(*limit, size) for size, limit in enumerate(self.limits, 1)]
        limits = tuple(sizes) if "limits" in self.features else ()
        return Source("/flows.py", tuple(self.specs.values()), limits=limits)

    def edit(self):
        self._define(self._chance.choice(list(self.specs)))

    def _uses(self, feature, probability=0.4):
        return feature in self.features and self._chance.random() < probability

    def _pick(self, *choices):
        return self._chance.choice(choices)

    def _define(self, key):
        app, name = key
        if not app:
            self.specs[key] = Spec(name, self._nodes(key), policy=self._policy(key))
            return
        job, policy = self._job(app, name), Policy()
        if key in self.startable:
            policy = self._policy(key)
            if self._uses("one_way", 0.7):
                job = JobSpec(app, name, options=Options(pool=job.options.pool))
                policy = replace(policy, one_way=True, depends_on_past=False)
        self.specs[key] = Spec(name, (NodeSpec(name, app, name),), app, jobs=(job,), policy=policy)

    def _job(self, app, name):
        pick, options, mode, placement = self._pick, {}, None, None
        if self._uses("retries", 0.6):
            options |= {"retries": pick(1, 2), "retry_interval": pick(0, 0.1, 2)}
            options["retry_backoff"] = pick(1, 2)
        if self._uses("timeouts"):
            options["timeout"] = pick(0.05, 0.5, 3)
        if self._uses("limits", 0.6):
            options["pool"] = pick(*POOLS)
        if self._uses("priorities"):
            options["priority"] = pick(-1, 1, 5)
        if name.startswith("sensor"):
            options |= {"poll_interval": pick(0.05, 1), "deadline": pick(None, 0.3, 3)}
        elif self._uses("modes", 0.6):
            mode = self._mode()
        if self._uses("placement"):
            route = pick("random", "round_robin", "sticky", "least_load", "hash")
            labels = pick((), ("gpu",))
            key = pick(None, "k") if route == "hash" else None
            placement = Placement(route, key, (), labels, bool(labels) and pick(True, False))
        return JobSpec(app, name, options=Options(**options), mode=mode, placement=placement)

    def _mode(self):
        pick = self._pick
        kind = pick("broadcast", "shard", "map_reduce", "cluster")
        options = {
            "subtask_concurrency": pick(1, 2, 5),
            "subtask_retries": pick(0, 0, 2),
            "subtask_retry_interval": pick(0, 0.5),
        }
        if kind == "broadcast":
            return ModeSpec(kind, pick((), ("before",), ("after",), ("after", "before")), **options)
        closing = pick((), ("reduce",))
        options |= {"failover": pick(True, False)}
        options |= {"reduce_on_failure": bool(closing) and pick(True, False)}
        if kind == "shard":
            shards = tuple((at, "s") for at in range(pick(1, 3, 8)))
            return ModeSpec(kind, closing, shards, **options)
        options |= {"master_works": pick(True, True, False), "dispatch_rate": pick(None, None, 20)}
        options |= {"global_concurrency": pick(None, 1, 3)}
        if kind == "cluster":
            return ModeSpec(kind, ("read", *closing), record_rate=pick(None, 10), **options)
        options |= {"dispatch": pick("push", "pull"), "strategy": pick("round_robin", "load")}
        options |= {"batch_size": pick(1, 5), "queue_size": pick(0, 2)}
        return ModeSpec(kind, ("map", *closing), **options)

    def _nodes(self, key):
        chance, density = self._chance, self._pick(0.25, 0.6)
        names = [f"n{at}" for at in range(chance.randint(2, 7))]
        chance.shuffle(names)
        parents = {
            name: [other for other in names[:at] if at == 1 or chance.random() < density]
            for at, name in enumerate(names)
        }
        nodes = []
        for name in sorted(names):
            overrides = {"when": chance.choice(RULES)} if self._uses("rules", 0.6) else {}
            if gate := self._gate(key):
                job = "", gate.kind
            else:
                job = chance.choice(self._shared)
                # A job learns from its params which children it may pick.
                overrides["params"] = " ".join(child for child in names if name in parents[child])
            nodes.append(NodeSpec(name, *job, tuple(parents[name]), overrides, gate))
        return tuple(nodes)

    def _gate(self, key):
        pick, inner = self._pick, self._flows[self._flows.index(key) + 1 :]
        if self._uses("nesting", 0.25 if inner else 0.03):
            return GateSpec("workflow", pick(None, None, 2), pick(*inner or [key])[1])
        if not self._uses("gates", 0.3):
            return None
        return pick(
            GateSpec("delay", pick(0.01, 2)),
            GateSpec("event", pick(None, 2), pick(*EVENTS), pick(None, "k")),
            GateSpec("approval", pick(None, 2)),
        )

    def _policy(self, key):
        pick, options = self._pick, {}
        later = self.startable[self.startable.index(key) + 1 :]
        if self._uses("schedules", 0.6):
            options["schedule"] = self._schedule()
        elif later and self._uses("events"):
            options |= {"after": tuple(later[: pick(1, 2)]), "per": pick("hour", "day")}
        if self._uses("events"):
            options["on_event"] = (pick(*EVENTS),)
        if not key[0]:
            options["timeout"] = pick(0.5, 5) if self._uses("timeouts") else None
            options["fail_fast"] = self._uses("fail_fast", 0.6)
            options["priority"] = int(self._uses("priorities"))
        past = self._uses("past")
        return Policy(pick(1, 1, 2, None), '{"k":0}', depends_on_past=past, **options)

    def _schedule(self):
        pick = self._pick
        when = from_micros(START + self._chance.randint(1, 12) * SECOND)
        return ScheduleSpec(
            **pick(
                {"kind": "cron", "expr": "*/4 * * * * ?"},
                {"kind": "fixed_rate", "seconds": pick(1.5, 5)},
                {"kind": "fixed_delay", "seconds": pick(1, 3)},
                {"kind": "once", "when": when},
            ),
            offset=pick(0, -3600),
            overlap=pick("skip", "queue", "replace"),
            missed=pick("latest", "ignore", "if_time", "all"),
            on_timeout=pick("fail", "fail", "disable"),
        )
