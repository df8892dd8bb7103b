"""The closed forms and the flows of reduction in NVSwitch, within one domain and across several."""

import numpy as np

from fabricsim.analytic.algorithms.tree import double_trees, tree_depth, tree_hca_s
from fabricsim.analytic.group_rates import GroupRates
from fabricsim.analytic.hops import Hop, hops_of, pipeline_s
from fabricsim.analytic.pattern import Pattern
from fabricsim.collectives.nccl.channels import nvls_heads, split_among_lanes
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.pacing import Slicing
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.registry.algorithms import CLOSED_FORMS, ClosedForm


def nvls_path(
    choice: Choice, slicing: Slicing, rates: GroupRates, shares: int
) -> tuple[list[tuple[float, Hop]], float]:
    """Return the hops to and from NVSwitch, and the time that they keep a head's NVLink busy."""
    slice_bytes, leg_s = choice.size_bytes / slicing.slices, rates.local_s / 2
    worked_s = slice_bytes / (choice.channels * slicing.channel_bytes_per_s)
    link_s = slice_bytes / rates.nvlink_bytes_per_s
    handshake_s = slicing.protocol.local_hop_s + leg_s
    reduce = [Hop(handshake_s, max(worked_s, link_s), leg_s), Hop(leg_s, link_s / shares, leg_s)]
    multicast = [Hop(handshake_s, worked_s, leg_s), Hop(leg_s, link_s, leg_s)]
    hops = {"reduce-scatter": reduce, "all-gather": multicast}.get(choice.op, reduce + multicast)
    load = 1 + 1 / nvls_heads(choice.group) if choice.op == "all-reduce" else 1
    return [(1, hop) for hop in hops], load * link_s * slicing.slices


def _share_hop(choice: Choice, slicing: Slicing, rates: GroupRates, shares: int) -> Hop:
    """Return a head's network hop, in step with the whole buffer. Each of its two trees has half of its channels."""
    return hops_of(slicing, rates, choice.size_bytes / shares, choice.channels / shares, choice.channels / 2)[1]


def _nvls_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    return pipeline_s(slicing, *nvls_path(choice, slicing, rates, nvls_heads(choice.group)))


def _nvls_tree_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    heads = nvls_heads(choice.group)
    path, nvlink_s = nvls_path(choice, slicing, rates, 2 * heads)
    path.append((2 * tree_depth(choice.group.domains), _share_hop(choice, slicing, rates, 2 * heads)))
    return pipeline_s(slicing, path, max(nvlink_s, tree_hca_s(choice, slicing, rates, heads)))


def _nvls_trees(members: Members, choice: Choice) -> Pattern:
    heads = nvls_heads(choice.group)
    shares = min(2 * heads, choice.size_bytes)
    _, bounds = split_among_lanes(choice.size_bytes, shares, shares)
    return double_trees(members, heads, np.diff(bounds), np.full(shares, max(1, choice.channels // 2)))


CLOSED_FORMS.add(ClosedForm(name="nvls", time_s=_nvls_s))
CLOSED_FORMS.add(ClosedForm(name="nvls-tree", time_s=_nvls_tree_s, pattern=_nvls_trees))
