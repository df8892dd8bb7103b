"""A training job that loses GPUs during a run: its spares, its closed form, and its part of the summary."""

import functools
import math
from collections import Counter
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.transfers import Demand, NotModelledError
from fabricsim.arrays import Ints
from fabricsim.jobs.base import Figures, loses_gpus
from fabricsim.jobs.placing import place_jobs
from fabricsim.jobs.training.model import TrainingModel
from fabricsim.ranks.base import Outcome, RunContext, Workload
from fabricsim.ranks.gpu_faults import GpuFaults
from fabricsim.ranks.placed import PlacedJob
from fabricsim.recovery.damaged_steps import estimate_damaged, resharding_figures
from fabricsim.recovery.degraded_layout import DegradedLayout
from fabricsim.recovery.gpu_assigner import GpuAssigner
from fabricsim.recovery.policies import Policy, ReplicaLoad
from fabricsim.recovery.workload import Dead, History, RecoveringWorkload, cannot_go_on, dead_at
from fabricsim.scenario.jobs.training import TrainingJob


def idle_gpus(job: PlacedJob[Any]) -> tuple[Ints, Ints]:
    """Return the idle GPUs that a job may take: those in its NVLink domains, and those in unused ones.

    A domain's idle GPUs belong to the first training job in it, and unused domains are dealt to those that lose GPUs.
    """
    hardware = job.scenario.cluster.hardware
    claiming = [other for other in place_jobs(job.scenario) if other.spec.traits.claims_gpus]
    idle = np.setdiff1d(np.arange(hardware.gpus), np.concatenate([other.gpus for other in claiming]))
    domain = idle // hardware.nvlink_domain
    owner, is_unused = np.full(len(idle), -1), np.ones(len(idle), bool)
    for other in reversed(claiming):
        is_beside = np.isin(domain, other.gpus // hardware.nvlink_domain)
        is_unused &= ~is_beside
        if other.spec.traits.recovering_model is not None:
            owner[is_beside] = other.index
    needy = [other.index for other in claiming if other.index == job.index or loses_gpus(other)]
    turn = np.unique(domain[is_unused], return_inverse=True)[1] % len(needy)
    return idle[owner == job.index], idle[is_unused][turn == needy.index(job.index)]


def load_figures(policy: Policy, lost: int, load: ReplicaLoad, count: int = 0) -> Figures:
    """Return the degrees, batch and power of one kind of replica. `count` replicas train, by default all."""
    step = policy.step(count or policy.replicas.count, lost, load)
    return {
        "tp": step.layout.tp,
        "ep": step.layout.ep,
        "micro_batches": load.micro_batches,
        "batch_share": policy.batch_share(lost, load),
        "power": load.power,
        "fits": step.memory.fits,
    }


def damage_warnings(policy: Policy, replica_groups: list[Figures]) -> list[str]:
    """Return warnings of replicas that cannot shrink, no longer fit in memory or cannot keep their batch."""
    warnings, whole = [], policy.whole
    if policy.shrinks and policy.replicas.group_size == 1:
        warnings.append(f"this layout has no TP or EP degree that can shrink, so {policy.name} drops replicas.")
    for replica_group in replica_groups:
        where = f"at {policy.replicas.shrinks} {replica_group[policy.replicas.shrinks]}"
        if whole.memory.fits and not replica_group["fits"]:
            warnings.append(f"{where}, a replica no longer fits in memory. It is simulated as if it did.")
        if policy.boosts and replica_group["micro_batches"] < whole.micro_batches:
            warnings.append(
                f"{where}, {policy.job.spec.ntp.power_cap:g} times the rated power is not enough to keep the batch, so "
                f"it has {replica_group['micro_batches']} of {whole.micro_batches} micro-batches."
            )
    return warnings


class RecoveringTraining(TrainingModel):
    """A training job that loses GPUs. Its closed form allows for those that are dead throughout."""

    def __init__(self, job: PlacedJob[TrainingJob]) -> None:
        super().__init__(job)
        self._policy = policy = Policy(job, self._step, job.spec.on_failure)
        hardware, (beside, elsewhere) = job.scenario.cluster.hardware, idle_gpus(job)
        assigner = GpuAssigner(policy.gpus, elsewhere, beside, hardware.nvlink_domain, hardware.gpus_per_node)
        self._assign = functools.cache(assigner.assign)
        self._degraded_layout = functools.cache(self._lay_out)
        deaths = [death for death in GpuFaults(job.scenario).deaths() if not death.at_s and death.end_s == math.inf]
        dead = dead_at(deaths, 0.0)
        if (degraded := self._degraded_layout(dead)) is None:
            raise cannot_go_on(job, deaths)
        self._closed_form = form = estimate_damaged(policy, self._assign(dead))
        details = {"history": History(dead, degraded.tokens * job.spec.steps * (job.repeats or 1))}
        self.estimate = Outcome(form.step_time_s * job.spec.steps, 1, details, form.bytes, form.breakdown_s)

    def demand(self, cuts: Cuts) -> Demand:
        """Refuse, since the job's layout changes when GPUs die."""
        raise NotModelledError("GPUs die, and the model does not follow the change of layout")

    def workload(self, context: RunContext) -> Workload:
        """Prepare the job to run, and restart, on one network."""
        return RecoveringWorkload(self.job, context, self._degraded_layout)

    def figures(self, outcome: Outcome) -> Figures:
        """Return a training job's figures, with those of its recovery.

        The step time is that of the steps that count. Throughput and MFU are over all the time and all the GPUs.
        """
        history, policy = cast(History, outcome.details["history"]), self._policy
        degraded = cast(DegradedLayout, self._degraded_layout(history.dead))
        trained_s = sum(outcome.step_times_s) or outcome.time_s
        replicas_by_loss = Counter(self._assign(history.dead).lost.tolist())
        loads = policy.loads(list(replicas_by_loss))
        count = sum(replicas_by_loss[lost] for lost in loads)
        replica_groups = [
            {"replicas": replicas_by_loss[lost], **load_figures(policy, lost, loads[lost], count)} for lost in loads
        ]
        self.warnings += damage_warnings(policy, replica_groups)
        memory = max(
            (replica_group.step.memory for replica_group in degraded.replica_groups), key=lambda one: one.total_bytes
        )
        return {
            **super().figures(replace(outcome, time_s=trained_s)),
            **memory.figures(),
            "tokens_per_s": history.tokens / outcome.time_s,
            "mfu": self._step.mfu(outcome.time_s) * history.tokens / self._step.tokens,
            "recovery": {
                "policy": policy.name,
                "restarts": history.restarts,
                "lost_s": outcome.time_s - trained_s if history.restarts else 0.0,
                "working_gpus": len(degraded.gpus),
                "spare_gpus_used": len(np.setdiff1d(degraded.gpus, self.job.gpus)),
                "dropped_replicas": policy.replicas.count - count,
                "batch_share": degraded.tokens / self._step.tokens,
                "replicas": replica_groups,
                "resharding": resharding_figures(policy, self._assign(history.dead), history.context),
            },
        }

    def _lay_out(self, dead: Dead) -> DegradedLayout | None:
        return self._policy.degraded_layout(self._assign(dead))
