"""What users can do. Each operation is one function, whichever interface it is reached by."""

from headrace.engine.driver import Driver

from ..xxl import Gateway
from .backfills import Backfills
from .definitions import Definitions
from .limits import Limits
from .nodes import Nodes
from .runs import Runs
from .subtasks import Subtasks


class Namespace:
    """The operations on one namespace."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.definitions = Definitions(driver)
        self.runs = Runs(driver)
        self.nodes = Nodes(driver)
        self.limits = Limits(driver)
        self.subtasks = Subtasks(driver)
        self.backfills = Backfills(driver)
        self.xxl = Gateway(driver)
