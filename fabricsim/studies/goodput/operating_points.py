"""A job's throughput with any set of GPUs dead, from one simulated replica for each kind of damage."""

import functools
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fabricsim.ranks.base import RunContext
from fabricsim.recovery.damaged_steps import Sample, time_sample
from fabricsim.recovery.gpu_assigner import Assignment, GpuAssigner
from fabricsim.recovery.model import load_figures
from fabricsim.recovery.policies import Policy
from fabricsim.studies.goodput.failure_history import OperatingPoint


class OperatingPoints:
    """Gives a job's operating point under one policy, when called with the set of dead GPUs."""

    def __init__(self, policy: Policy, assigner: GpuAssigner, context: Callable[[], RunContext | None]) -> None:
        """Prepare the points. `context` is called only when one must be simulated, and gives None for closed forms."""
        self.policy = policy
        self._assigner = assigner
        self._context = context
        self._samples: dict[tuple[int, int], Sample] = {}
        self._of_losses = functools.lru_cache(maxsize=4096)(self._operating_point)

    def __call__(self, dead: Collection[int]) -> OperatingPoint:
        return self._of_losses(tuple(self._assigner.losses(dead)))

    def damage(self) -> list[dict[str, Any]]:
        """Return the kinds of damage met so far, each beside the least damaged replica that it was met with."""
        mildest_of = dict(sorted(self._samples, reverse=True))
        return [
            {
                "lost_gpus": lost * self.policy.gpus.shape[3],
                **load_figures(self.policy, lost, load),
                "step_time_ratio": self._step_time_ratio(lost, mildest),
                "resharding_share": self._sample(lost, mildest).resharding_s / self._sample(lost, mildest).step_time_s,
            }
            for lost, mildest in sorted(mildest_of.items())
            if lost and (load := self.policy.load(lost, mildest))
        ]

    def _operating_point(self, losses: tuple[int, ...]) -> OperatingPoint:
        """Return the operating point with these losses by replica. Every replica waits for the slowest."""
        policy = self.policy
        replicas = Counter(losses) + Counter({0: policy.replicas.count - len(losses)})
        loads = policy.loads(list(replicas))
        if not loads:
            return OperatingPoint()
        gpus = {lost: replicas[lost] * policy.gpus[0, :, lost:].size for lost in loads}
        batch = sum(replicas[lost] * policy.batch_share(lost, load) for lost, load in loads.items())
        slowdown = max(self._step_time_ratio(lost, min(loads)) for lost in loads)
        power = sum(gpus[lost] * load.power for lost, load in loads.items())
        return OperatingPoint(batch / policy.replicas.count / slowdown, sum(gpus.values()), power)

    def _step_time_ratio(self, lost: int, mildest: int) -> float:
        return max(1.0, self._sample(lost, mildest).step_time_s / self._sample(0, 0).step_time_s) if lost else 1.0

    def _sample(self, lost: int, mildest: int) -> Sample:
        if (lost, mildest) not in self._samples:
            policy = self.policy
            pair = Assignment(policy.gpus[:2], np.array([lost, mildest][: policy.replicas.count]))
            self._samples[lost, mildest] = time_sample(policy, pair, policy.replicas.count, self._context())
        return self._samples[lost, mildest]
