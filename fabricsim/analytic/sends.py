"""Closed forms for sends: one alone, a shift round a group, and an all-to-all."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fabricsim.analytic.group_rates import group_rates_of
from fabricsim.analytic.hca_sharing import ALONE, HcaSharing
from fabricsim.analytic.hops import Hop
from fabricsim.collectives.nccl.group import Group, group_of
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.collectives.nccl.protocols import SLOTS
from fabricsim.collectives.nccl.send_pacing import (
    SendChannels,
    hca_send_bytes_per_s,
    nvlink_send_bytes_per_s,
    own_copy_s,
    pair_channels,
    send_channels,
    send_slicing,
)
from fabricsim.scenario.nccl import GDR_LEVELS


class _Load(NamedTuple):
    """What the busiest GPU's NVLink, or the busiest HCA, has to send."""

    sends: float
    destinations: int
    on_busiest_link: float = 0.0  # where others' sends share a link further on
    busy_hcas: int | None = None  # of a node; by default all of the group's
    sharing: HcaSharing = ALONE
    copying_s: float = 0.0  # what a GPU's channels need for its local and network sends together
    own_s: float = 0.0  # and what they need to copy its own part


@functools.lru_cache(maxsize=4096)
def send_time_s(platform: Platform, src_gpu: int, dst_gpu: int, size_bytes: int, sharing: int = 1) -> float:
    """Return the time of one of `sharing` equal sends that leave by the same HCA."""
    if size_bytes == 0:
        return 0.0
    pair = group_of(platform, [src_gpu, dst_gpu])
    crosses = pair.domains > 1
    return _sends_s(pair, pair_channels(platform), size_bytes, crosses, _Load(sharing if crosses else 1, 1))


def shift_s(group: Group, size_bytes: int, sharing: HcaSharing) -> float:
    """Return the time for every rank to send `size_bytes` to the next."""
    allowed, load = send_channels(group), _Load(1, 1, busy_hcas=1, sharing=sharing)
    network_s = _sends_s(group, allowed, size_bytes, True, load) if group.domains > 1 else 0.0
    local_s = _sends_s(group, allowed, size_bytes, False, load) if group.widest > 1 else 0.0
    return max(network_s, local_s)


def all_to_all_s(group: Group, size_bytes: int, sharing: HcaSharing) -> float:
    """Return the time for every rank to divide `size_bytes` equally among all ranks."""
    allowed, part_bytes, times_s = send_channels(group), math.ceil(size_bytes / group.ranks), []
    if group.widest > 1:
        own_s = float(own_copy_s(group.platform, allowed, part_bytes))
        load = _Load(group.widest - 1, 1, _local_sends(group), own_s=own_s)
        times_s.append(_sends_s(group, allowed, part_bytes, False, load))
    if group.domains > 1:
        platform, remote = group.platform, group.ranks - group.narrowest
        rails = min(group.hcas, len(platform.hca_choice.rails)) if platform.sends_keep_to_rails else 1
        destinations = max(1, remote * platform.hcas_per_gpu // (group.gpus_per_hca * rails))
        slicing = send_slicing(platform, allowed, np.full(2, part_bytes), np.array([False, True]))
        copying_s = float(slicing.channels_busy_s(allowed) @ (group.narrowest - 1, remote))
        sends = remote * group.gpus_per_hca / platform.hcas_per_gpu
        load = _Load(sends, destinations, sharing=sharing, copying_s=copying_s)
        times_s.append(_sends_s(group, allowed, part_bytes, True, load))
        if staged_share := _share_by_distant_hcas(group):
            staged = replace(group, hca_distance=GDR_LEVELS.index("PHB"))
            times_s.append(_sends_s(staged, allowed, part_bytes, True, load._replace(sends=sends * staged_share)))
    return max(times_s)


def _share_by_distant_hcas(group: Group) -> float:
    """Return the share of an all-to-all's network sends that leave by another PCIe switch's HCA, with no relay."""
    platform, hardware = group.platform, group.platform.hardware
    if platform.uses_pxn or not platform.sends_keep_to_rails or group.hcas < 2:
        return 0.0
    return max(0.0, 1 - hardware.node.gpus_per_pcie_switch / min(group.widest, hardware.gpus_per_node))


def _sends_s(group: Group, allowed: SendChannels, size_bytes: int, on_network: bool, load: _Load) -> float:
    platform, rates = group.platform, group_rates_of(group, load.sharing, load.busy_hcas)
    slicing = send_slicing(platform, allowed, np.array([size_bytes]), np.array([on_network]), load.sends)
    wire_bytes = size_bytes * float(slicing.wire_factor[0])
    sender_bytes_per_s, link_bytes_per_s = nvlink_send_bytes_per_s(platform, allowed), rates.nvlink_bytes_per_s
    if on_network:
        sender_bytes_per_s = float(hca_send_bytes_per_s(platform, load.destinations))
        link_bytes_per_s = min(rates.hca_bytes_per_s, load.sends * int(slicing.channels[0]) * rates.channel_bytes_per_s)
    sender_s = wire_bytes / sender_bytes_per_s + float(slicing.overhead_s[0])
    link_s = max(load.sends, load.on_busiest_link) * wire_bytes / link_bytes_per_s
    busy_s = max(float(slicing.copy_s[0]), load.sends * sender_s + load.own_s, link_s, load.copying_s)
    wire_s, slices = rates.network_s if on_network else rates.local_s, int(slicing.slices[0])
    hop = Hop(float(slicing.slice_latency_s[0]) + wire_s, busy_s / slices, rates.return_s if on_network else wire_s)
    return platform.costs.launch_s + hop.delay_s + hop.all_slices_s(slices, SLOTS)


def _local_sends(group: Group) -> float:
    """Return how many of an all-to-all's sends the busiest link in a domain carries, scaled to one GPU's rate."""
    hardware, width = group.platform.hardware, group.widest
    if group.platform.has_nvlink:
        return width - 1
    switch = min(width, hardware.node.gpus_per_pcie_switch)
    socket = min(width, math.ceil(hardware.gpus_per_node / hardware.cpus))
    on_pcie = max(width - 1, switch * (width - switch))
    rate = group_rates_of(group).nvlink_bytes_per_s
    across_sockets = socket * (width - socket)
    return max(on_pcie * rate / hardware.pcie_bytes_per_s, across_sockets * rate / hardware.node.socket_bytes_per_s)
