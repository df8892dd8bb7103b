"""When a stream's slices may go: its window, and the streams that it follows."""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import carrying, settling, slack
from fabricsim.network.chunk.records import SLICES_DELIVERED, SLICES_READY, SLOTS_FREED
from fabricsim.network.chunk.state import ChunkState, item, now, schedule
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.tables import Record
from fabricsim.network.streams import NO_WINDOW


@inlined_step
def open_pipe(state: ChunkState, pipe_id: int) -> None:
    """Begin another run of a stream."""
    pipe = state.pipes[pipe_id]
    for sender_id in range(pipe.first_sender, pipe.first_sender + pipe.sender_count):
        sender = state.senders[sender_id]
        sender.skipped_packets = pipe.opened * pipe.slice_packets - sender.last_packet
        sender.last_packet += pipe.slices * pipe.slice_packets
        sender.owed_packets = pipe.slices * pipe.slice_packets
    pipe.opened += pipe.slices
    pipe.limiting_link, pipe.longest_wait_s = pipe.slowest_link, 0.0
    pipe.most_released = math.inf


@step
def review_slack(state: ChunkState, pipe_id: int) -> None:
    """Work out anew how far the pipes of a stretched ring may run ahead, and let go what that allows."""
    group = state.groups[state.pipes[pipe_id].group]
    slack.review(state, group)
    for index in range(group.first_pipe, group.first_pipe + group.pipe_count):
        release_slices(state, item(state, index))


@step
def release_slices(state: ChunkState, pipe_id: int) -> None:
    """Let go the slices that the window and the streams upstream now allow."""
    pipe = state.pipes[pipe_id]
    if pipe.released == pipe.opened:
        return
    run = pipe.opened // pipe.slices - 1
    allowed = pipe.opened if pipe.window_slices == NO_WINDOW else min(pipe.opened, pipe.freed + pipe.window_slices)
    for index in range(pipe.first_upstream, pipe.first_upstream + pipe.upstream_count):
        upstream = state.pipes[item(state, index)]
        delivered = max(upstream.delivered - run * upstream.slices, 0)
        allowed = min(allowed, run * pipe.slices + (delivered + pipe.lead_slices) * pipe.slices // upstream.slices)
    allowed = int(min(allowed, pipe.most_released))
    if allowed > pipe.released:
        schedule(state, now(state) + pipe.slice_latency_s, SLICES_READY, pipe_id, float(allowed))
        _mark_released(state, pipe, allowed)


@step
def _mark_released(state: ChunkState, pipe: Record, released: int) -> None:
    settling.count_under_way(state, pipe, released - pipe.released)
    pipe.released = released
    for index in range(pipe.first_upstream, pipe.first_upstream + pipe.upstream_count):
        _free_slots(state, item(state, index))


@inlined_step
def note_received(state: ChunkState, sender: Record, landed_s: float) -> None:
    """Schedule the delivery of the slices of which every path has now brought its share."""
    pipe = state.pipes[sender.pipe]
    pipe.landed_s = max(pipe.landed_s, landed_s)
    packets = _packets_brought(pipe, sender)
    if packets >= (pipe.landing + 1) * pipe.slice_packets:
        for other in range(pipe.first_sender, pipe.first_sender + pipe.sender_count):
            packets = min(packets, _packets_brought(pipe, state.senders[other]))
        if packets // pipe.slice_packets > pipe.landing:
            pipe.landing = packets // pipe.slice_packets
            schedule(state, pipe.landed_s, SLICES_DELIVERED, sender.pipe, float(pipe.landing))


@inlined_step
def _packets_brought(pipe: Record, sender: Record) -> int:
    """Return how many packets a sender has delivered.

    A sender's last packet brings with it all those that its stretched chunks stood for.
    """
    if sender.received_packets >= sender.last_packet:
        return int(pipe.opened * pipe.slice_packets)
    return int(sender.received_packets + sender.skipped_packets)


@step
def deliver_slices(state: ChunkState, pipe_id: int, delivered: int) -> None:
    """Hand slices to the streams that follow, and finish the run with its last."""
    pipe = state.pipes[pipe_id]
    if delivered > pipe.delivered:
        if delivered > pipe.released:
            _mark_released(state, pipe, delivered)
        settling.count_under_way(state, pipe, pipe.delivered - delivered)
        pipe.delivered, pipe.ready = delivered, max(pipe.ready, delivered)
        for index in range(pipe.first_follower, pipe.first_follower + pipe.follower_count):
            release_slices(state, item(state, index))
        _free_slots(state, pipe_id)
        if state.run[0].may_stretch:
            slack.note_delivery(state, pipe_id)
            if delivered == pipe.opened:
                carrying.finish_pipe(state, pipe_id)
        elif delivered == pipe.opened:
            ledger.finish_task(state.ledger, pipe_id, pipe.limiting_link)


@step
def _free_slots(state: ChunkState, pipe_id: int) -> None:
    """Free the slots of delivered slices. A delivered slice keeps its slot while a follower is yet to forward it."""
    pipe = state.pipes[pipe_id]
    if pipe.window_slices == NO_WINDOW or pipe.freeing == pipe.delivered:
        return
    run = pipe.opened // pipe.slices - 1
    forwarded = pipe.delivered
    for index in range(pipe.first_follower, pipe.first_follower + pipe.follower_count):
        follower = state.pipes[item(state, index)]
        released = max(follower.released - run * follower.slices, 0)
        if released < follower.slices:
            # Only the last slice that the follower's next one needs is held, or a small window could never fill it.
            rounded_up = ((released + 1) * pipe.slices + follower.slices - 1) // follower.slices
            needed = rounded_up - follower.lead_slices
            forwarded = min(forwarded, run * pipe.slices + max(needed - 1, 0))
    if forwarded > pipe.freeing:
        pipe.freeing = forwarded
        schedule(state, now(state) + pipe.return_s, SLOTS_FREED, pipe_id, float(forwarded))
