"""What a run needs of a `training` job, whatever the engine."""

import numpy as np

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.demands.training import TrainingDemand
from fabricsim.analytic.contention.transfers import Demand
from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.training import estimate_training
from fabricsim.arrays import Ints
from fabricsim.collectives.nccl.eligibility import fallback_warnings
from fabricsim.jobs.base import Figures, JobModel
from fabricsim.jobs.dispatchers import dispatcher_warnings
from fabricsim.jobs.likenesses import training_likeness
from fabricsim.jobs.training.workload import TrainingWorkload
from fabricsim.llm.megatron_rules import megatron_warnings
from fabricsim.ranks.base import Outcome, RunContext, Workload
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.straddling import straddle_warnings
from fabricsim.scenario.jobs.training import TrainingJob

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


class TrainingModel(JobModel[TrainingJob]):
    """A training job, with its planned step and that step's closed form."""

    def __init__(self, job: PlacedJob[TrainingJob]) -> None:
        super().__init__(job)
        self._step = job.training_step(job.spec)
        self._cost = ExchangeCost(job.platform, job.gpus)
        self._closed_form = form = estimate_training(self._step, self._cost)
        self.warnings += [*self._step.warnings, *straddle_warnings(job, self._step.layout)]
        self.warnings += [*megatron_warnings(job.spec, self._step), *dispatcher_warnings(job, self._step.routing)]
        if job.spec.zero or job.spec.sequence_parallel:
            self.warnings += fallback_warnings(job.platform.nccl, ["all-gather", "reduce-scatter"])
        self.estimate = Outcome(form.step_time_s * job.spec.steps, bytes=form.bytes, breakdown_s=form.breakdown_s)
        self.likeness = training_likeness(job.spec, job.scenario.cluster.hardware.gpu, len(job.gpus))
        if job.spec.compute_variation and not job.scenario.simulation.simulates:
            self.warnings.append("the analytic engine ignores `compute_variation`. Use `flow` or `chunk`.")

    def demand(self, cuts: Cuts) -> Demand:
        """Describe a step's traffic to the model of contention."""
        return TrainingDemand(cuts, self._cost, self._step, self.job.spec)

    def workload(self, context: RunContext) -> Workload:
        """Prepare the job to run on one network."""
        return TrainingWorkload(self.job, context, self._step)

    def figures(self, outcome: Outcome) -> Figures:
        """Return the step's time, throughput, memory and breakdown."""
        step_s, breakdown_s = outcome.time_s / (outcome.repeats * self.job.spec.steps), outcome.breakdown_s
        percentiles_s = np.percentile(outcome.step_times_s or [step_s], list(_PERCENTILES.values()))
        return {
            **self._step.figures(step_s),
            "step_time_percentiles_s": dict(zip(_PERCENTILES, percentiles_s, strict=True)),
            "bottleneck": max(breakdown_s, key=lambda part: breakdown_s[part]),
            "bubble_fraction": breakdown_s["bubble"] / step_s if step_s else 0.0,
            "analytic_bubble_fraction": self._step.schedule.bubble_fraction,
            "breakdown_s": breakdown_s,
            "analytic_breakdown_s": self._closed_form.breakdown_s,
            "bytes": outcome.bytes,
        }

    def tp_groups(self) -> Ints:
        """Return the ranks of each tensor-parallel group as a row."""
        return self._step.layout.groups("tp")
