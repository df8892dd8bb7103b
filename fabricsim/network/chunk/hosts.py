"""The links between a GPU and its HCA, and a chunk's arrival at the end of its path.

Those links have no flow control, so a chunk books them all at once instead of queueing at each.
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import feedback, pipes, recovery, settling, tracing
from fabricsim.network.chunk.records import HEADER_CLASS
from fabricsim.network.chunk.state import ChunkState, free_chunk, item, now, uniform
from fabricsim.network.runtime.tables import Record


@inlined_step
def receive(state: ChunkState, chunk_id: int) -> None:
    """Take a chunk that has left its last queue the rest of the way."""
    chunk = state.chunks[chunk_id]
    sender = state.senders[chunk.sender]
    is_answered = feedback.answer(state, chunk_id)
    if chunk.traffic_class != HEADER_CLASS:
        pipe = state.pipes[sender.pipe]
        if chunk.longest_wait_s > pipe.longest_wait_s:
            pipe.longest_wait_s, pipe.limiting_link = chunk.longest_wait_s, chunk.limiting_link
        if state.run[0].folds_latency:
            chunk.head_s, chunk.tail_s = chunk.head_s + pipe.return_s, chunk.tail_s + pipe.return_s
        reply_s = chunk.tail_s + pipe.return_s
        book_links(state, chunk, chunk.end_hop)
        recovery.accept(state, chunk, reply_s)
        if state.run[0].may_stretch:
            settling.note_trip(state, state.groups[pipe.group], chunk)
        pipes.note_received(state, sender, chunk.tail_s + _noise_s(state.run[0], chunk.switches))
    if not is_answered:
        free_chunk(state, chunk_id)


@inlined_step
def book_links(state: ChunkState, chunk: Record, end_hop: int) -> None:
    """Move a chunk over the links inside a node, up to the given hop."""
    while chunk.hop < end_hop:
        link = item(state, chunk.hop)
        port = state.ports[link]
        start_s = max(chunk.head_s, port.free_s)
        # The link's time is charged from now, not from the chunk's arrival, so that booking ahead wastes none.
        port.free_s = max(port.free_s, now(state)) + chunk.wire_bytes * port.s_per_byte
        cross_link(state, chunk, link, start_s)
        chunk.hop += 1


@inlined_step
def cross_link(state: ChunkState, chunk: Record, link: int, start_s: float) -> None:
    """Move a chunk over one link. It is cut through: the head goes on at once, and the tail once it has arrived."""
    port = state.ports[link]
    busy_s = chunk.wire_bytes * port.s_per_byte
    end_s = max(start_s + busy_s, chunk.tail_s)
    port.busy_s += busy_s * chunk.counted_weight
    port.carried_bytes += chunk.wire_bytes * chunk.counted_weight * chunk.payload_share
    if state.run[0].traces_chunks:
        tracing.record_hop(state, chunk, link, start_s, end_s)
    chunk.head_s, chunk.tail_s = start_s + port.latency_s, end_s + port.latency_s


@step
def _noise_s(run: Record, switches: int) -> float:
    """Draw each switch's jitter and the host stack's tail, all exponential. Added last, they reorder nothing."""
    noise_s = 0.0
    if run.jitter_s > 0:
        for _ in range(switches):
            noise_s -= run.jitter_s * math.log(uniform(run))
    if run.stack_tail_s > 0 and switches:
        noise_s -= run.stack_tail_s * math.log(uniform(run))
    return noise_s
