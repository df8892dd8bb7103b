"""The `faults` section: what breaks, and when."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fabricsim.errors import ScenarioError
from fabricsim.scenario.base import Section, Text
from fabricsim.scenario.kinds import by_kind
from fabricsim.scenario.units import Duration, Share, Time, format_time

SpeedFactor = Annotated[Share, Field(gt=0)]
GpuSpeedFactor = Annotated[Share, Field(ge=0.001)]


class BaseFault(Section):
    """The keys that every fault has: when it begins and ends."""

    at_s: Time = Field(0.0, alias="at")
    """When it begins. Routing knows of a fault at 0 s from the start."""
    until_s: Time | None = Field(None, alias="until")
    """When it ends; by default never."""

    @property
    def end_s(self) -> float:
        """Return when the fault ends, which is infinity if it never does."""
        return math.inf if self.until_s is None else self.until_s

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Self:
        if self.end_s <= self.at_s:
            message = (
                f"{format_time(self.end_s)} is not after `at`, {format_time(self.at_s)}. It is a time, not a length."
            )
            raise ScenarioError(message, ("until",))
        return self


class LinkFault(BaseFault):
    """A fault on one cable, or on all those between two devices."""

    link: tuple[Text, Text] | Text
    """The devices at its two ends, for all cables between them; or one cable's id, such as `leaf0->spine3#1`."""


class LinkDown(LinkFault):
    """A fault that cuts a fabric cable."""

    kind: Literal["link-down"]
    """A fabric cable carries nothing, in either direction."""


class LinkSlow(LinkFault):
    """A fault that lowers a link's rate."""

    kind: Literal["link-slow"]
    """Any link, NVLink and PCIe too, runs slowly in both directions."""
    speed_factor: SpeedFactor
    """The share of its rate that is left."""


class LinkFlap(LinkFault):
    """A fault that cuts and restores a fabric cable in a cycle."""

    kind: Literal["link-flap"]
    """A fabric cable goes down and comes back, again and again."""
    down_time_s: Duration = Field(alias="down_time")
    """How long each outage lasts."""
    up_time_s: Duration = Field(alias="up_time")
    """How long it works in between."""


class DeviceDown(BaseFault):
    """A fault that cuts all the fabric cables of a switch or an HCA."""

    kind: Literal["switch-down", "hca-down"]
    """All the fabric cables of a switch, or of an HCA, carry nothing."""
    device: Text
    """Such as `spine0` or `node3.hca5`."""


class GpuSlow(BaseFault):
    """A fault that slows one GPU's computation."""

    kind: Literal["gpu-slow"]
    """A GPU computes slowly. Its links keep their speed."""
    device: Text
    """Such as `node3.gpu5`."""
    speed_factor: GpuSpeedFactor
    """The share of its speed that is left."""


class GpuDown(BaseFault):
    """A fault that kills one GPU."""

    kind: Literal["gpu-down"]
    """A GPU dies. A training job follows its `on_failure`, and any other job that needs the GPU fails."""
    device: Text
    """Such as `node3.gpu5`."""


class Stragglers(BaseFault):
    """A fault that slows the computation of GPUs chosen at random."""

    kind: Literal["stragglers"]
    """GPUs chosen at random, by the seed, compute slowly."""
    probability: Share
    """That any one GPU is slow."""
    speed_factor: GpuSpeedFactor
    """The share of its speed that is left."""
    period_s: Annotated[Time, Field(ge=1e-3)] | None = Field(None, alias="period")
    """How often they are chosen again; by default never."""


NetworkFault = LinkDown | LinkSlow | LinkFlap | DeviceDown
AnyFault = NetworkFault | GpuSlow | GpuDown | Stragglers
Fault = Annotated[AnyFault, by_kind(AnyFault, "fault")]
