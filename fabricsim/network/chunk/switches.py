"""Ports and switches: queueing for an output, choosing which queue goes next, and sending."""

from fabricsim.jit import inlined_step
from fabricsim.network.chunk import clock, feedback, flow_control, hosts, recovery, spreading, tracing, trimming
from fabricsim.network.chunk.records import FIRST_DATA_CLASS, HEAD_ARRIVES, HEADER_CLASS, LANES
from fabricsim.network.chunk.state import ChunkState, dequeue, enqueue, item, now, queue_of, schedule, wake_port
from fabricsim.network.runtime.tables import Record
from fabricsim.network.transport.codes import TRIMMING
from fabricsim.topology.links import NONE, SPREAD

_ONLY_THE_USUAL_QUEUE = 1 << (FIRST_DATA_CLASS * LANES)


@inlined_step
def enter_switch(state: ChunkState, chunk_id: int) -> tuple[int, int]:
    """Queue a chunk at its next port. Return that link, and the chunk if it is to pass unqueued. Each may be NONE."""
    chunk = state.chunks[chunk_id]
    entry = state.ports[state.queues[chunk.came_from].link]
    chunk.switches += 1
    if chunk.has_detoured:
        chunk.lane = 1
    if item(state, chunk.hop) == SPREAD and entry.dst == state.ports[item(state, chunk.hop + 1)].src:
        chunk.hop += 1
    link = item(state, chunk.hop)
    if link == SPREAD:
        link = spreading.choose_link(state, chunk, entry)
    if link == NONE:
        entry.drops += chunk.packets
        flow_control.refund(state, chunk)
        recovery.drop_on_dead_link(state, chunk_id)
        return NONE, NONE
    port = state.ports[link]
    if state.run[0].has_datelines:
        _choose_lane(chunk, entry, port)
    if state.run[0].folds_latency and _is_idle(state, port) and flow_control.let_through(state, chunk, link):
        return link, chunk_id
    if state.run[0].flow_control == TRIMMING:
        trimming.enqueue_or_trim(state, link, chunk_id)
    elif flow_control.admit(state, chunk, link):
        enqueue(state, link, chunk_id)
    else:
        port.drops += chunk.packets * chunk.weight
        recovery.drop_chunk(state, chunk_id)
    return link, NONE


@inlined_step
def _is_idle(state: ChunkState, port: Record) -> bool:
    return bool((port.waiting_queues == 0) & (port.free_s <= now(state)))


@inlined_step
def _choose_lane(chunk: Record, entry: Record, port: Record) -> None:
    if port.dimension != entry.dimension and not chunk.has_detoured:
        chunk.lane = 0
    if port.is_dateline:
        chunk.lane = 1


@inlined_step
def serve_port(state: ChunkState, link: int, chunk_id: int) -> tuple[int, int]:
    """Send the given chunk, or if that is NONE the next one queued, if the port can.

    Returns the sender that may now launch another, and the chunk if it is at the next switch already. Each may be NONE.
    """
    port, sender_id, arrived_id = state.ports[link], NONE, NONE
    if chunk_id == NONE and port.free_s <= now(state) + spreading.SAME_INSTANT_S:
        queue_id = _next_queue(state, link)
        if queue_id == NONE:
            return NONE, NONE
        chunk_id = dequeue(state, port, state.queues[queue_id])
        sender_id = _leave_queue(state, port, state.chunks[chunk_id])
    if chunk_id != NONE:
        arrived_id = _send(state, link, chunk_id)
    if port.waiting_queues:
        wake_port(state, link, now(state))
    return sender_id, arrived_id


@inlined_step
def _next_queue(state: ChunkState, link: int) -> int:
    """Return the queue that sends next, or NONE. Headers go first, and then the highest class that may send."""
    if state.ports[link].waiting_queues == _ONLY_THE_USUAL_QUEUE:
        queue_id, state.ports[link].last_lane = queue_of(state, link, FIRST_DATA_CLASS, 0), 0
        return queue_id if flow_control.may_send(state, state.queues[queue_id]) else NONE
    queue_id = _next_in_class(state, link, HEADER_CLASS)
    traffic_class = int(state.run[0].top_class)
    while queue_id == NONE and traffic_class > HEADER_CLASS:
        queue_id = _next_in_class(state, link, traffic_class)
        traffic_class -= 1
    return queue_id


@inlined_step
def _next_in_class(state: ChunkState, link: int, traffic_class: int) -> int:
    """Return the class's queue that may send, or NONE. The lanes of a class take turns."""
    port = state.ports[link]
    waiting_lanes = (port.waiting_queues >> (traffic_class * LANES)) % 2**LANES
    if waiting_lanes:
        for turn in range(1, LANES + 1):
            lane = (port.last_lane + turn) % LANES
            queue_id = queue_of(state, link, traffic_class, lane)
            if waiting_lanes & (1 << lane) and flow_control.may_send(state, state.queues[queue_id]):
                port.last_lane = lane
                return queue_id
    return NONE


@inlined_step
def _leave_queue(state: ChunkState, port: Record, chunk: Record) -> int:
    """Free a chunk's room. Return its sender if this is its first port, and otherwise NONE."""
    if chunk.came_from != NONE:
        flow_control.leave_buffer(state, chunk)
        return NONE
    chunk.sent_s = max(now(state), chunk.head_s, port.free_s)
    state.senders[chunk.sender].staged_bytes -= chunk.wire_bytes
    return int(chunk.sender)


@inlined_step
def _send(state: ChunkState, link: int, chunk_id: int) -> int:
    port, chunk = state.ports[link], state.chunks[chunk_id]
    start_s = max(now(state), chunk.head_s, port.free_s)
    # A chunk is lost unless its tail is across before the link dies, however long ago its head went by.
    if clock.run_time_s(state.run[0], max(start_s + chunk.wire_bytes * port.s_per_byte, chunk.tail_s)) > port.dies_s:
        port.drops += chunk.packets
        recovery.drop_on_dead_link(state, chunk_id)
        return NONE
    return _transmit(state, link, chunk_id, start_s)


@inlined_step
def _transmit(state: ChunkState, link: int, chunk_id: int, start_s: float) -> int:
    run, port, chunk = state.run[0], state.ports[link], state.chunks[chunk_id]
    queue_id = queue_of(state, link, chunk.traffic_class, chunk.lane)
    queue, has_data = state.queues[queue_id], chunk.traffic_class != HEADER_CLASS
    port.free_s = start_s + chunk.wire_bytes * port.s_per_byte
    if port.leaves_switch and has_data:
        tracing.record_wait(state, chunk, link, start_s - chunk.head_s)
        if run.marks_packets and queue.queued_bytes > port.kmin_bytes:
            feedback.mark(run, port, chunk, queue.queued_bytes)
    if run.records_telemetry and port.leaves_switch:
        feedback.stamp(state, chunk_id, queue, start_s)
    if run.loses_on_cables and port.in_fabric and has_data:
        recovery.damage_on_cable(run, port, chunk)
    hosts.cross_link(state, chunk, link, start_s)
    if item(state, chunk.hop) != SPREAD:
        chunk.hop += 1
    if port.enters_switch and chunk.hop < chunk.end_hop:
        chunk.came_from = queue_id
        queue.credit_bytes -= chunk.wire_bytes
        if run.folds_latency and chunk.head_s <= now(state) + spreading.SAME_INSTANT_S:
            return chunk_id
        schedule(state, chunk.head_s, HEAD_ARRIVES, chunk_id, 0.0)
    else:
        hosts.receive(state, chunk_id)
    return NONE
