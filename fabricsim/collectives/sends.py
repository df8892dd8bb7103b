"""Streams that follow no others: NCCL's sends, and bare RDMA writes."""

from typing import Any, NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.collectives.nccl.protocols import SLOTS
from fabricsim.collectives.nccl.send_pacing import (
    SendChannels,
    SendSlicing,
    hca_send_bytes_per_s,
    nvlink_send_bytes_per_s,
    own_copy_s,
    pair_channels,
    send_channels,
    send_slicing,
)
from fabricsim.collectives.wiring import (
    LANE_LABELS,
    SEND_LANE,
    Hops,
    Wiring,
    as_wired,
    connect,
    gpu_hops,
    hca_on_rail_of,
)
from fabricsim.network.streams import NO_WINDOW, NOBODY, Streams
from fabricsim.topology.fabric import Fabric
from fabricsim.topology.links import NONE, Connections


class Sends(NamedTuple):
    """A batch of sends, a row each, with the label of the communicator that makes them."""

    hops: Hops
    src_rank: Ints
    dst_rank: Ints
    size_bytes: Ints
    label: int
    members: Ints | None = None  # the communicator's GPUs; None where each pair is a communicator of its own
    together: Ints | int = 0  # sends with the same number are made at once, and share their senders
    own_bytes: Ints | int = 0  # what each send's sender also copies to itself


def sends_within(
    wiring: Wiring, src_ranks: Ints, dst_ranks: Ints, size_bytes: Ints, own_bytes: Ints | int = 0
) -> Streams:
    """Return the streams of sends between members of a communicator, which all run at once."""
    fabric, platform = wiring.fabric, wiring.platform
    gpu_of_rank = wiring.gpu_of_rank
    port = (fabric.gpu_node[gpu_of_rank[src_ranks]] + dst_ranks) % platform.hcas_per_gpu
    hops = wiring.hops(gpu_of_rank[src_ranks], gpu_of_rank[dst_ranks], port)
    if wiring.members.group.hcas > 1 and platform.sends_keep_to_rails:
        hops = _relayed_to_rails(wiring, hops)
    sends = Sends(hops, src_ranks, dst_ranks, size_bytes, wiring.label, wiring.gpus, own_bytes=own_bytes)
    return _nccl_sends(fabric, platform, send_channels(wiring.members.group), sends)


def point_to_point(
    fabric: Fabric,
    platform: Platform,
    src_gpus: Ints,
    dst_gpus: Ints,
    size_bytes: Ints | int,
    label: int,
    together: Ints | int = 0,
) -> Streams:
    """Return a stream for each pair of GPUs, as if the pair were a communicator of its own.

    Pair i sends from rank i to rank len(pairs) + i. Pairs with the same number in `together` send at once.
    """
    platform, pair = as_wired(fabric, platform), np.arange(len(src_gpus))
    hops = gpu_hops(fabric, src_gpus, dst_gpus, platform=platform)
    sends = Sends(hops, pair, len(pair) + pair, np.full(len(pair), size_bytes), label, together=together)
    return _nccl_sends(fabric, platform, pair_channels(platform), sends)


def rdma_writes(
    fabric: Fabric, src_gpus: Ints, dst_gpus: Ints, size_bytes: Ints, labels: Ints, spines: Ints
) -> Streams:
    """Return a stream for each pair of GPUs, on one queue pair from HCA to HCA with no software in the way.

    Pair i's sender is rank i.
    """
    count = len(src_gpus)
    ones, hcas = np.ones(count, np.int64), (fabric.gpu_hca[src_gpus], fabric.gpu_hca[dst_gpus])
    connections = Connections(src_gpus, dst_gpus, *hcas, labels, ones, np.zeros(count, bool), spines)
    return plain_writes(connections, np.arange(count), np.full(count, NOBODY), size_bytes, np.full(count, np.inf))


def paced(streams: Streams, payload_bytes: Ints, max_bytes_per_s: Floats) -> Streams:
    """Return plain writes over the same connections, which wait for nothing and keep to these rates."""
    return plain_writes(streams.connections, streams.src_rank, streams.dst_rank, payload_bytes, max_bytes_per_s)


def plain_writes(
    connections: Connections, src_rank: Ints, dst_rank: Ints, payload_bytes: Ints, max_bytes_per_s: Floats
) -> Streams:
    """Return streams of one slice each, with no window, flags or software latency."""
    count = len(payload_bytes)
    return Streams(
        connections=connections,
        src_rank=src_rank,
        dst_rank=dst_rank,
        payload_bytes=payload_bytes,
        slices=np.ones(count, np.int64),
        window_slices=np.full(count, NO_WINDOW),
        slice_latency_s=np.zeros(count),
        wire_factor=np.ones(count),
        max_bytes_per_s=max_bytes_per_s,
        **independent_columns(count),
    )


