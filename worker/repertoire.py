"""Finds the code for what the server sends."""

from collections.abc import Callable, Mapping

from headrace.client.wire import protocol as wire

from .functions import Code, import_code, runner_code
from .settings import Settings
from .threads import Threads
from .verdicts import Verdict, failure


class Repertoire:
    def __init__(self, own: Mapping[str, Code], settings: Settings, threads: Threads) -> None:
        self._own, self._loader, self._threads = own, settings.loader, threads
        self._imported: dict[str, Code] = {}
        #: The types of job that it runs as the server defines them.
        self.kinds = ["path", "http", *["script"] * settings.allow_scripts]

    def find(self, call: wire.Call) -> Code | Verdict | None:
        """None if it has yet to be loaded from its path."""
        runner = call.extras and call.extras.runner
        if runner and runner.__struct_config__.tag in self.kinds:
            return runner_code(runner)
        if code := self._own.get(call.job) or self._imported.get(call.path):
            return code
        return None if call.path else Verdict(None, f"This worker has no job {call.job!r}.")

    def load(self, call: wire.Call, then: Callable[[Code | Verdict], None]) -> None:
        def work() -> Code | Verdict:
            try:
                return self._imported.setdefault(call.path, import_code(call.path, self._loader))
            except BaseException as error:
                return failure(error)

        self._threads.submit(work, then)
