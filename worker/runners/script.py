"""Runs a script job."""

import signal
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.dag_dsl import Context, Fail, secrets
from headrace.dag_dsl.placeholders import expand
from headrace.dag_dsl.runner_spec import CONTEXT_PREFIX, ScriptSpec
from headrace.dag_dsl.values import printable

from .environment import describe_run, inherited
from .output import MAX_LINE_BYTES, Output
from .processes import run_process
from .reporting import WriteLog, as_result, oversized
from .toolchains import ScriptError, command_for

#: Linux refuses an argument or a variable of 128 KiB.
MAX_VALUE_BYTES = 120 * 1024

_TOO_LARGE = "It is the script's last line of output: print a shorter one, or set result=False."


async def run_script(spec: ScriptSpec, ctx: Context, write_log: WriteLog) -> object:
    arguments = [_passable("An argument", text) for text in _arguments(spec, ctx)]
    own = {name: _passable(name, expand(text, ctx)) for name, text in spec.env.items()}
    cwd = _passable("cwd", expand(spec.cwd, ctx)) if spec.cwd else None
    stdout, stderr = Output("stdout", write_log), Output("stderr", write_log)
    with TemporaryDirectory(prefix="headrace-script-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        env = inherited() | own | describe_run(ctx, scratch / "context.json", write_log)
        command = [*await command_for(spec, scratch, write_log), *arguments]
        try:
            code = await run_process(
                command, env=env, cwd=cwd, scratch=scratch, stdout=stdout, stderr=stderr
            )
        except OSError as error:
            raise ScriptError(secrets.mask(f"The script could not be started: {error}")) from None
    if code:
        last_words = printable((stderr.last_shown or stdout.last_shown).strip(), 500)
        raise ScriptError(f"The script {_ending(code)}{': ' if last_words else '.'}{last_words}")
    if not spec.result:
        return None
    if stdout.last_size > MAX_LINE_BYTES:
        raise oversized(stdout.last_size, _TOO_LARGE)
    return as_result(stdout.last, write_log, _TOO_LARGE)


def _arguments(spec: ScriptSpec, ctx: Context) -> list[str]:
    first = [str(ctx.shard.index), ctx.shard.value] if ctx.shard else []
    if spec.args is None:
        return [*first, ctx.params] if ctx.raw_params else first
    return first + [expand(text, ctx) for text in spec.args]


def _passable(what: str, text: str) -> str:
    if "\0" in text or len(text.encode(errors="replace")) > MAX_VALUE_BYTES:
        raise Fail(
            f"{what} would hold a NUL or more than {MAX_VALUE_BYTES:,} bytes, which no process can "
            f"be given. Have the script read the value from the JSON file ${CONTEXT_PREFIX}FILE."
        )
    return text


def _ending(code: int) -> str:
    if code > 0:
        return f"exited with code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"
