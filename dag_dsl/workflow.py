"""Workflows: chains of jobs, checked and frozen into a spec."""

from typing import TYPE_CHECKING, Any, Unpack

from msgspec.structs import replace

from . import graph, origin, values
from .chain import Chain, Operand, links
from .errors import DefinitionError
from .gates import GateOptions, subflow
from .jobs import Job
from .options import WorkflowOptions, calendars_of, labels_of, to_policy
from .spec import Spec, check_option_names
from .unused import refuse_if_discarded

if TYPE_CHECKING:
    import networkx as nx


class Workflow(Chain):
    """A DAG of jobs that runs as a whole: `Workflow("etl", a >> [b, c] >> d, b >> e)`.

    It can be a node of another workflow, and its result is then that of its one last node.
    """

    def __init__(self, name: str, *chains: Operand, **options: Unpack[WorkflowOptions]) -> None:
        refuse_if_discarded("Workflow")
        check_option_names(dict(options), tuple(WorkflowOptions.__annotations__))
        self.name = values.check_name("workflow", name)
        self.origin = origin.here()
        self._nodes: dict[str, Job[..., Any]] = {}
        parents: dict[str, set[str]] = {}
        edges = 0
        for before, after in links(chains):
            edges += len(before) * len(after)
            graph.check_size(name, len(parents), edges)
            names = [job.name for job in before]
            for job in after:
                self._add(job)
                parents.setdefault(job.name, set()).update(names)
        nodes = tuple(
            replace(self._nodes[node].node, parents=tuple(sorted(parents[node])))
            for node in sorted(parents)
        )
        description = values.plain(options.get("description", ""))
        policy = to_policy(options, "timeout", "fail_fast", "priority", "alerts")
        self.spec = Spec(
            self.name, nodes, description=description, policy=policy, **labels_of(options)
        )
        self.calendars = calendars_of(options)
        self.limits = tuple({limit: None for job in self._nodes.values() for limit in job.limits})
        graph.check(self.spec)
        self._as_node = subflow(self.name)
        self._as_node.workflow = self
        super().__init__((self._as_node,), (self._as_node,))

    def named(self, name: str, **options: Unpack[GateOptions]) -> Job[..., Any]:
        """This workflow as a node with another name."""
        return self._as_node.named(name, **options)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r} of {len(self._nodes)} nodes>"

    @property
    def jobs(self) -> list[Job[..., Any]]:
        """The jobs that the nodes run, each once."""
        return list(dict.fromkeys(job.base for job in self._nodes.values() if not job.node.gate))

    @property
    def subflows(self) -> "list[Workflow]":
        """The workflows that are its nodes."""
        return [job.base.workflow for job in self._nodes.values() if job.base.workflow]

    @property
    def graph(self) -> "nx.DiGraph[str]":
        """A copy of the workflow as a networkx DAG."""
        return graph.to_networkx(self.spec)

    def _add(self, job: Job[..., Any]) -> None:
        known = self._nodes.setdefault(job.name, job)
        if known is not job:
            raise DefinitionError(
                f"Workflow {self.name!r} has duplicate nodes named {job.name!r}, from "
                f"{known.origin} and {job.origin}. Give one another name with .named(...); "
                "if they are meant to be one node, keep it in a variable and use that twice."
            )
        if job.base.lone_options:
            option = job.base.lone_options[0]
            raise DefinitionError(
                f"The {job.node.key} sets {option}=, which is for a job that runs alone, but it "
                f"is a node of workflow {self.name!r}, and a workflow starts as a whole. "
                f"Move {option}= from the job ({job.base.origin}) to the Workflow."
            )
