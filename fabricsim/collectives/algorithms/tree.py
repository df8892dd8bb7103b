"""Double binary trees: data is reduced up a tree of domains and broadcast down it; inside a domain, along a chain."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.dataflow import Junctions, Stage, assemble
from fabricsim.collectives.nccl.channels import (
    hcas_in_use,
    search,
    split_among_lanes,
)
from fabricsim.collectives.nccl.estimates import (
    BASE_US,
    TREE_NETWORK_US,
    US,
    Call,
    planned_tree_depth,
    planned_tree_share,
    planning_column,
)
from fabricsim.collectives.nccl.group import Group
from fabricsim.collectives.nccl.pacing import (
    Slicing,
    nvlink_share_bytes_per_s,
    pipeline_slicing,
    tree_lanes,
)
from fabricsim.collectives.nccl.protocols import Protocol
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.collectives.wiring import TREE_LANES, Built, Wiring
from fabricsim.registry.algorithms import ALGORITHMS, Algorithm

_TREE_LOCAL_US = {"LL": 0.6, "LL128": 1.25, "Simple": 4.0}

ROOT = -1


class Trees(NamedTuple):
    """The parent and the depth of every vertex in some trees, indexed by tree and vertex."""

    parent: Ints  # or ROOT
    depth: Ints


@functools.lru_cache(maxsize=64)
def double_tree(count: int) -> Trees:
    """Return NCCL's two binary trees over so many vertices.

    In the first tree odd vertices are leaves. The second mirrors or shifts it, so that they are its branches.
    """
    vertex = np.arange(count)
    lowest_bit = vertex & -vertex
    above = (vertex ^ lowest_bit) | (2 * lowest_bit)
    parent = np.where(vertex == 0, ROOT, np.where(above < count, above, vertex ^ lowest_bit))
    depth, ancestor = np.zeros(count, np.int64), parent
    while (ancestor != ROOT).any():
        depth += ancestor != ROOT
        ancestor = np.where(ancestor == ROOT, ROOT, parent[ancestor])
    renamed = (vertex + 1) % count if count % 2 else count - 1 - vertex
    original = np.argsort(renamed)
    second_parent = np.where(parent == ROOT, ROOT, renamed[parent])[original]
    return Trees(np.stack([parent, second_parent]), np.stack([depth, depth[original]]))


def domain_trees(group: Group) -> Trees:
    """Return the two trees over a group's domains.

    Each site has its own pair, whose roots hang from those of the site before, so a tree crosses between them once.
    """
    if not group.site_domains:
        return double_tree(group.domains)
    parents, depths, first, roots = [], [], 0, np.full(2, ROOT)
    for site, domains in enumerate(group.site_domains):
        own = double_tree(domains)
        parents.append(np.where(own.parent == ROOT, roots[:, None], first + own.parent))
        depths.append(own.depth + site)
        roots, first = first + own.parent.argmin(axis=1), first + domains
    return Trees(np.hstack(parents), np.hstack(depths))


def build_tree(wiring: Wiring, choice: Choice, slicing: Slicing) -> Built:
    """Build the streams that reduce each part of the buffer up its tree and broadcast it down again."""
    members, lanes = wiring.members, tree_lanes(choice)
    tree, column = np.divmod(np.arange(lanes), hcas_in_use(choice.group, choice.channels))
    trees = _trees_of_seats(wiring, tree, column)
    junctions = Junctions()
    summed = junctions.new(lanes, members.group.ranks)
    finished = np.where(trees.parent == ROOT, summed, junctions.new(lanes, members.group.ranks))

    lane, child = np.nonzero(trees.parent != ROOT)
    parent, depth = trees.parent[lane, child], trees.depth[lane, child]
    hops = wiring.hops(wiring.gpus[child], wiring.gpus[parent], members.port_of(column)[lane])
    lane_channels, bounds = split_among_lanes(choice.size_bytes, choice.channels, lanes)
    stage = functools.partial(
        Stage,
        first_byte=bounds[lane],
        payload_bytes=np.diff(bounds)[lane],
        channels=lane_channels[lane],
        max_bytes_per_s=slicing.stream_bytes_per_s(lane_channels[lane], hops.on_network),
        lane=TREE_LANES + lane,
        rate_group=lane,
    )
    up = stage(hops, reads=summed[lane, child], writes=summed[lane, parent], level=-depth)
    down = stage(hops.reversed(), reads=finished[lane, parent], writes=finished[lane, child], level=depth)
    return assemble(wiring, slicing, [up, down])


def _trees_of_seats(wiring: Wiring, tree: Ints, column: Ints) -> Trees:
    """Return trees in which the heads form the branches and each domain's chain hangs from its head."""
    members = wiring.members
    seat, domain = np.arange(members.group.ranks), members.domain_of_seat
    if members.group.domains == 1:
        return Trees(seat[None, :] - 1, seat[None, :])
    start, width = members.start[domain], members.widths[domain]
    heads, of_domains = members.heads[:, column].T, domain_trees(members.group)
    below_head = (seat - heads[:, domain]) % width
    parent_domain = of_domains.parent[tree]
    parent_head = np.where(parent_domain == ROOT, ROOT, np.take_along_axis(heads, parent_domain, axis=1))
    parent = np.where(below_head == 0, parent_head[:, domain], start + (seat - start - 1) % width)
    return Trees(parent, of_domains.depth[tree][:, domain] + below_head)


