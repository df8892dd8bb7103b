"""How far the hybrid engine may stretch the chunks' clock: as far as the least settled group of streams allows.

A *group* is a rate group: a ring, a tree or one send. It allows no stretch while it starts or ends, so that latencies
count once. In between it allows more the longer it has been simulated. What it allows is rounded down to a *level*,
and a count of the groups at each level gives the lowest without a search.

A short, rare send is *hurried* while a ring of its own job is under way: it allows a stretch from first to last. That
overstates its latency, but the job hardly waits for it, and a large job nearly always has one in flight.

Where runs may be recalled, a ring's first run is *minor* if it is a small part of its job's traffic. An error in it
matters little, so it is stretched further.
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import clock
from fabricsim.network.chunk.records import LEVELS, LEVELS_PER_OCTAVE
from fabricsim.network.chunk.state import ChunkState, now
from fabricsim.network.runtime.tables import Record
from fabricsim.topology.links import NONE

_REVIEW_EVERY_S = 10e-6
# When this share of the senders leaves at once, the others start again from no stretch.
_UNSETTLING_SHARE = 0.5
# For each of a group's settling times. A congestion control goes on evening out rates long after the burst.
_MOST_RISE = 2.5
_MINOR_SHARE = 0.1
# A minor run, or a ring that allows the second stretch in the end, allows the first while its members are arriving.
_WHILE_GATHERING, _LONG_FROM = 2.0, 16.0


@step
def count_under_way(state: ChunkState, pipe: Record, change: int) -> None:
    """Keep track of whether a pipe's group is moving, for as long as it has not wholly started."""
    if state.run[0].may_stretch and state.groups[pipe.group].unstarted_pipes:
        state.groups[pipe.group].under_way += change
        review(state, state.groups[pipe.group])


@step
def note_started(state: ChunkState, pipe: Record) -> None:
    """Note that a pipe is free to send."""
    group = state.groups[pipe.group]
    pipe.has_started = True
    group.unstarted_pipes -= 1
    if group.unstarted_pipes == 0:
        group.started_s = now(state)
        review(state, group)


@inlined_step
def note_trip(state: ChunkState, group: Record, chunk: Record) -> None:
    """Note how long a chunk took to arrive, and now and then review its group."""
    group.longest_trip_s = max(group.longest_trip_s, chunk.tail_s - chunk.launched_s)
    if now(state) >= group.review_s:
        review(state, group)


@step
def note_departure(state: ChunkState, group: Record) -> None:
    """Make those that remain settle again, the more so the larger the share of the traffic that is leaving."""
    run = state.run[0]
    share_left = max(1 - group.sender_count / run.busy_senders / _UNSETTLING_SHARE, 0.0)
    run.settled_since_s = now(state) - share_left * (now(state) - run.settled_since_s)


@step
def unsettle(state: ChunkState) -> None:
    """Start again from no stretch, since links or routes have changed."""
    state.run[0].settled_since_s = now(state)
    clock.set_stretch(state.run[0], 1.0)


@step
def review(state: ChunkState, group: Record) -> None:
    """Bring a group's level up to date, and with it the stretch."""
    run, level = state.run[0], _level(state, group)
    group.review_s = now(state) + _REVIEW_EVERY_S
    if level != group.level:
        _count(state, group, -1)
        group.level = level
        _count(state, group, 1)
    lowest = 0
    while run.busy_senders and state.levels[lowest].groups == 0:
        lowest += 1
    needed = max(run.needed_stretch, run.represented_chunks / run.cheap_chunks)
    most = min(_allowed_after(now(state) - run.settled_since_s, run.settling_s), needed)
    clock.set_stretch(run, 2.0 ** (min(lowest, _level_of(most)) / LEVELS_PER_OCTAVE))


@step
def _count(state: ChunkState, group: Record, change: int) -> None:
    if group.level != NONE:
        state.levels[group.level].groups += change
        state.run[0].busy_senders += change * group.sender_count
        state.run[0].busy_long_groups += change * (not group.is_short_send)
        state.jobs[group.job].busy_rings += change * group.is_ring


@step
def _level(state: ChunkState, group: Record) -> int:
    """Return the level that a group allows, or NONE if it is idle or only waits for a rank."""
    if group.unstarted_pipes and not group.under_way:
        return NONE
    if group.sample_stretch:
        return _level_of(group.sample_stretch)
    if group.is_hurried:
        return _level_of(group.hurried_stretch)
    is_minor = _is_minor(state, group)
    most = max(group.most_stretch, group.minor_stretch * is_minor)
    if group.unstarted_pipes and group.is_ring and state.run[0].may_recall and (is_minor or most >= _LONG_FROM):
        return _level_of(min(most, _WHILE_GATHERING))
    age_s = now(state) - group.started_s
    if group.unstarted_pipes or group.sending == 0 or age_s < group.trips_to_settle * group.longest_trip_s:
        return 0
    slowly_rising = 1 + _MOST_RISE * age_s / group.settling_s
    return _level_of(min(_allowed_after(age_s, group.settling_s), slowly_rising, most))


@step
def _is_minor(state: ChunkState, group: Record) -> bool:
    is_small = group.length_s < _MINOR_SHARE * state.jobs[group.job].longest_ring_s
    return bool(state.run[0].may_recall and group.minor_stretch and is_small)


@step
def _allowed_after(age_s: float, settling_s: float) -> float:
    """Return the stretch that traffic of this age allows.

    The burst that follows a start must weigh little, and what comes after it may weigh much.
    """
    return 1 + (age_s / settling_s) ** 2


@step
def _level_of(stretch: float) -> int:
    return min(int(math.log2(stretch) * LEVELS_PER_OCTAVE), LEVELS - 1)
