"""Runs the steps of a training job, whose replicas may have several layouts."""

import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import simpy

from fabricsim.arrays import Floats
from fabricsim.jobs.training.pipelines import Pipelines
from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import TRAFFIC
from fabricsim.ranks.base import Cost, Outcome, RunContext, Surroundings, total_cost
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.processes import Assignment, Processes
from fabricsim.ranks.program import ACCOUNTS
from fabricsim.ranks.reuse import reuse_timings
from fabricsim.ranks.runner import RankRunner
from fabricsim.scenario.jobs.training import TrainingJob

BREAKDOWN = ("compute", *TRAFFIC, "bubble")


class TrainingSteps:
    """A training job made ready on one network. Its layouts take the job's ranks one after another."""

    def __init__(self, job: PlacedJob[TrainingJob], context: RunContext, steps: Sequence[TrainingStep]) -> None:
        self.job = job
        self.processes = Processes(job, context)
        first_ranks = np.cumsum([0, *(step.layout.gpus for step in steps)]).tolist()
        self.pipelines = [
            Pipelines(self.processes, step, first) for step, first in zip(steps, first_ranks, strict=False)
        ]
        self.traffic_between_layouts: list[Batch] = []
        self._runner = RankRunner(self.processes)
        self._random = job.random()
        self._assignments: dict[Schedule | None, Assignment] = {}

    def run_step(self, schedule: Schedule | None = None) -> Generator[simpy.Event, Any, Outcome]:
        """Run one step, by each layout's own schedule or by the one given.

        All GPUs start together, and the step ends when the last has finished. Until then the others are in the bubble.
        """
        env = self.processes.context.env
        start_s = env.now
        tally, sent_bytes = yield from self._runner.run(self._assignment(schedule), self._slowdowns())
        weights = self.processes.sizes() / len(self.job.gpus)
        spent_s = dict(zip(ACCOUNTS, (weights @ tally.spent_s).tolist(), strict=True))
        spent_s["bubble"] += float(weights @ (env.now - tally.finished_s))
        return Outcome(
            env.now - start_s,
            bytes={traffic: sent_bytes[traffic] for traffic in TRAFFIC},
            breakdown_s={part: spent_s[part] for part in BREAKDOWN},
        )

    def cost(self) -> Cost:
        """Estimate the work of simulating all the job's steps."""
        costs = [one.cost() for one in self.pipelines] + [batch.cost() for batch in self.traffic_between_layouts]
        return total_cost(costs).times(self.job.spec.steps)

    def take_shortcuts(self, surroundings: Surroundings) -> list[str]:
        """Reuse the timings of undisturbed collectives, and return a sentence for each shortcut."""
        return reuse_timings(
            self.processes.context,
            [one.layout_processes for one in self.pipelines],
            surroundings,
            sends=[batch for one in self.pipelines for batch in one.sends],
            data_parallel=self.traffic_between_layouts or self.pipelines[0].gradient_traffic,
        )

    def shares_processes(self) -> bool:
        """Return whether GPUs in lock step share a process."""
        return len(self.processes) < len(self.job.gpus)

    def waiting(self) -> list[str]:
        """Describe who waits for what, a phrase each, when the run is stuck."""
        return self._runner.waiting()

    def _assignment(self, schedule: Schedule | None) -> Assignment:
        if schedule not in self._assignments:
            written = [each for one in self.pipelines for each in one.programs(schedule or one.step.schedule)]
            program_of_process = np.zeros(len(self.processes), np.int64)
            for number, (_, followers) in enumerate(written):
                program_of_process[followers] = number
            self._assignments[schedule] = Assignment([program for program, _ in written], program_of_process)
        return self._assignments[schedule]

    def _slowdowns(self) -> Floats | None:
        """Draw each rank's slowdown, which is lognormal with a mean of 1."""
        if not self.job.spec.compute_variation:
            return None
        sigma = math.sqrt(math.log1p(self.job.spec.compute_variation**2))
        return self._random.lognormal(-(sigma**2) / 2, sigma, len(self.job.gpus))


def outcome_of_steps(steps: Sequence[Outcome], time_s: float, repeats: int) -> Outcome:
    """Return what a job took, with the bytes of its last step and the mean breakdown of all."""
    return Outcome(
        time_s,
        repeats,
        bytes=steps[-1].bytes,
        breakdown_s={part: float(np.mean([step.breakdown_s[part] for step in steps])) for part in BREAKDOWN},
        step_times_s=tuple(step.time_s for step in steps),
    )
