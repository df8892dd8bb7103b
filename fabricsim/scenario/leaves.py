"""How HCAs fill the leaves: the arithmetic that the topologies and the closed forms share."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.errors import ScenarioError
from fabricsim.scenario.hardware.cluster import Hardware
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.hardware.switch import SLACK

MAX_LEAF_CABLES = 2**23


@dataclass(frozen=True)
class Leaves:
    """The leaves of one plane of one site. HCAs fill them in order; with several `rails`, each rail has its own."""

    rails: int
    hcas_per_rail: int
    ports: int  # for HCAs, on the fullest leaf
    uplinks: int  # on every leaf
    pod_hcas_per_rail: int  # a pod starts on new leaves
    access_bytes_per_s: float
    uplink_bytes_per_s: float

    @property
    def per_pod_and_rail(self) -> int:
        """The number of leaves that one rail has in a full pod."""
        return math.ceil(self.pod_hcas_per_rail / self.ports)

    @property
    def per_rail(self) -> int:
        """The number of leaves that one rail has in all."""
        pods, rest = divmod(self.hcas_per_rail, self.pod_hcas_per_rail)
        return pods * self.per_pod_and_rail + math.ceil(rest / self.ports)

    def leaf_of(self, hcas: Ints) -> Ints:
        """Return the number of each HCA's leaf. HCAs are numbered node by node, and on from site to site."""
        position, rail = np.divmod(hcas, self.rails)
        site, position = np.divmod(position, self.hcas_per_rail)
        pod, place = np.divmod(position, self.pod_hcas_per_rail)
        in_rail = site * self.per_rail + pod * self.per_pod_and_rail + place // self.ports
        return np.asarray(in_rail * self.rails + rail)


def leaves_of(hardware: Hardware, spec: FabricSpec, least_uplinks: int = 1) -> Leaves:
    """Work out how many HCAs and uplinks each leaf has, from the radix, oversubscription and other settings."""
    rails = hardware.nics_per_node if spec.topology_entry.leaves_by_rail else 1
    node_hcas = hardware.nics_per_node // rails
    hcas = hardware.nodes // spec.site_count * node_hcas
    pod_hcas = min(hcas, _pod_nodes(hardware, spec) * node_hcas)
    access = hardware.nic_bytes_per_s / spec.planes
    uplink = spec.uplink_bandwidth_bytes_per_s or access
    switch = spec.switch_at("leaf")

    def uplinks_for(ports: int) -> int:
        return max(least_uplinks, math.ceil(ports * access / uplink / spec.oversubscription - SLACK))

    def fits(ports: int) -> bool:
        return switch.fits((ports, access), (max(uplinks_for(ports), spec.spines or 0), uplink))

    fit_one_leaf = hcas == pod_hcas <= min(switch.radix(access), spec.leaf_ports or hcas)
    # Oversubscription, when asked for, keeps its ports free for uplinks.
    if _may_stand_alone(spec, rails) and fit_one_leaf and (spec.leaf_ports or spec.oversubscription == 1 or fits(hcas)):
        return Leaves(rails, hcas, hcas, 0, hcas, access, uplink)
    ports = spec.leaf_ports or largest_count(switch.max_ports, fits) or (switch.max_ports // 2 if spec.spines else 0)
    ports = min(ports - ports % node_hcas if ports > node_hcas else ports, pod_hcas)
    if ports == 0 or not (spec.spines or fits(ports)):
        raise ScenarioError(
            f"a leaf's ports, {max(ports, 1)} down and {uplinks_for(max(ports, 1)):,} up, are more than its radix of "
            f"{switch.radix(access)} allows. Raise switch_radix or oversubscription, or lower leaf_ports.",
            ("fabric", "leaf_ports" if spec.leaf_ports else "switch_radix"),
        )
    leaves = Leaves(rails, hcas, ports, spec.spines or uplinks_for(ports), pod_hcas, access, uplink)
    _check_cable_count(leaves, spec.planes * spec.site_count)
    return leaves


def _check_cable_count(leaves: Leaves, copies: int) -> None:
    count = leaves.per_rail * leaves.rails * copies
    if count * (leaves.ports + leaves.uplinks) > MAX_LEAF_CABLES:
        raise ScenarioError(
            f"{count:,} leaves × ({leaves.ports:,} + {leaves.uplinks:,}) cables is past the limit of "
            f"{MAX_LEAF_CABLES:,}. Use fewer planes, or fewer and faster uplinks.",
            ("fabric",),
        )


def largest_count(limit: int, fits: Callable[[int], bool]) -> int:
    """Return the largest count from 1 to `limit` that fits, or 0."""
    return bisect.bisect_left(range(1, limit + 1), True, key=lambda count: not fits(count))


def _may_stand_alone(spec: FabricSpec, rails: int) -> bool:
    """Return whether one switch, or one for each rail, would do if it had the ports."""
    if spec.spines is not None or not spec.topology_entry.is_clos:
        return False
    return rails == 1 or not spec.topology_entry.joins_rails


def _pod_nodes(hardware: Hardware, spec: FabricSpec) -> int:
    if spec.pod_gpus is None:
        return hardware.nodes
    if spec.pod_gpus % hardware.gpus_per_node:
        raise ScenarioError(
            f"{spec.pod_gpus:,} GPUs are not whole nodes of {hardware.gpus_per_node}. Use a multiple of "
            f"{hardware.gpus_per_node}.",
            ("fabric", "pod_gpus"),
        )
    return spec.pod_gpus // hardware.gpus_per_node
