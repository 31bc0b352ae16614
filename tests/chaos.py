"""Random faults in real processes under load, checked against a ledger: python -m tests.chaos."""

import argparse
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.support.load import FLOWS, RESULTS, triggering
from tests.support.ports import Proxy
from tests.support.postgres import Cluster
from tests.support.site import Site, eventually, kill, results

LEASES = {"HEADRACE_TAKEOVER": "1", "HEADRACE_LEASE": "1"}
RETRYING = FLOWS.replace("@app.job", "@app.job(retries=20, retry_interval=0.05)")
MIDDLE = "left", "right", "centre"
EDGES = [*(("first", node) for node in MIDDLE), *((node, "last") for node in MIDDLE)]


class Fleet:
    """Servers and four workers, and the faults that they can suffer."""

    def __init__(self, stack, folder, postgres, dice):
        self.dice, self.proxies, url = dice, [], None
        self.faults = [self.kill_server, self.kill_worker, self.freeze, self.cut]
        if postgres:
            self.cluster = stack.enter_context(Cluster())
            self.proxies.append(stack.enter_context(Proxy(self.cluster.port)))
            url = self.cluster.new_database()
            url = url.replace(f":{self.cluster.port}/", f":{self.proxies[0].port}/")
            self.faults.append(self.crash_database)
        names = "abc" if postgres else "a"
        self.sites = [stack.enter_context(Site(folder / name, url)) for name in names]
        doors = [stack.enter_context(Proxy(site.port)) for site in self.sites]
        self.proxies += doors
        self.site = self.sites[0]
        self.site.write("flows.py", RETRYING)
        self.site.reach_through(door.url for door in doors)
        self.servers = {site: site.serve(env=LEASES) for site in self.sites}
        self.site.apply()
        self.workers = [self.site.worker("shop") for _ in range(4)]

    def kill_server(self):
        site = self.dice.choice(self.sites)
        kill(self.servers[site])
        self.servers[site] = site.serve(env=LEASES)

    def kill_worker(self):
        kill(self.workers.pop(self.dice.randrange(len(self.workers))))
        self.workers.append(self.site.start("worker", self.site.flows, "--app", "shop"))

    def freeze(self):
        process = self.dice.choice([*self.servers.values(), *self.workers])
        process.send_signal(signal.SIGSTOP)
        # The length is the fault itself: some stay within the leases, and some outlast them.
        time.sleep(self.dice.uniform(0, 2))
        process.send_signal(signal.SIGCONT)

    def cut(self):
        self.dice.choice(self.proxies).cut()

    def crash_database(self):
        self.cluster.stop()
        self.cluster.start()


def check(site, acknowledged):
    """Returns how many attempts were retries."""
    runs = [site.client.wait(run_id) for run_id in acknowledged]
    assert [run for run in runs if results(run) != RESULTS] == [], "a run went wrong"
    ledger = [entry[:3] for entry in site.ledger()]
    place = {attempt: index for index, attempt in enumerate(ledger)}
    assert len(place) == len(ledger), "an attempt ran twice"
    assert {run_id for run_id, _, _ in ledger} == set(acknowledged), "a trigger made two runs"
    last = {(run.id, name): node.attempts for run in runs for name, node in run.nodes.items()}
    assert all(number <= last[run, node] for run, node, number in ledger), "an unknown attempt ran"
    for run in acknowledged:
        for parent, child in EDGES:
            before, after = (place[run, node, last[run, node]] for node in (parent, child))
            assert before < after, f"{child} ran before {parent} in run {run}"
    return sum(last.values()) - len(last)


def storm(folder, postgres, faults, seed):
    dice, done = random.Random(seed), Counter()
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, postgres, dice)
        with triggering(fleet.site) as acknowledged:
            for _ in range(faults):
                fault = dice.choice(fleet.faults)
                fault()
                done[fault.__name__] += 1
                # Enough waited-for runs are among these to show that work has resumed.
                goal = len(acknowledged) + 25
                eventually(lambda: len(acknowledged) > goal)  # noqa: B023
        retries = check(fleet.site, acknowledged)
    return f"{len(acknowledged):,} runs right, with {retries} retries, through {dict(done)}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="how many on each database")
    parser.add_argument("--seed", type=int, default=0, help="what picks the faults")
    parser.add_argument("--db", choices=["postgres", "sqlite"], help="only this database")
    given = parser.parse_args()
    for db in [given.db] if given.db else ["postgres", "sqlite"]:
        folder = Path(tempfile.mkdtemp(prefix="headrace-chaos-"))
        print(f"{db}: the logs and the ledger are in {folder}", flush=True)
        print(f"{db}: {storm(folder, db == 'postgres', given.faults, given.seed)}", flush=True)


if __name__ == "__main__":
    main()
