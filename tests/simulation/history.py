"""The invariants that must hold of the stored rows after each commit."""

from collections import Counter, defaultdict

import orjson

from headrace.dag_dsl.schedules import Schedule
from headrace.engine.plan import Plan
from headrace.engine.records import (
    AttemptRecord,
    BackfillRecord,
    BlockRecord,
    DefinitionRecord,
    LimitRecord,
    NodeRecord,
    OperationRecord,
    ParcelRecord,
    ResultRecord,
    RunRecord,
    SpreadRecord,
    VersionRecord,
)

from .timeline import require
from .workers import children_of, split_of

GOOD, BAD = {"succeeded", "skipped"}, {"failed", "upstream_failed", "cancelled"}
ENDED = GOOD | BAD
STRICT = ("all_succeeded", "none_failed")
#: Operations that change a node's end while what ran because of that end stands.
_REWRITING = {"node.succeed", "node.skip", "run.retry", "subtask.retry"}


def verdict(rule, parents, *, vetoed):
    """What becomes of a node whose parents ended in these states, as the manual has it."""
    succeeded, failed = "succeeded" in parents, not BAD.isdisjoint(parents)
    if not parents:
        return "runs"
    if failed and rule in STRICT:
        return "upstream_failed"
    if vetoed:
        return "skipped"
    return {
        "all_done": "runs",
        "none_failed": "runs",
        "all_succeeded": "runs" if succeeded else "skipped",
        "any_succeeded": "runs" if succeeded else "upstream_failed" if failed else "skipped",
        "any_failed": "runs" if failed else "skipped",
    }[rule]


def marks(node):
    return orjson.loads(node.marks) if node and node.marks else {}


