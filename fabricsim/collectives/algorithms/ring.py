"""Rings: one for each HCA in use. A ring enters a domain at that HCA's GPU, visits every member and moves on."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.dataflow import UNREAD, Stage, assemble
from fabricsim.collectives.nccl.channels import (
    Exit,
    hcas_in_use,
    ring_nvlink_load,
    search,
    split_among_lanes,
)
from fabricsim.collectives.nccl.estimates import (
    BASE_US,
    US,
    Call,
    filled_channels,
    planned_ring_bytes_per_s,
    planned_ring_hops_s,
)
from fabricsim.collectives.nccl.group import Group, Members
from fabricsim.collectives.nccl.operations import ROOTED, ring_steps
from fabricsim.collectives.nccl.pacing import (
    KIB,
    Slicing,
    copy_bytes_per_s,
    halved_slice_bytes,
    nvlink_share_bytes_per_s,
    pipeline_slicing,
)
from fabricsim.collectives.nccl.protocols import SLOTS, Protocol
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.collectives.wiring import Built, Hops, Wiring, local_hops
from fabricsim.network.streams import Streams
from fabricsim.registry.algorithms import ALGORITHMS, TUNED_OPERATIONS, Algorithm
from fabricsim.topology.links import NONE

_CALLS_IN_A_SERIES = 20  # as nccl-tests makes by default


class Rings(NamedTuple):
    """The hops of all the rings, a row per ring and position, ring after ring. Each sends to the next position."""

    lane: Ints
    position: Ints
    seat: Ints
    next_seat: Ints
    hops: Hops


def build_ring(wiring: Wiring, choice: Choice, slicing: Slicing) -> Built:
    """Build the streams of one ring for each HCA in use, cut into chains for broadcast and reduce."""
    rings = _lay_rings(wiring, hcas_in_use(choice.group, choice.channels))
    if choice.op in ROOTED:
        return _build_chains(wiring, choice, slicing, rings)
    return _build_closed_rings(wiring, choice, slicing, rings)


def _parts(choice: Choice, rings: Rings) -> tuple[Ints, Ints, Ints]:
    """Return, by row, the channels of its ring, and the first byte and the size of that ring's part of the buffer."""
    lane_channels, bounds = split_among_lanes(choice.size_bytes, choice.channels, int(rings.lane[-1]) + 1)
    return lane_channels[rings.lane], bounds[rings.lane], bounds[rings.lane + 1] - bounds[rings.lane]


