"""Rate groups as fluids: what each loads, and the time that no amount of bandwidth saves it.

A group that drains at a steady rate takes `max(bandwidth time, floor) + tail`.

- Every stream sets a floor by its copy rate and by its window, which turns over once a round trip.
- A ring's floor is its latency chain, slices ÷ lead dependent hops, and its tail is one hop's latency.
- Any other group's tail is the time that one slice takes to fill its longest chain of streams.
"""

from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints, row_of_each_item
from fabricsim.network.paths.fill_times import fill_times
from fabricsim.network.paths.loads import Loads, sum_loads, total_of_each_entry
from fabricsim.network.paths.routed import Routed
from fabricsim.network.streams import NO_WINDOW
from fabricsim.topology.links import NONE


class Fluid(NamedTuple):
    """An operation as fluids, with a row for each rate group."""

    loads: Loads  # wire bytes
    fair_bytes: Floats  # what its busiest queue pair sends; links are shared fairly by this measure
    shortest_drain_s: Floats  # with its links to itself
    tail_s: Floats  # the launch included
    slowest_link: Ints  # or NONE where a floor binds
    collision_free_s: Floats  # beside the rest of its operation, on a fabric whose trunks never bind


def as_fluid(routed: Routed) -> Fluid:
    """Work out what each rate group of an operation loads, and how long it takes at the least."""
    streams, link_resources = routed.streams, routed.link_resources
    group_count = int(streams.rate_group.max()) + 1
    loads = _group_loads(routed, group_count)
    floor_s, tail_s = floors_and_tails(routed)
    firsts = loads.start[:-1]

    busy_s = loads.amount / link_resources.bytes_per_s[loads.resource]
    bandwidth_s = np.maximum.reduceat(busy_s, firsts)
    is_slowest = busy_s == bandwidth_s[row_of_each_item(loads.start)]
    slowest = np.minimum.reduceat(np.where(is_slowest, np.arange(len(busy_s)), len(busy_s)), firsts)
    slowest_link = np.where(bandwidth_s >= floor_s, link_resources.link_of_resource[loads.resource[slowest]], NONE)

    shared_bytes = loads.amount if group_count == 1 else _bytes_in_company(routed, loads)
    edge_busy_s = np.where(
        link_resources.is_trunk[loads.resource], 0.0, shared_bytes / link_resources.bytes_per_s[loads.resource]
    )
    collision_free_s = np.maximum(np.maximum.reduceat(edge_busy_s, firsts), floor_s) + tail_s

    queue_pair_bytes = routed.wire_bytes() / np.maximum(streams.connections.queue_pairs, routed.path_count)
    fair_bytes = _largest_by_group(streams.rate_group, queue_pair_bytes, group_count)
    return Fluid(loads, fair_bytes, np.maximum(bandwidth_s, floor_s), tail_s, slowest_link, collision_free_s)


def collision_free_time_s(routed: Routed) -> float:
    """Return the time of the whole operation on a fabric whose trunks never bind, with its rounds end to end."""
    group_s = as_fluid(routed).collision_free_s
    if routed.streams.round is None:
        return float(group_s.max())
    group_round = _by_group(routed.streams.rate_group, routed.streams.round)
    return float(_largest_by_group(group_round, group_s, int(group_round.max()) + 1).sum())


def lone_times_s(routed: Routed) -> Floats:
    """Return the time of each stream with its links to itself, no jitter, and nothing upstream to wait for."""
    delay_s = routed.slice_latency_s() + routed.latency_s
    slice_s, floor_s = _slices_and_floors(routed, delay_s)
    return np.asarray(routed.streams.launch_s + np.maximum(slice_s * routed.streams.slices, floor_s) + delay_s)


def _by_group(group_of_stream: Ints, value_of_stream: Ints) -> Ints:
    values = np.zeros(int(group_of_stream.max()) + 1, np.int64)
    values[group_of_stream] = value_of_stream
    return values


