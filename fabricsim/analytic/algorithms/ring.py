"""The closed form of rings, and of the chains that broadcast and reduce cut them into."""

import math
from dataclasses import replace

from fabricsim.analytic.group_rates import GroupRates
from fabricsim.analytic.hops import Hop, hops_of, pipeline_s
from fabricsim.collectives.nccl.channels import hcas_in_use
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


CLOSED_FORMS.add(ClosedForm(name="ring", time_s=_time_s))
