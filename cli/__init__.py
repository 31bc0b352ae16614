"""The `headrace` command. Each subcommand imports what it needs, so that starting is quick."""

from typing import Any

import click

from . import clients, processes, running, runs, schedules


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            from headrace.dag_dsl.errors import HeadraceError

            if isinstance(error, HeadraceError) or (isinstance(error, OSError) and error.filename):
                raise click.ClickException(str(error)) from None
            raise


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace")
def main() -> None:
    """Run workflows written as Python files."""


for _command in (
    *running.COMMANDS,
    *processes.COMMANDS,
    *clients.COMMANDS,
    *runs.COMMANDS,
    *schedules.COMMANDS,
):
    main.add_command(_command)
