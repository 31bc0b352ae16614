"""Servers and workers that die under distributed jobs. Subtasks keep a ledger of their own."""

import random
import time
from collections import Counter

import psutil

from tests.support.site import eventually, kill

FLOWS = """
    import time
    from types import SimpleNamespace
    import kit
    from headrace.dag_dsl import App, Broadcast, Cluster, MapReduce, Shard, Subtask, Workflow

    app = App("shop")

    def note(ctx, what):
        node = f"{ctx.node}/{what}"
        kit.note(SimpleNamespace(run_id=ctx.run_id, node=node, attempt=ctx.attempt))

    def work(ctx, what, pause):
        note(ctx, what)
        time.sleep(pause)
        return 1

    def total(ctx, results):
        note(ctx, "total")
        kit.gate("closing")
        return sum(result.value or 0 for result in results)

    @app.job(mode=Broadcast())
    def everywhere(ctx):
        note(ctx, ctx.shard.index)
        if ctx.shard.index:
            kit.gate()
        return 1

    everywhere.before(lambda ctx: note(ctx, "before"))
    everywhere.after(total)

    @app.job(mode=Shard(range(100), subtask_concurrency=1))
    def sharded(ctx):
        return work(ctx, ctx.shard.index, 0.05)

    @app.job(mode=MapReduce(subtask_concurrency=2))
    def mapped(ctx):
        note(ctx, "split")
        for number in range(100):
            time.sleep(0.01)
            yield number

    @mapped.map
    def branch(ctx, item):
        note(ctx, item)
        for number in range(5):
            yield Subtask(f"{item}.{number}", to=leaf)

    @mapped.map
    def leaf(ctx, item):
        return work(ctx, item, 0.01)

    @app.job(mode=Cluster(subtask_concurrency=1))
    def chunked():
        return [range(start, start + 50) for start in range(0, 200, 50)]

    @chunked.read
    def read(chunk, checkpoint):
        start = checkpoint or 0
        return chunk[start : start + 5], start + 5

    chunked.process(lambda ctx, record: work(ctx, record, 0.02))
    for job in (sharded, mapped, chunked):
        job.reduce(total)
    first = app.job(lambda: 1, name="first")
    modes = Workflow("modes", first >> [everywhere, sharded, mapped, chunked])

    def held(ctx):
        note(ctx, ctx.shard.index)
        kit.gate()

    strict, moving = (
        app.job(held, name=name, mode=Shard(range(9), subtask_concurrency=2, failover=failover))
        for name, failover in (("strict", False), ("moving", True))
    )
    shards = Workflow("shards", first >> [strict, moving])

    @app.job(mode=Broadcast(subtask_retries=1, subtask_retry_interval=1))
    def second_time(ctx):
        assert ctx.attempt == 2
"""


def with_workers(site, count):
    site.write("flows.py", FLOWS)
    server = site.serve()
    site.apply()
    return server, [site.worker("shop") for _ in range(count)]


def test_killing_the_server_in_every_mode_repeats_no_subtask(each_site):
    site, chance = each_site, random.Random(4)
    server, _ = with_workers(site, 2)
    run = site.client.trigger("modes")

    def noted(what):
        return sum(entry.node.endswith(what) for entry in site.ledger())

    for _ in range(3):
        goal = min(len(site.ledger()) + chance.randint(20, 100), 900)
        eventually(lambda: len(site.ledger()) >= goal)  # noqa: B023
        kill(server)
        server = site.serve()
    # Then amid the broadcast and the reduces, and last with all their ends unreported.
    eventually(lambda: noted("/total") == 3 and noted("everywhere/1"))
    kill(server)
    site.open_gate()
    server = site.serve()
    eventually(lambda: noted("/total") == 4)
    kill(server)
    site.open_gate("closing")
    site.serve()

    run = site.client.run(run.id, wait=60)
    assert {name: (node.result, node.attempts) for name, node in run.nodes.items()} == {
        "first": ("1", 1),
        "everywhere": ("2", 1),
        "sharded": ("100", 1),
        "mapped": ("500", 1),
        "chunked": ("200", 1),
    }
    ran = Counter(entry.node for entry in site.ledger())
    assert (len(ran), set(ran.values())) == (4 + 101 + 602 + 201, {1})
    assert run.nodes["chunked"].subtasks.records.written == 200
    assert "Traceback" not in site.log()


def test_a_killed_workers_shards_fail_visibly_or_with_failover_move(site):
    _, workers = with_workers(site, 3)
    run = site.client.trigger("shards")
    eventually(lambda: len(site.ledger()) == 12)
    kill(workers[0])
    eventually(lambda: len(site.client.workers()) == 2)
    site.open_gate()
    nodes = site.client.run(run.id, wait=60).nodes
    ran = Counter(entry.node for entry in site.ledger())
    lost = {entry.node for entry in site.ledger() if entry.pid == workers[0].pid}
    assert ran == {
        (what := f"{node}/{index}"): 1 + (node == "moving" and what in lost)
        for node in ("strict", "moving")
        for index in range(9)
    }
    assert [
        (n.state, n.subtasks.total, n.subtasks.succeeded)
        for n in map(nodes.get, ("strict", "moving"))
    ] == [
        ("failed", 9, 7),
        ("succeeded", 9, 9),
    ]
    failed = site.client.subtasks(run.id, "strict", state="failed").items
    assert {f"strict/{each.number}" for each in failed if "was lost" in each.error} == {
        what for what in lost if what.startswith("strict")
    }
    assert site.client.run(site.client.retry(run.id).id, wait=60).state == "succeeded"
    assert len(site.ledger()) == ran.total() + 2


def test_a_broadcast_waits_for_its_workers_to_find_a_restarted_server(site):
    server, [worker] = with_workers(site, 1)
    run = site.client.trigger("second_time", app="shop")

    def awaits_retry():
        waiting = site.client.run(run.id).nodes["second_time"].waiting
        return waiting and waiting.reason == "retry"

    eventually(awaits_retry)
    site.client.pause(run.id)
    kill(server)
    due = time.monotonic() + 1
    psutil.Process(worker.pid).suspend()
    site.serve()
    eventually(lambda: time.monotonic() > due)
    site.client.resume(run.id)
    psutil.Process(worker.pid).resume()
    assert site.client.run(run.id, wait=60).state == "succeeded"
