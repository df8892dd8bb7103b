"""The flows between HCAs of collectives, exchanges and sends, for all of a job's groups at once."""

import numpy as np

from fabricsim.analytic.contention.shapes import Shape
from fabricsim.analytic.contention.transfers import Flows, NotModelledError
from fabricsim.arrays import Bools, Floats, Ints
from fabricsim.collectives.experts.pacing import copies_of, copy_bytes, queue_pairs_of
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.collectives.nccl.protocols import protocol_of
from fabricsim.collectives.nccl.send_pacing import SendChannels, pair_channels, send_channels, send_slicing
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.llm.routing import Routing
from fabricsim.llm.work import Exchange
from fabricsim.registry.algorithms import CLOSED_FORMS

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def collective_flows(shape: Shape, choice: Choice) -> Flows:
    """Return the flows of a collective for which NCCL has chosen an algorithm."""
    pattern_of = None if choice.traits.rounds else CLOSED_FORMS[choice.algorithm].pattern
    if pattern_of is None:
        raise NotModelledError(f"the model does not know the flows of the {choice.algorithm} algorithm")
    platform, order = choice.group.platform, shape.members.order
    pattern = pattern_of(shape.members, choice)
    src, dst = (
        platform.hca_of(shape.gpus[:, order[seat]], pattern.port) for seat in (pattern.src_seat, pattern.dst_seat)
    )
    wire_factor = protocol_of(platform, choice.protocol).wire_factor
    return _flows(platform, src, dst, (pattern.size_bytes, wire_factor, pattern.channels, 1.0), shape.stage[:, None])


def shift_flows(shape: Shape, size_bytes: int, steps: int, reverse: bool) -> Flows:
    """Return the flows by which every rank sends `size_bytes` to its neighbour, `steps` times over."""
    src = np.arange(shape.members.group.ranks)
    flows = _send_flows(shape, src, np.roll(src, 1 if reverse else -1), np.full(len(src), size_bytes), 1.0)
    return flows._replace(size_bytes=flows.size_bytes * steps)