def _bytes_in_company(routed: Routed, loads: Loads) -> Floats:
    """Return, for each entry, what all the groups of its part and round together put on its resource."""
    streams, company = routed.streams, routed.part_of_stream()
    if streams.round is not None:
        company = company * (streams.round.max() + 1) + streams.round
    company_of_entry = _by_group(streams.rate_group, company)[row_of_each_item(loads.start)]
    return total_of_each_entry(company_of_entry, loads.resource, loads.amount, routed.link_resources.scratch)


def _group_loads(routed: Routed, group_count: int) -> Loads:
    stream, resource = row_of_each_item(routed.shares.start), routed.shares.resource
    group, amount = routed.streams.rate_group[stream], routed.wire_bytes()[stream] * routed.shares.amount
    if routed.link_resources.spreads_traffic:
        # A pinned flow also takes its room from the pool that spread flows draw on, which leaves out avoided links.
        pool = routed.link_resources.pool_of_resource[resource]
        pooled = pool != NONE
        pooled[pooled] = ~routed.routes.dead_links[resource[pooled]]
        if pooled.any():
            group, amount = np.append(group, group[pooled]), np.append(amount, amount[pooled])
            resource = np.append(resource, pool[pooled])
    return sum_loads(group, resource, amount, group_count, routed.link_resources.scratch)


def _largest_by_group(group: Ints, values: Floats, group_count: int) -> Floats:
    largest = np.zeros(group_count)
    np.maximum.at(largest, group, values)
    return largest


def _slices_and_floors(routed: Routed, delay_s: Floats) -> tuple[Floats, Floats]:
    """Return, by stream, the time of one slice, and the least that its copy rate and its window allow for all."""
    streams, shares, slices = routed.streams, routed.shares, routed.streams.slices
    s_per_wire_byte = np.maximum.reduceat(
        shares.amount / routed.link_resources.bytes_per_s[shares.resource], shares.start[:-1]
    )
    copy_s = streams.payload_bytes / routed.max_bytes_per_s()
    slice_s = np.maximum(routed.wire_bytes() * s_per_wire_byte, copy_s) / slices
    window = np.where(streams.window_slices == NO_WINDOW, slices, streams.window_slices)
    turns = (slices - 1) // window
    window_s = turns * (delay_s + slice_s + routed.latency_s) + (slices - turns * window) * slice_s
    return slice_s, np.maximum(copy_s, np.where(turns > 0, window_s, 0.0))


def floors_and_tails(routed: Routed, noise_factor: float = 1.0) -> tuple[Floats, Floats]:
    """Return each rate group's floor and tail, with random delays taken at so many times their mean."""
    streams, transport = routed.streams, routed.link_resources.transport
    group, group_count, slices = streams.rate_group, int(streams.rate_group.max()) + 1, streams.slices
    noise_s = transport.jitter_s * routed.switches + transport.stack_tail_s * (routed.switches > 0)
    delay_s = routed.slice_latency_s() + routed.latency_s + noise_factor * noise_s
    slice_s, own_floor_s = _slices_and_floors(routed, delay_s)
    floor_s = _largest_by_group(group, own_floor_s, group_count)

    in_ring = streams.lead_slices > 0
    fill_s = delay_s
    if len(streams.upstream):
        fill_s = fill_times(streams.upstream_start, streams.upstream, in_ring, delay_s, slice_s)
    tail_s = _largest_by_group(group, fill_s, group_count)
    if in_ring.any():
        members = np.bincount(group, minlength=group_count)
        steps = slices / np.maximum(streams.lead_slices, 1)
        chain_s = np.bincount(group, in_ring * steps * (delay_s + slice_s), group_count) / members
        hop_s = np.bincount(group, in_ring * delay_s, group_count) / members
        tail_s = np.where(chain_s > 0, hop_s, tail_s)
        floor_s = np.maximum(floor_s, chain_s - hop_s)
    return floor_s, tail_s + streams.launch_s
