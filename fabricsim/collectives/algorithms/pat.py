"""Parallel aggregated trees, for one GPU a domain: every block spreads over its own binomial tree.

In an all-gather, ranks send over halving distances. At distance d a rank passes on the blocks that began 0, 2d, 4d...
ranks behind it, so all arrive in log₂ ranks rounds. A reduce-scatter is the same in reverse.
"""

import math
from dataclasses import replace

import numpy as np

from fabricsim.arrays import Ints, starts_from_counts
from fabricsim.collectives.nccl.channels import (
    equal_parts,
    search,
)
from fabricsim.collectives.nccl.estimates import (
    US,
    Call,
    planned_tree_depth,
)
from fabricsim.collectives.nccl.group import Group
from fabricsim.collectives.nccl.pacing import (
    KIB,
    Slicing,
    halved_slice_bytes,
    pipeline_slicing,
)
from fabricsim.collectives.nccl.protocols import Protocol
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.collectives.wiring import PAT_LANE, Built, Wiring
from fabricsim.network.streams import Streams
from fabricsim.registry.algorithms import ALGORITHMS, Algorithm

_STEP_S = 2.8 * US


def build_pat(wiring: Wiring, choice: Choice, slicing: Slicing) -> Built:
    """Build a stream for each rank and distance, which follows what that rank received before."""
    ranks = choice.group.ranks
    distances = 1 << np.arange((ranks - 1).bit_length())
    offsets = distances[::-1] if choice.op == "all-gather" else -distances
    round_, src = np.divmod(np.arange(len(offsets) * ranks), ranks)
    dst, count = (src + offsets[round_]) % ranks, len(src)
    upstream_start, upstream = _earlier_arrivals(offsets, round_, src)
    streams = Streams(
        connections=wiring.connections(
            wiring.hops(wiring.gpus[src], wiring.gpus[dst]),
            np.full(count, PAT_LANE),
            np.full(count, choice.channels),
        ),
        src_rank=wiring.members.order[src],
        dst_rank=wiring.members.order[dst],
        payload_bytes=np.concatenate([_payloads(choice, abs(offset)) for offset in offsets.tolist()]),
        slices=np.full(count, slicing.slices),
        window_slices=np.full(count, slicing.window_slices),
        slice_latency_s=np.full(count, slicing.protocol.network_hop_s),
        wire_factor=np.ones(count),
        max_bytes_per_s=np.full(count, choice.channels * slicing.channel_bytes_per_s),
        upstream_start=upstream_start,
        upstream=upstream,
        lead_slices=np.zeros(count, np.int64),
        rate_group=np.zeros(count, np.int64),
        launch_s=slicing.launch_s,
    )
    return Built(streams, np.zeros(count, np.int64))


def _payloads(choice: Choice, distance: int) -> Ints:
    ranks = choice.group.ranks
    blocks = len(range(distance, ranks, 2 * distance))
    return np.maximum(equal_parts(blocks * choice.size_bytes, ranks), 1)


def _earlier_arrivals(offsets: Ints, round_: Ints, src: Ints) -> tuple[Ints, Ints]:
    """Return the streams that each one follows: those that its sender received in every earlier round."""
    ranks = len(src) // len(offsets)
    stream, earlier = np.nonzero(np.arange(len(offsets)) < round_[:, None])
    return starts_from_counts(round_), earlier * ranks + (src[stream] - offsets[earlier]) % ranks


def _slicing(choice: Choice, protocol: Protocol) -> Slicing:
    """Return the slices of the busiest connection, which carries half of the blocks."""
    ranks, channel_bytes = choice.group.ranks, choice.size_bytes / choice.channels
    wanted_slices = 32 if choice.op == "all-gather" else 16
    slice_bytes = halved_slice_bytes(protocol.slot_bytes, channel_bytes, [(wanted_slices, 64 * KIB)])
    slicing = pipeline_slicing(choice, protocol, channel_bytes * (ranks // 2) / ranks, slice_bytes, math.inf)
    return replace(slicing, launch_s=slicing.launch_s + ranks * _STEP_S / 2)


def _estimate_s(call: Call, _protocol: str) -> float:
    found = search(call.group)
    latency_s = (8 + 4 * planned_tree_depth(call.group)) * US + call.group.ranks * _STEP_S
    return latency_s + call.size_bytes / (0.75 * found.paths * found.path_bytes_per_s)


def _obstacle(group: Group, _op: str, _by_name: bool) -> str | None:
    if group.widest > 1:
        return f"needs one GPU in each NVLink domain, and this group has up to {group.widest}"
    return None


ALGORITHMS.add(
    Algorithm(
        name="pat",
        operations=("all-gather", "reduce-scatter"),
        protocols=("Simple",),
        nccl_names=("PAT",),
        tie_order=4,
        build=build_pat,
        slicing=_slicing,
        estimate_s=_estimate_s,
        obstacle=_obstacle,
    )
)
