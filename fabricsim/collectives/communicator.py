"""A group of GPUs that runs collectives: turns each operation into streams, as NCCL would."""

from dataclasses import dataclass, replace

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.nccl.channels import equal_parts
from fabricsim.collectives.nccl.eligibility import check_algorithm, runs_as_sends
from fabricsim.collectives.nccl.group import members_of
from fabricsim.collectives.nccl.pacing import slicing_of
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.collectives.nccl.send_pacing import send_channels
from fabricsim.collectives.nccl.tuner import choose
from fabricsim.collectives.round_streams import round_streams
from fabricsim.collectives.sends import all_pairs, paced, sends_within
from fabricsim.collectives.wiring import Wiring, as_wired, domains_of, hca_distances, serving_hcas
from fabricsim.errors import ScenarioError
from fabricsim.network.streams import NO_WINDOW, Streams
from fabricsim.topology.fabric import Fabric
from fabricsim.topology.links import NONE

MOST_STREAMS = 2048**2  # in one operation; each takes about a kilobyte to simulate


@dataclass(frozen=True)
class Plan:
    """The streams of one operation, and the algorithm, protocol and channels that they stand for."""

    streams: Streams
    algorithm: str  # "direct" for grouped sends
    protocol: str
    channels: int
    first_byte: Ints | None = None  # by stream: where in the buffer its part begins


class Communicator:
    """A group of GPUs that turns each of its operations into streams.

    `gpus` are in rank order. Communicators with different labels never share a connection.
    """

    def __init__(self, fabric: Fabric, gpus: Ints, platform: Platform, label: int) -> None:
        platform = as_wired(fabric, platform)
        hcas = serving_hcas(fabric, platform, gpus)
        members = members_of(platform, gpus, domains_of(fabric)[gpus], hcas, hca_distances(fabric, gpus, hcas))
        self.wiring = Wiring(fabric, members, gpus[members.order], label)
        self._group = members.group

    def collective(self, op: str, size_bytes: int, algorithm: str = "auto") -> Plan:
        """Plan one collective operation.

        `size_bytes` is as nccl-tests defines it. One rank, or no bytes, gives no streams.
        """
        check_algorithm(op, algorithm)
        if op == "send-recv":
            return self.shift(size_bytes)
        if op == "ring-attention":
            return self._circulate(size_bytes)
        if runs_as_sends(op, algorithm) or self._group.ranks == 1 or size_bytes == 0:
            return self.all_to_all(size_bytes)
        choice = choose(self._group, op, size_bytes, algorithm)
        # A tree has a stream up and a stream down for each one that a ring has.
        self.check_size(op, self._group.ranks * choice.channels * (1 if choice.traits.lays_rings else 2))
        if choice.traits.build is None:
            return Plan(round_streams(self.wiring, choice), choice.algorithm, choice.protocol, choice.channels)
        built = choice.traits.build(self.wiring, choice, slicing_of(choice))
        return Plan(built.streams, choice.algorithm, choice.protocol, choice.channels, built.first_byte)

    def shift(self, size_bytes: int, reverse: bool = False) -> Plan:
        """Plan a send from each rank to the next or, reversed, to the one before."""
        src = np.arange(self._group.ranks)
        return self._exchange(src, (src + (-1 if reverse else 1)) % len(src), np.full(len(src), size_bytes))

    def all_to_all(self, size_bytes: int, weights: Floats | None = None, transpose: bool = False) -> Plan:
        """Plan an exchange in which each rank divides `size_bytes` among all ranks by their weights.

        Transposed, each part goes back to where it came from.
        """
        ranks = self._group.ranks
        self.check_size("all-to-all", ranks * (ranks - 1))
        src, dst = all_pairs(ranks)
        if weights is None:
            parts = equal_parts(size_bytes, ranks)
        else:
            parts = np.diff(np.rint(np.cumsum(weights) / np.sum(weights) * size_bytes), prepend=0).astype(np.int64)
        return self._exchange(src, dst, parts[src if transpose else dst], own_bytes=parts[src])

    def direct_all_reduce(self, size_bytes: int, latency_s: float) -> Streams:
        """Return the streams of a serving engine's own all-reduce within an NVLink domain.

        Each rank sends every other its part of the input, and then the sum of its own part.
        """
        ranks = self._group.ranks
        sends = self.sends(*all_pairs(ranks), max(1, round(2 * size_bytes / ranks)))
        return replace(paced(sends, sends.payload_bytes, np.full(len(sends), np.inf)), launch_s=latency_s)

    def sends(self, src_ranks: Ints, dst_ranks: Ints, size_bytes: Ints | int) -> Streams:
        """Return the streams of sends between pairs of ranks, which all run at once."""
        return sends_within(self.wiring, src_ranks, dst_ranks, np.full(len(src_ranks), size_bytes))

    def check_size(self, op: str, streams: int) -> None:
        """Refuse an operation of too many streams, before they are built."""
        if streams > MOST_STREAMS:
            raise ScenarioError(
                f"one {op} of {self._group.ranks:,} GPUs has about {streams:,} flows at once, past the limit of "
                f"{MOST_STREAMS:,}. Use fewer GPUs in a communicator, or `engine: analytic`."
            )

    def _exchange(self, src: Ints, dst: Ints, size_bytes: Ints, own_bytes: Ints | int = 0) -> Plan:
        sent = (size_bytes > 0) & (src != dst)
        own_bytes = np.broadcast_to(own_bytes, sent.shape)[sent]
        streams = sends_within(self.wiring, src[sent], dst[sent], size_bytes[sent], own_bytes)
        protocol = "LL" if (streams.wire_factor > 1).all() else "Simple"
        return Plan(streams, "direct", protocol, send_channels(self._group).total)

    def _circulate(self, size_bytes: int) -> Plan:
        """Plan for every rank's block to go all the way round, in shifts that each wait for the whole block before."""
        ranks = self._group.ranks
        plan = self.shift(max(size_bytes // ranks, min(size_bytes, 1)))
        shift, steps = plan.streams, ranks - 1
        if not len(shift):
            return plan
        # A rank launches a step only when its last has ended, so the latencies hold up its stream as copying does.
        platform, on_network = self._group.platform, shift.connections.src_hca != NONE
        channels = shift.connections.queue_pairs // (platform.nccl.ib_qps_per_connection or 1)
        connection_bytes_per_s = np.where(on_network, np.maximum(channels, 1) * platform.connection_bytes_per_s, np.inf)
        transfer_s = shift.payload_bytes / np.minimum(shift.max_bytes_per_s, connection_bytes_per_s)
        step_s = shift.launch_s + shift.slice_latency_s + transfer_s
        if not on_network.all():
            # A ring of network hops waits for the wire at every step anyway. Quicker local hops would hide it.
            step_s = step_s + np.where(on_network, platform.network_latency_s, 0.0)
        streams = replace(
            shift,
            payload_bytes=shift.payload_bytes * steps,
            slices=np.full(ranks, steps),
            window_slices=np.full(ranks, NO_WINDOW),
            slice_latency_s=np.zeros(ranks),
            max_bytes_per_s=shift.payload_bytes / step_s,
            upstream_start=np.arange(ranks + 1),
            upstream=(np.arange(ranks) - 1) % ranks,
            lead_slices=np.ones(ranks, np.int64),
            rate_group=np.zeros(ranks, np.int64),
            launch_s=0.0,
        )
        return replace(plan, streams=streams)
