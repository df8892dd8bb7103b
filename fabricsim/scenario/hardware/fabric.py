"""The `fabric` section: switches, wiring and routing."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from pydantic import BeforeValidator, Field

from fabricsim.registry.routing import ROUTING_SCHEMES, Routing
from fabricsim.registry.topologies import TOPOLOGIES, Topology
from fabricsim.scenario.base import Section, in_catalog, registered
from fabricsim.scenario.hardware.graph import GivenGraph
from fabricsim.scenario.hardware.prices import Prices
from fabricsim.scenario.hardware.sites import Sites
from fabricsim.scenario.hardware.switch import Switch, SwitchModel, catalog_switch, equipment, switch_model
from fabricsim.scenario.hardware.transport import TransportSettings
from fabricsim.scenario.units import Bandwidth, Count, Ratio, Time, parse_time
from fabricsim.text.numbers import parse_whole

MAX_PLANES = 16

SwitchTier = Literal["leaf", "spine", "core"]
SwitchChoice = Annotated[str, in_catalog("switches")] | Switch
Value = TypeVar("Value")


class ByTier(Section, Generic[Value]):
    """A setting with a value for each tier of switches."""

    leaf: Value | None = None
    """For the leaves."""
    spine: Value | None = None
    """For the spines."""
    core: Value | None = None
    """For the core."""


def _one_or_by_tier(value: object) -> object:
    """Read a mapping as one switch or as one for each tier, by its keys, so that an error speaks of one form."""
    if not isinstance(value, Mapping):
        return value
    by_tier = any(difflib.get_close_matches(str(key).lower(), get_args(SwitchTier), cutoff=0.8) for key in value)
    return (ByTier[SwitchChoice] if by_tier else Switch).model_validate(value)


def _split_shape(value: object) -> object:
    return re.split(r"\s*[x×X*,]\s*", value.strip()) if isinstance(value, str) else value


TorusShape = Annotated[tuple[Count, ...], Field(min_length=2, max_length=3), BeforeValidator(_split_shape)]


class FabricSpec(TransportSettings):
    """The `fabric` section of a scenario: its switches, wiring, routing and transport."""

    topology: Annotated[str, registered(TOPOLOGIES)] = "rail-optimized"
    """How the switches are wired."""
    graph: GivenGraph = None
    """A GraphML file or, from Python, a networkx graph, instead of `topology`."""
    switch_radix: Count | ByTier[Count] | None = None
    """Ports per switch, for all tiers or by tier; by default the switch's own, or 64."""
    switch: Annotated[SwitchChoice | ByTier[SwitchChoice], BeforeValidator(_one_or_by_tier)] | None = None
    """A switch of the catalog or a mapping of its figures, for all tiers or by tier."""
    oversubscription: Ratio = 1.0
    """At the leaves, down:up."""
    core_oversubscription: Ratio = 1.0
    """Above the pods, down:up."""
    pod_gpus: Count | None = None
    """GPUs in a pod, or in a Dragonfly+ group."""
    planes: Annotated[Count, Field(le=MAX_PLANES)] = 1
    """Independent copies of the fabric, among which each HCA's bandwidth is divided."""
    uplink_bandwidth_bytes_per_s: Bandwidth | None = Field(None, alias="uplink_bandwidth")
    """Of links between switches; by default the HCAs'."""
    leaf_ports: Count | None = None
    """HCA ports per leaf; by default what radix and oversubscription leave."""
    spines: Count | None = None
    """Builds exactly two tiers, with one link from every leaf to every spine."""
    cabling: Literal["auto", "even", "uneven"] = "auto"
    """`uneven` fills the top tier's ports, and so needs fewer switches; `auto` where it saves more than it loses."""
    sites: Sites | None = None
    """Divides the nodes among halls or regions, each wired as the other keys say."""
    torus_dimensions: Annotated[Literal[2, 3], BeforeValidator(parse_whole)] | None = None
    """By default 3 from 27 switches up, if they have the ports."""
    torus_shape: TorusShape | None = None
    """Switches along each dimension, such as 8x4x4; by default as near a square or cube as their number allows."""
    routing: Annotated[str, registered(ROUTING_SCHEMES, "auto")] = "auto"
    """`auto` is adaptive on InfiniBand, sprayed on Ultra Ethernet and otherwise ECMP."""
    link_latency_s: Time | None = Field(None, alias="link_latency")
    """Per cable; by default 250 ns."""
    switch_latency_s: Time | None = Field(None, alias="switch_latency")
    """Per switch; by default the switch's own, or 150 ns on InfiniBand and otherwise 600 ns."""
    optics: Literal["pluggable", "cpo"] = "pluggable"
    """Pluggable transceivers or co-packaged optics at the switches."""
    prices: Prices = Prices()
    """Replaces the catalog's assumed prices."""

    @property
    def routing_scheme(self) -> str:
        """The name of the routing scheme, with `auto` resolved."""
        if self.routing != "auto":
            return self.routing
        return self.transport_entry.routing

    @property
    def routing_entry(self) -> Routing:
        """The routing scheme's traits."""
        return ROUTING_SCHEMES[self.routing_scheme]

    @property
    def topology_entry(self) -> Topology:
        """The topology's traits."""
        return TOPOLOGIES[self.topology]

    @property
    def site_count(self) -> int:
        """The number of sites. A user's graph has its own wiring, and counts as one."""
        return self.sites.count if self.sites and self.graph is None else 1

    @property
    def cable_latency_s(self) -> float:
        """The latency of one cable: the scenario's, or else the catalog's."""
        return parse_time(equipment("cable")["latency"]) if self.link_latency_s is None else self.link_latency_s

    def switch_given(self, tier: SwitchTier) -> Switch:
        """Return the figures that the scenario or the catalog gives for a tier's switch, with gaps left."""
        choice = _for_tier(self.switch, tier)
        return catalog_switch(choice) if isinstance(choice, str) else choice or Switch()

    def switch_at(self, tier: SwitchTier) -> SwitchModel:
        """Return a tier's switch with every figure filled in."""
        radix = _for_tier(self.switch_radix, tier)
        is_infiniband = self.transport_entry.has_infiniband_switches
        return switch_model(self.switch_given(tier), radix, self.switch_latency_s, is_infiniband)


def _for_tier(setting: Any, tier: SwitchTier) -> Any:
    return getattr(setting, tier) if isinstance(setting, ByTier) else setting
