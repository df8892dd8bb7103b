"""Lets a short send that the hybrid engine has often simulated take the time that it last took.

Such sends never settle, and what delays them is one another. So in one *spell* of every few they are all simulated,
and each then counts for that many in the statistics. This holds only while nothing longer is on the fabric and no port
is being paused. Nor does it hold while packets are marked, unless the send is so rare that its rate recovers anyway.
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk.state import ChunkState, run_now
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.tables import Record

_SPELL_S, _SPELLS_PER_SAMPLE = 0.01, 8
_LONGEST_RECALLED_S = _SPELL_S / 10
_RUNS_TO_KNOW = 2


@step
def recalled_s(state: ChunkState, pipe: Record) -> float:
    """Return the time that a pipe's run is to take, or infinity if it must be simulated."""
    run, group = state.run[0], state.groups[pipe.group]
    if not (run.may_recall and group.is_short_send):
        return math.inf
    has_been_calm = run_now(state) > run.calm_since_run_s + _SPELL_S
    has_been_calm &= is_rare(state, group) or run_now(state) > run.marked_run_s + _SPELL_S
    is_known = group.calm_runs >= _RUNS_TO_KNOW and group.took_s < _LONGEST_RECALLED_S
    is_sampled = is_known and has_been_calm and not run.busy_long_groups
    if is_sampled and not _is_simulated_spell(state):
        pipe.recalled_runs += 1
        state.connections[group.connection].last_run_ended_s = run_now(state) + group.took_s
        run.represented_bytes += pipe.slices * pipe.slice_packets * pipe.packet_bytes * pipe.sender_count
        return float(group.took_s)
    pipe.stands_for = _SPELLS_PER_SAMPLE if is_sampled else 1
    pipe.counted_share = 1 / pipe.stands_for
    group.seated_run_s = run_now(state)
    return math.inf


@step
def is_rare(state: ChunkState, group: Record) -> bool:
    """Return whether a group is a short send whose connection has been idle for far longer than the send takes."""
    return bool(run_now(state) - state.connections[group.connection].last_run_ended_s > group.rare_after_s)


@inlined_step
def earlier_s(pipe: Record, serial: int) -> float:
    """Return how far back to show a chunk's waits, so that those of one spell are dealt out over all it stands for."""
    return (serial % _SPELLS_PER_SAMPLE) * _SPELL_S if pipe.stands_for > 1 else 0.0


@step
def deliver(state: ChunkState, first_pipe: int, pipe_count: int) -> None:
    """End the runs of pipes that sent nothing."""
    for pipe_id in range(first_pipe, first_pipe + pipe_count):
        ledger.finish_task(state.ledger, pipe_id, state.pipes[pipe_id].limiting_link)


@step
def remember(state: ChunkState, group: Record, pipe: Record) -> None:
    """Keep the time of a send that has ended, unless it met longer traffic or outlasted the others of its spell."""
    run = state.run[0]
    was_calm = not run.busy_long_groups and run.calm_since_run_s <= group.seated_run_s
    if not group.is_short_send:
        run.calm_since_run_s = run_now(state)
    elif was_calm and (pipe.stands_for == 1 or _is_simulated_spell(state)):
        group.took_s = run_now(state) - group.seated_run_s
        group.calm_runs += 1


@step
def _is_simulated_spell(state: ChunkState) -> bool:
    return int(run_now(state) / _SPELL_S) % _SPELLS_PER_SAMPLE == 0
