"""What `on_failure` makes of a damaged replica: whether it goes on, with what batch, and at what power.

The degree that shrinks is the one with the finer steps. A replica that is late even with its smallest batch is dropped,
unless waiting for it costs less. If every replica is damaged, the least damaged keep their batch and the step grows
longer.
"""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.training import estimate_training
from fabricsim.errors import ScenarioError
from fabricsim.llm.nonuniform import (
    at_speed,
    on_gpus,
    plan_replicas,
    synchronised,
    with_micro_batches,
    without_reduction,
)
from fabricsim.llm.replicas import replicas_of
from fabricsim.llm.training import TrainingStep
from fabricsim.ranks.placed import PlacedJob
from fabricsim.recovery.degraded_layout import DegradedLayout, ReplicaGroup
from fabricsim.recovery.gpu_assigner import Assignment
from fabricsim.scenario.jobs.training import FAILURE_POLICIES, TrainingJob

_POWER_BISECTIONS = 10
_ROUNDING = 1 + 1e-9


class ReplicaLoad(NamedTuple):
    """The micro-batches that a replica runs in a step, and the power that its GPUs draw."""

    micro_batches: int
    power: float = 1.0  # over the rated power


class Policy:
    """Decides which damaged replicas go on under one `on_failure` setting, and with what batch and power.

    Replicas are told apart by `lost`, the members that each of their TP or EP groups lacks.
    """

    def __init__(self, job: PlacedJob[TrainingJob], whole: TrainingStep, name: str) -> None:
        self.job = job
        self.whole = whole
        self.name = name
        self.replicas = replicas_of(whole.layout)
        self.gpus = job.gpus[self.replicas.ranks]
        self.needs_spares, self.shrinks, self.boosts = FAILURE_POLICIES[name]
        self.load = functools.cache(self._load)
        self._plan = functools.cache(functools.partial(plan_replicas, job.spec, whole, self.replicas))
        self._power_cap = job.spec.ntp.power_cap if self.boosts else 1.0
        if self.shrinks and (whole.data_parallel.reduce_every_pass or job.spec.shard_group):
            raise ScenarioError(
                f"{name} needs replicas that hold their own gradients until the step ends, so that they may differ in "
                "batch and layout. Use zero 0 or 1 without shard_group, or drop-replica.",
                ("on_failure",),
            )

    def loads(self, losses: Sequence[int]) -> dict[int, ReplicaLoad]:
        """Return the load of each kind of replica that goes on, by `lost`. It is empty if the job cannot go on."""
        if self.needs_spares and any(losses):
            return {}
        most = self.job.spec.ntp.most_lost * self.replicas.group_size * _ROUNDING if self.shrinks else 0
        usable = sorted(lost for lost in set(losses) if lost <= most and lost < self.replicas.group_size)
        return {lost: load for lost in usable if (load := self.load(lost, usable[0]))}

    def degraded_layout(self, assignment: Assignment, count: int = 0, reshards: bool = True) -> DegradedLayout | None:
        """Return the replicas that train on an assignment of GPUs, or None if none can.

        `count` is how many replicas train in all, if the assignment is only a sample of them.
        """
        loads = self.loads(assignment.lost.tolist())
        count = count or int(np.isin(assignment.lost, list(loads)).sum())
        replica_groups = []
        for lost, load in loads.items():
            alike = np.flatnonzero(assignment.lost == lost)
            gpus = assignment.gpus[alike, :, : self.replicas.group_size - lost]
            step = on_gpus(self.step(count, lost, load), gpus.size)
            if len(loads) > 1:
                is_wider = reshards and lost < max(loads)
                step = synchronised(step, self._plan(count, min(loads)), self.replicas.shrinks if is_wider else None)
            replica_of_rank = self.replicas.in_rank_order(np.repeat(alike[:, None], gpus[0].size, axis=1))
            replica_groups.append(ReplicaGroup(step, self.replicas.in_rank_order(gpus), replica_of_rank))
        return DegradedLayout(tuple(replica_groups), self.replicas.shrinks) if replica_groups else None

    def step(self, count: int, lost: int, load: ReplicaLoad) -> TrainingStep:
        """Return the step of `count` replicas with this damage and load."""
        speed = load.power**self.job.spec.ntp.power_exponent
        return with_micro_batches(at_speed(self._plan(count, lost), speed), load.micro_batches)

    def batch_share(self, lost: int, load: ReplicaLoad) -> float:
        """Return a replica's tokens over a whole one's. Each member of an EP group brings tokens of its own."""
        width = 1 - lost / self.replicas.group_size if self.replicas.shrinks == "ep" else 1.0
        return width * load.micro_batches / self.whole.micro_batches

    def cost(self, count: int, lost: int) -> ExchangeCost:
        """Return the closed-form costs of exchanges among the first `count` replicas with this damage."""
        gpus = self.gpus[:count, :, : self.replicas.group_size - lost]
        return ExchangeCost(self.job.platform, self.replicas.in_rank_order(gpus))

    def pipeline_s(self, lost: int, load: ReplicaLoad) -> float:
        """Return one replica's step time without the gradient traffic, in closed form."""
        step = self.step(self.replicas.count, lost, load)
        alone = on_gpus(without_reduction(step), step.layout.gpus // self.replicas.count)
        return estimate_training(alone, self.cost(1, lost)).step_time_s

    def _load(self, lost: int, mildest: int) -> ReplicaLoad | None:
        """Find the largest batch that holds nobody up, at the least power. The mildest damage keeps its batch."""
        full, cap = self.whole.micro_batches, self._power_cap
        if not lost:
            return ReplicaLoad(full)
        pace_s = _ROUNDING * max(
            self.pipeline_s(0, ReplicaLoad(full)), self.pipeline_s(mildest, ReplicaLoad(full, cap))
        )
        counts = [count for count in range(1, full + 1) if self._can_schedule(count)]
        in_time = _leading(len(counts), lambda index: self.pipeline_s(lost, ReplicaLoad(counts[index], cap)) <= pace_s)
        if not in_time:
            # Even its smallest batch is late. It stays only if waiting for it costs less than losing it.
            replicas, late_s = self.replicas.count, self.pipeline_s(lost, ReplicaLoad(counts[0], cap))
            pays = (replicas - 1 + self.batch_share(lost, ReplicaLoad(counts[0]))) / late_s > (replicas - 1) / pace_s
            return ReplicaLoad(counts[0], cap) if pays else None
        count, powers = counts[in_time - 1], np.linspace(cap, 1.0, 2**_POWER_BISECTIONS if cap > 1 else 1).tolist()
        enough = _leading(len(powers), lambda index: self.pipeline_s(lost, ReplicaLoad(count, powers[index])) <= pace_s)
        return ReplicaLoad(count, powers[enough - 1])

    def _can_schedule(self, micro_batches: int) -> bool:
        try:
            self.whole.schedule.with_micro_batches(micro_batches)
        except ScenarioError:
            return False
        return True


def _leading(count: int, holds: Callable[[int], bool]) -> int:
    """Return how many of the first indices it holds for, if it never holds again after failing."""
    return bisect.bisect_left(range(count), True, key=lambda index: not holds(index))
