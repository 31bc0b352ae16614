"""The first page."""

from aiohttp import web

from ...http.overview_routes import hours_of
from ...http.routing import Call
from ..charts import half_of_axis
from ..page import Pages
from ..rendering import render

pages = Pages()


@pages.at("/", takes=("hours",))
async def overview(call: Call) -> web.Response:
    hours = hours_of(call)
    found = await call.namespace.overview.get(hours)
    buckets = found.activity.buckets
    counts = [each.succeeded + each.failed + each.other for each in buckets]
    return render(
        call,
        "overview.html",
        overview=found,
        hours=hours,
        load_errors=(await call.namespace.definitions.load_errors()).items,
        any_runs=any(counts),
        half_count=half_of_axis(counts),
        half_seconds=half_of_axis((each.p95_seconds for each in buckets), seconds=True),
    )
