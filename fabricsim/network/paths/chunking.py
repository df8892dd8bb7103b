"""How the engines that move chunks cut up a stream and feed it to its first port."""

import numpy as np

from fabricsim.arrays import Floats, Ints, row_of_each_item
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.topology.links import Paths

_SMALLEST_CHUNK_BYTES = 16 * 2**10
_LARGEST_CHUNK_BYTES = 2**20
# Enough for flows that share a port to interleave, and so to finish within a few percent of fair shares.
_CHUNKS_PER_PATH = 32
# About half a second's work.
_AFFORDABLE_CHUNK_HOPS = 2.5e6
# Half a byte, so that a sender with nothing staged passes the test despite rounding.
LEAST_PREFETCH_BYTES = 0.5


def refine_chunks(link_resources: LinkResources, chunk_hops: float) -> None:
    """Make chunks as much smaller as a run can afford, given its chunk-hops at the usual sizes."""
    link_resources.expected_chunk_hops = chunk_hops
    link_resources.chunk_refinement = max(_AFFORDABLE_CHUNK_HOPS / max(chunk_hops, 1), 1.0)


def slice_share_bytes(routed: Routed) -> Floats:
    """Return, by stream, the wire bytes of one slice on one path."""
    return routed.wire_bytes() / (routed.streams.slices * routed.path_count)


def chunks_per_slice(routed: Routed) -> Ints:
    """Return, by stream, into how many equal chunks each path cuts its share of a slice."""
    transport, share_bytes = routed.link_resources.transport, slice_share_bytes(routed)
    path_bytes = share_bytes * routed.streams.slices
    wanted_bytes = transport.chunk_bytes or np.clip(
        path_bytes / _CHUNKS_PER_PATH, _SMALLEST_CHUNK_BYTES, _LARGEST_CHUNK_BYTES
    )
    fabric_bytes = np.minimum(wanted_bytes, transport.max_chunk_bytes)
    if transport.chunk_bytes is None and routed.link_resources.chunk_refinement > 1:
        affordable_bytes = np.minimum(fabric_bytes, share_bytes) / routed.link_resources.chunk_refinement
        whole_packets_bytes = np.ceil(affordable_bytes / transport.mtu_bytes) * transport.mtu_bytes
        fabric_bytes = np.minimum(fabric_bytes, np.maximum(whole_packets_bytes, transport.finest_chunk_bytes))
    chunk_bytes = np.where(routed.switches > 0, fabric_bytes, wanted_bytes)
    return np.maximum(np.ceil(share_bytes / chunk_bytes - 1e-9), 1).astype(np.int64)


def first_ports(paths: Paths, link_resources: LinkResources) -> tuple[Ints, Floats]:
    """Return, by path, the hop where its sender takes turns with others, and the bytes in flight on the way there.

    That hop is the first in the fabric, or else the first of all.
    """
    hops, firsts = np.arange(len(paths.link)), paths.hop_start[:-1]
    in_fabric = link_resources.in_fabric[paths.link] & (paths.link >= 0)
    port_hop = np.minimum.reduceat(np.where(in_fabric, hops, len(hops)), firsts)
    port_hop = np.where(port_hop == len(hops), firsts, port_hop)
    is_before = hops < port_hop[row_of_each_item(paths.hop_start)]
    lead_s = np.add.reduceat(link_resources.links.latency_s[paths.link] * is_before, firsts)
    return port_hop, lead_s * link_resources.link_bytes_per_s[paths.link[port_hop]] + LEAST_PREFETCH_BYTES
