"""Broadcasts: every worker fills a cache of its own, and then every worker empties it."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from headrace.dag_dsl import App, Broadcast, Context, Result, Workflow

billing = App("billing")

#: The folders that this worker's process has filled.
caches: list[Path] = []


@billing.job(mode=Broadcast())
def warm() -> None:
    folder = Path(tempfile.mkdtemp(prefix="cache-flush-"))
    for product in range(20):
        (folder / f"{product}.price").write_text(str(100 + 7 * product), "utf-8")
    caches.append(folder)


@billing.job(mode=Broadcast())
def flush() -> int:
    removed = 0
    while caches:
        folder = caches.pop()
        removed += len(list(folder.iterdir()))
        shutil.rmtree(folder)
    return removed


@flush.before
def announce(ctx: Context) -> None:
    ctx.log.info("Flushing the price cache of every worker.")


@flush.after
def report(results: Iterable[Result]) -> dict[str, int]:
    counts = [result.value for result in results if result.state == "succeeded"]
    return {"workers": len(counts), "removed": sum(counts)}


flow = Workflow("cache_flush", warm >> flush)
