"""The command that follows changes, and the options for logs and traces."""

import os
from typing import TYPE_CHECKING

import click

from . import options
from .options import option
from .remote import by_name, with_client

if TYPE_CHECKING:
    from headrace.client import AsyncClient


def _pass_on(_: click.Context, __: click.Parameter, chosen: str) -> None:
    # Through the environment, the workers that a server starts log in the same way.
    os.environ["HEADRACE_LOG_FORMAT"] = chosen


log_format = option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    callback=_pass_on,
    expose_value=False,
    help="How log lines are written.",
)
otlp_endpoint = option(
    "--otlp-endpoint", metavar="URL", help="An OpenTelemetry collector to send traces to, by HTTP."
)


@click.command()
@click.argument("name", required=False)
@options.app
@click.option("--run", metavar="ID", help="Only this run, until it ends. Exit 0 only on success.")
@options.as_json
@with_client
async def watch(
    client: "AsyncClient", name: str | None, app: str | None, run: str | None, as_json: bool
) -> None:
    """Print changes of state as they happen: all, or those of a workflow or APP/JOB."""
    import time

    import msgspec

    from headrace.client.wire.watching import Reset

    from . import display

    async def follow(name: str, app: str | None) -> None:
        async for event in client.watch(name or None, app=app, run=run):
            if as_json:
                kind = type(event).__name__.lower()
                click.echo(msgspec.json.encode({"event": kind, **msgspec.structs.asdict(event)}))
            if isinstance(event, Reset):
                click.echo(event.detail, err=True)
                state = (await client.run(run)).state if run else None
            else:
                state, label = event.state, event.workflow or f"{event.app}/{event.job}"
                lines = [f"node {node} {now}" for node, now in event.nodes.items()]
                lines += [f"run {state}. {event.reason or ''}".strip()] * bool(state)
                for line in () if as_json else lines:
                    text = f"{time.strftime('%H:%M:%S')} {label} {event.run_id} {line}"
                    click.echo(display.plain(text))
            if run and state in ("succeeded", "failed", "cancelled", "skipped"):
                click.echo(f"Run {run} has ended as {state}.", err=True)
                raise click.exceptions.Exit(state != "succeeded")

    await by_name(name or "", app, follow)


COMMANDS = (watch,)
