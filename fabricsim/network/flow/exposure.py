"""Measures how much of a flow run's time could depend on each thing that fair sharing leaves out.

Each measure is a share of a job's time, taken at the GPU or the switch port that has the most of it.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Bools, Floats, row_of_each_item
from fabricsim.network.paths.fluid import floors_and_tails
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.runtime.transfer import Transfer
from fabricsim.topology.links import Tier

_ROUNDING = 1e-6


class Usage(NamedTuple):
    """How much a job used one transfer."""

    transfer: Transfer
    runs: Floats  # by part
    job_time_s: float


class Exposure:
    """The shares of time for which a run's traffic was congested, in flight or subject to random delays."""

    def __init__(self, link_resources: LinkResources, usages: Iterable[Usage], lost_s: Floats) -> None:
        """`lost_s` is what each resource cost the flows that it held back."""
        self._link_resources = link_resources
        self._usages = [
            use for use in usages if use.job_time_s and use.runs.any() and use.transfer.routed.switches.any()
        ]
        self._lost_s = lost_s
        self._is_switch_port: Bools = link_resources.leaves_switch[link_resources.link_of_resource]

    def shared_port(self, trunks_only: bool = False) -> float:
        """Return for how long a switch port may have been too slow for the flows that shared it."""
        counts = self._link_resources.is_trunk if trunks_only else self._is_switch_port
        if not self._lost_s[counts].any():
            return 0.0
        busy_s, shortest_job_s = self._busy_and_shortest_job_s
        return float((np.minimum(self._lost_s, busy_s) / shortest_job_s)[counts].max())

    def narrow_port(self) -> float:
        """Return how much longer operations needed switch ports than their senders could have taken, even alone."""
        return self._most_by_gpu(self._excess_s)

    def slowed_port(self) -> float:
        """Return for how long a switch port that a fault has slowed was busy, or held flows back."""
        link_resources = self._link_resources
        is_slowed = self._is_switch_port & link_resources.outages.slowed_links()[link_resources.link_of_resource]
        if not is_slowed.any():
            return 0.0
        busy_s, shortest_job_s = self._busy_and_shortest_job_s
        return float((np.maximum(self._lost_s, busy_s) / shortest_job_s)[is_slowed].max())

    def direct_link(self) -> float:
        """Return for how long a link between two switches of one rank was busy."""
        link_resources, (busy_s, shortest_job_s) = self._link_resources, self._busy_and_shortest_job_s
        is_direct = link_resources.links.tier[link_resources.link_of_resource] == Tier.DIRECT
        return float((busy_s / shortest_job_s)[is_direct].max(initial=0.0))

    def in_fabric(self) -> float:
        """Return for how long operations used the fabric, if each had it to itself."""
        return self._most_by_gpu(self._alone_s)

    def in_flight(self) -> float:
        """Return for how long operations waited out their tails, during which no outage touches them."""
        return self._most_by_gpu(self._tail_s)

    def filling(self) -> float:
        """Return the time in which trees and chains could have filled while they drained, and did not."""
        return self._most_by_gpu(self._overlap_s)

    def random_delays(self) -> float:
        """Return how much longer operations would take if every step waited for the slowest of its random delays."""
        return self._most_by_gpu(self._slowest_draw_s)

    def timeouts(self) -> float:
        """Return how long jobs would wait, on average, if every packet lost at random cost a whole timeout."""
        transport, lost_per_s = self._link_resources.transport, 0.0
        for transfer, runs, job_time_s in self._usages:
            routed = transfer.routed
            packets = np.maximum(routed.wire_bytes() / transport.mtu_bytes, routed.streams.slices)
            cables = (routed.switches + 1) * (routed.switches > 0)
            crossings = float((packets * cables) @ runs[routed.part_of_stream()])
            lost_per_s += transport.spec.loss_rate * crossings / job_time_s
        return lost_per_s * transport.timeout_s

    @cached_property
    def _busy_and_shortest_job_s(self) -> tuple[Floats, Floats]:
        """By resource, how long it was busy, and the time of the shortest job that used it."""
        busy_s, shortest_job_s = np.zeros(len(self._lost_s)), np.full(len(self._lost_s), np.inf)
        for transfer, runs, job_time_s in self._usages:
            start, resource, once_s = transfer.footprint.busy_s
            np.add.at(busy_s, resource, once_s * runs[row_of_each_item(start)])
            shortest_job_s[resource] = np.minimum(shortest_job_s[resource], job_time_s)
        return busy_s, shortest_job_s

    def _most_by_gpu(self, time_by_part_s: Callable[[Transfer], Floats]) -> float:
        by_device = np.zeros(len(self._link_resources.fabric.kind))
        for transfer, runs, job_time_s in self._usages:
            if (shares := runs * time_by_part_s(transfer) / job_time_s).any():
                ends, part = transfer.routed.streams.connections, transfer.routed.part_of_stream()
                # A device that is listed many times is still added to once.
                by_device[np.append(ends.src, ends.dst)] += np.tile(shares[part], 2)
        return float(by_device.max())

    def _excess_s(self, transfer: Transfer) -> Floats:
        start, resource, busy_s = transfer.footprint.busy_s
        is_switch_port = self._is_switch_port[resource]
        switches_s = np.maximum.reduceat(np.where(is_switch_port, busy_s, 0.0), start[:-1])
        others_s = np.maximum.reduceat(np.where(is_switch_port, 0.0, busy_s), start[:-1])
        if (switches_s <= others_s * (1 + _ROUNDING)).all():
            return np.zeros(len(switches_s))
        floor_s = _largest_by_part(transfer, floors_and_tails(transfer.routed)[0])
        return np.asarray(np.maximum(switches_s - np.maximum(others_s, floor_s), 0.0))

    def _alone_s(self, transfer: Transfer, noise_factor: float = 1.0) -> Floats:
        start, _, busy_s = transfer.footprint.busy_s
        floor_s, tail_s = (_largest_by_part(transfer, each) for each in floors_and_tails(transfer.routed, noise_factor))
        return np.asarray(np.maximum(np.maximum.reduceat(busy_s, start[:-1]), floor_s) + tail_s)

    def _tail_s(self, transfer: Transfer) -> Floats:
        return _largest_by_part(transfer, floors_and_tails(transfer.routed)[1])

    def _overlap_s(self, transfer: Transfer) -> Floats:
        streams = transfer.routed.streams
        if not len(streams.upstream) or streams.lead_slices.all():
            return np.zeros(transfer.routed.parts)
        tail_s = self._tail_s(transfer)
        return np.minimum(self._alone_s(transfer) - tail_s, tail_s - streams.launch_s)

    def _slowest_draw_s(self, transfer: Transfer) -> Floats:
        """Estimate the wait for the slowest of the random delays.

        The longest of n exponential delays is about 1 + ln n times their mean, and a lone one strays by its mean.
        """
        draws = np.count_nonzero(transfer.routed.switches) / transfer.routed.parts
        return self._alone_s(transfer, max(1 + math.log(draws), 2.0)) - self._alone_s(transfer)


def _largest_by_part(transfer: Transfer, by_group: Floats) -> Floats:
    routed = transfer.routed
    return np.asarray(by_group[routed.streams.rate_group].reshape(routed.parts, -1).max(axis=1))
