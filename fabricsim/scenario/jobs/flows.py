"""A `flows` job."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field, model_validator

from fabricsim.errors import ScenarioError
from fabricsim.registry.job_kinds import JOB_KINDS, JobKind
from fabricsim.scenario.base import Section
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.units import Count, Index, Size, Time


class Flow(Section):
    """One RDMA write between two GPUs."""

    src: Index
    """The sending GPU: its id, or its position among the job's GPUs if the job chooses some."""
    dst: Index
    """The receiving GPU, likewise."""
    size_bytes: Size = Field(alias="size")
    """Payload."""
    start_s: Time = Field(0.0, alias="start")
    """From the job's start, or from the signal that the flow waits for."""
    spine: Index | None = None
    """Pins the route to this spine."""
    signals: tuple[Index, ...] = ()
    """Numbers of the signals that the flow gives once it is delivered."""
    after_signal: Index | None = None
    """The flow waits for this signal."""
    after_count: Count | None = None
    """How often it must have been given; by default by every flow that gives it."""

    @model_validator(mode="after")
    def _count_needs_signal(self) -> Self:
        if self.after_count is not None and self.after_signal is None:
            raise ScenarioError("has no effect without `after_signal`.", ("after_count",))
        return self


class FlowsJob(BaseJob):
    """The keys of a job of bare RDMA writes."""

    kind: Literal["flows"]
    """Bare RDMA writes through each GPU's own HCA, without NCCL. Claims no GPUs."""
    flows: tuple[Flow, ...] = Field(min_length=1)
    """The writes."""

    @model_validator(mode="after")
    def _signals_are_given(self) -> Self:
        given = Counter(signal for flow in self.flows for signal in flow.signals)
        for index, flow in enumerate(self.flows):
            if flow.after_signal is not None and given[flow.after_signal] < (flow.after_count or 1):
                raise ScenarioError(
                    f"the flow from {flow.src} to {flow.dst} would never start: it needs signal {flow.after_signal} "
                    f"from {flow.after_count or 1} flows, and {given[flow.after_signal]} give it.",
                    ("flows", index, "after_signal"),
                )
        return self

    def needed_ranks(self) -> list[int]:
        """Return the ranks that send or receive."""
        return [rank for flow in self.flows for rank in (flow.src, flow.dst)]


JOB_KINDS.add(
    JobKind(
        name="flows",
        section=FlowsJob,
        model="fabricsim.jobs.flows.model:FlowsModel",
        reports_each_transfer=True,
        claims_gpus=False,
        computes=False,
        uses_nccl=False,
    )
)
