import shutil

import pytest

from tests.conftest import missing
from tests.console.support import Console

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


# Playwright keeps an event loop running in this thread, which async tests could not live with.
@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        arguments = [*_QUIET, "--disable-gpu", "--disable-quic"]
        launched = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield launched
        launched.close()


@pytest.fixture
def visitor(browser, stage):
    """A browser that has not logged in. The test fails on any error in its console."""
    stage.site.http("POST", "/api/v1/namespaces", {"name": stage.namespace})
    with Console(browser, stage.site, stage.namespace) as made:
        yield made


@pytest.fixture
def console(visitor):
    """A browser that is logged in as the server's administrator, in the stage's namespace."""
    visitor.log_in()
    return visitor
