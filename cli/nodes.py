"""The commands that act on a node, or read its log."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from . import options
from .options import option
from .remote import first_of, patiently, with_client

if TYPE_CHECKING:
    from headrace.client import AsyncClient


@click.group()
def node() -> None:
    """Act on one node of a run."""


def _add(name: str, method: str, summary: str, *extra: Any) -> None:
    async def command(
        client: "AsyncClient", run: str, node: str, as_json: bool, **given: Any
    ) -> None:
        from . import display

        display.show(await getattr(client, method)(run, node, **given), as_json=as_json)

    built: Any = with_client(command)
    for decorate in (options.as_json, *extra, click.argument("node"), click.argument("run")):
        built = decorate(built)
    node.command(name, help=summary)(built)


def _parse_result(_: click.Context, __: click.Parameter, text: str | None) -> object:
    import msgspec

    try:
        return text and msgspec.json.decode(text)
    except ValueError:
        return text


_note = option("--note", help="Why.")
_result = option("--result", callback=_parse_result, help="Its result: JSON, or else plain text.")
_add("rerun", "rerun_node", "Run a node again, with its descendants.")
_add("succeed", "succeed_node", "Mark a node as succeeded.", _result)
_add("skip", "skip_node", "End a node as skipped.")
_add("kill", "kill_node", "Fail a node now, with no retry.")
_add("hold", "hold_node", "Keep a node from starting.")
_add("release", "release_node", "Let a held node start.")
_add("approve", "approve", "Approve a node that waits for approval.", _note)
_add("reject", "reject", "Reject a node that waits for approval.", _note)


@node.command()
@click.argument("run")
@click.argument("node")
@options.limit
@options.as_json
@with_client
async def attempts(client: "AsyncClient", run: str, node: str, limit: int, as_json: bool) -> None:
    """List a node's attempts before its latest, oldest first."""
    from . import display

    found = await first_of(limit, lambda **page: client.attempts(run, node, **page))
    columns = "attempt", "worker", "started_at", "ended_at", "result", "error"
    display.listing(found, columns, as_json=as_json)


_MAX_FOLLOWED = 200


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@option("--follow", "-f", is_flag=True, help="Keep printing until the node ends.")
@option("--attempt", type=click.IntRange(1), help="Only this attempt.")
@option("--subtask", type=click.IntRange(0), help="Only this subtask.")
@options.as_json
@with_client
async def logs(
    client: "AsyncClient", run: str, node: str | None, follow: bool, as_json: bool, **which: Any
) -> None:
    """Print the log of a node, or of every node of a run."""
    import asyncio

    import msgspec

    from . import display

    async def copy(name: str) -> None:
        cursor: str | None = "0"
        while cursor is not None:
            log = await patiently(
                partial(client.log, run, name, cursor=cursor, wait=30 * follow, **which)
            )
            for line in log.items:
                source = (
                    f"{name}{'' if line.subtask is None else f'[{line.subtask}]'} #{line.attempt}"
                )
                text = f"{line.at.astimezone():%H:%M:%S} {source} {line.source}: {line.text}"
                fields = {"node": name, **msgspec.structs.asdict(line)}
                click.echo(msgspec.json.encode(fields) if as_json else display.plain(text))
            cursor = log.next if follow or log.items else None

    names = [node] if node else list((await client.run(run)).nodes)
    if not follow:
        for name in names:
            await copy(name)
    elif len(names) > _MAX_FOLLOWED:
        raise click.UsageError(f"The run has {len(names):,} nodes. Name the one to follow.")
    else:
        await asyncio.gather(*map(copy, names))


COMMANDS = (node, logs)
