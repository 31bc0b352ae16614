"""The commands that keep running: `serve` and `worker`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .options import option

if TYPE_CHECKING:
    from headrace.client.home import Endpoint


@click.command()
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@option("--port", type=click.IntRange(0, 65535), default=8765, help="The port; 0 picks a free one.")
@option("--host", default="127.0.0.1", help="The address to listen on.")
@option("--tls-cert", type=options.FILE, help="Serve HTTPS with this PEM certificate and chain.")
@option("--tls-key", type=options.FILE, help="The certificate's PEM key.")
@options.home
@option("--db", metavar="URL", help="A PostgreSQL URL. [default: SQLite in the home]")
@options.token
@options.namespace
@options.slots
@options.load_timeout
@option(
    "--lease",
    type=options.Seconds(0.5, 3600),
    default=20,
    help="Seconds of silence after which a worker is lost.",
)
def serve(
    path: Path | None,
    home: str | None,
    namespace: str,
    slots: int,
    load_timeout: float,
    **rest: Any,
) -> None:
    """Serve the API.

    With PATH, also apply its files, start a worker for each app, and reload on every change.
    """
    import uvloop

    from headrace.client.home import Home
    from headrace.local import serving
    from headrace.local.server import Settings
    from headrace.worker.logs import log_to_stderr

    log_to_stderr()
    hosted = serving.Hosted(path.resolve(), namespace, slots, load_timeout) if path else None
    uvloop.run(serving.serve(Settings(Home(home), **rest), hosted))


@click.command()
@options.path
@option("--app", required=True, help="The app whose jobs to run.")
@options.slots
@option(
    "--grace",
    type=options.Seconds(0),
    default=30,
    help="Seconds for which to finish attempts after SIGTERM.",
)
@option("--name", help="What jobs call it in workers=. [default: HOST:PID]")
@option("--labels", default="", help="What jobs ask for in labels=, with commas.")
@option("--no-subtasks", is_flag=True, help="Take no subtasks of distributed jobs.")
@options.load_timeout
@options.endpoint
def worker(
    path: Path,
    app: str,
    slots: int,
    grace: float,
    name: str | None,
    labels: str,
    no_subtasks: bool,
    load_timeout: float,
    endpoint: "Endpoint",
) -> None:
    """Run the jobs that one app has in PATH."""
    import uvloop

    from headrace.dag_dsl.errors import nearest
    from headrace.dag_dsl.loading import Project, scan
    from headrace.dag_dsl.values import check_name
    from headrace.worker.executor import Executor
    from headrace.worker.logs import log_to_stderr
    from headrace.worker.process import WorkerProcess, import_jobs, jobs_by_app

    log_to_stderr()
    # What jobs print should reach a pipe or a file as they go, and survive a kill.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    check_name("app", app)
    project = Project(path)
    sources = uvloop.run(scan(project, timeout=load_timeout))
    errors = [source.error for source in sources if source.error]
    apps = jobs_by_app(sources)
    for error in errors:
        click.echo(f"Error: {error}", err=True)
    # With no jobs at all, PATH holds plain modules for jobs that are named by their paths.
    if app not in apps and (apps or errors):
        hint = nearest(app, apps) or f" Its apps are: {', '.join(apps) or 'none that loaded'}."
        raise click.ClickException(f"{path} has no job of app {app!r}.{hint}")
    code = import_jobs(project, app, apps.get(app, {}).values())

    async def work() -> None:
        executor = Executor(
            app, code, slots=slots, name=name, labels=labels, subtasks=not no_subtasks
        )
        await WorkerProcess(executor, endpoint, grace).run()

    uvloop.run(work())


COMMANDS = (serve, worker)
