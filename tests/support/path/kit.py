"""What a site's workflow files import to talk to their test, past the engine."""

import json
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["TEST_SITE"])


def note(ctx):
    """Record this attempt in the ledger, with one atomic append."""
    line = json.dumps([ctx.run_id, ctx.node, ctx.attempt, os.getpid()]) + "\n"
    with (FOLDER / "ledger").open("ab", buffering=0) as ledger:
        ledger.write(line.encode())


def gate(name="gate"):
    """Block until the test opens this gate."""
    while not (FOLDER / name).exists():
        time.sleep(0.02)
