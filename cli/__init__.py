"""The `headrace` command. Each subcommand imports what it needs, so that starting is quick."""

import pkgutil
from importlib import import_module
from typing import Any

import click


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


for _module in pkgutil.iter_modules(__path__):
    # These hold no command, and `display` is slow to import.
    if _module.name not in ("__main__", "display", "options", "remote"):
        for _command in import_module(f".{_module.name}", __name__).COMMANDS:
            main.add_command(_command)
