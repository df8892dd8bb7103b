"""Keeps a stretched ring as taut as the real one.

Each stream of a ring may be a few slices ahead of its neighbours, so one far from the slowest may be many ahead. Until
that slack is used up, the ring's fast streams load their links as if it had no slow ones. A stretched slice stands for
k, which would make that phase k times as long. So the slack that adds up from hop to hop is divided by k.
"""

import math

from fabricsim.jit import step
from fabricsim.network.chunk.records import SLACK_REVIEWED
from fabricsim.network.chunk.state import ChunkState, item, now, schedule
from fabricsim.network.runtime.tables import Record

# A review walks the whole ring, so one serves all the deliveries in this long.
_REVIEW_AFTER_S = 50e-6
_LEAST_WINDOW_SLICES = 4


@step
def note_delivery(state: ChunkState, pipe_id: int) -> None:
    """Have the slack of a pipe's ring reviewed soon, if the ring is stretched."""
    group = state.groups[state.pipes[pipe_id].group]
    if group.is_ring and group.largest_stretch > 1 and not group.awaits_slack_review:
        group.awaits_slack_review = True
        schedule(state, now(state) + _REVIEW_AFTER_S, SLACK_REVIEWED, pipe_id, 0.0)


@step
def review(state: ChunkState, group: Record) -> None:
    """Set how many slices of this run each of a ring's pipes may release. The slowest is never held back."""
    group.awaits_slack_review = False
    for index in range(group.first_pipe, group.first_pipe + group.pipe_count):
        state.pipes[item(state, index)].most_released = math.inf
    if group.largest_stretch > 1:
        _walk(state, group, True)
        _walk(state, group, False)


@step
def _walk(state: ChunkState, group: Record, is_downstream: bool) -> None:
    """Go twice round the ring, so that every pipe hears of every other."""
    pipe_id, most = item(state, group.first_pipe), math.inf
    for _ in range(2 * group.pipe_count):
        pipe = state.pipes[pipe_id]
        hop_slices = pipe.lead_slices if is_downstream else max(pipe.window_slices - pipe.lead_slices, 1)
        most += hop_slices / group.largest_stretch
        if pipe.delivered < pipe.opened:
            most = min(
                most, pipe.delivered + state.run[0].slack_windows * max(pipe.window_slices, _LEAST_WINDOW_SLICES)
            )
        pipe.most_released = min(pipe.most_released, most)
        pipe_id = item(state, pipe.first_follower if is_downstream else pipe.first_upstream)
