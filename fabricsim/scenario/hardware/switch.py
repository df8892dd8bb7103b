"""A switch: as the catalog or a scenario describes it, and with every figure filled in."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fabricsim.catalog.loader import entry
from fabricsim.scenario.base import Section, Text
from fabricsim.scenario.units import Bandwidth, Count, Number, Size, Time, parse_size, parse_time, parse_watts

RATE_400G_BYTES_PER_S = 50e9
# Keeps rounding errors from costing or adding a port.
SLACK = 1e-9


class Switch(Section):
    """A switch as the catalog or a scenario describes it. Any figure may be left out."""

    radix: Count | None = None
    """Its ports."""
    port_bytes_per_s: Bandwidth | None = Field(None, alias="port_bandwidth")
    """The rate of those ports; by default whatever the links need."""
    max_ports: Count | None = None
    """How many ports there can be when slower links split them; by default `radix`."""
    buffer_bytes: Size | None = Field(None, alias="buffer")
    """Of the whole switch, shared equally among its ports."""
    latency_s: Time | None = Field(None, alias="latency")
    """From port to port."""
    power_w: Annotated[Number, BeforeValidator(parse_watts)] | None = Field(None, alias="power")
    """Watts, without optics."""
    link_layer: Literal["ethernet", "infiniband"] | None = None
    """Tells `design` which transports to try on it; by default any."""
    source: Text | None = None
    """Where the figures come from."""


@dataclass(frozen=True)
class SwitchModel:
    """The switch of one tier, with defaults in place of the figures that were left out."""

    max_ports: int
    capacity_bytes_per_s: float  # of all ports together; infinite when only their number is limited
    latency_s: float
    buffer_bytes: int | None
    power_w: float | None

    def radix(self, port_bytes_per_s: float) -> int:
        """Return how many ports of this rate the switch can have."""
        return int(min(self.max_ports, self.capacity_bytes_per_s / port_bytes_per_s + SLACK))

    def fits(self, *ports: tuple[int, float]) -> bool:
        """Return whether the switch has room for all these ports, given as pairs of a count and a rate."""
        within_capacity = sum(count * rate for count, rate in ports) <= self.capacity_bytes_per_s * (1 + SLACK)
        return within_capacity and sum(count for count, _ in ports) <= self.max_ports

    def port_buffer_bytes(self, port_bytes_per_s: float) -> float:
        """Return one port's share of the buffer. The generic switch's grows with rates above 400 Gb/s."""
        if self.buffer_bytes is not None:
            return self.buffer_bytes / max(self.radix(port_bytes_per_s), 1)
        return parse_size(equipment("generic-switch")["port_buffer"]) * max(1, port_bytes_per_s / RATE_400G_BYTES_PER_S)


@functools.cache
def equipment(name: str) -> dict[str, Any]:
    """Return the catalog's figures for cables, optics, prices or the generic switch."""
    return entry("equipment", name)


@functools.cache
def catalog_switch(name: str) -> Switch:
    """Return the catalog's switch of this name."""
    return Switch.model_validate(entry("switches", name))


def switch_model(switch: Switch, radix: int | None, latency_s: float | None, infiniband: bool) -> SwitchModel:
    """Fill in a switch's figures.

    The scenario's `radix` and `latency_s` come first, then the switch's own figures, then the generic switch's.
    """
    generic = equipment("generic-switch")
    own_radix = switch.radix or generic["radix"]
    port_bytes_per_s = math.inf if radix or switch.port_bytes_per_s is None else switch.port_bytes_per_s
    generic_latency = generic["infiniband_latency" if infiniband else "ethernet_latency"]
    latencies = (latency_s, switch.latency_s, parse_time(generic_latency))
    return SwitchModel(
        max_ports=radix or switch.max_ports or own_radix,
        capacity_bytes_per_s=own_radix * port_bytes_per_s,
        latency_s=next(latency for latency in latencies if latency is not None),
        buffer_bytes=switch.buffer_bytes,
        power_w=switch.power_w,
    )
