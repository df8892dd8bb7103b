"""The chunk engine's event loop. An event may let one port send, and that may let one sender launch."""

import math

from fabricsim.jit import inlined_step, kernel, step
from fabricsim.network.chunk import (
    calendar,
    carrying,
    clock,
    feedback,
    flow_control,
    lookahead,
    pipes,
    recall,
    recovery,
    senders,
    settling,
    switches,
    tracing,
)
from fabricsim.network.chunk.records import (
    ACK_ARRIVES,
    CREDIT_ARRIVES,
    HEAD_ARRIVES,
    HEADER_CLASS,
    PATH_MENDED,
    PAUSE_ARRIVES,
    PIPE_OPENS,
    PORT_FREE,
    REPLAY_ENDS,
    SENDER_WAKES,
    SLACK_REVIEWED,
    SLICES_DELIVERED,
    SLICES_READY,
    WINDOW_FREED,
)
from fabricsim.network.chunk.state import ChunkState, free_chunk, item, now, schedule
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.rows import as_views
from fabricsim.topology.links import NONE

_EVENTS_PER_CALL = 2_000_000
_SENDERS_PER_EVENT = 2
# An event may launch chunks, and open holes for some that are lost.
SPARE_CHUNKS = _SENDERS_PER_EVENT * senders.LAUNCHES_PER_EVENT + 3


@kernel
def advance(state: ChunkState, now_s: float, until_s: float, arrival_count: int) -> tuple[int, float, float, int]:
    """Take the seats just filled, and run until the given time or the first release of a seat."""
    views = as_views(state)
    run = views.run[0]
    ledger.begin_call(views.ledger, now_s, arrival_count)
    if arrival_count != ledger.RESUME:
        clock.catch_up(run, now_s)
    status, totals = _run(views, until_s), views.ledger.totals[0]
    return status, totals.now_s, clock.run_time_s(run, calendar.next_time_s(views.calendar)), totals.release_count


@kernel
def resume_senders(state: ChunkState, now_s: float) -> None:
    """Let the senders that were cut off try again, now that links or routes have changed. Each needs an event."""
    clock.catch_up(state.run[0], now_s)
    settling.unsettle(state)
    state.run[0].links_changed_s = now(state)
    for sender_id in range(len(state.senders)):
        if state.senders[sender_id].is_cut_off:
            state.senders[sender_id].is_cut_off = False
            schedule(state, now(state), PATH_MENDED, sender_id, 0.0)


def end_replay(state: ChunkState, now_s: float, first_pipe: int, pipe_count: int) -> None:
    """Have the pipes of a replayed run delivered. It adds one event, which is not worth compiling."""
    clock.catch_up(state.run[0], now_s)
    schedule(state, now(state), REPLAY_ENDS, first_pipe, float(pipe_count))


@step
def _run(state: ChunkState, until_s: float) -> int:
    totals, run = state.ledger.totals[0], state.run[0]
    for _ in range(_EVENTS_PER_CALL):
        if not _has_room(state):
            return ledger.NEEDS_ROOM
        if totals.arrivals_taken < totals.arrival_count:
            _take_seat(state)
            continue
        if calendar.needs_batch(state.calendar) and calendar.take_batch(state.calendar):
            lookahead.fetch_ahead(state)
        next_s = calendar.next_time_s(state.calendar)
        # Once a seat is released SimPy must act, so only the events of that same instant are still handled.
        next_run_s = clock.run_time_s(run, next_s)
        if next_s == math.inf or next_run_s > (totals.now_s if totals.release_count else until_s):
            return ledger.CAUGHT_UP
        kind, subject, amount = calendar.take_next(state.calendar)
        totals.event_count -= 1
        run.now_s, totals.now_s = next_s, max(next_run_s, totals.now_s)
        _handle(state, kind, subject, amount)
    return ledger.STILL_BUSY


@inlined_step
def _has_room(state: ChunkState) -> bool:
    run, margin = state.run[0], state.ledger.totals[0].margin
    return bool(
        ledger.has_room(state.ledger, state.calendar.heap)
        and run.faulty_connection == NONE
        and run.free_chunk_count >= SPARE_CHUNKS
        and run.sample_count + margin <= len(state.samples)
        and run.hop_count + margin <= len(state.hops)
    )


@step
def _take_seat(state: ChunkState) -> None:
    seat = ledger.take_next_seat(state.ledger)
    for index in range(seat.first_task, seat.first_task + seat.task_count):
        pipe_id = item(state, index)
        if ledger.is_last_to_arrive(state.ledger, pipe_id) and not state.pipes[pipe_id].is_replayed:
            _start_pipe(state, pipe_id)


