"""Closed forms for point-to-point traffic: its time without collisions, the odds of ECMP, and an incast's queue."""

from typing import NamedTuple

import numpy as np

from fabricsim.analytic.congestion import expected_collisions, expected_worst_load, incast_wait_s
from fabricsim.analytic.group_rates import payload_share
from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.scenario.hardware.transport import Tcp
from fabricsim.scenario.leaves import leaves_of


class Writes(NamedTuple):
    """Some RDMA writes, a row each."""

    src_gpu: Ints
    dst_gpu: Ints
    size_bytes: Ints
    start_s: Floats


def writes_time_s(platform: Platform, writes: Writes) -> float:
    """Return when the busiest HCA finishes if it never idles with bytes to move, or else the slowest connection."""
    fabric = platform.fabric
    src_hca, dst_hca = platform.hca_of(writes.src_gpu), platform.hca_of(writes.dst_gpu)
    switches = 3 if _may_cross_spines(platform, src_hca, dst_hca) else 1
    latency_s = (switches + 1) * fabric.cable_latency_s + switches * fabric.switch_at("leaf").latency_s
    latency_s += 4 * platform.hardware.node.pcie_latency_s
    ends_s = [_last_byte_s(hca, writes, _payload_bytes_per_s(platform)) for hca in (src_hca, dst_hca)]
    if fabric.transport_entry.uses_sockets:
        tcp = fabric.tcp or Tcp()
        latency_s += tcp.latency_s + tcp.latency_tail_s
        ends_s.append(np.max(writes.start_s + writes.size_bytes / tcp.connection_bytes_per_s, initial=0.0))
    return float(latency_s + max(ends_s))


def incast_figures(platform: Platform, writes: Writes) -> dict[str, float]:
    """Return the fan-in and queueing at the HCA that the most others start sending to at once, if there are several."""
    hcas, source = platform.hardware.nodes * platform.hardware.nics_per_node, platform.hca_of(writes.src_gpu)
    moment = np.unique(writes.start_s, return_inverse=True)[1]
    target = moment * hcas + platform.hca_of(writes.dst_gpu)
    distinct_pairs = np.unique(target * hcas + source)
    targets, senders = np.unique(distinct_pairs // hcas, return_counts=True)
    incast, fan_in = target == targets[senders.argmax()], int(senders.max())
    # Senders that also send elsewhere, or over TCP, do not arrive at line rate.
    is_busy = np.isin(source[~incast & (moment == moment[incast][0])], source[incast]).any()
    if fan_in < 2 or is_busy or platform.fabric.transport_entry.uses_sockets:
        return {}
    mean_s, max_s = incast_wait_s(fan_in, writes.size_bytes[incast].sum() / fan_in, _payload_bytes_per_s(platform))
    return {"incast_senders": fan_in, "incast_mean_wait_s": mean_s, "incast_max_wait_s": max_s}


def ecmp_figures(platform: Platform, src_gpus: Ints, dst_gpus: Ints, queue_pairs: int = 1) -> dict[str, float]:
    """Return the expected load and collisions of flows that run at once and are hashed over their leaf's uplinks.

    The model is balls in bins. The load is in whole flows, on the fullest uplink of the busiest leaf. The count of
    collisions is known only for flows of one queue pair.
    """
    fabric = platform.fabric
    has_known_uplinks = fabric.graph is None and fabric.topology_entry.fills_leaves and fabric.topology_entry.has_spines
    if not (fabric.routing_entry.is_hashed and has_known_uplinks):
        return {}
    leaves = leaves_of(platform.hardware, fabric)
    src_leaf, dst_leaf = leaves.leaf_of(platform.hca_of(src_gpus)), leaves.leaf_of(platform.hca_of(dst_gpus))
    if not leaves.uplinks or (src_leaf == dst_leaf).all():
        return {}
    _, flows_by_leaf = np.unique(src_leaf[src_leaf != dst_leaf], return_counts=True)
    flows, alike = np.unique(flows_by_leaf, return_counts=True)
    load = expected_worst_load(int(flows[-1]) * queue_pairs, leaves.uplinks) / queue_pairs
    figures = {"expected_worst_uplink_load": load}
    if queue_pairs == 1 and fabric.planes == 1:
        collisions = [expected_collisions(int(count), leaves.uplinks) for count in flows]
        figures["expected_uplink_collisions"] = float(np.dot(collisions, alike))
    return figures


def ring_ecmp_figures(platform: Platform, communicators: list[Ints], channels: int) -> dict[str, float]:
    """Return `ecmp_figures` for the rings of these communicators.

    Rings leave each NVLink domain once for each HCA that they use, on that HCA's rail.
    """
    hardware, src, dst, rails = platform.hardware, [], [], 1
    domain_hcas = max(1, platform.domain_gpus * hardware.nics_per_node // hardware.gpus_per_node)
    for gpus in communicators:
        _, first_on_hca = np.unique(platform.hca_of(gpus), return_index=True)
        exits = gpus[np.sort(first_on_hca)]
        rail = platform.hca_of(exits) % domain_hcas
        used = np.unique(rail)[:channels]
        rails = len(used)
        src += [exits[rail == one] for one in used]
        dst += [np.roll(ring, -1) for ring in src[-rails:]]
    queue_pairs = channels // rails * (platform.nccl.ib_qps_per_connection or 1)
    return ecmp_figures(platform, np.concatenate(src), np.concatenate(dst), queue_pairs)


def _payload_bytes_per_s(platform: Platform) -> float:
    hardware = platform.hardware
    return min(hardware.nic_bytes_per_s * payload_share(platform.fabric), hardware.pcie_bytes_per_s)


def _may_cross_spines(platform: Platform, src_hcas: Ints, dst_hcas: Ints) -> bool:
    """Return whether any pair is on two leaves. Where the HCAs' leaves are unknown, any two may be."""
    if not platform.fabric.topology_entry.fills_leaves:
        return bool(np.any(src_hcas != dst_hcas))
    leaves = leaves_of(platform.hardware, platform.fabric)
    return bool(np.any(leaves.leaf_of(src_hcas) != leaves.leaf_of(dst_hcas)))


def _last_byte_s(port: Ints, writes: Writes, bytes_per_s: float) -> float:
    """Return when the last port ends: at some write's start, plus all the bytes that start there then or later."""
    order = np.lexsort((-writes.start_s, port))
    port, size_bytes = port[order], writes.size_bytes[order].astype(float)
    so_far = np.cumsum(size_bytes)
    of_other_ports = (so_far - size_bytes)[np.searchsorted(port, port)]
    return float(np.max(writes.start_s[order] + (so_far - of_other_ports) / bytes_per_s, initial=0.0))
