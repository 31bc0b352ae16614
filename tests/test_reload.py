"""`headrace serve PATH`: its workers, edits to its files, and stopping it."""

import signal

import psutil
import pytest

from tests.support.site import eventually, results

FLOWS = """
    import kit
    from headrace.dag_dsl import App, Workflow

    app = App("shop")

    @app.job
    def head(ctx):
        kit.note(ctx)
        if ctx.input:
            kit.gate()
        return "{word}"

    @app.job
    def {tail}():
        return "{word}"

    flow = Workflow("flow", head >> {tail})
"""


def flows(word, tail="tail"):
    return FLOWS.format(word=word, tail=tail)


def edit(site, name, source):
    """Write a file, and wait until the server has applied the folder again."""
    before = site.log().count("Applied")
    site.write(name, source)
    eventually(lambda: site.log().count("Applied") > before)


def load_errors(site):
    return [item["error"] for item in site.http("GET", "/api/v1/load-errors").json["items"]]


def outcome(site, name="flow"):
    return results(site.client.trigger(name, wait=20))


def settles_to_one_worker(site):
    eventually(lambda: len(site.client.workers()) == 1 and len(site.processes()) == 3)


def test_an_edit_reaches_later_runs_while_a_run_keeps_its_graph_and_its_removed_job(site):
    site.write("flows.py", flows("old"))
    site.serve(site.flows)
    run = site.client.trigger("flow", input={"hold": True})
    eventually(site.ledger)
    edit(site, "flows.py", flows("new", tail="last"))
    later = site.client.trigger("flow")
    site.open_gate()
    assert results(site.client.wait(run.id)) == {"head": "old", "tail": "old"}
    assert results(site.client.wait(later.id)) == {"head": "new", "last": "new"}
    assert len(site.ledger()) == 2
    settles_to_one_worker(site)


def test_a_file_that_raises_exits_or_hangs_leaves_its_last_good_version_runnable(site):
    site.write("flows.py", flows("old"))
    site.serve(site.flows, "--load-timeout", 4)
    assert outcome(site) == {"head": "old", "tail": "old"}
    troubles = {"1 / 0": "ZeroDivisionError", "import os; os._exit(7)": "code 7"}
    for source, cause in (troubles | {"import time; time.sleep(999)": "timed out"}).items():
        site.write("flows.py", source)
        eventually(lambda: cause in "".join(load_errors(site)))  # noqa: B023
        assert outcome(site) == {"head": "old", "tail": "old"}

    edit(site, "flows.py", flows("new"))
    eventually(lambda: not load_errors(site))
    assert outcome(site) == {"head": "new", "tail": "new"}
    settles_to_one_worker(site)


def test_a_broken_file_does_not_hold_up_a_new_one_of_the_same_app(site):
    site.write("flows.py", flows("old"))
    site.serve(site.flows)
    assert outcome(site) == {"head": "old", "tail": "old"}
    edit(site, "flows.py", "def broken(:")
    other = "from headrace.dag_dsl import App\njob = App('shop').job(lambda: 5, name='other')"
    edit(site, "deep/other.py", other)
    assert results(site.client.trigger("other", app="shop", wait=20)) == {"other": "5"}
    assert outcome(site) == {"head": "old", "tail": "old"}


def test_jobs_named_by_path_follow_edits_and_outlast_a_broken_one(site):
    site.write("tasks.py", "def work(): return 'old'")
    site.write(
        "flows.py",
        """
        from headrace.dag_dsl import App, Workflow
        work = App("shop").job("tasks:work")
        flow = Workflow("flow", work >> work.named("again"))
        """,
    )
    site.serve(site.flows)
    assert outcome(site) == {"work": "old", "again": "old"}
    edit(site, "tasks.py", "def work(): return 'new'")
    assert outcome(site) == {"work": "new", "again": "new"}
    edit(site, "flows.py", "1 / 0")
    assert outcome(site) == {"work": "new", "again": "new"}


def test_the_old_worker_keeps_the_jobs_that_its_successor_fails_to_import(site):
    site.write("flows.py", flows("old"))
    site.serve(site.flows)
    assert outcome(site) == {"head": "old", "tail": "old"}
    # As when a second, broken save lands between the scan and the worker's own import.
    only_in_workers = "    import sys; assert 'headrace.worker.agent' not in sys.modules\n"
    edit(site, "flows.py", flows("new") + only_in_workers)
    assert outcome(site) == {"head": "old", "tail": "old"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_lets_attempts_finish_and_leaves_no_process(site, number):
    site.write("flows.py", flows("old"))
    server = site.serve(site.flows)
    run = site.client.trigger("flow", input={"hold": True})
    eventually(site.ledger)
    server.send_signal(number)
    eventually(lambda: site.client.workers()[0].slots == 0)
    site.open_gate()
    assert server.wait() == 0
    assert site.processes() == []
    site.serve(site.flows)
    assert site.client.wait(run.id).state == "succeeded"
    assert len(site.ledger()) == 1
    assert "Traceback" not in site.log()


def test_a_second_signal_stops_at_once_records_the_loss_and_leaves_no_process(site):
    site.write("flows.py", flows("old"))
    server = site.serve(site.flows)
    run = site.client.trigger("flow", input={"hold": True})
    eventually(site.ledger)
    server.terminate()
    eventually(lambda: site.client.workers()[0].slots == 0)
    psutil.Process(site.ledger()[0].pid).suspend()  # As deaf as one whose job holds the GIL.
    server.terminate()
    assert server.wait() == 0
    eventually(lambda: not site.processes(), timeout=15)
    site.serve("--lease", 3600)
    assert site.client.run(run.id).state == "failed"


def test_a_signal_while_files_load_leaves_no_process(site):
    site.write("hangs.py", "import kit; (kit.FOLDER / 'loading').touch(); kit.gate()")
    server = site.start("serve", site.flows)
    eventually((site.folder / "loading").exists)
    server.terminate()
    assert server.wait() == 0
    assert site.processes() == []
