"""MapReduce in two levels: a subtask for each file yields one for each run of its lines."""

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from headrace.dag_dsl import App, Context, MapReduce, Result, Subtask, Workflow

orders = App("orders")


@orders.job
def write_texts() -> str:
    folder = Path(tempfile.mkdtemp(prefix="word-count-"))
    for number in range(10):
        lines = "Water turns the wheel.\nWater leaves, and water fills the race.\n"
        (folder / f"{number}.txt").write_text(lines * 200, "utf-8")
    return str(folder)


@orders.job(mode=MapReduce(subtask_retries=1))
def count_words(ctx: Context) -> Iterator[Subtask]:
    for path in sorted(Path(ctx.upstream["write_texts"].data).glob("*.txt")):
        yield Subtask(str(path), to=cut_file, keyword=path.name)


@count_words.map
def cut_file(path: str) -> Iterator[Subtask]:
    with Path(path).open(encoding="utf-8") as file:
        while lines := list(islice(file, 100)):
            yield Subtask(lines, to=count_lines, keyword=Path(path).name)


@count_words.map
def count_lines(ctx: Context, lines: list[str]) -> str:
    """A result holds 1,000 bytes and a vocabulary may not fit, so the counts go to a file."""
    path = Path(ctx.upstream["write_texts"].data, f"{ctx.subtask}.json")
    path.write_text(json.dumps(Counter(re.findall(r"\w+", "".join(lines).lower()))), "utf-8")
    return str(path)


@count_words.reduce
def commonest(results: Iterable[Result]) -> dict[str, int]:
    total = Counter[str]()
    for result in results:
        if result.handler == "count_lines":
            total.update(json.loads(Path(result.data).read_text("utf-8")))
    return dict(total.most_common(2))


@orders.job
def remove_texts(ctx: Context) -> None:
    shutil.rmtree(ctx.upstream["write_texts"].data)


flow = Workflow(
    "word_count", write_texts >> count_words >> remove_texts, write_texts >> remove_texts
)
