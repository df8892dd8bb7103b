"""Assembles the streams of an algorithm without cycles: trees, chains and reductions in switches."""

from dataclasses import dataclass

import numpy as np

from fabricsim.arrays import Floats, Ints, concatenated_ranges, starts_from_counts
from fabricsim.collectives.nccl.pacing import Slicing
from fabricsim.collectives.wiring import Built, Hops, Wiring
from fabricsim.network.streams import NOBODY, Streams

UNREAD = -1


@dataclass(frozen=True)
class Stage:
    """A set of streams that play the same part in an algorithm, such as the way up a tree.

    A stream `writes` one junction and `reads` another, and follows every stream that writes the junction it reads. In
    any column, a single number stands for all the streams.
    """

    hops: Hops
    reads: Ints | int
    writes: Ints | int
    first_byte: Ints | int
    payload_bytes: Ints | int
    channels: Ints | int
    max_bytes_per_s: Floats | float
    lane: Ints | int = 0  # tells apart the connections of one pair
    rate_group: Ints | int = 0
    level: Ints | int = 0  # within the stage, a stream follows only those of lower levels


class Junctions:
    """A source of unique numbers for junctions, the places where streams hand data to one another."""

    def __init__(self) -> None:
        self._taken = 0

    def new(self, *shape: int) -> Ints:
        """Return unused junction numbers in an array of this shape."""
        first, self._taken = self._taken, self._taken + int(np.prod(shape))
        return np.arange(first, self._taken).reshape(shape)


def assemble(wiring: Wiring, slicing: Slicing, stages: list[Stage]) -> Built:
    """Join stages into the streams of one operation.

    The stages come in the order in which data passes through them.
    """
    counts = [len(stage.hops.src) for stage in stages]
    ends = np.cumsum(counts).tolist()

    def joined(name: str, dtype: type = np.int64) -> Ints:
        column = np.empty(ends[-1], dtype)
        for stage, count, end in zip(stages, counts, ends, strict=True):
            column[end - count : end] = getattr(stage, name)
        return column

    payload_bytes = joined("payload_bytes")
    rows = np.lexsort((joined("level"), np.repeat(np.arange(len(stages)), counts)))
    rows = rows[payload_bytes[rows] > 0]
    hops = Hops(*(np.concatenate(column)[rows] for column in zip(*(stage.hops for stage in stages), strict=True)))
    upstream_start, upstream = _writers(joined("reads")[rows], joined("writes")[rows])
    src_rank, dst_rank = _ranks(wiring, hops.src), _ranks(wiring, hops.dst)
    hop_s = np.where(hops.on_network, slicing.protocol.network_hop_s, slicing.protocol.local_hop_s)
    streams = Streams(
        connections=wiring.connections(hops, joined("lane")[rows], joined("channels")[rows]),
        src_rank=src_rank,
        dst_rank=dst_rank,
        payload_bytes=payload_bytes[rows],
        slices=np.full(len(rows), slicing.slices),
        window_slices=np.full(len(rows), slicing.window_slices),
        slice_latency_s=np.where(src_rank == NOBODY, 0.0, hop_s),
        wire_factor=np.full(len(rows), slicing.protocol.wire_factor),
        max_bytes_per_s=joined("max_bytes_per_s", np.float64)[rows].astype(np.float64),
        upstream_start=upstream_start,
        upstream=upstream,
        lead_slices=np.zeros(len(rows), np.int64),
        rate_group=joined("rate_group")[rows],
        launch_s=slicing.launch_s,
    )
    return Built(streams, joined("first_byte")[rows])


def _writers(reads: Ints, writes: Ints) -> tuple[Ints, Ints]:
    """Return, for each stream, those that write the junction that it reads."""
    by_junction = np.argsort(writes, kind="stable")
    written = writes[by_junction]
    first = np.searchsorted(written, reads, "left")
    counts = np.where(reads == UNREAD, 0, np.searchsorted(written, reads, "right") - first)
    return starts_from_counts(counts), by_junction[concatenated_ranges(first, counts)]


def _ranks(wiring: Wiring, devices: Ints) -> Ints:
    by_id = np.argsort(wiring.gpus)
    seats = by_id[np.minimum(np.searchsorted(wiring.gpus, devices, sorter=by_id), len(by_id) - 1)]
    return np.where(wiring.gpus[seats] == devices, wiring.members.order[seats], NOBODY)
