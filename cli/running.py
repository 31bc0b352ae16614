"""`headrace run`: a workflow from start to end, with no server."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from . import options

if TYPE_CHECKING:
    from headrace.client.wire.resources import Run
    from headrace.dag_dsl.loading import Definitions
    from headrace.dag_dsl.spec import Key, Source, Spec
    from headrace.local.embedded import Codebases


@click.command()
@options.path
@click.argument("name", required=False)
@options.app
@options.input
@options.data_time
@options.as_json
@options.diagram
@options.load_timeout
def run(
    path: Path,
    name: str | None,
    app: str | None,
    as_json: bool,
    diagram: Path | None,
    load_timeout: float,
    **trigger: Any,
) -> None:
    """Run a workflow to its end, with no server.

    PATH is a file or a folder. NAME is a workflow or APP/JOB; leave it out if there is only one
    workflow. The exit code is 0 only if the run succeeds.
    """
    import msgspec
    import uvloop

    from headrace.worker.logs import log_to_stderr

    from . import display

    log_to_stderr(jobs=True)
    with _take_stdout() as result:
        key, definitions, codebases = _load(path, name, app, load_timeout)
        ended, spec = uvloop.run(_run(key, definitions, codebases, trigger))
        if as_json:  # Not through sys.stdout, which a job's thread may still be printing to.
            click.echo(msgspec.json.format(msgspec.json.encode(ended)), result)
        else:
            with redirect_stdout(result):
                display.show(ended, as_json=False)
    if diagram:
        diagram.write_bytes(uvloop.run(_draw(diagram.suffix[1:].lower(), spec, ended)))
    sys.exit(ended.state != "succeeded")


def _load(
    path: Path, name: str | None, app: str | None, timeout: float
) -> "tuple[Key, Definitions, Codebases]":
    """Find the definition in another process, where a hang can be ended, and then import it."""
    import uvloop

    from headrace.dag_dsl.loading import Project, collect, scan
    from headrace.worker.isolation.programs import ProjectCodebase

    project = Project(path)
    sources = uvloop.run(scan(project, timeout=timeout))
    spec = _choose(path, sources, name, app)
    for source in sources:
        if source.error:
            click.echo(f"Warning: {source.error}", err=True)
    wanted = {spec.key, *(node.key for node in spec.nodes)}
    files = [s.path for s in sources if any(other.key in wanted for other in s.specs)]
    project.enter()
    loaded = [project.load_file(Path(file)) for file in files]
    workflows = [flow for each in loaded for flow in each.workflows if flow.spec.key == spec.key]
    jobs = [job for each in loaded for job in each.jobs if job.node.key in wanted]
    homes = [
        (job.node, file) for file, each in zip(files, loaded, strict=True) for job in each.jobs
    ]

    def codebase(app: str) -> ProjectCodebase:
        own = {node.job: file for node, file in homes if node.app == app}
        return ProjectCodebase(app, project, own, None)

    return spec.key, collect(workflows, jobs), codebase


def _choose(path: Path, sources: "list[Source]", name: str | None, app: str | None) -> "Spec":
    from headrace.dag_dsl.errors import nearest

    specs = {spec.key: spec for source in sources for spec in source.specs}
    labels = {"/".join(filter(None, key)): spec for key, spec in specs.items()}
    workflows = [spec for spec in specs.values() if not spec.app]
    if name is None:
        matches = workflows or list(specs.values())
    elif exact := specs.get((app or "", name)) or (not app and labels.get(name)):  # type: ignore[call-overload]
        matches = [exact]
    else:
        matches = [spec for spec in specs.values() if spec.name == name and not app]
    errors = "\n".join(source.error for source in sources if source.error)
    if len(matches) == 1 and not (errors and name is None):
        return matches[0]
    if errors:
        raise click.ClickException(errors)
    if not specs:
        raise click.ClickException(
            f"{path} defines no workflow or job. Give one a top-level name: flow = Workflow(...)."
        )
    listed = [label for label, spec in labels.items() if not matches or spec in matches]
    choices = f"Name one of: {', '.join(listed[:30])}."
    if matches:
        raise click.ClickException(f"{path} has several that could be meant. {choices}")
    raise click.ClickException(f"{path} has no {name!r}.{nearest(name or '', labels)} {choices}")


async def _run(
    key: "Key", definitions: "Definitions", codebases: "Codebases", trigger: dict[str, Any]
) -> "tuple[Run, Spec]":
    from headrace.local.embedded import embedded
    from headrace.local.unattended import finish

    from . import display

    async with embedded(definitions, codebases=codebases) as namespace:
        begun = await namespace.runs.trigger(key, **trigger)
        ended = await display.follow(begun, lambda wait: finish(namespace, begun.id, wait))
        return ended, (await namespace.driver.plan(ended.version)).spec


async def _draw(format: str, spec: "Spec", ended: "Run") -> bytes:
    from headrace.api.diagram import Diagrams

    diagrams = Diagrams()
    try:
        return await diagrams.render(format, ended.version, spec, ended)
    finally:
        await diagrams.close()


def _take_stdout() -> TextIO:
    """Standard output, for the result alone. All else goes to standard error from now on.

    That is never undone, since a job's threads, exit hooks and C buffers outlast its run.
    """
    result = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    return result


COMMANDS = (run,)
