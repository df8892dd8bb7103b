"""A `serving` job on a network: which of its exchanges are simulated, and how often."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fabricsim.jobs.serving.arrivals import Arrivals
from fabricsim.jobs.serving.batcher import Request
from fabricsim.jobs.serving.exchanges import ALL_GROUPS, StageExchanges
from fabricsim.jobs.serving.fabric_stages import FabricStage, SampledStage, WatchedStage
from fabricsim.jobs.serving.handover import FabricHandover
from fabricsim.jobs.serving.records import Records, records_of
from fabricsim.jobs.serving.rehearsal import Rehearsal, every_stage, sent_bytes
from fabricsim.jobs.serving.service import Service, Stages
from fabricsim.jobs.serving.stage import Stage
from fabricsim.llm.serving import Deployment, Replicas
from fabricsim.ranks.base import Cost, Outcome, Process, RunContext, Surroundings, Workload, total_cost
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.jobs.serving import ServingJob
from fabricsim.text.quantities import duration
from fabricsim.topology.links import Tier

# Exchanges are sampled once simulating all the disturbed ones would take more than so many flows: a few seconds.
_FLOW_BUDGET = 8e6
_FLOWS_PER_OPERATION = 40  # that take as long to simulate


@dataclass(frozen=True)
class Served(Outcome):
    """What a serving job took, with what became of each request."""

    records: Records = field(kw_only=True)


class ServingWorkload(Workload):
    """Serves a job's requests on a network. Until it takes shortcuts, it simulates every exchange."""

    def __init__(
        self,
        job: PlacedJob[ServingJob],
        context: RunContext,
        deployment: Deployment,
        arrivals: Arrivals,
        rehearsal: Rehearsal,
    ) -> None:
        super().__init__(job, context)
        self._deployment, self._arrivals, self._rehearsal = deployment, arrivals, rehearsal
        self._exchanges = [
            [
                [StageExchanges(self, s.timer, replica, s.exchange_runs()) for s in stages]
                for replica, stages in enumerate(pool)
            ]
            for pool in rehearsal.stages
        ]
        handed_over = arrivals.prompt_len[arrivals.output_len > 1]
        self._handover = FabricHandover(self, deployment, handed_over) if deployment.disaggregated else None
        self._changes_s = context.network.link_resources.outages.change_times_s()
        self._live_groups = dict.fromkeys(deployment.pools, ALL_GROUPS)
        self._is_always_disturbed = True
        self._period_s: float | None = None  # of the samples, if exchanges are sampled
        self._random = job.random()
        self._service: Service | None = None
        self._requests: list[Request] = []

    def run_once(self) -> Process:
        """Serve all the requests."""
        self._service = Service(self.env, self._deployment, self._stages, self._handover, self._random)
        yield from self._service.serve(self._arrivals)
        self._requests += self._service.requests

    def cost(self) -> Cost:
        """Estimate the work of serving the requests once."""
        steps = sum(stage.calls for stage in every_stage(self._rehearsal.stages))
        exchanges = self._all_live_cost().times(self._disturbed_share)
        if self._period_s:
            samples = self._sample_cost().times(self._rehearsal.time_s / self._period_s)
            exchanges = samples._replace(chunk_hops=self._all_live_cost().chunk_hops)
        handovers = self._handover.cost() if self._handover else Cost()
        return total_cost([Cost(operations=steps + len(self._arrivals.prompt_len)), exchanges, handovers])

    def take_shortcuts(self, surroundings: Surroundings) -> list[str]:
        """Keep live only the exchanges that something may slow, and sample those if they are too many."""
        if self._nvlink_is_undisturbed(surroundings):
            self._live_groups = {pool: self._crossing_groups(pool) for pool in self._deployment.pools}
        is_random = self.job.scenario.fabric.is_random
        self._is_always_disturbed = surroundings.has_neighbours or is_random or self._replicas_may_meet()
        budget = _FLOW_BUDGET * max(self._rehearsal.time_s / self.context.expected_s, 1e-3)
        is_too_many = _flows_like(self._all_live_cost()) * self._disturbed_share > budget
        self._period_s = self._rehearsal.time_s * _flows_like(self._sample_cost()) / budget if is_too_many else None

        taken = []
        if any(groups != ALL_GROUPS for _, groups in self._live_stages(with_idle=True)):
            taken.append("exchanges within NVLink domains took their closed-form times")
        if self._period_s:
            taken.append(
                f"exchanges on the fabric were simulated every {duration(self._period_s)}, and the bytes of the rest "
                "crossed it at an even pace"
            )
        elif self._live_stages() and not self._is_always_disturbed:
            taken.append("exchanges that nothing else disturbs were timed once, and that time reused")
        return taken

    def shares_processes(self) -> bool:
        """Return whether GPUs in lock step share a process."""
        return any(pool.stage_layout.gpus > 1 for pool in self._deployment.pools)

    def waiting(self) -> list[str]:
        """Describe what is left to do, when the run is stuck."""
        return [f"{self._service.unfinished:,} requests wait for an exchange or a KV cache"] if self._service else []

    def outcome(self, time_s: float, repeats: int) -> Served:
        """Return what the job took, and credit the links with the exchanges that were not simulated."""
        stages = every_stage(self._stages)
        for stage in stages:
            assert isinstance(stage, FabricStage)
            stage.exchanges.credit(stage.exchange_volumes())
        sent = sent_bytes(self._deployment, stages, self._handover.tokens if self._handover else 0)
        each = {traffic: size_bytes // repeats for traffic, size_bytes in sent.items()}
        return Served(time_s, repeats, bytes=each, records=records_of(self._requests))

    @cached_property
    def _stages(self) -> list[Stages]:
        return [[[self._stage(each) for each in replica] for replica in pool] for pool in self._exchanges]

    def _stage(self, exchanges: StageExchanges) -> Stage:
        groups = self._live_groups[exchanges.timer.replicas]
        if not any(exchange.group in groups for exchange in exchanges.expected):
            return FabricStage(self.context, exchanges)
        if self._period_s:
            return SampledStage(self.context, exchanges, groups, self._changes_s, self._period_s)
        if self._is_always_disturbed:
            return WatchedStage(self.context, exchanges, groups, self._changes_s, lambda: None)
        if self._handover is None:
            return WatchedStage(self.context, exchanges, groups, self._changes_s, lambda: 0)
        stage = WatchedStage(self.context, exchanges, groups, self._changes_s, self._handover.disturbances)
        self._handover.on_start.append(stage.alarm.ring)
        return stage

    def _live_stages(self, with_idle: bool = False) -> list[tuple[StageExchanges, frozenset[str]]]:
        """Return the stages that have live exchanges, or any exchanges, each with its live kinds of group."""
        stages = [each for pool in self._exchanges for replica in pool for each in replica]
        pairs = [(each, self._live_groups[each.timer.replicas]) for each in stages]
        return [(each, groups) for each, groups in pairs if any(with_idle or e.group in groups for e in each.expected)]

    def _nvlink_is_undisturbed(self, surroundings: Surroundings) -> bool:
        """Return whether the job's GPUs have NVLink, which no other job uses and no fault touches."""
        resources = self.context.network.link_resources
        outages, tier = resources.outages, resources.links.tier
        is_faulty = outages.timed_links() | (outages.lasting_factors() < 1) | resources.routes.dead_links
        is_shared = np.isin(self.job.gpus, surroundings.busy_gpus).any()
        return self.job.platform.has_nvlink and not is_shared and not is_faulty[tier == Tier.NVLINK].any()

    def _crossing_groups(self, pool: Replicas) -> frozenset[str]:
        """Return the kinds of group of which any leaves its NVLink domain."""
        domains = self.job.domain_of_rank[pool.ranks]
        rows = {name: domains[:, :, pool.stage_layout.groups(name)] for name in ALL_GROUPS - {"pp"}}
        rows["pp"] = domains.swapaxes(1, 2)
        return frozenset(name for name, domain in rows.items() if np.ptp(domain, axis=-1).any())

    def _replicas_may_meet(self) -> bool:
        """Return whether the live exchanges of two stages cross the same link."""
        users = np.zeros(len(self.context.network.link_resources.bytes_per_s), np.int64)
        for exchanges, groups in self._live_stages():
            used = [sample.operation.transfer.routed.shares.resource for sample in exchanges.samples(groups)]
            users[np.unique(np.concatenate(used))] += 1
        return bool((users > 1).any())

    @property
    def _disturbed_share(self) -> float:
        """The share of the time in which live exchanges have to be simulated."""
        if self._is_always_disturbed:
            return 1.0
        return min(1.0, float(self._rehearsal.records.parts_s()["transfer"].sum()) / self._rehearsal.time_s)

    def _all_live_cost(self) -> Cost:
        return total_cost([Cost(), *(exchanges.cost(groups) for exchanges, groups in self._live_stages())])

    def _sample_cost(self) -> Cost:
        """Return the work of one period: each family's sample, and its even load."""
        samples = [sample for exchanges, groups in self._live_stages() for sample in exchanges.samples(groups)]
        return Cost(4 * len(samples), 2 * sum(len(sample.operation.streams) for sample in samples))


def _flows_like(cost: Cost) -> float:
    return cost.flows + _FLOWS_PER_OPERATION * cost.operations