class History:
    def __init__(self, database, ledger):
        self._database, self._ledger = database, ledger
        self._plans = {}
        #: The kinds of operation that each run has had.
        self._operations = defaultdict(set)
        self._going, self._running = defaultdict(set), {}
        database.on_commit = self._check

    def plan(self, version):
        if version not in self._plans:
            self._plans[version] = Plan(version, self._database.get(VersionRecord, version).spec)
        return self._plans[version]

    def _check(self, changed):
        after = {kind: [pair for pair in pairs if pair[1]] for kind, pairs in changed.items()}
        for _, operation in after.get(OperationRecord, ()):
            self._operations[operation.target].add(operation.kind)
        self._check_runs(after.get(RunRecord, ()), after.get(DefinitionRecord, ()))
        self._check_nodes(after.get(NodeRecord, ()))
        for before, spread in after.get(SpreadRecord, ()):
            self._check_counts(spread)
            if before and before.id == spread.id:
                require(before.succeeded <= spread.succeeded, "a success stands", before, spread)
        for before, parcel in after.get(ParcelRecord, ()):
            if parcel.state == "running" and not before:
                self._check_subtask_limits(parcel)
        for before, result in after.get(ResultRecord, ()):
            require(not before, "no finished subtask is repeated", result)
        for _, backfill in after.get(BackfillRecord, ()):
            self._check_backfill(backfill)
        for before, definition in after.get(DefinitionRecord, ()):
            if before and OperationRecord not in after:
                self._check_cursor(before, definition)

    def _check_runs(self, pairs, definitions):
        started = set()
        for before, run in pairs:
            going = self._going[run.definition]
            if run.state not in ("running", "paused"):
                going.discard(run.id)
            elif run.id not in going:
                going.add(run.id)
                started.add(run.definition)
            if before and before.ended and before.table.row(before) != run.table.row(run):
                require(self._operations[f"runs/{run.id}"], "a run's end is final", before, run)
            if run.ended is not None:
                self._check_end(run)
        for definition in started:
            # An edit in the same commit may have come before the start, or after it.
            sides = [self._database.get(DefinitionRecord, definition)]
            sides += [before for before, each in definitions if before and each.id == definition]
            policies = [self.plan(side.version).spec.policy for side in sides]
            limit = max(1 if each.depends_on_past else each.concurrency or 1e9 for each in policies)
            going = self._going[definition]
            require(len(going) <= limit, "concurrency holds", definition, sorted(going))

    def _check_end(self, run):
        nodes = {node.position: node for node in self._database.under(NodeRecord, run.id)}
        states = {node.state for node in nodes.values()}
        require(states <= ENDED | {"pending"}, "a run's nodes end with it", run, states)
        if run.state in ("cancelled", "skipped") or (run.reason or "").startswith("Timed out"):
            return
        steps = self.plan(run.version).steps
        require(len(nodes) == len(steps) and states <= ENDED, "a run ends after its nodes", run)
        require((run.state == "failed") != (states <= GOOD), "a run fails if a node does", run)
        for node in nodes.values():
            if marks(node).get("by_hand"):
                continue
            fate = node.state if node.state in ("skipped", "upstream_failed") else "runs"
            require(fate == "runs" or not node.error, "a node that did not run has no error", node)
            if fate != "runs" or not self._rewritten(run.id):
                due = self._verdict(node, steps[node.position])
                require(fate == due, "final states follow from the parents' alone", due, node)

    def _check_nodes(self, pairs):
        taken = set()
        for before, node in pairs:
            run, key = self._database.get(RunRecord, node.run_id), (node.run_id, node.position)
            step = self.plan(run.version).steps[node.position]
            begun = node.attempt > (before.attempt if before else 0)
            if node.state == "running":
                if key not in self._running or begun:
                    taken.update(step.limits)
                    require(run.state == "running", "nothing starts in a paused run", node)
                    require(not marks(node).get("held"), "a held node does not start", node)
                self._running[key] = step.limits
            else:
                self._running.pop(key, None)
            spread = self._database.get(SpreadRecord, *key)
            if spread and (node.state != "running" or (begun and before)):
                self._ledger.interrupted.add(spread.id)
            if before and before.started and before.ended:
                self._check_record(before, node)
            if begun:
                self._check_start(node, step)
            if node.state == "failed" and not (before and before.state == "failed"):
                self._check_fail_fast(run)
            if spread and step.mode and node.state == "succeeded":
                self._check_whole(node, step, spread)
        for limit in taken:
            record = self._database.get(LimitRecord, *limit)
            used = sum(limit in limits for limits in self._running.values())
            holds = used <= record.size if record else limit[0] == "app"
            require(holds, "pools and caps hold", limit, used)

    def _check_record(self, before, node):
        key = node.run_id, node.position, before.attempt
        kept = self._database.get(AttemptRecord, *key) or node
        sides = [(each.attempt, each.result, each.error) for each in (before, kept)]
        require(sides[0] == sides[1], "earlier attempts stay on record", before, kept)

    def _check_start(self, node, step):
        tries, rewritten = node.attempt - node.forgiven, self._rewritten(node.run_id)
        if not self._operations[f"runs/{node.run_id}"]:
            require(tries <= 1 + step.options.retries, "retries are bounded", node)
        if tries == 1 or not rewritten:
            due = self._verdict(node, step)
            early = due == "waits" if rewritten else due != "runs"
            require(not early, "no node starts before its parents, or against its rule", due, node)

    def _check_fail_fast(self, run):
        """Only nodes that clean up, and those below them, may go on."""
        plan = self.plan(run.version)
        if plan.spec.policy.fail_fast and not self._operations[f"runs/{run.id}"]:
            tolerant = [at for at, step in enumerate(plan.steps) if step.options.when not in STRICT]
            spared = plan.below(tolerant)
            for node in self._database.under(NodeRecord, run.id):
                over = node.state in ENDED or node.state == "pending"
                require(over or node.position in spared, "fail_fast stops the rest", node)

    def _rewritten(self, run_id):
        return not self._operations[f"runs/{run_id}"].isdisjoint(_REWRITING)

    def _verdict(self, node, step):
        parents = [self._database.get(NodeRecord, node.run_id, at) for at in step.parents]
        if not all(parent and parent.state in ENDED for parent in parents):
            return "waits"
        vetoed = any(
            parent.state == "succeeded" and node.position in marks(parent).get("vetoed", ())
            for parent in parents
        )
        return verdict(step.options.when, [parent.state for parent in parents], vetoed=vetoed)

    def _of(self, kind, spread):
        return [row for row in self._database.under(kind, spread.run_id) if row.spread == spread.id]

    def _check_counts(self, spread):
        states = [("unsent", number) for number in range(spread.unsent, spread.total)]
        for result in self._of(ResultRecord, spread):
            states += [("succeeded", number) for number in range(result.start, result.stop)]
        for parcel in self._of(ParcelRecord, spread):
            states += [(parcel.state, number) for number in _unfinished(parcel)]
        numbers, counts = sorted(number for _, number in states), Counter(s for s, _ in states)
        require(numbers == list(range(spread.total)), "a subtask has one state", spread, states)
        stated = spread.succeeded, spread.failed
        require(stated == (counts["succeeded"], counts["failed"]), "counts add up", spread, counts)

    def _check_whole(self, node, step, spread):
        if marks(node).get("by_hand"):
            return
        require(spread.succeeded == spread.total, "a job succeeds if its subtasks do", spread)
        if step.mode.opening == "split":
            due = split_of(step.name)
            for item in due:
                due += children_of(item)
            lines = [line for row in self._of(BlockRecord, spread) for line in row.items.split()]
            items = sorted(map(orjson.loads, lines))
            require(items == sorted(due), "no subtask is lost or doubled", spread, items)

    def _check_subtask_limits(self, parcel):
        database = self._database
        spreads = database.under(SpreadRecord, parcel.run_id)
        spread = next(each for each in spreads if each.id == parcel.spread)
        version = database.get(RunRecord, spread.run_id).version
        mode, held = self.plan(version).steps[spread.position].mode, Counter()
        for each in self._of(ParcelRecord, spread):
            held[each.worker] += len(_unfinished(each)) * (each.state == "running")
        require(held.total() <= (mode.global_concurrency or 1e9), "global concurrency holds", held)
        if mode.kind == "cluster" or mode.dispatch == "pull":
            most = mode.subtask_concurrency + mode.queue_size * (mode.dispatch == "pull")
            require(held[parcel.worker] <= most, "subtask concurrency holds", held, most)

    def _check_backfill(self, backfill):
        going = backfill.started - backfill.succeeded - backfill.failed
        counts = going, backfill.succeeded, backfill.failed, backfill.total - backfill.started
        require(min(counts) >= 0, "a backfill's counts add up", backfill)
        if backfill.state == "succeeded":
            require(backfill.succeeded == backfill.total, "a backfill runs every day", backfill)

    def _check_cursor(self, before, definition):
        """Unless someone changes the schedule, its cursor passes no tick without leaving a run."""
        policy = self.plan(definition.version).spec.policy
        same = (before.version, before.switch) == (definition.version, definition.switch)
        if not same or before.next_tick in (None, definition.next_tick) or policy.one_way:
            return
        tick = definition.id, before.next_tick
        require(tick in self._database.ticks, "no tick is lost", before, definition)
        if policy.schedule.kind != "fixed_delay":
            due = Schedule.from_spec(policy.schedule, {}).tick_after(definition.last_tick)
            require(definition.next_tick == due, "no tick is lost", before, definition)


def _unfinished(parcel):
    ranges = orjson.loads(parcel.unfinished or "null")
    ranges = [(parcel.start, parcel.stop)] if ranges is None else ranges
    return [number for start, stop in ranges for number in range(start, stop)]
