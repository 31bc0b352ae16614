"""A worker inside an aiohttp application. Its async jobs share the application's loop and state.

headrace serve &
python examples/embedding/web_app.py 8080
curl http://127.0.0.1:8080/hello
headrace trigger website/flush_visits --wait
"""

import sys
from collections import Counter
from collections.abc import AsyncIterator

from aiohttp import web

from headrace.client import AsyncClient
from headrace.dag_dsl import App, Context
from headrace.dag_dsl.loading import collect
from headrace.worker import Worker


def make_application() -> web.Application:
    visits = Counter[str]()
    jobs = App("website")

    async def greet(request: web.Request) -> web.Response:
        visits[request.path] += 1
        return web.Response(text="Hello\n")

    @jobs.job
    async def flush_visits(ctx: Context) -> int:
        total = visits.total()
        ctx.log.info("Flushing %d visits", total)
        visits.clear()
        return total

    async def worker(_: web.Application) -> AsyncIterator[None]:
        async with AsyncClient() as client:
            await client.apply([collect(jobs).source("web_app.py")])
        # On SIGTERM aiohttp resumes this generator, and leaving the block drains the worker.
        async with Worker(jobs):
            yield

    application = web.Application()
    application.router.add_get("/hello", greet)
    application.cleanup_ctx.append(worker)
    return application


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8080
    web.run_app(make_application(), host="127.0.0.1", port=port)
