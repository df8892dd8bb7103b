"""The closed form and the flows of rings, and of the chains that broadcast and reduce cut them into."""

import math
from dataclasses import replace

import numpy as np

from fabricsim.analytic.group_rates import GroupRates
from fabricsim.analytic.hops import Hop, hops_of, pipeline_s
from fabricsim.analytic.pattern import Pattern
from fabricsim.collectives.nccl.channels import Exit, hcas_in_use, search, split_among_lanes
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.operations import ROOTED, ring_steps
from fabricsim.collectives.nccl.pacing import Slicing
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.registry.algorithms import CLOSED_FORMS, ClosedForm


def _ring_hops(choice: Choice, slicing: Slicing, rates: GroupRates, channel_bytes: float) -> tuple[Hop, Hop]:
    rings = hcas_in_use(choice.group, choice.channels)
    channels = math.ceil(choice.channels / rings)
    if not choice.group.platform.has_nvlink:
        rates = replace(rates, nvlink_bytes_per_s=rates.nvlink_bytes_per_s / rings)  # all cross between the CPUs
    return hops_of(slicing, rates, channels * channel_bytes, channels)


def _ring_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    """Return the longer of the time to send a stream and the chain of dependent steps."""
    group = choice.group
    channel_bytes = choice.size_bytes / choice.channels * ring_steps(choice.op, group.ranks) / group.ranks
    local, network = _ring_hops(choice, slicing, rates, channel_bytes)
    crossing = group.domains / group.ranks if group.domains > 1 else 0.0
    path = [(share, hop) for share, hop in ((1 - crossing, local), (crossing, network)) if share]
    chain_s = slicing.slices / slicing.lead_slices * sum(share * hop.total_s for share, hop in path)
    drain_s = max(hop.all_slices_s(slicing.slices, slicing.window_slices) for _, hop in path)
    return max(chain_s, drain_s + sum(share * hop.delay_s for share, hop in path))


def _chain_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    group = choice.group
    local, network = _ring_hops(choice, slicing, rates, choice.size_bytes / choice.channels)
    crossings = group.domains - 1 if group.widest == 1 or group.domains == 1 else group.domains
    return pipeline_s(slicing, [(group.ranks - 1 - crossings, local), (crossings, network)])


def _time_s(choice: Choice, slicing: Slicing, rates: GroupRates) -> float:
    return _chain_s(choice, slicing, rates) if choice.op in ROOTED else _ring_s(choice, slicing, rates)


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


CLOSED_FORMS.add(ClosedForm(name="ring", time_s=_time_s, pattern=_rings))
