"""The commands on workflows and jobs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .remote import with_client

if TYPE_CHECKING:
    from headrace.client import AsyncClient

_NAMES_SHOWN = 50


@click.command()
@options.path
@options.load_timeout
@options.as_json
@with_client
async def apply(client: "AsyncClient", path: Path, load_timeout: float, as_json: bool) -> None:
    """Publish the workflows and jobs in a file or folder.

    A file that fails to load changes nothing; the others are still published.
    """
    from headrace.dag_dsl.loading import Project, scan

    from . import display

    sources = await scan(Project(path), timeout=load_timeout)
    applied = await client.apply(sources, str(path.resolve()))
    changes = [f"Created {name}" for name in applied.created]
    changes += [f"Updated {name}" for name in applied.updated]
    if as_json:
        display.print_json(applied)
    else:
        for change in changes if len(changes) <= _NAMES_SHOWN else ():
            click.echo(change)
        counts = map(len, (applied.created, applied.updated, applied.unchanged))
        click.echo("{:,} new, {:,} changed, {:,} unchanged.".format(*counts))
    if not (changes or applied.unchanged or applied.errors):
        applied.warnings.append(f"{path} has no workflow or job under a top-level name.")
    for kind, messages in (("Warning", applied.warnings), ("Error", applied.errors.values())):
        for message in dict.fromkeys(messages):
            click.echo(display.plain(f"{kind}: {message}"), err=True)
    sys.exit(bool(applied.errors))


COMMANDS = (apply,)
