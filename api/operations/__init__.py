"""What users can do. Each operation is one function, whichever interface it is reached by."""

from headrace.engine.driver import Driver

from .backfills import Backfills
from .definitions import Definitions
from .runs import Runs
from .subtasks import Subtasks


class Namespace:
    """The operations on one namespace."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.definitions = Definitions(driver)
        self.runs = Runs(driver)
        self.subtasks = Subtasks(driver)
        self.backfills = Backfills(driver)
