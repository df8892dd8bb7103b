"""Dragonfly+: groups of leaves and spines, with global links between the spines of every two groups."""

import math
from dataclasses import dataclass

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.registry.topologies import LEAF_SETTINGS, POD_SETTINGS, TOPOLOGIES, Topology
from fabricsim.scenario.hardware.cluster import Hardware
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.leaves import Leaves, leaves_of
from fabricsim.scenario.pods import Pods, most_pod_leaves, pods_of
from fabricsim.topology.parts import Kind
from fabricsim.topology.shapes.radix import radix_too_small
from fabricsim.topology.site import Site

# With fewer, it would be a fat tree or offer no choice of detours.
_LEAST_DEFAULT_GROUPS = 4


@dataclass(frozen=True)
class _Dragonfly:
    leaves: Leaves
    groups: Pods
    cables_per_pair: int  # of groups


def wire_dragonfly_plus(site: Site) -> None:
    """Wire one plane as groups of leaves and spines, with global links between every two groups."""
    plan = _plan(site.hardware, site.spec)
    if plan is None:
        raise radix_too_small(site, "a Dragonfly+", lambda other: _plan(site.hardware, other) is not None)
    groups, leaves = plan.groups, site.add_leaves(plan.leaves).ravel()
    spines = site.add_switches(Kind.SPINE, groups.count * groups.spines, plan.leaves.uplink_bytes_per_s)
    spines = spines.reshape(groups.count, -1)
    index, spine = np.arange(len(leaves))[:, None], np.arange(plan.leaves.uplinks) % groups.spines
    ends = leaves[:, None], spines[index // groups.leaves, spine]
    site.join(plan.leaves, ends, pool=index * groups.spines + spine)
    if groups.count == 1:
        site.wiring.warn("This Dragonfly+ has one group, so it is a two-tier fat tree.")
    else:
        _wire_global_links(site, plan, spines)
        _warn_of_thin_global_links(site, plan)


def _plan(hardware: Hardware, spec: FabricSpec) -> _Dragonfly | None:
    leaves = leaves_of(hardware, spec)
    count, most = leaves.per_rail, most_pod_leaves(spec, leaves)
    if most == 0:
        return None
    default_size = math.ceil(count / max(math.ceil(count / most), _LEAST_DEFAULT_GROUPS))
    groups = pods_of(spec, leaves, count, leaves.per_pod_and_rail if spec.pod_gpus else default_size)
    if groups is None:
        return None
    free_ports = spec.switch_at("spine").radix(leaves.uplink_bytes_per_s) - groups.spine_ports_down
    peers = max(groups.count - 1, 1)
    # If it can, every spine reaches every other group, so that all of a leaf's uplinks are on shortest paths.
    cables = groups.spines * min(free_ports // peers, math.ceil(groups.spine_ports_up / peers))
    cables = cables or min(
        groups.spines * free_ports // peers, math.ceil(groups.spines * groups.spine_ports_up / peers)
    )
    return _Dragonfly(leaves, groups, cables) if cables else None


def _wire_global_links(site: Site, plan: _Dragonfly, spines: Ints) -> None:
    """Join the groups. A group deals its global cables out to its spines, peer after peer."""
    groups, cable = plan.groups, np.arange(plan.cables_per_pair)
    one, other = (group[:, None] for group in np.triu_indices(groups.count, 1))

    def spine_of(group: Ints, peer: Ints) -> Ints:
        port = ((peer - group) % groups.count - 1) * plan.cables_per_pair + cable
        return np.asarray(spines[group, port % groups.spines])

    distinct = min(plan.cables_per_pair, groups.spines)
    pool = np.arange(len(one))[:, None] * distinct + cable % distinct
    site.join(plan.leaves, (spine_of(one, other), spine_of(other, one)), pool)


def _warn_of_thin_global_links(site: Site, plan: _Dragonfly) -> None:
    groups = plan.groups
    if plan.cables_per_pair < groups.spines:
        site.wiring.warn(
            f"With {groups.count} groups, only {plan.cables_per_pair} of a group's {groups.spines} spines reach each "
            "other group, and routing has few detours. Heavy traffic between two groups will be slower than on "
            "switches that also detour through leaves."
        )
    ratio = groups.leaves * plan.leaves.uplinks / (plan.cables_per_pair * (groups.count - 1))
    if ratio > 1.1 * site.spec.core_oversubscription:
        site.wiring.warn(
            f"Global links are oversubscribed {ratio:.2g}:1, since a spine's free ports do not divide evenly among "
            f"{groups.count - 1} other groups. Another fabric.pod_gpus may divide better."
        )


TOPOLOGIES.add(
    Topology(
        name="dragonfly-plus", wire=wire_dragonfly_plus, settings=(*LEAF_SETTINGS, *POD_SETTINGS), fills_leaves=True
    )
)
