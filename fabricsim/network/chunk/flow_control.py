"""What a switch does as its buffers fill: pause the sender, withhold credit, or drop. Each class has its own accounts.

A chunk occupies the buffer of the port that it came in by from its head's arrival until its head leaves. Its bytes
flow in and out over the same span, so this is the true occupancy, seen one serialisation early.
"""

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import backlog
from fabricsim.network.chunk.records import CREDIT_ARRIVES, PAUSE_ARRIVES, RESUME_ARRIVES
from fabricsim.network.chunk.state import ChunkState, now, queue_of, run_now, schedule, uniform
from fabricsim.network.runtime.tables import Record
from fabricsim.network.transport.codes import CREDITS, PFC, TAIL_DROP

_ROUNDING_BYTES = 1e-3
_CONTESTED_SHARE = 0.1
_MOST_PAUSE_HOPS = 100


@inlined_step
def admit(state: ChunkState, chunk: Record, link: int) -> bool:
    """Take a chunk that is bound for the link into the switch's buffer, or return False if there is no room."""
    run = state.run[0]
    if run.flow_control == TAIL_DROP:
        output = state.queues[queue_of(state, link, chunk.traffic_class, chunk.lane)]
        return _has_room(run, state.ports[link].limit_bytes, output.queued_bytes)
    if run.flow_control == PFC:
        buffer = state.queues[chunk.came_from]
        entry = state.ports[buffer.link]
        if buffer.pause_sent and buffer.held_bytes > buffer.full_bytes:
            return False
        buffer.held_bytes += chunk.wire_bytes
        state.pools[buffer.pool].free_bytes -= chunk.wire_bytes
        threshold_bytes = _pause_threshold_bytes(state, buffer)
        if buffer.held_bytes > threshold_bytes and not buffer.pause_sent:
            buffer.pause_sent = True
            buffer.full_bytes = max(threshold_bytes, buffer.held_bytes - chunk.wire_bytes) + entry.headroom_bytes
            schedule(state, now(state) + entry.reply_s, PAUSE_ARRIVES, chunk.came_from, 0.0)
            _note_cause(state, chunk, link)
    elif run.flow_control == CREDITS:
        _note_cause(state, chunk, link)
    return True


@inlined_step
def let_through(state: ChunkState, chunk: Record, link: int) -> bool:
    """Let a chunk pass a switch without entering its buffer, or return False if the far end would not take it."""
    output = state.queues[queue_of(state, link, chunk.traffic_class, chunk.lane)]
    if output.is_blocked or output.credit_bytes < chunk.wire_bytes:
        return False
    refund(state, chunk)
    return True


@inlined_step
def _note_cause(state: ChunkState, chunk: Record, link: int) -> None:
    """Note whose chunk is filling a buffer, and whether it waits for a link that is itself held back."""
    buffer, output = state.queues[chunk.came_from], state.queues[queue_of(state, link, chunk.traffic_class, chunk.lane)]
    buffer.filling_job = chunk.job
    buffer.pause_hops = min(output.pause_hops + 1, _MOST_PAUSE_HOPS) if output.is_blocked else 1


@inlined_step
def _pause_threshold_bytes(state: ChunkState, buffer: Record) -> float:
    """Return the held bytes at which a buffer pauses its sender.

    A fixed threshold comes with an endless pool, and a dynamic one with an endless xoff.
    """
    return float(min(buffer.xoff_bytes, state.run[0].pause_alpha * state.pools[buffer.pool].free_bytes))


@step
def _has_room(run: Record, limit_bytes: float, queued_bytes: float) -> bool:
    """Return whether the buffer admits a chunk.

    A nearly full buffer admits at random. Otherwise the same sender would always arrive first and take the space.
    """
    free_share = 1 - queued_bytes / limit_bytes
    return free_share > _CONTESTED_SHARE or free_share > _CONTESTED_SHARE * uniform(run)


@inlined_step
def leave_buffer(state: ChunkState, chunk: Record) -> None:
    """Free a chunk's room in the switch, and tell the port that it came from if that may send more."""
    mode, buffer = state.run[0].flow_control, state.queues[chunk.came_from]
    entry = state.ports[buffer.link]
    if mode == CREDITS:
        schedule(state, now(state) + entry.reply_s, CREDIT_ARRIVES, chunk.came_from, chunk.wire_bytes)
    elif mode == PFC:
        buffer.held_bytes -= chunk.wire_bytes
        state.pools[buffer.pool].free_bytes += chunk.wire_bytes
        if not buffer.pause_sent:
            return
        if buffer.held_bytes <= max(_pause_threshold_bytes(state, buffer) - entry.resume_gap_bytes, _ROUNDING_BYTES):
            buffer.pause_sent = False
            # Strictly later than a pause sent in this same instant.
            arrival_s = now(state) * (1 + 1e-15) + entry.reply_s * (1 + 1e-9)
            schedule(state, arrival_s, RESUME_ARRIVES, chunk.came_from, 0.0)


@inlined_step
def refund(state: ChunkState, chunk: Record) -> None:
    """Return the credit of a chunk that is never admitted."""
    if state.run[0].flow_control == CREDITS:
        leave_buffer(state, chunk)


@inlined_step
def may_send(state: ChunkState, queue: Record) -> bool:
    """Return whether the far end will take the queue's first chunk."""
    if queue.credit_bytes + _ROUNDING_BYTES < state.chunks[queue.first].wire_bytes:
        _block(state, queue)
    return not queue.is_blocked


@inlined_step
def hear_from_far_end(state: ChunkState, kind: int, queue: Record, credit_bytes: float) -> None:
    """Act on a pause, a resume or returned credit."""
    if kind == PAUSE_ARRIVES:
        _block(state, queue)
        return
    queue.credit_bytes += credit_bytes
    if queue.is_blocked:
        port = state.ports[queue.link]
        queue.is_blocked = False
        port.blocked_queues -= 1
        port.pause_s += run_now(state) - queue.blocked_since_s
        run, hops = state.run[0], max(queue.pause_hops, 1)
        first = backlog.first_row(run, queue.filling_job, port)
        backlog.add_span(run, state.backlog, first, queue.blocked_since_s, run_now(state), 0.0, hops)


@inlined_step
def _block(state: ChunkState, queue: Record) -> None:
    if not queue.is_blocked:
        queue.is_blocked, queue.blocked_since_s = True, run_now(state)
        state.ports[queue.link].blocked_queues += 1
        state.run[0].calm_since_run_s = run_now(state)
