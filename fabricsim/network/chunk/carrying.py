"""How the hybrid engine's stretched chunks carry a group of streams from its start to its end.

Each sender owes its run's packets, and a chunk pays off as many as it stands for. So every link is charged for all of
its bytes, at the pace at which the simulated ones crossed it. Only a *sample* is simulated whole under a stretch: it
stands for so many runs of a repeated operation (see `hybrid/repeats.py`).
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import recall, settling
from fabricsim.network.chunk.state import ChunkState, item, run_now
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.tables import Record


@step
def note_seated(state: ChunkState, pipe: Record) -> None:
    """Note that both ends of a pipe have arrived. If it is its group's first, decide whether to hurry."""
    group = state.groups[pipe.group]
    if not group.is_seated:
        group.is_seated, group.is_hurried = True, recall.is_rare(state, group) and state.jobs[group.job].busy_rings > 0
    settling.count_under_way(state, pipe, 1)


@inlined_step
def pay(state: ChunkState, sender: Record, group: Record, chunk: Record) -> None:
    """Let a chunk that is being launched pay off its sender's debt, and shorten it if less than that is owed."""
    if chunk.first_packet < sender.furthest_packet:
        chunk.packets = min(chunk.packets, sender.furthest_packet - chunk.first_packet)
        return
    stretch = 1.0 if group.sample_stretch else state.run[0].stretch
    chunk.packets = min(chunk.packets, math.ceil(sender.owed_packets / stretch))
    paid_packets = min(stretch * chunk.packets, sender.owed_packets)
    if not group.sample_stretch:
        chunk.weight = paid_packets / chunk.packets
    sender.owed_packets -= paid_packets
    sender.furthest_packet = chunk.first_packet + chunk.packets
    group.largest_stretch = max(group.largest_stretch, stretch)
    if sender.owed_packets == 0 or sender.furthest_packet == sender.last_packet:
        sender.last_packet = sender.furthest_packet
        group.sending -= 1
        if group.sending == 0:
            settling.review(state, group)


@step
def finish_pipe(state: ChunkState, pipe_id: int) -> None:
    """End a stream's run. Stretching magnifies one stream's lead over another, so a stretched group ends as one."""
    pipe = state.pipes[pipe_id]
    group = state.groups[pipe.group]
    if group.largest_stretch == 1:
        ledger.finish_task(state.ledger, pipe_id, pipe.limiting_link)
    group.unfinished_pipes -= 1
    if group.unfinished_pipes == 0:
        for index in range(group.first_pipe, group.first_pipe + group.pipe_count):
            other_id = item(state, index)
            state.pipes[other_id].has_started = False
            if state.ledger.streams[other_id].is_running:
                ledger.finish_task(state.ledger, other_id, state.pipes[other_id].limiting_link)
        recall.remember(state, group, pipe)
        _end_run(state, group)


@step
def _end_run(state: ChunkState, group: Record) -> None:
    state.connections[group.connection].last_run_ended_s = run_now(state)
    state.run[0].hurried_runs += group.is_hurried and group.largest_stretch > 1
    if not (group.is_hurried or group.sample_stretch):
        settling.note_departure(state, group)
    group.unstarted_pipes = group.unfinished_pipes = group.pipe_count
    group.sending, group.under_way, group.longest_trip_s = group.sender_count, 0, 0.0
    group.is_seated, group.largest_stretch = False, 1.0
    group.minor_stretch = 0.0
    settling.review(state, group)
