"""What the XXL-JOB gateway stores. An executor remembers nothing for us, so the server must."""

from .records import Record, table


@table("hr_xxl_executors", key=1, resident=True)
class ExecutorRecord(Record):
    id: int
    app: str
    address: str
    #: Whether it can run each handler only once at a time.
    serial: bool = False
    #: It has deregistered, and is kept for the callbacks that it still owes.
    leaving: bool = False


@table("hr_xxl_tasks", key=1, resident=True)
class TaskRecord(Record):
    """A `/run` that may have been sent. Its id is the `logId`."""

    id: int
    executor: int
    attempt_id: int
    subtask: int | None
    handler: str
    job_id: int
    began: int
    #: 0 for none.
    timeout: int
    #: The first line of its log that is not stored yet, and the characters that are.
    next_line: int = 1
    logged: int = 0
    #: What its callback said; `elapsed` is None until then.
    elapsed: int | None = None
    result: str | None = None
    error: str | None = None
    final: bool = False
