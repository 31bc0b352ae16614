"""Log output for the processes that Headrace itself starts."""

import logging
import os
from datetime import UTC, datetime

import orjson


class _JsonFormatter(logging.Formatter):
    """One object a line. A record adds keys of its own with `extra={"fields": ...}`."""

    def format(self, record: logging.LogRecord) -> str:
        texts = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            texts["exception"] = self.formatException(record.exc_info)
        entry = {"time": datetime.fromtimestamp(record.created, UTC), "level": record.levelname}
        entry |= {
            key: text.encode(errors="backslashreplace").decode() for key, text in texts.items()
        }
        return orjson.dumps(entry | getattr(record, "fields", {}), default=repr).decode()


def wants_json() -> bool:
    return os.environ.get("HEADRACE_LOG_FORMAT", "").lower() == "json"


def log_to_stderr(*, jobs: bool = False) -> None:
    """A process that runs `jobs` takes all INFO records, so that `logging.info` is kept."""
    handler = logging.StreamHandler()
    if wants_json():
        handler.setFormatter(_JsonFormatter())
        logging.captureWarnings(True)
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
        handlers=[handler],
        level=logging.INFO if jobs else None,
    )
    logging.getLogger("headrace").setLevel(logging.INFO)