def all_to_all_flows(shape: Shape, part_bytes: Floats, reverse: bool, most_senders: int) -> tuple[Flows, bool]:
    """Return the flows by which each rank receives its part from every other or, reversed, sends it to every other.

    Where a node's ranks all reach a rank by the same HCA, they are one row. If that leaves a rank more than
    `most_senders` rows, an even sample stands for them, and the second value is true.
    """
    group, gpus = shape.members.group, shape.gpus[0]
    ranks, hardware = np.arange(group.ranks), group.platform.hardware
    _, first_rank, sender_of_rank = np.unique(gpus // hardware.gpus_per_node, return_index=True, return_inverse=True)
    hcas = np.unique(group.platform.hca_of(gpus))
    if _relays(shape) and len(hcas) == len(first_rank) * len(np.unique(hcas % hardware.nics_per_node)):
        first_rank, sender_of_rank = np.unique(first_rank[sender_of_rank], return_inverse=True)
    else:
        first_rank = sender_of_rank = ranks
    dst, distance, stands_for = _partners(shape, len(first_rank) - 1, most_senders)
    sender = (sender_of_rank[dst] - distance) % len(first_rank)
    members = np.bincount(sender_of_rank)
    size_bytes = (np.bincount(sender_of_rank, part_bytes) / members)[sender] if reverse else part_bytes[dst]
    flows = _send_flows(shape, first_rank[sender], dst, size_bytes, np.asarray(members[sender] * stands_for))
    return flows, stands_for > 1


def expert_flows(shape: Shape, exchange: Exchange, routing: Routing, most_partners: int) -> tuple[Flows, bool]:
    """Return the flows of an exchange whose kernels do without NCCL, and whether they are a sample.

    A dispatcher that merges tokens sends to a counterpart in each other domain. Any other writes to every member.
    """
    members, platform = shape.members, shape.members.group.platform
    seat = np.argsort(members.order)
    domain = members.domain_of_seat[seat]
    copies = copies_of(routing, domain)
    if routing.dispatcher.merges_tokens:
        src, distance, stands_for = _partners(shape, members.group.domains - 1, most_partners)
        far = (domain[src] + distance) % members.group.domains
        dst = members.order[members.start[far] + (seat - members.start[domain])[src] % members.widths[far]]
        sent_copies = copies.to_domain[far]
    else:
        src, distance, stands_for = _partners(shape, len(seat) - 1, most_partners)
        dst = (src + distance) % len(seat)
        sent_copies = copies.to_member[dst]
    is_remote = _are_apart(platform, shape.gpus[0, src], shape.gpus[0, dst])
    size_bytes = np.where(is_remote, sent_copies * copy_bytes(exchange, routing), 0.0)
    hcas = platform.hca_of(shape.gpus)
    ends = (hcas[:, dst], hcas[:, src]) if exchange.reverse else (hcas[:, src], hcas[:, dst])
    flows = _flows(platform, *ends, (size_bytes, 1.0, 1.0, stands_for), shape.stage[:, None])
    return flows._replace(queue_pairs=np.full(len(flows.stage), float(queue_pairs_of(routing)))), stands_for > 1


def pair_flows(platform: Platform, src_gpus: Ints, dst_gpus: Ints, size_bytes: Ints, stage: Ints) -> Flows:
    """Return the flows of sends between pairs of GPUs, each by its own HCA."""
    sent_bytes = np.where(_are_apart(platform, src_gpus, dst_gpus), size_bytes, 0)
    columns = (sent_bytes, *_send_protocol(platform, pair_channels(platform), sent_bytes), 1.0)
    return _flows(platform, platform.hca_of(src_gpus), platform.hca_of(dst_gpus), columns, stage)


def write_flows(platform: Platform, src_gpus: Ints, dst_gpus: Ints, size_bytes: Floats) -> Flows:
    """Return the flows of bare RDMA writes, which have one queue pair each."""
    src, dst = platform.hca_of(src_gpus), platform.hca_of(dst_gpus)
    crosses = src != dst
    ones = np.ones(int(crosses.sum()))
    return Flows(src[crosses], dst[crosses], size_bytes[crosses], ones, ones, ones, np.zeros(len(ones), np.int64))


def _partners(shape: Shape, others: int, most: int) -> tuple[Ints, Ints, float]:
    """Return each rank with its distances to `others` partners, or to an even sample, and how many each stands for."""
    gpus, taken = shape.gpus[0], min(others, most)
    turn, rank = np.divmod(np.arange(taken * len(gpus)), len(gpus))
    # Each rail samples other distances, so that together they cover them all.
    phase = (0.5 + gpus % shape.members.group.platform.hardware.gpus_per_node * _GOLDEN_RATIO) % 1
    return rank, 1 + ((turn + phase[rank]) * others / taken).astype(np.int64), others / taken


def _send_flows(shape: Shape, src: Ints, dst: Ints, size_bytes: Floats, count: Floats | float) -> Flows:
    """Under PXN a send leaves by the destination's rail, if a member in its node is on that rail."""
    group, gpus = shape.members.group, shape.gpus[0]
    platform, rails = group.platform, group.platform.hardware.nics_per_node
    src_gpus, per_node, hcas = shape.gpus[:, src], platform.hardware.gpus_per_node, platform.hca_of(gpus)
    if _relays(shape):
        has_relay = np.isin(hcas[src] - hcas[src] % rails + hcas[dst] % rails, hcas)
        src_gpus = src_gpus + np.where(has_relay, gpus[dst] % per_node - gpus[src] % per_node, 0)
    port = (src_gpus // per_node + dst) % platform.hcas_per_gpu if platform.hcas_per_gpu > 1 else 0
    ends = platform.hca_of(src_gpus, port), platform.hca_of(shape.gpus[:, dst], port)
    sent_bytes = np.where(_are_apart(platform, gpus[src], gpus[dst]), size_bytes, 0)
    columns = (sent_bytes, *_send_protocol(platform, send_channels(group), sent_bytes), count)
    return _flows(platform, *ends, columns, shape.stage[:, None])


def _relays(shape: Shape) -> bool:
    return shape.members.group.hcas > 1 and shape.members.group.platform.sends_keep_to_rails


def _are_apart(platform: Platform, src_gpus: Ints, dst_gpus: Ints) -> Bools:
    unit = max(platform.domain_gpus, platform.hardware.gpus_per_node)
    return np.asarray(src_gpus // unit != dst_gpus // unit)


def _send_protocol(platform: Platform, allowed: SendChannels, size_bytes: Floats | Ints) -> tuple[Floats, Ints]:
    """Return each send's wire factor and channels."""
    distinct, which = np.unique(np.maximum(size_bytes, 1).astype(np.int64), return_inverse=True)
    slicing = send_slicing(platform, allowed, distinct, np.ones(len(distinct), bool))
    return slicing.wire_factor[which], slicing.channels[which]


def _flows(
    platform: Platform, src_hca: Ints, dst_hca: Ints, columns: tuple[Floats | Ints | float, ...], stage: Ints
) -> Flows:
    """Return the rows that carry bytes. `columns` are their bytes, wire factor, channels and count."""
    is_sent = np.broadcast_to(np.greater(columns[0], 0), src_hca.shape)
    per_connection = platform.nccl.ib_qps_per_connection or 1
    size_bytes, wire_factor, queue_pairs, count = (
        _sent_rows(np.asarray(column, float) * scale, is_sent)
        for column, scale in zip(columns, (1, 1, per_connection, 1), strict=True)
    )
    src, dst, rails = src_hca[is_sent], dst_hca[is_sent], platform.hardware.nics_per_node
    if platform.uses_pxn and not platform.rails_joined:
        src = src - src % rails + dst % rails
    return Flows(src, dst, size_bytes, wire_factor, queue_pairs, count, np.broadcast_to(stage, src_hca.shape)[is_sent])


def _sent_rows(column: Floats, is_sent: Bools) -> Floats:
    """Return a column's values where something is sent. One that is all alike takes no memory."""
    if column.size and column.min() == column.max():
        return np.broadcast_to(column.min(), int(np.count_nonzero(is_sent)))
    return np.broadcast_to(column, is_sent.shape)[is_sent]
