"""The engine's objects in memory."""

from collections import OrderedDict
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from headrace.dag_dsl.spec import Key, Policy

from .plan import Handler, Plan, Plans, Step
from .records import DefinitionRecord, NodeRecord, RunRecord
from .timers import Timer


class Lane(Struct, eq=False):
    """The unfinished runs of a definition."""

    active: "dict[int, Run]" = field(default_factory=dict)
    urgent: "dict[int, Run]" = field(default_factory=dict)
    #: The head of the ordinary queue. The `spilled` runs behind it are only on disk.
    queue: "OrderedDict[int, Run]" = field(default_factory=OrderedDict)
    spilled: int = 0

    @property
    def waiting(self) -> int:
        return len(self.urgent) + len(self.queue) + self.spilled


class Definition(DefinitionRecord, kw_only=True):
    """A workflow or a job. Its spec stays text until it is needed, so that starting is quick."""

    text: str
    plans: Plans
    compiled: Plan | None = None
    lane: Lane = field(default_factory=Lane)
    timer: Timer | None = None

    @property
    def key(self) -> Key:
        return Key(self.app, self.name)

    @property
    def plan(self) -> Plan:
        if self.compiled is None:
            self.compiled = self.plans.compile(self.version, self.text)
        return self.compiled

    @property
    def policy(self) -> Policy:
        return self.plan.spec.policy

    @property
    def enabled(self) -> bool:
        return self.policy.enabled if self.switch is None else bool(self.switch)


class Run(RunRecord, kw_only=True):
    of: Definition
    plan: Plan
    #: The nodes that are no longer pending, by position.
    nodes: "dict[int, Node]" = field(default_factory=dict)
    #: For each node, how many of its parents have yet to succeed.
    blockers: list[int] = field(default_factory=list)
    unsettled: int = 0


class Node(NodeRecord, kw_only=True):
    run: Run
    step: Step
    timer: Timer | None = None
    timed_out: bool = False


class Start(NamedTuple):
    """An attempt to hand to a worker. The node may have moved on by the time it is sent."""

    attempt_id: int
    attempt: int
    node: Node


class Mail(Struct):
    """What one batch has to say to one worker."""

    starts: list[Start] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)
    acks: list[int] = field(default_factory=list)
    #: Confirms that nothing more will be sent to a worker that takes no more work.
    drained: bool = False


class Link(Protocol):
    """One connection to a worker. Neither method may block."""

    def deliver(self, mail: Mail) -> None: ...

    def close(self) -> None: ...


class Offer(NamedTuple):
    """What a worker takes: these jobs and, with `paths`, any job that is named by its path."""

    slots: int
    jobs: frozenset[str]
    paths: bool


class Worker(Struct, eq=False):
    """One process. Its id is never used again, so a restart is a new worker."""

    id: str
    app: str
    offer: Offer = Offer(0, frozenset(), False)
    link: Link | None = None
    #: Attempts that take a slot. One that was told to stop keeps it until it returns.
    held: dict[int, Node | None] = field(default_factory=dict)
    #: Sweeps since it was last heard from; None for a worker inside this process.
    silence: int | None = 0
    #: The attempt here that is suspected of killing workers, or 0.
    suspect: int = 0

    def takes(self, handler: Handler) -> bool:
        return handler.job in self.offer.jobs or (self.offer.paths and bool(handler.path))


class Outcome(NamedTuple):
    """How an attempt ended. It has a result or an error; a `final` error forgoes retries."""

    attempt_id: int
    elapsed: int
    result: str | None
    error: str | None = None
    traceback: str | None = None
    final: bool = False
