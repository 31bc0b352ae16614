"""Log output for the processes that Headrace itself starts."""

import logging


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("headrace").setLevel(logging.INFO)