@step
def _start_pipe(state: ChunkState, pipe_id: int) -> None:
    run, pipe = state.run[0], state.pipes[pipe_id]
    if run.may_stretch:
        recalled_s = recall.recalled_s(state, pipe)
        if recalled_s < math.inf:
            schedule(state, now(state) + recalled_s / run.stretch, REPLAY_ENDS, pipe_id, 1.0)
            return
        carrying.note_seated(state, pipe)
    schedule(state, now(state) + pipe.launch_s / run.stretch, PIPE_OPENS, pipe_id, 0.0)


@inlined_step
def _handle(state: ChunkState, kind: int, subject: int, amount: float) -> None:
    chunk_id = link = sender_id = NONE
    if kind == HEAD_ARRIVES:
        chunk_id = subject
    elif kind == PORT_FREE:
        link, state.ports[subject].is_awake = subject, False
    elif kind == ACK_ARRIVES:
        sender_id = _handle_ack(state, subject, amount)
    elif kind <= PATH_MENDED:
        sender_id = _handle_for_sender(state, kind, subject, amount)
    elif PAUSE_ARRIVES <= kind <= CREDIT_ARRIVES:
        flow_control.hear_from_far_end(state, kind, state.queues[subject], amount)
        link = state.queues[subject].link
    else:
        _handle_for_pipe(state, kind, subject, int(amount))
    _follow_on(state, chunk_id, link, sender_id)


@inlined_step
def _follow_on(state: ChunkState, chunk_id: int, link: int, sender_id: int) -> None:
    """Let a chunk enter a switch, a port send and a sender launch, until one no longer leads at once to another."""
    turns = 0
    while True:
        if chunk_id != NONE:
            link, chunk_id = switches.enter_switch(state, chunk_id)
        if link != NONE:
            changes_queue = chunk_id == NONE and state.ports[link].leaves_switch
            freed_sender_id, chunk_id = switches.serve_port(state, link, chunk_id)
            if changes_queue:
                tracing.record_depth(state, link)
            link = NONE
            if freed_sender_id != NONE:
                if sender_id == NONE and turns < _SENDERS_PER_EVENT:
                    sender_id = freed_sender_id
                else:  # a switch can be a sender too, so a chunk may free several on its way
                    senders.wake_sender(state, freed_sender_id, now(state))
        if chunk_id == NONE:
            if sender_id == NONE:
                return
            link, sender_id = senders.launch_chunks(state, sender_id), NONE
            turns += 1


@inlined_step
def _handle_ack(state: ChunkState, chunk_id: int, answered_bytes: float) -> int:
    """Let a sender hear an ACK, and return the sender that may now launch."""
    chunk = state.chunks[chunk_id]
    sender_id, is_trimmed = chunk.sender, chunk.traffic_class == HEADER_CLASS
    feedback.hear_ack(state, chunk_id, answered_bytes)
    if is_trimmed:
        recovery.resend_trimmed(state, chunk)
    free_chunk(state, chunk_id)
    if is_trimmed and not state.senders[sender_id].is_waiting:
        return int(sender_id)
    return senders.next_to_send(state, sender_id)


@inlined_step
def _handle_for_sender(state: ChunkState, kind: int, sender_id: int, freed_bytes: float) -> int:
    """Handle a sender's event, and return the sender that may now launch."""
    if kind == SENDER_WAKES:
        senders.note_awake(state, sender_id)
    elif kind == WINDOW_FREED:
        state.connections[state.senders[sender_id].connection].in_flight_bytes -= freed_bytes
        return senders.next_to_send(state, sender_id)
    else:
        recovery.recover(state, sender_id, kind)
    return sender_id


@step
def _handle_for_pipe(state: ChunkState, kind: int, pipe_id: int, count: int) -> None:
    """Handle a pipe's event. The count is of slices, or for a replay of pipes."""
    pipe = state.pipes[pipe_id]
    if kind == SLICES_READY:
        if state.run[0].may_stretch and not pipe.has_started and pipe.delivered < count:
            settling.note_started(state, pipe)
        pipe.ready = max(pipe.ready, count)
        for sender_id in range(pipe.first_sender, pipe.first_sender + pipe.sender_count):
            if state.senders[sender_id].staged_bytes <= state.senders[sender_id].prefetch_bytes:
                senders.wake_sender(state, sender_id, now(state))
    elif kind == SLICES_DELIVERED:
        pipes.deliver_slices(state, pipe_id, count)
    elif kind == REPLAY_ENDS:
        recall.deliver(state, pipe_id, count)
    elif kind == SLACK_REVIEWED:
        pipes.review_slack(state, pipe_id)
    else:
        if kind == PIPE_OPENS:
            pipes.open_pipe(state, pipe_id)
        pipe.freed = max(pipe.freed, count)
        pipes.release_slices(state, pipe_id)
        if kind == PIPE_OPENS:
            settling.count_under_way(state, pipe, -1)
