"""The closed form and the flows of parallel aggregated trees."""

import math

import numpy as np

from fabricsim.analytic.algorithms.tree import tree_depth
from fabricsim.analytic.group_rates import GroupRates
from fabricsim.analytic.hops import hops_of, pipeline_s
from fabricsim.analytic.pattern import Pattern
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.pacing import Slicing
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.registry.algorithms import CLOSED_FORMS, ClosedForm


def _pat_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    ranks = choice.group.ranks
    distances = [1 << power for power in range(tree_depth(ranks))]
    payloads = [len(range(distance, ranks, 2 * distance)) * choice.size_bytes / ranks for distance in distances]
    path = [(1.0, hops_of(slicing, rates, payload, choice.channels)[1]) for payload in payloads]
    return pipeline_s(slicing, path, sum(payloads) / rates.hca_bytes_per_s)


def _aggregated_trees(members: Members, choice: Choice) -> Pattern:
    """Return the flows by which, at each distance d, a rank passes on one block in every 2d."""
    ranks = choice.group.ranks
    distances = 2 ** np.arange(math.ceil(math.log2(ranks)))
    offsets = distances[::-1] if choice.op == "all-gather" else -distances
    offset, src = np.repeat(offsets, ranks), np.tile(np.arange(ranks), len(offsets))
    blocks = np.ceil((ranks - abs(offset)) / (2 * abs(offset)))
    size_bytes, channels = blocks * choice.size_bytes / ranks, np.full(len(src), choice.channels)
    return Pattern(src, (src + offset) % ranks, np.zeros_like(src), size_bytes, channels)


CLOSED_FORMS.add(ClosedForm(name="pat", time_s=_pat_s, pattern=_aggregated_trees))