def all_pairs(ranks: int) -> tuple[Ints, Ints]:
    """Return the senders and receivers by which each rank reaches every other, the nearest first."""
    offset, src = np.divmod(np.arange(ranks, ranks * ranks), ranks)
    return src, (src + offset) % ranks


def independent_columns(count: int) -> dict[str, Any]:
    """Return the columns of `Streams` for so many streams that follow no others."""
    return {
        "upstream_start": np.zeros(count + 1, np.int64),
        "upstream": np.empty(0, np.int64),
        "lead_slices": np.zeros(count, np.int64),
        "rate_group": np.arange(count),
    }


def _relayed_to_rails(wiring: Wiring, hops: Hops) -> Hops:
    """Give each send the HCA on its destination's rail, if a member in its node has that one.

    Under PXN it crosses NVLink to that member. Under NCCL_CROSS_NIC=0 it takes the HCA even without NVLink's help.
    """
    fabric, rows = wiring.fabric, np.flatnonzero(hops.src_hca != NONE)
    wanted = hca_on_rail_of(fabric, hops.src[rows], hops.dst_hca[rows])
    relay = fabric.hca_gpu[wanted]
    can_relay = np.isin(wiring.hcas_of(relay), wiring.hcas_of(wiring.gpus))
    if wiring.platform.nccl.cross_nic != 0:
        can_relay &= fabric.gpu_domain[relay] == fabric.gpu_domain[hops.src[rows]]
    src_hca = hops.src_hca.copy()
    src_hca[rows[can_relay]] = wanted[can_relay]
    return hops._replace(src_hca=src_hca)


def _nccl_sends(fabric: Fabric, platform: Platform, allowed: SendChannels, sends: Sends) -> Streams:
    count = len(sends.size_bytes)
    arrivals = np.ones(count, np.int64)
    if sends.members is not None:
        _, receiver = np.unique(sends.hops.dst, return_inverse=True)
        arrivals = np.bincount(receiver[~sends.hops.on_network], minlength=count)[receiver]
    slicing = send_slicing(platform, allowed, sends.size_bytes, sends.hops.on_network, arrivals)
    labels = np.full(count, sends.label * LANE_LABELS + SEND_LANE)
    connections = connect(fabric, platform, sends.hops, labels, slicing.channels, sends.members)
    busy_s = np.maximum(slicing.copy_s, _senders_time_s(platform, allowed, sends, slicing))
    return Streams(
        connections=connections,
        src_rank=sends.src_rank,
        dst_rank=sends.dst_rank,
        payload_bytes=sends.size_bytes,
        slices=slicing.slices,
        window_slices=np.full(count, SLOTS),
        slice_latency_s=slicing.slice_latency_s,
        wire_factor=slicing.wire_factor,
        max_bytes_per_s=sends.size_bytes / busy_s,
        launch_s=platform.costs.launch_s,
        **independent_columns(count),
    )


def _senders_time_s(platform: Platform, allowed: SendChannels, sends: Sends, slicing: SendSlicing) -> Floats:
    """Return, by send, the time that its GPU's channels and its NVLink or HCA need for all their sends together."""
    hops, on_network = sends.hops, sends.hops.on_network
    if not len(hops.src):
        return np.empty(0)
    device = np.where(on_network, hops.src_hca, hops.src)
    _, sender = np.unique(sends.together * (device.max() + 1) + device, return_inverse=True)
    rate = np.full(len(sender), nvlink_send_bytes_per_s(platform, allowed))
    if on_network.any():
        stride = hops.dst_hca.max() + 1
        pairs = np.unique((sender * stride + hops.dst_hca)[on_network])
        destinations = np.bincount(pairs // stride, minlength=sender.max() + 1)
        rate = np.where(on_network, hca_send_bytes_per_s(platform, destinations)[sender], rate)
    busy_s = sends.size_bytes * slicing.wire_factor / rate + slicing.overhead_s
    copying_s = np.bincount(hops.src, slicing.channels_busy_s(allowed))[hops.src]
    own_s = np.where(on_network, 0.0, own_copy_s(platform, allowed, sends.own_bytes))
    return np.maximum(np.bincount(sender, busy_s)[sender] + own_s, copying_s).astype(np.float64)
