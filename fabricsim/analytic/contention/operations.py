"""Turns a job's collectives and sends into transfers."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fabricsim.analytic.collectives import collective_time_s
from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.group_flows import (
    all_to_all_flows,
    collective_flows,
    expert_flows,
    pair_flows,
    shift_flows,
)
from fabricsim.analytic.contention.shapes import Shape
from fabricsim.analytic.contention.transfers import Flows, Size, Transfer
from fabricsim.analytic.experts import expert_exchange_s
from fabricsim.analytic.hops import Hop
from fabricsim.analytic.sends import send_time_s
from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.experts.pacing import pace_of
from fabricsim.collectives.nccl.eligibility import runs_as_sends
from fabricsim.collectives.nccl.group import Group
from fabricsim.collectives.nccl.operations import ROOTED
from fabricsim.collectives.nccl.pacing import slicing_of
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.collectives.nccl.protocols import SLOTS, protocol_of
from fabricsim.collectives.nccl.record import Record
from fabricsim.collectives.nccl.tuner import Choice, choose
from fabricsim.llm.routing import Routing
from fabricsim.llm.work import Exchange

# An all-to-all is listed in full up to this many rows, or this many for each rank if that is more.
_MOST_ROWS = 2**17
_MOST_ROWS_PER_RANK = 8
_TIMED_ROWS = 2**12  # whose latencies stand for those of more rows than that
# Sends within this factor of each other in size have the same channels and protocol, or nearly.
_ALIKE_SENDS = 2


class Call(NamedTuple):
    """A collective that all the groups of a kind run."""

    key: Hashable
    exchange: Exchange
    alone_s: float
    runs: Floats  # by stage, in a cycle
    algorithm: str = "auto"

    @property
    def size_bytes(self) -> int:
        """The size of the operation."""
        return self.exchange.size_bytes

    @property
    def own_routing(self) -> Routing | None:
        """The routing of an expert exchange whose kernels do without NCCL."""
        routing = self.exchange.routing
        return routing if routing and not routing.dispatcher.uses_nccl else None


def collective_transfers(cuts: Cuts, shapes: Sequence[Shape], calls: Iterable[Call], queue: str) -> list[Transfer]:
    """Return a transfer for each set of these calls that NCCL runs in the same way on groups of these shapes."""
    alike: dict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        if shapes and call.size_bytes and call.runs.any():
            alike[tuple(_manner(shape.members.group, call) for shape in shapes)].append(call)
    return [_collective_transfer(cuts, shapes, same, queue) for same in alike.values()]


def send_transfers(cuts: Cuts, platform: Platform, ends: tuple[Ints, Ints, Ints, Ints], size: Size) -> list[Transfer]:
    """Return the transfer of sends between pairs of GPUs, unless none of them crosses the network.

    `ends` has their source GPUs, destination GPUs, bytes and stages.
    """
    flows = pair_flows(platform, *ends)
    if not len(flows.stage):
        return []
    detour_s = float(cuts.added_latency_s(flows.src_hca, flows.dst_hca).max())
    size = size._replace(detour_s=detour_s)
    if len(far := np.flatnonzero(platform.site_of(ends[0]) != platform.site_of(ends[1]))):
        src, dst, size_bytes = (int(column[far[ends[2][far].argmax()]]) for column in ends[:3])
        size = size._replace(
            window_s=send_time_s(_slower_platform(platform, detour_s), src, dst, size_bytes) - detour_s
        )
    tail_s = min(_send_tail_s(platform), size.alone_s - own_hca_s(cuts, flows))
    return [Transfer(flows, [size], str(size.key), max(tail_s, 0.0), False, _window_bytes(platform))]


def own_hca_s(cuts: Cuts, flows: Flows) -> float:
    """Return how long these flows alone keep their busiest HCA busy."""
    wire_bytes = flows.wire_bytes
    most_bytes = max(np.bincount(hca, wire_bytes).max(initial=0.0) for hca in (flows.src_hca, flows.dst_hca))
    return float(most_bytes / cuts.tiers[0].link_bytes_per_s)


def _choice(group: Group, call: Call) -> Choice | None:
    op = call.exchange.op
    if call.own_routing or runs_as_sends(op, call.algorithm):
        return None
    return choose(group, op, call.size_bytes, call.algorithm)


def _manner(group: Group, call: Call) -> Hashable:
    """Return a key that is equal for calls whose flows differ only by a factor."""
    exchange = call.exchange
    if choice := _choice(group, call):
        return exchange.op, choice.algorithm, choice.protocol, choice.channels
    is_symmetric = exchange.op == "all-to-all" and not (exchange.routing and exchange.routing.shares)
    size_class = round(np.log(call.size_bytes) / np.log(_ALIKE_SENDS))
    return exchange.op, exchange.routing, exchange.reverse and not is_symmetric, size_class


def _collective_transfer(cuts: Cuts, shapes: Sequence[Shape], calls: list[Call], queue: str) -> Transfer:
    calls = sorted(calls, key=lambda call: -call.size_bytes * call.runs.sum())
    heaviest, group = calls[0], max((shape.members.group for shape in shapes), key=lambda group: group.domains)
    most_senders = max(_MOST_ROWS_PER_RANK, _MOST_ROWS // sum(shape.gpus.size for shape in shapes))
    parts, are_sampled = zip(*(_flows_of(shape, heaviest, most_senders) for shape in shapes), strict=True)
    flows = parts[0] if len(parts) == 1 else Flows(*map(_joined, zip(*parts, strict=True)))
    timed = np.arange(len(flows.stage))
    if len(timed) > _MOST_ROWS:
        timed = np.random.default_rng(0).integers(len(timed), size=_TIMED_ROWS)
    choice, latency_s = _choice(group, heaviest), cuts.added_latency_s(flows.src_hca[timed], flows.dst_hca[timed])
    site_s = cuts.site_latency_s(flows.src_hca[timed], flows.dst_hca[timed])
    latency_s -= site_s
    # A chain of hops feels their mean latency. Sends that run side by side end with the farthest.
    farther = _farther(group, float(latency_s.mean() if choice else latency_s.max()) if len(latency_s) else 0.0)
    spanning = max((shape.members.group for shape in shapes), key=lambda group: len(group.site_domains))

    def size_of(call: Call) -> Size:
        far_s, near_s = _time_s(farther, call), _time_s(group, call)
        size = Size(call.key, call.size_bytes / heaviest.size_bytes, call.alone_s, max(far_s - near_s, 0.0), call.runs)
        return _across_sites(size, spanning, call, float(site_s.max())) if site_s.any() else size

    tail_s = min(_tail_s(group, heaviest), heaviest.alone_s - own_hca_s(cuts, flows))
    sizes = [size_of(call) for call in calls]
    return Transfer(flows, sizes, queue, max(tail_s, 0.0), any(are_sampled), _window_bytes(group.platform))


def _joined(columns: Sequence[Any]) -> Any:
    """Join columns end to end. If they all repeat one value without taking memory, so does the result."""
    if all(len(column) and column.strides == (0,) and column[0] == columns[0][0] for column in columns):
        return np.broadcast_to(columns[0][0], sum(map(len, columns)))
    return np.concatenate(columns)


def _across_sites(size: Size, group: Group, call: Call, latency_s: float) -> Size:
    """Add what the latency between sites does: it delays the last byte, and slows the turning over of windows."""
    sites, near_s = len(group.site_domains), _time_s(group, call)
    if (choice := _choice(group, call)) is None:
        delay_s, window_s = latency_s, _time_s(_farther(group, latency_s), call) - latency_s
    else:
        slicing = slicing_of(choice)
        there_s = latency_s + group.platform.network_latency_s
        hop = Hop(there_s + slicing.protocol.network_hop_s, 0.0, there_s)
        slice_s = max(near_s - _tail_s(group, call), 0.0) / slicing.slices
        window_s = hop._replace(slice_s=slice_s).all_slices_s(slicing.slices, slicing.window_slices)
        window_s += _tail_s(group, call)
        if choice.traits.lays_rings and choice.op not in ROOTED:
            # The ring's chain of steps, in which as many hops as there are sites are long, runs beside its draining.
            delay_s, chain_s = latency_s, _time_s(_farther(group, latency_s * sites / group.domains), call)
            window_s = max(window_s, chain_s - delay_s)
        elif choice.op in ROOTED:
            # A chain ends with the other members of its root's domain.
            delay_s = latency_s * (sites - 1 if group.widest == 1 else sites)
        else:
            delay_s = latency_s * 2 * (sites - 1)
    return size._replace(detour_s=size.detour_s + delay_s, window_s=window_s)


def _flows_of(shape: Shape, call: Call, most_senders: int) -> tuple[Flows, bool]:
    """Return the flows of a call on the groups of one shape, and whether they are a sample."""
    ranks, exchange = shape.members.group.ranks, call.exchange
    if choice := _choice(shape.members.group, call):
        return collective_flows(shape, choice), False
    if call.own_routing:
        return expert_flows(shape, exchange, call.own_routing, most_senders)
    if exchange.op == "all-to-all":
        shares = np.array((exchange.routing and exchange.routing.shares) or np.ones(ranks))
        return all_to_all_flows(shape, call.size_bytes * shares / shares.sum(), exchange.reverse, most_senders)
    if exchange.op == "ring-attention":
        return shift_flows(shape, max(call.size_bytes // ranks, 1), ranks - 1, reverse=False), False
    return shift_flows(shape, call.size_bytes, 1, exchange.reverse), False


def _time_s(group: Group, call: Call) -> float:
    if call.own_routing:
        return expert_exchange_s(group, call.exchange, call.own_routing)
    return collective_time_s(group, call.exchange.op, call.size_bytes, call.algorithm)


def _tail_s(group: Group, call: Call) -> float:
    """Return the time after the last byte leaves: one hop in a closed ring, and the fill of a tree or chain."""
    if routing := call.own_routing:
        return pace_of(group, call.exchange, routing, routing.dispatcher).launch_s + group.platform.network_latency_s
    if (choice := _choice(group, call)) is None:
        return _send_tail_s(group.platform)
    slicing = slicing_of(choice)
    if choice.traits.lays_rings and choice.op not in ROOTED:
        return slicing.launch_s + slicing.protocol.network_hop_s + group.platform.network_latency_s
    return call.alone_s - choice.size_bytes / (choice.channels * slicing.channel_bytes_per_s)


def _send_tail_s(platform: Platform) -> float:
    hop_s = protocol_of(platform, "Simple").network_hop_s + platform.network_latency_s
    return platform.costs.launch_s + platform.costs.send_setup_s + hop_s


def _window_bytes(platform: Platform) -> float:
    return SLOTS * protocol_of(platform, "Simple").slot_bytes / (platform.nccl.ib_qps_per_connection or 1)


def _farther(group: Group, latency_s: float) -> Group:
    """Return the same group with this much more latency on each network hop."""
    return replace(group, platform=_slower_platform(group.platform, latency_s)) if latency_s else group


@functools.lru_cache(maxsize=256)
def _slower_platform(platform: Platform, latency_s: float) -> Platform:
    # The closed forms add the mean jitter once to every network hop.
    fabric = platform.fabric.model_copy(update={"jitter_s": platform.fabric.jitter_s + latency_s})
    return replace(platform, fabric=fabric, record=Record())
