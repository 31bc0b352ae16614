import os
import signal
from pathlib import Path

import pytest

from tests.support.postgres import Cluster, find_programs
from tests.support.site import Site
from tests.support.stage import Stage

SHARED = Path(__file__).resolve().parents[2] / "shared"

# A shell that starts the tests in the background ignores these, and every child would do so too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def missing(what):
    """Skip for want of a program, except in CI, where everything must have been installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def cluster():
    if not find_programs():
        missing("PostgreSQL")
    with Cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The URL of an empty PostgreSQL database, or None for SQLite."""
    return (
        request.getfixturevalue("cluster").new_database() if request.param == "postgres" else None
    )


@pytest.fixture
def site(tmp_path):
    """A site on SQLite, for what does not depend on the database."""
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def each_site(tmp_path, db):
    """A site on each database in turn."""
    with Site(tmp_path, db) as made:
        yield made


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    """One server on SQLite for all the tests that need not stop it."""
    with Site(tmp_path_factory.mktemp("shared")) as made:
        made.serve()
        yield made


@pytest.fixture
def stage(shared_site):
    """A new namespace on the shared server, which must log no traceback during the test."""
    before = len(shared_site.log())
    with Stage(shared_site) as made:
        yield made
    assert "Traceback" not in shared_site.log()[before:]
