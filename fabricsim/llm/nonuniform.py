"""The step of a replica that runs at a lower TP or EP degree, and the resharding that lets it join the others.

Gradients are reduced in the layout of the narrowest replica. In every wider one, the extra GPUs of a group hand their
gradients to the rest beforehand, and get the result back: the gradients, or the new parameters under ZeRO.
"""

from dataclasses import replace

from fabricsim.llm.blocks import join, slowed
from fabricsim.llm.data_parallel import Bucket, parameters_of
from fabricsim.llm.kernels import VALUE_BYTES
from fabricsim.llm.layout import DIMENSIONS
from fabricsim.llm.replicas import Degree, Replicas
from fabricsim.llm.training import TrainingStep, plan_training
from fabricsim.llm.work import Chunk, Exchange
from fabricsim.scenario.jobs.training import TrainingJob

RESHARD = "reshard"


def plan_replicas(job: TrainingJob, whole: TrainingStep, replicas: Replicas, count: int, lost: int) -> TrainingStep:
    """Plan the step of `count` replicas that each lack `lost` members of every group, and keep their micro-batches."""
    left, degree = replicas.group_size - lost, getattr(whole.layout, replicas.shrinks)
    gpus = count * replicas.ranks[0, :, :left].size
    changes: dict[str, object] = {
        replicas.shrinks: degree * left // replicas.group_size,
        "rank_order": "-".join(DIMENSIONS),
    }
    changes["expert_tp"] = whole.layout.expert_tp if replicas.shrinks == "ep" or not lost else None
    narrow = job.model_copy(update=changes)
    batch = whole.micro_batches * job.micro_batch * gpus // (narrow.tp * job.cp * job.pp)
    narrow = narrow.model_copy(update={"global_batch": batch})
    step = plan_training(narrow, whole.kernels.gpu, gpus, whole.kernels.software, uneven=True)
    step = replace(step, chunks=tuple(map(_with_blocks_of, step.chunks, whole.chunks)))
    return at_speed(step, 1 / _busiest_load(step, whole, replicas.shrinks)) if job.layer_time and lost else step


def at_speed(step: TrainingStep, speed: float) -> TrainingStep:
    """Return the step with its compute `speed` times as fast."""
    faster = {block: slowed(block, 1 / speed, {}) for block in {block for chunk in step.chunks for block in chunk}}
    return replace(step, chunks=tuple(tuple(faster[block] for block in chunk) for chunk in step.chunks))


def with_micro_batches(step: TrainingStep, count: int) -> TrainingStep:
    """Return the step with another number of micro-batches for each replica."""
    share = count / step.micro_batches
    schedule = step.schedule.with_micro_batches(count)
    return replace(step, schedule=schedule, tokens=round(step.tokens * share), flops=step.flops * share)


def on_gpus(step: TrainingStep, gpus: int) -> TrainingStep:
    """Return the step of the replicas that fill so many GPUs. Their optimizer state stays sharded as widely."""
    share = gpus / step.layout.gpus
    layout = replace(step.layout, gpus=gpus)
    return replace(step, layout=layout, tokens=round(step.tokens * share), flops=step.flops * share)


def without_reduction(step: TrainingStep) -> TrainingStep:
    """Return the step without its gradient reductions and parameter gathers."""
    return _with_buckets(step, tuple((Bucket(0, len(chunk), (), ()),) for chunk in step.chunks))


def synchronised(step: TrainingStep, widest: TrainingStep, reshards: Degree | None) -> TrainingStep:
    """Return the step with the buckets of the widest replicas, and with resharding around them if a degree is named."""

    def bucket_of(chunk: Chunk, bucket: Bucket) -> Bucket:
        dense, expert = parameters_of(chunk[bucket.first_block : bucket.end_block])
        moved = expert if reshards == "ep" else dense + expert
        if reshards is None or not moved:
            return bucket
        out = Exchange("dp", reshards, RESHARD, moved * step.kernels.software.gradient_bytes)
        if not bucket.gather:
            return bucket._replace(reduce=(out, *bucket.reduce, out._replace(reverse=True)))
        back = out._replace(size_bytes=moved * VALUE_BYTES, reverse=True)
        return bucket._replace(reduce=(out, *bucket.reduce), gather=(*bucket.gather, back))

    by_chunk = zip(step.chunks, widest.data_parallel.buckets, strict=True)
    return _with_buckets(step, tuple(tuple(bucket_of(chunk, one) for one in buckets) for chunk, buckets in by_chunk))


def _with_buckets(step: TrainingStep, buckets: tuple[tuple[Bucket, ...], ...]) -> TrainingStep:
    return replace(step, data_parallel=replace(step.data_parallel, buckets=buckets))


def _with_blocks_of(chunk: Chunk, model: Chunk) -> Chunk:
    """At TP 1 the blocks that gather pipeline messages vanish. Empty ones keep the buckets' bounds in place."""
    own, names = iter(chunk), {block.name for block in chunk}
    return tuple(next(own) if block.name in names else join(block.name, []) for block in model)


def _busiest_load(step: TrainingStep, whole: TrainingStep, shrinks: Degree) -> float:
    """Return the work of the busiest survivor over that of a GPU in a whole replica, for measured layer times."""

    def load(of: TrainingStep) -> float:
        if shrinks == "ep":
            return max(of.expert_shares) * of.layout.ep if of.expert_shares else 1.0
        return sum(parameters_of(tuple(block for chunk in of.chunks for block in chunk if block.name == "layer")))

    return load(step) / load(whole)
