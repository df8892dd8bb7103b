"""How much of each group of streams the hybrid engine must simulate, as rows for the chunk kernel.

The figures were chosen by comparison with the chunk engine, which `benchmarks/hybrid.py` repeats.
"""

from typing import Any, NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.network.runtime.tables import Records
from fabricsim.network.streams import NO_WINDOW
from fabricsim.network.transport.codes import TAIL_DROP
from fabricsim.network.transport.mechanisms import Transport
from fabricsim.topology.links import NONE

_FEWEST_CHUNKS = 16  # of a sender's run
# Stretching magnifies the time that a ring takes to drain, and still more a tree's.
_FEWEST_RING_SLICES, _FEWEST_TREE_SLICES = 96, 384
# A run that needs this stretch is *large*, and gives up some more accuracy.
LARGE_FROM_STRETCH = 16.0
_FEWEST_LARGE_RING_SLICES = 48
_FEWEST_MINOR_SLICES, _MOST_MINOR_STRETCH = 12, 5.2
# A stream without a window has settled when it is so many times older than its slowest chunk's trip. Without finite
# buffers its queue may grow for as long as it runs.
_TRIPS_TO_SETTLE, _TRIPS_IN_ENDLESS_BUFFERS = 4, 50
# A send may be hurried if it is this short, and its connection has been idle for so many times its own length.
_MOST_HURRIED_CHUNKS, _FEWEST_HURRIED_CHUNKS = 256, 2
_RARE_AFTER_LENGTHS = 60


class Patience(NamedTuple):
    """How slowly a transport's traffic settles."""

    settling_s: float  # traffic that has been simulated for n such times allows a stretch of 1 + n²
    shortest_s: float  # the least of a run that is simulated, by its time on an idle fabric
    slack_windows: float  # how far one of a stretched ring's streams may be ahead of another that is near it


_WITHOUT_CONTROL = Patience(1e-3, 0.5e-3, 1)
# Senders that have been slowed take many round trips to even out their rates, and their ring must not wait for each.
_UNDER_CONTROL = Patience(2.5e-3, 4e-3, 5)


def patience_for(transport: Transport) -> Patience:
    """Return how slowly traffic settles. Where packets are lost, it must be simulated for many timeouts."""
    if may_time_out(transport):
        settling_s, shortest_s, slack = _UNDER_CONTROL
        return Patience(max(settling_s, 8 * transport.timeout_s), max(shortest_s, 4 * transport.timeout_s), slack)
    return _WITHOUT_CONTROL if transport.control.on_ack is None else _UNDER_CONTROL


def may_time_out(transport: Transport) -> bool:
    """Return whether packets are lost in such a way that a sender may have to wait for its timer."""
    return bool(transport.flow_control == TAIL_DROP or transport.loses_on_cables or transport.pfc.headroom_bytes)


def group_columns(
    transport: Transport, pipes: Records, group: Ints, idle_s: Floats, needed_stretch: float
) -> dict[str, Any]:
    """Return the columns of idle groups. The arrays are by pipe, and `idle_s` is the time on an idle fabric."""
    patience, pipe_count = patience_for(transport), np.bincount(group)

    def least(by_pipe: Any) -> Floats:
        np.minimum.at(by_group := np.full(len(pipe_count), np.inf), group, by_pipe)
        return by_group

    chunks, length_s = least(pipes.slices * pipes.slice_packets / pipes.chunk_packets), least(idle_s)
    is_ring = least((pipes.lead_slices > 0) & (pipes.upstream_count > 0) & (pipes.follower_count > 0)) > 0
    ring_slices = _FEWEST_LARGE_RING_SLICES if needed_stretch >= LARGE_FROM_STRETCH else _FEWEST_RING_SLICES
    slices = least(pipes.slices)
    by_slices = np.where(pipe_count > 1, slices / np.where(is_ring, ring_slices, _FEWEST_TREE_SLICES), np.inf)
    minor_stretch = np.minimum(np.minimum(chunks / _FEWEST_CHUNKS, slices / _FEWEST_MINOR_SLICES), _MOST_MINOR_STRETCH)
    most_stretch = np.minimum.reduce([chunks / _FEWEST_CHUNKS, by_slices, length_s / patience.shortest_s])
    trips = _TRIPS_TO_SETTLE if transport.kind.has_finite_buffers else _TRIPS_IN_ENDLESS_BUFFERS
    is_short_send = (pipe_count == 1) & (chunks <= _MOST_HURRIED_CHUNKS) & (not may_time_out(transport))
    sender_count = np.bincount(group, pipes.sender_count)
    return {
        "settling_s": patience.settling_s,
        "trips_to_settle": np.where(least(pipes.window_slices != NO_WINDOW), 0, trips),
        "most_stretch": np.maximum(most_stretch, 1),
        "minor_stretch": minor_stretch * is_ring,
        "length_s": length_s,
        "hurried_stretch": np.maximum(chunks / _FEWEST_HURRIED_CHUNKS, 1),
        "rare_after_s": np.where(is_short_send, _RARE_AFTER_LENGTHS * length_s, np.inf),
        "is_ring": is_ring,
        "is_short_send": is_short_send,
        "job": pipes.job[0],
        "sender_count": sender_count,
        "sending": sender_count,
        "unstarted_pipes": pipe_count,
        "unfinished_pipes": pipe_count,
        "largest_stretch": 1.0,
        "level": NONE,
    }
