"""A job with its GPUs chosen."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.nccl.platform import Platform, platform_of
from fabricsim.llm.training import TrainingStep, plan_training
from fabricsim.network.streams import Streams
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.schema import Scenario

Spec = TypeVar("Spec", bound=BaseJob)

_LABELS_PER_JOB = 2**24


@dataclass(frozen=True, eq=False)
class PlacedJob(Generic[Spec]):
    """A job of a scenario, with the GPUs that it was given."""

    scenario: Scenario
    index: int
    name: str
    spec: Spec
    gpus: Ints  # in rank order
    follows: tuple[int, ...] = ()  # the indices of the jobs that leave it their GPUs

    @functools.cached_property
    def platform(self) -> Platform:
        """The hardware and NCCL settings on which the job's collectives run."""
        return platform_of(self.scenario, self.spec.nccl)

    @functools.cached_property
    def built_streams(self) -> dict[Hashable, Streams]:
        """The streams of its collectives among other jobs, which its run alone needs again."""
        return {}

    @property
    def domain_of_rank(self) -> Ints:
        """The NVLink domain of each rank."""
        return self.gpus // self.scenario.cluster.hardware.nvlink_domain

    def training_step(self, spec: TrainingJob) -> TrainingStep:
        """Plan the step of this training job, or of another on the same GPUs."""
        gpu = self.scenario.cluster.hardware.gpu
        return plan_training(spec, gpu, len(self.gpus), domain_of_rank=self.domain_of_rank)

    @property
    def first_label(self) -> int:
        """The first of the labels that tell the job's connections apart.

        Jobs share labels only if they share a `hash_id`, and a job keeps its paths when it is run alone.
        """
        return (self.index if self.spec.hash_id is None else self.spec.hash_id) * _LABELS_PER_JOB

    @property
    def repeats(self) -> int | None:
        """How often the job runs, or None if it lasts as long as the others."""
        return self.spec.repeat if isinstance(self.spec.repeat, int) else None

    def random(self) -> np.random.Generator:
        """Return a fresh random generator, independent of other jobs' and of placement's."""
        return np.random.default_rng([self.scenario.simulation.seed, self.index, 1])