def _slicing(choice: Choice, protocol: Protocol) -> Slicing:
    group, channel_bytes = choice.group, choice.size_bytes / choice.channels
    # The busiest thread block writes each slice to its parent and to each of its children.
    neighbours = min(group.ranks - 1, 2) if group.domains <= 2 else 3
    share = nvlink_share_bytes_per_s(choice, protocol, min(group.widest - 1, 2 - 2 / group.widest))
    most_bytes_per_s = min(protocol.copy_bytes_per_s / neighbours, share)
    slicing = pipeline_slicing(choice, protocol, channel_bytes, protocol.slot_bytes, most_bytes_per_s)
    rate = min(slicing.channel_bytes_per_s, _ceiling_bytes_per_s(choice)) * group.platform.costs.tree_factor
    slicing = replace(slicing, channel_bytes_per_s=rate)
    if protocol.name != "Simple" or group.domains == 1:
        return slicing
    # The first slice has each block's half of the threads to itself, so it moves faster than the steady stream.
    return slicing.in_pieces(math.ceil(min(protocol.copy_bytes_per_s / 2, share) / rate))


def _ceiling_bytes_per_s(choice: Choice) -> float:
    """Return the most payload that one thread block moves through a tree, whose threads are split between two ways.

    NVIDIA gives that limit in NCCL's tuner as the bus bandwidth of a path: of two blocks, and of twice the payload.
    """
    planning = choice.group.platform.planning
    return planning.tree_path_bytes_per_s[planning_column(choice.group)] / 4


def _estimate_s(call: Call, protocol: str) -> float:
    group, planning, found = call.group, call.group.platform.planning, search(call.group)
    span = planning_column(group)
    path_bytes_per_s = min(found.path_bytes_per_s * 0.92, planning.tree_path_bytes_per_s[span])
    if protocol == "LL":
        path_bytes_per_s = min(path_bytes_per_s / 3.8, planning.ll_bytes_per_s[span] / found.paths)
    if protocol == "LL128":
        share = 7 / 9 if group.domains == 1 else 120 / 128
        path_bytes_per_s = min(path_bytes_per_s * share, planning.tree_ll128_path_bytes_per_s[span])
    reached = planned_tree_share(call.size_bytes, protocol)
    chain_us = (group.ranks // group.domains - 1) * _TREE_LOCAL_US[protocol]
    base_us = BASE_US[protocol] + (0.2 if protocol == "LL" else 0.0)
    latency_us = base_us + 2 * (chain_us + planned_tree_depth(group) * TREE_NETWORK_US[protocol])
    return latency_us * US + 2 * call.size_bytes / (found.paths * path_bytes_per_s * reached)


ALGORITHMS.add(
    Algorithm(
        name="tree",
        operations=("all-reduce",),
        nccl_names=("Tree",),
        tie_order=1,
        build=build_tree,
        slicing=_slicing,
        estimate_s=_estimate_s,
    )
)