def _build_closed_rings(wiring: Wiring, choice: Choice, slicing: Slicing, rings: Rings) -> Built:
    channels, first_byte, part_bytes = _parts(choice, rings)
    ranks, count, on_network = choice.group.ranks, len(rings.lane), rings.hops.on_network
    streams = Streams(
        connections=wiring.connections(rings.hops, rings.lane, channels),
        src_rank=wiring.members.order[rings.seat],
        dst_rank=wiring.members.order[rings.next_seat],
        payload_bytes=np.maximum((ring_steps(choice.op, ranks) * part_bytes + rings.position) // ranks, 1),
        slices=np.full(count, slicing.slices),
        window_slices=np.full(count, slicing.window_slices),
        slice_latency_s=np.where(on_network, slicing.protocol.network_hop_s, slicing.protocol.local_hop_s),
        wire_factor=np.full(count, slicing.protocol.wire_factor),
        max_bytes_per_s=slicing.stream_bytes_per_s(channels, on_network),
        upstream_start=np.arange(count + 1),
        upstream=rings.lane * ranks + (rings.position - 1) % ranks,
        lead_slices=np.full(count, slicing.lead_slices),
        rate_group=rings.lane,
        launch_s=slicing.launch_s,
    )
    return Built(streams, first_byte)


def _build_chains(wiring: Wiring, choice: Choice, slicing: Slicing, rings: Rings) -> Built:
    """Broadcast and reduce cut each ring into a chain that starts, or ends, at rank 0."""
    channels, first_byte, part_bytes = _parts(choice, rings)
    ranks, root_position = choice.group.ranks, rings.position[wiring.members.order[rings.seat] == 0]
    first_position = root_position + 1 if choice.op == "reduce" else root_position
    level = (rings.position - first_position[rings.lane]) % ranks
    junction = rings.lane * ranks + level
    chain = Stage(
        rings.hops,
        reads=np.where(level == 0, UNREAD, junction),
        writes=junction + 1,
        first_byte=first_byte,
        payload_bytes=np.where(level == ranks - 1, 0, part_bytes),
        channels=channels,
        max_bytes_per_s=slicing.stream_bytes_per_s(channels, rings.hops.on_network),
        lane=rings.lane,
        rate_group=rings.lane,
        level=level,
    )
    return assemble(wiring, slicing, [chain])


def _lay_rings(wiring: Wiring, lanes: int) -> Rings:
    members, gpus = wiring.members, wiring.gpus
    ranks = members.group.ranks
    lane, position = np.divmod(np.arange(lanes * ranks), ranks)
    following = (position + 1) % ranks
    if members.group.domains == 1:
        return Rings(lane, position, position, following, local_hops(gpus, gpus[following]))

    way_out = search(members.group).exit
    seat, entry = _seats(members, lane, position, way_out)
    next_seat = seat[lane * ranks + following]
    port = members.port_of(lane)
    hops = wiring.hops(gpus[seat], gpus[next_seat], port)
    if way_out is Exit.SAME_HCA:
        entry_hca = wiring.hcas_of(gpus[entry], port)
        hops = hops._replace(src_hca=np.where(hops.src_hca == NONE, NONE, entry_hca))
    return Rings(lane, position, seat, next_seat, hops)


def _seats(members: Members, lane: Ints, position: Ints, way_out: Exit) -> tuple[Ints, Ints]:
    """Return the seat at each position, and the one by which the ring entered that domain.

    Going up from the entry, a ring ends on the seat before it; going down, on the one after. So two neighbouring heads
    can serve each other as entry and exit.
    """
    domain = members.domain_of_seat[position]
    start, width = members.start[domain], members.widths[domain]
    column, direction = lane, np.ones_like(lane)
    if way_out is Exit.ALTERNATING:
        column = lane ^ (domain % 2)  # every other domain swaps each pair of heads
        direction = np.where(column % 2 == 1, 1, -1)
    entry = members.heads[domain, column]
    if way_out is Exit.SAME_HCA and not members.group.platform.uses_pxn and members.group.gpus_per_hca == 1:
        # With no relay, the ring must end on the entry's neighbour on its PCIe switch.
        direction = np.where((entry - start) % 2 == 1, 1, -1)
    return start + (entry - start + direction * (position - start)) % width, entry


def _slicing(choice: Choice, protocol: Protocol) -> Slicing:
    return _chain_slicing(choice, protocol) if choice.op in ROOTED else _ring_slicing(choice, protocol)


def _ring_slicing(choice: Choice, protocol: Protocol) -> Slicing:
    """Return the slices of rounds that move a chunk a rank: two slices of two slots under Simple, else one slot."""
    group, is_simple = choice.group, protocol.name == "Simple"
    block_bytes = choice.size_bytes / (choice.channels * group.ranks)
    rounds = math.ceil(block_bytes / (protocol.slot_bytes * (4 if is_simple else 1)))
    lead = 2 if is_simple and block_bytes / rounds > protocol.slot_bytes / 16 else 1
    slice_bytes = block_bytes / (rounds * lead)
    share = nvlink_share_bytes_per_s(choice, protocol, ring_nvlink_load(group, search(group).exit))
    # Each round ends with a step that copies the last chunk out and sends nothing. The last round's is the drain.
    sends = rounds * ring_steps(choice.op, group.ranks)
    block_bytes_per_s = copy_bytes_per_s(protocol, slice_bytes, math.inf) * sends / (sends + rounds - 1)
    if protocol.name != "LL" and group.domains > 1:
        protocol = replace(protocol, proxy_bytes_per_s=slice_bytes / _forwarding_s(group))
    return Slicing(
        protocol,
        slices=sends * lead,
        channel_bytes_per_s=min(copy_bytes_per_s(protocol, slice_bytes, share), block_bytes_per_s),
        launch_s=group.platform.costs.launch_s + protocol.drain_s(slice_bytes * lead),
        lead_slices=lead,
        window_slices=SLOTS // protocol.ring_slice_slots,
    )


def _forwarding_s(group: Group) -> float:
    """Return the least time between two slices of a channel on the network.

    Only slices from other domains wait for the proxy, since a domain's own lie ready. The delay was measured where
    every member feeds an HCA, and is taken to shrink with the share of members that do.
    """
    feeding_share = min(1.0, search(group).hcas / group.widest)
    return group.platform.costs.proxy_slice_s * (1 - 1 / group.domains) * feeding_share


def _chain_slicing(choice: Choice, protocol: Protocol) -> Slicing:
    """Slice a chain so that it takes the time that one call adds to a series of them, which is what is measured.

    The root starts its next call while the last is still on its way, so a series fills the chain only once. Slices
    are cut until filling it takes that share of a call, and the thread block still pauses only once for each slot.
    """
    group, channel_bytes = choice.group, choice.size_bytes / choice.channels
    share = nvlink_share_bytes_per_s(choice, protocol, ring_nvlink_load(group, search(group).exit))
    whole_slots = pipeline_slicing(choice, protocol, channel_bytes, protocol.slot_bytes, share)
    rules = [(_CALLS_IN_A_SERIES * (group.ranks - 2), 16 * KIB)]
    slice_bytes = halved_slice_bytes(channel_bytes / whole_slots.slices, channel_bytes, rules)
    return whole_slots.in_pieces(round(channel_bytes / whole_slots.slices / slice_bytes))


def _estimate_s(call: Call, protocol: str) -> float:
    group = call.group
    steps = group.ranks if call.op in ROOTED else ring_steps(call.op, group.ranks)
    transfer_s = call.size_bytes * steps / group.ranks / planned_ring_bytes_per_s(group, protocol)
    return _estimated_latency_s(call, protocol) + transfer_s


def _estimated_latency_s(call: Call, protocol: str) -> float:
    group = call.group
    local_s, network_s = planned_ring_hops_s(group, protocol)
    network_steps = ring_steps(call.op, group.domains)
    local_steps = ring_steps(call.op, group.ranks) - network_steps
    latency_s = BASE_US[protocol] * US + local_steps * local_s + network_steps * network_s
    on_plateau = call.size_bytes >= 64 * search(group).channels * group.ranks
    if (call.op, protocol) == ("all-reduce", "Simple") and group.domains > 1 and on_plateau:
        return 1.4 * latency_s
    return latency_s


def _channels(call: Call, protocol: str) -> int:
    return filled_channels(call, protocol, blocks=call.group.ranks if protocol == "LL" else 1)


ALGORITHMS.add(
    Algorithm(
        name="ring",
        operations=TUNED_OPERATIONS,
        nccl_names=("Ring",),
        tie_order=0,
        is_fallback=True,
        lays_rings=True,
        describes=("send-recv", "ring-attention"),
        build=build_ring,
        slicing=_slicing,
        estimate_s=_estimate_s,
        channels=_channels,
    )
)
