"""Serves the console beside the API. Its routes are no part of the API or its document.

The console is built on this package, so it is imported only once this package is whole.
"""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from aiohttp import web
from aiohttp.typedefs import Handler

from .routing import PREFIX, Route


def find_pages() -> Iterator[Route]:
    from ..console import pages

    for module in pkgutil.iter_modules(pages.__path__):
        yield from import_module(f"{pages.__name__}.{module.name}").pages


@web.middleware
async def errors_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A person who opens an address gets a page. A script, ours too, gets the problem document."""
    response = await handler(request)
    if (
        response.status >= 400
        and "text/html" in request.headers.get("Accept", "")
        and not request.path.startswith(f"{PREFIX}/")
        and response.content_type == "application/problem+json"
        and isinstance(response, web.Response)
        and isinstance(response.body, bytes)
    ):
        from ..console.errors import as_page

        return await as_page(request, response.body)
    return response
