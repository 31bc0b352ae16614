"""The modes that authors write: how one job runs on the workers of its app."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from .errors import DefinitionError
from .mode_spec import Dispatch, Kind, ModeSpec, Placement, Route, Strategy, parse_shards
from .spec import check_option_names
from .values import Duration


class SubtaskOptions(TypedDict, total=False):
    #: Subtasks at once on each worker.
    subtask_concurrency: int
    subtask_retries: int
    subtask_retry_interval: Duration
    subtask_timeout: Duration | None


class ShardOptions(SubtaskOptions, total=False):
    #: Give a lost worker's subtasks to the others, though they may then run twice.
    failover: bool
    #: Run reduce even if subtasks failed. The job still fails.
    reduce_on_failure: bool


class SplitOptions(ShardOptions, total=False):
    #: Whether the worker that splits and reduces also takes subtasks.
    master_works: bool
    dispatch_rate: float | str | None
    #: Subtasks at once on all workers together.
    global_concurrency: int | None


class MapReduceOptions(SplitOptions, total=False):
    dispatch: Dispatch
    strategy: Strategy
    batch_size: int
    queue_size: int


class ClusterOptions(SplitOptions, total=False):
    record_rate: float | str | None
    max_skips: int


class Mode:
    spec: ModeSpec | None = None
    placement = Placement()

    def _define(self, kind: Kind, known: type, options: Mapping[str, Any], **own: Any) -> None:
        names = tuple(known.__annotations__)
        for option in options.keys() - names:
            if option in ModeSpec.__struct_fields__:
                raise DefinitionError(
                    f"{option}= does not apply to {type(self).__name__}, "
                    f"which takes {', '.join(names)}."
                )
        check_option_names(dict(options), names)
        self.spec = ModeSpec(kind, **own, **options)


class Standalone(Mode):
    """One worker runs the job: "random", "round_robin", "sticky", "least_load" or "hash".

    "hash" sends equal values of `ctx.input[key]` to the same worker; with no key, equal params.
    """

    def __init__(self, route: Route = "random", *, key: str | None = None, **others: None) -> None:
        for option in others:
            raise DefinitionError(
                f"{option}= does not apply to Standalone, which takes route, key."
            )
        self.placement = Placement(route, key)


class Broadcast(Mode):
    """Every live worker of the app runs the job, and it waits for them all."""

    def __init__(self, **options: Unpack[SubtaskOptions]) -> None:
        self._define("broadcast", SubtaskOptions, options)


class Shard(Mode):
    """The job runs once for each shard, spread evenly: "0=north,1=south" or a list of values."""

    def __init__(self, shards: str | Sequence[str | int], **options: Unpack[ShardOptions]) -> None:
        self._define("shard", ShardOptions, options, shards=parse_shards(shards))


class MapReduce(Mode):
    """The job yields items, `@job.map` handlers run them, and `@job.reduce` sums them up."""

    def __init__(self, **options: Unpack[MapReduceOptions]) -> None:
        self._define("map_reduce", MapReduceOptions, options)
        assert self.spec
        pull = self.spec.dispatch == "pull"
        for option in ("strategy",) if pull else ("batch_size", "queue_size"):
            if option in options:
                other = "push" if pull else "pull"
                raise DefinitionError(f'{option}= applies only with dispatch="{other}".')


class Cluster(Mode):
    """The job yields chunks, and each loops over `@job.read`, `process` and `write` in batches."""

    def __init__(self, **options: Unpack[ClusterOptions]) -> None:
        self._define("cluster", ClusterOptions, options)
