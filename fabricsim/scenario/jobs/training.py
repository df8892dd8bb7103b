"""A `training` job."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from fabricsim.errors import ScenarioError
from fabricsim.registry.job_kinds import JOB_KINDS, JobKind
from fabricsim.registry.schedules import SCHEDULES
from fabricsim.scenario.base import Section, in_catalog, registered
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.models.dispatcher import DispatcherName
from fabricsim.scenario.models.model import Model
from fabricsim.scenario.models.precision import Precision
from fabricsim.scenario.units import Count, Index, Number, Share, Size, Time, Tokens

OnFailure = Literal["restart", "drop-replica", "ntp", "ntp-boost"]


class FailurePolicy(NamedTuple):
    """What one choice of `on_failure` does when a GPU dies."""

    needs_spares: bool = False  # the job cannot go on with fewer GPUs
    shrinks: bool = False  # a damaged replica runs at a lower degree
    boosts: bool = False  # and draws more power to keep up


FAILURE_POLICIES: dict[str, FailurePolicy] = {
    "restart": FailurePolicy(needs_spares=True),
    "drop-replica": FailurePolicy(),
    "ntp": FailurePolicy(shrinks=True),
    "ntp-boost": FailurePolicy(shrinks=True, boosts=True),
}


class LayerTime(Section):
    """The measured compute times of one layer."""

    forward_s: Time = Field(alias="forward")
    """Per layer and micro-batch."""
    backward_s: Time = Field(alias="backward")
    """Per layer and micro-batch; half of it is the weight gradient."""

    @model_validator(mode="after")
    def _takes_time(self) -> Self:
        if not self.forward_s + self.backward_s:
            raise ScenarioError("a layer cannot take no time. To study traffic alone, give 1 us each.")
        return self


class Ntp(Section):
    """The limits of nonuniform tensor parallelism, under which a damaged replica runs at a lower degree."""

    most_lost: Share = 0.5
    """The largest share of a TP or EP group that may be dead. Past it, the replica is dropped."""
    power_cap: Number = Field(1.3, ge=1, le=10)
    """Under `ntp-boost`, the most power that a GPU may draw, over its rated power."""
    power_exponent: Share = Field(0.66, gt=0)
    """Under `ntp-boost`, compute speed is power raised to this."""


class TrainingJob(BaseJob):
    """The keys of a job that trains a model."""

    expected_keys = dict.fromkeys(
        ("dp", "dataparallel"),
        "Data parallelism takes the GPUs that tp, pp and cp leave. Set the job's `gpus`, or `cluster.nodes`.",
    )

    kind: Literal["training"]
    """Training steps of a model. The data-parallel degree is what the other degrees leave."""
    model: Model
    """A catalog name, the path of a Hugging Face config.json, or a mapping of the shape."""
    seq_len: Tokens
    """Tokens per sequence."""
    global_batch: Count
    """Sequences per step."""
    micro_batch: Count = 1
    """Sequences per micro-batch."""
    tp: Count = 1
    """Tensor-parallel degree."""
    pp: Count = 1
    """Pipeline-parallel degree."""
    cp: Count = 1
    """Context-parallel degree."""
    cp_kind: Literal["ring", "all-to-all"] = "ring"
    """`ring` passes keys and values round the group; `all-to-all` trades tokens for heads."""
    ep: Count = 1
    """Expert-parallel degree."""
    expert_tp: Count | None = None
    """Tensor-parallel degree inside experts; by default `tp`."""
    rank_order: str = "tp-cp-ep-dp-pp"
    """The parallel dimensions, from the one that varies fastest with the rank."""
    virtual_stages: Count = 1
    """Model chunks per pipeline stage; above 1 the schedule is interleaved."""
    schedule: Annotated[str, registered(SCHEDULES)] = "1f1b"
    """The pipeline schedule."""
    zero: Index = Field(1, le=3)
    """0 all-reduces gradients, 1 and 2 shard the optimizer, 3 is FSDP."""
    shard_group: Count | None = None
    """Hybrid sharding: GPUs that share one copy of the sharded state; by default all dp × cp."""
    bucket_size_bytes: Size | None = Field(None, alias="bucket_size")
    """Gradient bytes per overlapped reduction; by default Megatron's 40M parameters, or 1M × dp × cp if more."""
    prefetch: Index | None = None
    """Under `zero: 3`, how many layers ahead parameters are gathered; by default the software profile's."""
    sequence_parallel: bool = True
    """Shards activations between tensor-parallel regions."""
    recompute: Literal["none", "selective", "full"] = "none"
    """Which activations the backward pass computes again."""
    flash_attention: bool = True
    """Whether attention is fused."""
    precision: Precision = "bf16"
    """Of the matrix products. `fp4` is NVFP4; it and `mxfp8` need Blackwell."""
    gradient_precision: Literal["bf16", "fp16", "fp32"] | None = None
    """In which gradients are accumulated and reduced; by default the software profile's."""
    software: Annotated[str, in_catalog("software")] = Field("megatron-core", validate_default=True)
    """A software profile of the catalog: kernel efficiency, overlap and gradient type."""
    overlap_reduce: bool | None = None
    """Reduces gradients beside the backward pass; by default as the software profile does."""
    overlap_gather: bool | None = None
    """Gathers updated parameters beside the next forward pass; by default as the software profile does."""
    overlap_tp: bool | None = None
    """Hides sequence-parallel collectives behind their products; by default as the software profile does."""
    overlap_pipeline: bool | None = None
    """Lets an interleaved pipeline compute while it sends; by default as the software profile does."""
    layer_time: LayerTime | None = None
    """Measured times that replace the whole compute model."""
    expert_skew: Number = Field(0.0, le=10)
    """Zipf exponent of the experts' popularity; 0 is uniform."""
    dispatcher: DispatcherName | None = None
    """How tokens travel to their experts; by default as the software profile sends them."""
    dispatcher_sms: Count | None = None
    """Multiprocessors that `deepep` holds, to which its copying is proportional; by default 20."""
    expert_overlap: bool | None = None
    """Runs each forward pass beside another micro-batch's backward pass; by default as the software profile does."""
    mtp_layers: Index = Field(0, le=64)
    """Depths of multi-token prediction, each a projection, a layer and a pass through the head."""
    steps: Count = 1
    """Steps to simulate."""
    compute_variation: Share = 0.0
    """Relative standard deviation of each GPU's compute time from step to step."""
    on_failure: OnFailure = "restart"
    """When a GPU dies: restart on spares, drop its replica, run that at a lower degree, or do so with more power."""
    ntp: Ntp = Ntp()
    """Limits of `ntp` and `ntp-boost`."""


JOB_KINDS.add(
    JobKind(
        name="training",
        section=TrainingJob,
        model="fabricsim.jobs.training.model:TrainingModel",
        recovering_model="fabricsim.recovery.model:RecoveringTraining",
        runs_llm=True,
        has_steps=True,
        survives_gpu_loss=True,
    )
)
