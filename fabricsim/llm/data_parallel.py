"""Gradient reduction and parameter gathering under ZeRO 0 to 3."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from fabricsim.llm.kernels import VALUE_BYTES, Kernels
from fabricsim.llm.layout import Layout
from fabricsim.llm.operators import Batch
from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.work import Block, Chunk, Exchange, PassKind
from fabricsim.scenario.jobs.training import TrainingJob

MIN_BUCKET_PARAMETERS = 40_000_000
BUCKET_PARAMETERS_PER_GPU = 1_000_000


class Bucket(NamedTuple):
    """A run of a chunk's blocks, `first_block:end_block`, whose gradients and parameters travel together."""

    first_block: int
    end_block: int
    reduce: tuple[Exchange, ...]  # one after another
    gather: tuple[Exchange, ...]


@dataclass(frozen=True)
class DataParallel:
    """The plan of a step's gradient reductions and parameter gathers: their buckets, and when they run."""

    buckets: tuple[tuple[Bucket, ...], ...]  # by chunk, in forward order
    overlap_reduce: bool  # a bucket is reduced once its gradients are ready, rather than after the last pass
    overlap_gather: bool  # updated parameters are gathered behind the next step's first forward pass
    reduce_every_pass: bool
    gather_every_pass: bool
    prefetch: int  # with `gather_every_pass`, how many buckets ahead of the compute
    tied: Exchange | None  # between the first and last stage, once each has reduced its gradients


def reduces_every_pass(job: TrainingJob) -> bool:
    """Return whether gradients are reduced after every micro-batch. Under a pipeline, ZeRO-2 accumulates them."""
    return job.zero == 3 or (job.zero == 2 and job.pp == 1)


def frees_chunk_gradients(job: TrainingJob, schedule: Schedule) -> bool:
    """Return whether ZeRO-2 can reduce and free each chunk's gradients at no extra traffic.

    It can with one round of micro-batches, where an interleaved stage finishes each chunk's gradients before it starts
    the next chunk's.
    """
    return job.zero == 2 and schedule.virtual_stages > 1 and schedule.micro_batches < 2 * schedule.stages


def interference_s(block: Block, job: TrainingJob, layout: Layout, kernels: Kernels) -> dict[PassKind, float]:
    """Return how much each pass of a block is slowed by the gathers and reductions that run behind it."""
    if not reduces_every_pass(job):
        return {}
    parts = {"dense_shard": block.dense_parameters, "expert_shard": block.expert_parameters}
    sent = sum(parameters * (1 - 1 / layout.size(group)) for group, parameters in parts.items())
    gather_s = kernels.interference_s(sent * VALUE_BYTES) if job.zero == 3 else 0.0
    reduce_s = kernels.interference_s(sent * kernels.software.gradient_bytes)
    return {
        PassKind.FORWARD: gather_s,
        PassKind.BACKWARD: gather_s + reduce_s,
        PassKind.INPUT_GRADIENT: gather_s,
        PassKind.WEIGHT_GRADIENT: reduce_s,
    }


def plan_data_parallel(job: TrainingJob, batch: Batch, schedule: Schedule, chunks: tuple[Chunk, ...]) -> DataParallel:
    """Cut each chunk into buckets, and choose their exchanges and overlap from the ZeRO level and the software."""
    software, layout = batch.kernels.software, batch.layout
    # Mirrored stages finish their two chunks in opposite orders, so they can only meet after both.
    may_overlap = not schedule.mirrored
    frees_early = reduces_every_pass(job) or frees_chunk_gradients(job, schedule)
    overlap_reduce = frees_early or (software.overlap_reduce and may_overlap)

    @functools.cache
    def exchanges(dense: int, expert: int) -> tuple[tuple[Exchange, ...], tuple[Exchange, ...]]:
        reduce, gather = [], []
        for part, parameters in (("dense", dense), ("expert", expert)):
            reduce += _reduction(layout, part, parameters * software.gradient_bytes, job.zero, schedule.mirrored)
            if job.zero:
                gather += _exchange(layout, f"{part}_shard", "all-gather", parameters * VALUE_BYTES)
        return tuple(reduce), tuple(gather)

    @functools.cache
    def buckets(blocks: Chunk, least_parameters: float) -> tuple[Bucket, ...]:
        return tuple(
            Bucket(first, end, *exchanges(*parameters_of(blocks[first:end])))
            for first, end in _bucket_bounds(blocks, least_parameters)
        )

    def least_parameters(chunk: int) -> float:
        if job.zero == 3:
            return 1
        # Megatron cuts up only the first chunk: every other has the rest of the pipeline's drain to hide behind.
        if chunk > 0 or not overlap_reduce:
            return float("inf")
        if job.bucket_size_bytes:
            return job.bucket_size_bytes / software.gradient_bytes
        return max(MIN_BUCKET_PARAMETERS, BUCKET_PARAMETERS_PER_GPU * layout.size("dense_gradient"))

    return DataParallel(
        buckets=tuple(buckets(blocks, least_parameters(chunk)) for chunk, blocks in enumerate(chunks)),
        overlap_reduce=overlap_reduce,
        overlap_gather=software.overlap_gather and may_overlap,
        reduce_every_pass=reduces_every_pass(job),
        gather_every_pass=job.zero == 3,
        prefetch=software.prefetch if job.prefetch is None else job.prefetch,
        tied=_tied_reduction(job, batch, schedule),
    )


def _tied_reduction(job: TrainingJob, batch: Batch, schedule: Schedule) -> Exchange | None:
    """Return the sum of a tied embedding's gradients between the pipeline's ends. Mirrored stages hold both ends."""
    if not batch.shape.tied_embeddings or job.pp == 1 or schedule.mirrored:
        return None
    size_bytes = batch.per_tp(batch.shape.vocab) * batch.shape.hidden * batch.kernels.software.gradient_bytes
    shards = batch.layout.size("dense_shard") if job.zero == 3 else 1
    return Exchange("dp", "ends", "all-reduce", math.ceil(size_bytes / shards))


def parameters_of(blocks: tuple[Block, ...]) -> tuple[int, int]:
    """Return the dense and the expert parameters that one GPU holds of some blocks."""
    return sum(block.dense_parameters for block in blocks), sum(block.expert_parameters for block in blocks)


def _bucket_bounds(blocks: Chunk, least_parameters: float) -> list[tuple[int, int]]:
    """Fill buckets with whole blocks from the last, in the order in which gradients appear."""
    bounds, end, filled = [], len(blocks), 0
    for index in reversed(range(len(blocks))):
        filled += blocks[index].dense_parameters + blocks[index].expert_parameters
        if filled >= least_parameters or index == 0:
            bounds.append((index, end))
            end, filled = index, 0
    return bounds[::-1]


def _reduction(layout: Layout, part: str, size_bytes: int, zero: int, mirrored: bool) -> list[Exchange]:
    if zero:
        shard_bytes = math.ceil(size_bytes / layout.size(f"{part}_shard"))
        steps = _exchange(layout, f"{part}_shard", "reduce-scatter", size_bytes)
        steps += _exchange(layout, f"{part}_replica", "all-reduce", shard_bytes)
    else:
        shard_bytes = size_bytes
        steps = _exchange(layout, f"{part}_gradient", "all-reduce", size_bytes)
    return steps + (_exchange(layout, "mirror", "all-reduce", shard_bytes) if mirrored else [])


def _exchange(layout: Layout, group: str, op: str, size_bytes: int) -> list[Exchange]:
    return [Exchange("dp", group, op, size_bytes)] if size_bytes and layout.size(group) > 1 else []
