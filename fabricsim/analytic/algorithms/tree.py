"""The closed form and the flows of double binary trees."""

import math

import numpy as np

from fabricsim.analytic.group_rates import GroupRates
from fabricsim.analytic.hops import hops_of, pipeline_s
from fabricsim.analytic.pattern import Pattern
from fabricsim.arrays import Ints
from fabricsim.collectives.nccl.channels import hcas_in_use, split_among_lanes
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.pacing import Slicing, tree_lanes
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.registry.algorithms import CLOSED_FORMS, ClosedForm


def tree_depth(domains: int) -> int:
    """Return the depth of a binary tree over so many domains."""
    return (domains - 1).bit_length()


def tree_hca_s(choice: Choice, slicing: Slicing, rates: GroupRates, hcas: int) -> float:
    """Return how long a double tree keeps the busiest domain's HCAs busy.

    That domain sends the buffer once between two domains, 1.5 times among three, and otherwise twice.
    """
    buffers = min(2, choice.group.domains / 2, choice.group.domains - 1)
    return buffers * choice.size_bytes * slicing.protocol.wire_factor / (hcas * rates.hca_bytes_per_s)


def _tree_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    group, channels = choice.group, math.ceil(choice.channels / tree_lanes(choice))
    local, network = hops_of(slicing, rates, choice.size_bytes * channels / choice.channels, channels)
    chain_load = min(2, group.widest - 1) if group.domains == 1 else 2 - 2 / group.widest
    nvlink_s = chain_load * choice.size_bytes * slicing.protocol.wire_factor / rates.nvlink_bytes_per_s
    busiest_s = max(nvlink_s, tree_hca_s(choice, slicing, rates, hcas_in_use(group, choice.channels)))
    return pipeline_s(slicing, [(2 * (group.widest - 1), local), (2 * tree_depth(group.domains), network)], busiest_s)


def _trees(members: Members, choice: Choice) -> Pattern:
    lanes = tree_lanes(choice)
    channels, bounds = split_among_lanes(choice.size_bytes, choice.channels, lanes)
    return double_trees(members, hcas_in_use(choice.group, choice.channels), np.diff(bounds), channels)


def double_trees(members: Members, hcas: int, lane_bytes: Ints, lane_channels: Ints) -> Pattern:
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


CLOSED_FORMS.add(ClosedForm(name="tree", time_s=_tree_s, pattern=_trees))
