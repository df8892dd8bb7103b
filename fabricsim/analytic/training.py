"""A training step in closed form: the slowest stage's work, the pipeline's fill and drain, and what overlap leaves."""

import functools
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from fabricsim.analytic.data_parallel import BucketTimes, gather_stall_s, reduction_tail_s, sharded_pass_s
from fabricsim.analytic.exchanges import ExchangeCost, Tally, Timer, sum_tallies
from fabricsim.llm.overlap import interleaved
from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import TRAFFIC, Block, Chunk, Exchange, PassKind


@dataclass(frozen=True)
class TrainingEstimate:
    """The closed-form time of one training step, its parts and its traffic."""

    step_time_s: float
    breakdown_s: dict[str, float]  # exposed time, mean over GPUs
    bytes: dict[str, int]  # payload sent, summed over GPUs
    forward_s: float = 0.0  # of one chunk and micro-batch, on the mean stage
    backward_s: float = 0.0
    opening_s: float = 0.0  # waiting for parameters before the passes
    closing_s: float = 0.0  # gradient traffic and the optimizer after them

    @property
    def bubble_fraction(self) -> float:
        """The share of the step that the mean GPU idles in the pipeline."""
        return self.breakdown_s["bubble"] / self.step_time_s


class _Stage(NamedTuple):
    """The times of one GPU of a pipeline stage. The first three are for one micro-batch."""

    forward_s: float
    backward_s: float
    work: Tally  # both passes, and the waiting that comes with each
    opening_s: float  # waiting for parameters before the first pass
    closing_s: float  # gradient and parameter traffic after the last
    data_parallel_bytes: float


def estimate_training(
    step: TrainingStep, cost: ExchangeCost, opening_scale: float = 1.0, closing_scale: float = 1.0
) -> TrainingEstimate:
    """Estimate one training step from the times of its exchanges.

    The scales shorten the waits before and after the passes, when no traffic of the passes is in the way.
    """
    model = _StepModel(step, cost)
    stages = [
        stage._replace(opening_s=opening_scale * stage.opening_s, closing_s=closing_scale * stage.closing_s)
        for stage in model.stages()
    ]
    opening_s, closing_s = _ends_s(step, stages)
    step_time_s = _pipeline_s(step, stages, model.transit_s) + opening_s + closing_s + model.tied_s
    work = sum_tallies((stage.work, step.micro_batches / len(stages)) for stage in stages)
    breakdown_s = {name: work.seconds.get(name, 0.0) for name in ("compute", *TRAFFIC)}
    breakdown_s["compute"] += fmean(step.optimizer_s)
    # A later stage's parameters mostly arrive while it waits for its first input, which is bubble.
    breakdown_s["dp"] += fmean(stage.closing_s for stage in stages) + (opening_s + 2 * model.tied_s) / len(stages)
    breakdown_s["bubble"] = max(0.0, step_time_s - sum(breakdown_s.values()))
    sent = {name: work.sent_bytes.get(name, 0.0) for name in TRAFFIC}
    sent["dp"] = fmean(stage.data_parallel_bytes for stage in stages) + 2 * model.tied_bytes / len(stages)
    sent["pp"] = 2 * (len(step.chunks) - 1) * step.micro_batches * step.pipeline_bytes / len(stages)
    return TrainingEstimate(
        step_time_s,
        breakdown_s,
        {name: round(sent[name] * step.layout.gpus) for name in sent},
        forward_s=fmean(stage.forward_s for stage in stages) / step.schedule.virtual_stages,
        backward_s=fmean(stage.backward_s for stage in stages) / step.schedule.virtual_stages,
        opening_s=opening_s,
        closing_s=closing_s + model.tied_s,
    )


def backward_kinds(schedule: Schedule) -> tuple[PassKind, ...]:
    """Return the kinds of pass that make up most of a schedule's backward passes."""
    halves = schedule.splits_backward and not schedule.pairs_passes
    return (PassKind.INPUT_GRADIENT, PassKind.WEIGHT_GRADIENT) if halves else (PassKind.BACKWARD,)


