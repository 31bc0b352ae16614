"""Virtual time, chance and the verdict: what all parts of one simulation share."""

import asyncio
import math
import random
import selectors

from headrace.engine.journal import SECOND, Moment

#: 2030-01-01 23:59:50 UTC, so that a day and an hour end during each simulation.
START = 1_893_542_390 * SECOND
#: Far more turns of the loop than any seed needs. Past it, something is spinning.
MAX_TURNS = 300_000


class Violation(AssertionError):
    """A promise of the engine's was broken."""


def require(holds, promise, *evidence):
    if not holds:
        raise Violation(f"{promise}: {evidence!r}" if evidence else promise)


class _Leaper(selectors.SelectSelector):
    """Where a loop would sleep, this moves its time on."""

    now = turns = 0

    def select(self, timeout=None):
        self.turns += 1
        require(
            timeout is not None and self.turns < MAX_TURNS, "the server neither hangs nor spins"
        )
        self.now += math.ceil(timeout * SECOND)
        return []


class Timeline(asyncio.SelectorEventLoop):
    def __init__(self, seed, trace=None):
        self._leaper = _Leaper()
        super().__init__(self._leaper)
        self.random = random.Random(seed)
        #: How far the wall clock has been set from the steady one.
        self.skew = START
        #: The first exception that escaped from anything, which ends the simulation.
        self.failure = None
        self._trace = trace
        self.set_exception_handler(
            lambda _, context: self.fail(context.get("exception") or Violation(context["message"]))
        )

    def time(self):
        return self._leaper.now / SECOND

    def moment(self):
        return Moment(self._leaper.now + self.skew, self._leaper.now)

    def run_in_executor(self, executor, function, *args):
        """Threads would bring in an order that no seed decides."""
        future = self.create_future()
        future.set_result(function(*args))
        return future

    def maybe(self, probability):
        return self.random.random() < probability

    def span(self, shortest, longest):
        """Seconds, with each order of magnitude as likely as any other."""
        return shortest * (longest / shortest) ** self.random.random()

    def spawn(self, coroutine):
        task = self.create_task(coroutine)
        task.add_done_callback(lambda _: task.cancelled() or self.fail(task.exception()))
        return task

    def note(self, who, *what):
        if self._trace and not self.failure:
            self._trace(f"{self.time():10.6f} {who:10} {' '.join(map(str, what))}")

    def fail(self, error):
        if error and not self.failure:
            self.failure = error
            self.stop()

    def wind_up(self):
        """End every task. What happens from here on is neither traced nor judged."""
        self.failure, self._leaper.turns = self.failure or asyncio.CancelledError(), 0
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.stop()
            self.run_forever()
        self.close()


class Clock:
    """One driver's view of the timeline."""

    def __init__(self, timeline):
        self._timeline, self._handle = timeline, None
        self.now = timeline.moment

    def alarm(self, delay, ring):
        if self._handle:
            self._handle.cancel()
        if delay is not None:
            self._handle = self._timeline.call_later(min(1, max(1, delay) / SECOND), ring)
