"""A worker inside a script that has no event loop. It works in the background until stopped.

headrace serve &
python examples/embedding/plain_script.py
"""

from headrace.client import Client
from headrace.dag_dsl import App, Context
from headrace.dag_dsl.loading import collect
from headrace.worker import Worker


def main() -> None:
    prices = {"tea": 3, "cake": 5}
    jobs = App("till")

    @jobs.job
    def bill(ctx: Context) -> int:
        print("Adding up", ctx.input["items"])
        return sum(prices[item] for item in ctx.input["items"])

    with Client() as client, Worker(jobs, labels="region=north"):
        client.apply([collect(jobs).source("plain_script.py")])
        run = client.trigger("bill", app="till", input={"items": ["tea", "cake"]}, wait=60)
        print("The bill is", run.nodes["bill"].result)


if __name__ == "__main__":
    main()
