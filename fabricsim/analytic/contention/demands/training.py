"""A training job's demand: the exchanges in its layers, its pipeline's sends, and its gradients and parameters."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.demands.layers import (
    LayoutTransfers,
    compute_in_s,
    delays_of,
    exchanges_in,
    runs_by_stage,
)
from fabricsim.analytic.contention.operations import send_transfers
from fabricsim.analytic.contention.transfers import Demand, Drain, Size, Timetable, Transfer, Window, cut_times_s
from fabricsim.analytic.exchanges import SENDS, ExchangeCost
from fabricsim.analytic.training import TrainingEstimate, backward_kinds, estimate_training
from fabricsim.arrays import Floats
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import PassKind
from fabricsim.scenario.jobs.training import TrainingJob


class TrainingDemand(Demand):
    """A training job, whose cycle is a step."""

    def __init__(self, cuts: Cuts, cost: ExchangeCost, step: TrainingStep, spec: TrainingJob) -> None:
        self._step, self._cost, self._varies = step, cost, spec.compute_variation > 0
        self._kinds = (PassKind.FORWARD, *backward_kinds(step.schedule))
        stages, plan = step.layout.pp, step.data_parallel
        in_layers, gathers, reductions = (runs_by_stage(stages) for _ in range(3))
        exchanges_of = functools.cache(exchanges_in)
        for stage in range(stages):
            passes = self._passes(stage)
            for chunk in step.schedule.chunks_of(stage):
                for exchange, count in exchanges_of(step.chunks[chunk], self._kinds).items():
                    in_layers[exchange][stage] += count * passes
                for bucket in plan.buckets[chunk]:
                    for exchange in bucket.gather:
                        gathers[exchange][stage] += 2 * passes if plan.gather_every_pass else 1
                    for exchange in bucket.reduce:
                        reductions[exchange][stage] += passes if plan.reduce_every_pass else 1
        if plan.tied:
            reductions[plan.tied][0] += 1
        maker = LayoutTransfers(cuts, cost, step.layout)
        in_passes = [*maker.transfers(in_layers, "layers"), *self._pipeline_sends(cuts)]
        self._in_passes = [replace(transfer, follows_compute=True) for transfer in in_passes]
        self._gathers, self._reductions = (
            [replace(transfer, is_hidden=in_every_pass) for transfer in maker.transfers(runs, "dp")]
            for runs, in_every_pass in ((gathers, plan.gather_every_pass), (reductions, plan.reduce_every_pass))
        )
        super().__init__([*self._in_passes, *self._gathers, *self._reductions], cycles=spec.steps)

    def timetable(self, drains: Sequence[Drain]) -> Timetable:
        """Time a step with these delays, and place the passes, gathers and reductions of each stage in it."""
        drain_of = dict(zip(self.transfers, drains, strict=True))
        closing = self._reductions + ([] if self._step.data_parallel.overlap_gather else self._gathers)
        scales = _exposed_scale(self._gathers, drain_of), _exposed_scale(closing, drain_of)
        estimate = estimate_training(self._step, self._cost.delayed(delays_of(self.transfers, drains)), *scales)
        gather_s, reduce_s = (
            sum((transfer.busy_s(drain_of[transfer]) for transfer in part), np.zeros(self._step.layout.pp))
            for part in (self._gathers, self._reductions)
        )
        passes, gathers, reductions = self._windows(estimate, gather_s, reduce_s)
        windows = (
            [passes] * len(self._in_passes) + [gathers] * len(self._gathers) + [reductions] * len(self._reductions)
        )
        return Timetable(estimate.step_time_s, windows, {"breakdown_s": estimate.breakdown_s})

    def stalled(self, table: Timetable, stall_s: float) -> Timetable:
        """Return a timetable with this much more exposed data-parallel traffic."""
        breakdown_s = table.parts["breakdown_s"]
        parts = {"breakdown_s": breakdown_s | {"dp": breakdown_s["dp"] + stall_s}}
        return super().stalled(table, stall_s)._replace(parts=parts)

    def bound_s(self, cuts: Cuts) -> float:
        """Return the longest of three chains: the busiest cut, the compute, and the gradients after their compute."""
        step, reductions_s = self._step, cut_times_s(cuts, self._reductions)
        whole_step_s = float(np.max(reductions_s + cut_times_s(cuts, [*self._in_passes, *self._gathers])))
        if self._varies:  # any step may compute faster than planned
            return whole_step_s
        compute_s = functools.cache(compute_in_s)
        forward_s = [compute_s(blocks, (PassKind.FORWARD,)) for blocks in step.chunks]
        # A schedule may run some backward passes whole and some in halves.
        ways = [self._kinds, (PassKind.FORWARD, PassKind.INPUT_GRADIENT, PassKind.WEIGHT_GRADIENT)]
        ways = ways if step.schedule.splits_backward else ways[:1]
        chunk_s = [min(compute_s(blocks, kinds) for kinds in ways) for blocks in step.chunks]
        chains_s, first_gradient_s = [whole_step_s], np.inf
        for stage, optimizer_s in enumerate(step.optimizer_s):
            chunks, passes = step.schedule.chunks_of(stage), self._passes(stage)
            filled_s = sum(forward_s[: min(chunks)])
            chains_s.append(filled_s + passes * sum(chunk_s[chunk] for chunk in chunks) + optimizer_s)
            first_gradient_s = min(first_gradient_s, *((np.floor(passes) - 1) * chunk_s[chunk] for chunk in chunks))
        if not step.data_parallel.reduce_every_pass:
            chains_s.append(first_gradient_s + reductions_s.max())
        return float(max(chains_s))

    def _passes(self, stage: int) -> float:
        """Return the micro-batches that each chunk sees on a stage."""
        schedule = self._step.schedule
        return schedule.micro_batches * schedule.virtual_stages / len(schedule.chunks_of(stage))

    def _pipeline_sends(self, cuts: Cuts) -> list[Transfer]:
        """Return one transfer for the sends to the next stage, and one for those to the stage before."""
        step, stages = self._step, self._step.layout.pp
        if stages == 1:
            return []
        pipelines, schedule = step.layout.groups("pp"), step.schedule
        alone_s = self._cost.send_s(pipelines[:, :-1].ravel(), pipelines[:, 1:].ravel(), step.pipeline_bytes)
        # Each message forward has a reply. The first and the last micro-batch stand for the two halves of them.
        messages = np.zeros((stages, stages))
        for micro_batch in (0, step.micro_batches - 1):
            route = [schedule.stage_of(chunk, micro_batch) for chunk in range(len(step.chunks))]
            np.add.at(messages, (route[:-1], route[1:]), step.micro_batches / 2)
        messages += messages.T
        gpus, stage, transfers = self._cost.gpus[pipelines], np.arange(stages), []
        for direction in (1, -1)[: stages - 1]:
            runs = messages[stage, (stage + direction) % stages]
            src, dst = (gpus[:, each[runs > 0] % stages].ravel() for each in (stage, stage + direction))
            ends = src, dst, np.full(len(src), step.pipeline_bytes), np.tile(stage[runs > 0], len(gpus))
            sends = send_transfers(cuts, self._cost.platform, ends, Size(SENDS, 1.0, alone_s, 0.0, runs))
            transfers += [replace(transfer, queue=f"sends {direction}") for transfer in sends]
        return transfers

    def _windows(self, estimate: TrainingEstimate, gather_s: Floats, reduce_s: Floats) -> tuple[Window, Window, Window]:
        """Return the windows of the passes, the gathers and the reductions.

        Stage s starts s forward passes late and ends s backward passes early. Only the first stage cuts its parameters
        into buckets, which gains it the one pass that the second stage gains by its place.
        """
        step, plan, stage = self._step, self._step.data_parallel, np.arange(self._step.layout.pp)
        drain_s = 0.0 if step.schedule.splits_backward else estimate.backward_s
        start_s = estimate.opening_s + stage * estimate.forward_s
        end_s = estimate.step_time_s - estimate.closing_s - stage * drain_s
        passes, spare_passes = Window(start_s, end_s - start_s), np.maximum(stage - 1, 0)

        lead_passes = (step.schedule.virtual_stages - 1) * min(step.micro_batches, step.layout.pp) + (stage == 0)
        lead_s = lead_passes * estimate.backward_s if plan.overlap_reduce else np.zeros(len(stage))
        reductions = Window(end_s - lead_s, np.maximum(lead_s, reduce_s), spare_passes * drain_s)
        gathers = Window(0.0, gather_s, spare_passes * estimate.forward_s)
        if not plan.overlap_gather:
            gathers = Window(reductions.start_s + reductions.length_s, gather_s, reductions.slack_s)
        if plan.reduce_every_pass:
            reductions = Window(start_s, estimate.step_time_s - start_s)
        return passes, passes if plan.gather_every_pass else gathers, reductions


def _exposed_scale(transfers: Sequence[Transfer], drain_of: Mapping[Transfer, Drain]) -> float:
    """Return the time of these transfers while the passes wait for them, over their time beside the passes."""
    beside_s = sum(transfer.busy_s(drain_of[transfer]).sum() for transfer in transfers)
    exposed_s = sum(transfer.busy_s(drain_of[transfer].exposed or drain_of[transfer]).sum() for transfer in transfers)
    return float(exposed_s / beside_s) if beside_s else 1.0
