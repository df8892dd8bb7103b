"""Which members of a group send to which across the network, and how much, under each of NCCL's algorithms.

These are written apart from the streams that the engines run, so that each checks the other.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.nccl.channels import Exit, hcas_in_use, nvls_heads, search, split_among_lanes
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.operations import ROOTED, ring_steps
from fabricsim.collectives.nccl.pacing import tree_lanes
from fabricsim.collectives.nccl.tuner import Choice


class Pattern(NamedTuple):
    """A group's flows between domains, a row each. The ends are seats, and a flow uses the HCAs of those seats."""

    src_seat: Ints
    dst_seat: Ints
    port: Ints  # which HCA, where a GPU has several
    size_bytes: Floats
    channels: Ints


def _rings(members: Members, choice: Choice) -> Pattern:
    """Return the flows of rings, which enter each domain at a head, walk round it, and leave for the next head."""
    group, way_out = choice.group, search(choice.group).exit
    lanes = hcas_in_use(group, choice.channels)
    lane, domain = np.divmod(np.arange(lanes * group.domains), group.domains)
    column, direction = lane, np.ones_like(lane)
    if way_out is Exit.ALTERNATING:
        column = lane ^ (domain % 2)
        direction = np.where(column % 2 == 1, 1, -1)
    entry, start = members.heads[domain, column], members.start[domain]
    if way_out is Exit.SAME_HCA and not group.platform.uses_pxn and group.gpus_per_hca == 1:
        direction = np.where((entry - start) % 2 == 1, 1, -1)
    last = start + (entry - start - direction) % members.widths[domain]
    next_entry = entry[lane * group.domains + (domain + 1) % group.domains]
    channels, bounds = split_among_lanes(choice.size_bytes, choice.channels, lanes)
    if choice.op in ROOTED:
        # A chain lacks the hop into the root of a broadcast, or out of the root of a reduction.
        share = np.where(members.order[last if choice.op == "reduce" else next_entry] == 0, 0.0, 1.0)
    else:
        share = np.full(len(lane), ring_steps(choice.op, group.ranks) / group.ranks)
    src = entry if way_out is Exit.SAME_HCA else last
    return Pattern(src, next_entry, members.port_of(lane), share * np.diff(bounds)[lane], channels[lane])


def _trees(members: Members, choice: Choice) -> Pattern:
    lanes = tree_lanes(choice)
    channels, bounds = split_among_lanes(choice.size_bytes, choice.channels, lanes)
    return _double_trees(members, hcas_in_use(choice.group, choice.channels), np.diff(bounds), channels)


def _nvls_trees(members: Members, choice: Choice) -> Pattern:
    heads = nvls_heads(choice.group)
    shares = min(2 * heads, choice.size_bytes)
    _, bounds = split_among_lanes(choice.size_bytes, shares, shares)
    return _double_trees(members, heads, np.diff(bounds), np.full(shares, max(1, choice.channels // 2)))


def _double_trees(members: Members, hcas: int, lane_bytes: Ints, lane_channels: Ints) -> Pattern:
    """Return the flows of two trees over the domains for each HCA. An edge carries its tree's part once each way."""
    edges = _tree_edges(members.group.site_domains or (members.group.domains,))
    both_ways = np.concatenate([edges, edges[:, ::-1]], axis=2)
    lane, edge = np.divmod(np.arange(len(lane_bytes) * both_ways.shape[2]), both_ways.shape[2])
    tree, column = np.divmod(lane, hcas)
    src, dst = (members.heads[both_ways[tree, end, edge], column] for end in (0, 1))
    return Pattern(src, dst, members.port_of(column), lane_bytes[lane].astype(float), lane_channels[lane])


def _tree_edges(site_domains: tuple[int, ...]) -> Ints:
    """Return the domains at the ends of the edges, by tree, end and edge. The sites' roots form a chain."""
    edges, roots, first = [], [], 0
    for domains in site_domains:
        vertex = np.arange(domains)
        names = first + np.stack([vertex, (vertex + 1) % domains if domains % 2 else vertex[::-1]])
        child = vertex[1:]
        lowest_bit = child & -child
        above = (child - lowest_bit) | (2 * lowest_bit)
        edges.append(names[:, np.stack([child, np.where(above < domains, above, child - lowest_bit)])])
        roots.append(names[:, 0])
        first += domains
    chain = np.transpose(roots)
    return np.concatenate([*edges, np.stack([chain[:, 1:], chain[:, :-1]], axis=1)], axis=2)


def _aggregated_trees(members: Members, choice: Choice) -> Pattern:
    """At each distance d, a rank passes on one block in every 2d."""
    ranks = choice.group.ranks
    distances = 2 ** np.arange(math.ceil(math.log2(ranks)))
    offsets = distances[::-1] if choice.op == "all-gather" else -distances
    offset, src = np.repeat(offsets, ranks), np.tile(np.arange(ranks), len(offsets))
    blocks = np.ceil((ranks - abs(offset)) / (2 * abs(offset)))
    size_bytes, channels = blocks * choice.size_bytes / ranks, np.full(len(src), choice.channels)
    return Pattern(src, (src + offset) % ranks, np.zeros_like(src), size_bytes, channels)


# By the algorithm's name. The model does not apply to one that crosses the network and is not listed.
PATTERNS: dict[str, Callable[[Members, Choice], Pattern]] = {
    "ring": _rings,
    "tree": _trees,
    "nvls-tree": _nvls_trees,
    "pat": _aggregated_trees,
}