def _pipeline_s(step: TrainingStep, stages: list[_Stage], send_s: float) -> float:
    """Return the slowest stage's time for every micro-batch, and its idling while the others fill and drain."""
    others = sorted(stages, key=lambda stage: stage.work.total_s)
    busy_s = step.micro_batches * others.pop().work.total_s
    if not others:
        return busy_s
    forward_s, backward_s = fmean(stage.forward_s for stage in others), fmean(stage.backward_s for stage in others)
    weight_s = backward_s * _weight_share(step)
    # While the pipeline fills and drains, nothing hides a message.
    transit_s = send_s * step.schedule.virtual_stages
    return busy_s + step.schedule.idle_s(forward_s + transit_s, backward_s + transit_s, weight_s)


def _weight_share(step: TrainingStep) -> float:
    """Return the share of a backward pass that the schedule can put off."""
    if not step.schedule.splits_backward:
        return 0.0
    blocks = Counter(block for chunk in step.chunks for block in chunk)
    weight_s, input_s = (
        sum(count * phase.compute_s for block, count in blocks.items() for phase in block.phases[kind])
        for kind in (PassKind.WEIGHT_GRADIENT, PassKind.INPUT_GRADIENT)
    )
    return weight_s / (weight_s + input_s or 1.0)


def _ends_s(step: TrainingStep, stages: list[_Stage]) -> tuple[float, float]:
    """Return what the step takes before its passes, and after them.

    Stage s starts s passes late and, unless its drain is filled, ends s passes early, which hides as much.
    """
    opening_s = closing_s = late_s = early_s = 0.0
    for stage, optimizer_s in zip(stages, step.optimizer_s, strict=True):
        opening_s = max(opening_s, stage.opening_s - late_s)
        closing_s = max(closing_s, stage.closing_s + optimizer_s - early_s)
        late_s += stage.forward_s / step.schedule.virtual_stages
        early_s += 0.0 if step.schedule.splits_backward else stage.backward_s / step.schedule.virtual_stages
    return opening_s, closing_s


