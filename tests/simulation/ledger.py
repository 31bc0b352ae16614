"""What the workers really ran, checked apart from anything that the server believes."""

from .timeline import require


class Ledger:
    def __init__(self):
        self._ids, self._attempts, self._succeeded = set(), set(), {}
        #: Workers whose reports may never have counted: they died, or outstayed their lease.
        self.doubted = set()
        #: Spreads whose node was stopped, which drops the results that are still on their way.
        self.interrupted = set()

    def attempt_began(self, run, start):
        self._once(start.attempt_id)
        # A closing step may come again within one attempt, if a subtask is retried by hand.
        if start.step not in ("reduce", "after"):
            attempt = run.id, start.node, start.attempt
            require(attempt not in self._attempts, "no attempt runs twice", attempt)
            self._attempts.add(attempt)

    def attempt_ended(self, run, start, end):
        if end.result == "false":  # A sensor's checks are all one attempt.
            self._attempts.remove((run.id, start.node, start.attempt))

    def parcel_arrived(self, parcel):
        self._once(parcel.attempt_id)

    def subtasks_began(self, spread, numbers):
        for number in numbers if spread not in self.interrupted else ():
            worker = self._succeeded.get((spread, number))
            excused = worker is None or worker in self.doubted
            require(excused, "no finished subtask is repeated", spread, number, worker)

    def subtask_succeeded(self, spread, number, worker):
        self._succeeded[spread, number] = worker.id

    def _once(self, attempt_id):
        require(attempt_id not in self._ids, "no attempt runs twice", attempt_id)
        self._ids.add(attempt_id)