class _StepModel:
    """Works out the times of each pipeline stage in one step."""

    def __init__(self, step: TrainingStep, cost: ExchangeCost) -> None:
        self._step = step
        self._timer = Timer(cost, step.layout)
        self._passes = functools.cache(self._block_passes)
        self._bucket = functools.cache(self._time_bucket)
        self._sent_bytes = functools.cache(self._timer.sent_bytes)
        self._pair = functools.cache(self._paired_passes)
        self.send_s = self.transit_s = 0.0
        if step.layout.pp > 1:
            self.send_s, self.transit_s = cost.pipeline_sends_s(step.layout.groups("pp"), step.pipeline_bytes)
        tied = step.data_parallel.tied
        self.tied_s: float = self._timer.exchange_s(tied) if tied else 0.0
        self.tied_bytes: float = self._timer.sent_bytes(tied) if tied else 0.0

    def stages(self) -> list[_Stage]:
        """Return the times of every stage. Stages with the same blocks are worked out once."""
        step = self._step
        held = [step.schedule.chunks_of(stage) for stage in range(step.layout.pp)]
        keys = [tuple(step.chunks[chunk] for chunk in chunks) for chunks in held]
        chunks_by_key = dict(zip(keys, held, strict=True))
        distinct = {key: self._stage(chunks) for key, chunks in chunks_by_key.items()}
        return [distinct[key] for key in keys]

    def _block_passes(self, block: Block) -> tuple[Tally, Tally]:
        backward = sum((block.phases[kind] for kind in backward_kinds(self._step.schedule)), ())
        return self._timer.tally(block.phases[PassKind.FORWARD]), self._timer.tally(backward)

    def _paired_passes(self, blocks: Chunk) -> Tally:
        forward = [phase for block in blocks for phase in block.phases[PassKind.FORWARD]]
        backward = [phase for block in reversed(blocks) for phase in block.phases[PassKind.BACKWARD]]
        return self._timer.tally(interleaved(forward, backward))

    def _stage(self, chunks: tuple[int, ...]) -> _Stage:
        step = self._step
        share = step.schedule.virtual_stages / len(chunks)  # of the micro-batches that each chunk sees here
        blocks = Counter(block for chunk in chunks for block in step.chunks[chunk])
        forward, backward = (
            sum_tallies((self._passes(block)[side], share * count) for block, count in blocks.items())
            for side in (0, 1)
        )
        work = sum_tallies([(forward, 1), (backward, 1)])
        if step.schedule.pairs_passes:
            paired = step.schedule.paired_share
            pairs = [(self._pair(step.chunks[chunk]), share * paired) for chunk in chunks]
            work = sum_tallies([(work, 1 - paired), *pairs])
        buckets = [self._bucket_times(chunk) for chunk in chunks]
        forward_stall_s, backward_stall_s = self._stalls_s(buckets)
        forward_sends = sum(chunk < len(step.chunks) - 1 for chunk in chunks)
        backward_sends = sum(chunk > 0 for chunk in chunks)
        sends = share * (forward_sends + backward_sends)
        sending_s = max(0.0, sends * self.send_s - (work.total_s if step.overlap_pipeline else 0.0))
        waiting = {"pp": sending_s, "dp": share * (forward_stall_s + backward_stall_s)}
        return _Stage(
            forward.total_s + forward_stall_s,
            backward.total_s + backward_stall_s,
            sum_tallies([(work, 1), (Tally(waiting, {}, sum(waiting.values()), 0.0), 1)]),
            self._opening_s(buckets),
            self._closing_s(buckets),
            self._data_parallel_bytes(chunks),
        )

    def _bucket_times(self, chunk: int) -> list[BucketTimes]:
        blocks = self._step.chunks[chunk]
        return [
            self._bucket(blocks[bucket.first_block : bucket.end_block], bucket.reduce, bucket.gather)
            for bucket in self._step.data_parallel.buckets[chunk]
        ]

    def _time_bucket(self, blocks: Chunk, reduce: tuple[Exchange, ...], gather: tuple[Exchange, ...]) -> BucketTimes:
        passes = [self._passes(block) for block in blocks]
        compute_s = [sum(both[side].total_s for both in passes) for side in (0, 1)]
        traffic_s = [sum(map(self._timer.exchange_s, exchanges)) for exchanges in (reduce, gather)]
        return BucketTimes(*compute_s, *traffic_s)

    def _stalls_s(self, buckets: list[list[BucketTimes]]) -> tuple[float, float]:
        """Return how long every micro-batch's forward and backward passes wait for parameters."""
        plan = self._step.data_parallel
        if not plan.gather_every_pass:
            return 0.0, 0.0
        forward_s = sum(sharded_pass_s(chunk, plan.prefetch, backward=False)[0] for chunk in buckets)
        # The next pass's first gather queues behind this one's last reduction.
        return forward_s, sum(sum(sharded_pass_s(chunk, plan.prefetch, backward=True)) for chunk in buckets)

    def _in_rounds(self, buckets: list[list[BucketTimes]]) -> list[BucketTimes]:
        """Return a stage's buckets in forward order, with the rest of a round of micro-batches between chunks."""
        rest = min(self._step.micro_batches, self._step.layout.pp) - 1
        spaced = list(buckets[0])
        for before, chunk in pairwise(buckets):
            forward_s, backward_s = sum(bucket.forward_s for bucket in before), sum(b.backward_s for b in before)
            spaced += [BucketTimes(rest * forward_s, rest * backward_s, 0.0, 0.0), *chunk]
        return spaced

    def _opening_s(self, buckets: list[list[BucketTimes]]) -> float:
        plan = self._step.data_parallel
        return gather_stall_s(self._in_rounds(buckets)) if plan.overlap_gather and not plan.gather_every_pass else 0.0

    def _closing_s(self, buckets: list[list[BucketTimes]]) -> float:
        plan, spaced = self._step.data_parallel, self._in_rounds(buckets)
        if plan.gather_every_pass:
            return 0.0
        reduce_s = sum(bucket.reduce_s for bucket in spaced)
        if plan.overlap_reduce:
            backlog_s = max(0.0, reduce_s - sum(bucket.forward_s + bucket.backward_s for bucket in spaced))
            earlier_reductions = self._step.micro_batches - 1 if plan.reduce_every_pass else 0
            reduce_s = reduction_tail_s(spaced) + backlog_s * earlier_reductions
        return reduce_s + (0.0 if plan.overlap_gather else sum(bucket.gather_s for bucket in spaced))

    def _data_parallel_bytes(self, chunks: tuple[int, ...]) -> float:
        plan, micro_batches = self._step.data_parallel, self._step.micro_batches
        reductions = micro_batches if plan.reduce_every_pass else 1
        gathers = 2 * micro_batches if plan.gather_every_pass else 1
        return sum(
            times * self._sent_bytes(exchange)
            for chunk in chunks
            for bucket in plan.buckets[chunk]
            for times, exchanges in ((reductions, bucket.reduce), (gathers, bucket.gather))
            for exchange in exchanges
        )
