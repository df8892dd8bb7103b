"""The loop that drives a congestion control: switches mark and stamp chunks, receivers answer, and senders hear.

A sender launches a chunk at its GPU, `lead_s` before the HCA's port can send it. So it hears of every ACK that much
early, and its rate and window then act at the port just when they would in a NIC that had fetched the data ahead.
"""

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import callbacks, clock, spreading
from fabricsim.network.chunk.records import ACK_ARRIVES, HEADER_CLASS, LANES, WINDOW_FREED
from fabricsim.network.chunk.signals import MOST_HOPS
from fabricsim.network.chunk.state import ChunkState, now, queue_of, schedule, uniform
from fabricsim.network.runtime.tables import Record
from fabricsim.network.transport.codes import REPS


@step
def mark(run: Record, port: Record, chunk: Record, queued_bytes: float) -> None:
    """Mark each packet of a chunk with a chance that rises with the queue behind it, which is above Kmin."""
    depth = (queued_bytes - port.kmin_bytes) / (port.kmax_bytes - port.kmin_bytes)
    per_packet = depth * run.max_mark_probability if depth < 1 else 1.0
    any_packet = per_packet if chunk.packets == 1 else 1 - (1 - per_packet) ** chunk.packets
    if uniform(run) <= any_packet:
        marks = chunk.packets * per_packet / any_packet
        chunk.marks += marks * (1 - chunk.marks / chunk.packets)
        port.ecn_marks += marks * chunk.weight
        run.marked_run_s = clock.run_time_s(run, run.now_s)


@inlined_step
def stamp(state: ChunkState, chunk_id: int, queue: Record, start_s: float) -> None:
    """Add a switch port's telemetry to a chunk's ACK. Lower classes cannot hold the chunk up, so they do not count."""
    chunk, ack = state.chunks[chunk_id], state.acks[chunk_id]
    hop = chunk.switches - 1
    if 0 <= hop < MOST_HOPS:
        sent_bytes = queued_bytes = 0.0
        for traffic_class in range(state.senders[chunk.sender].traffic_class, state.run[0].top_class + 1):
            for lane in range(LANES):
                rival = state.queues[queue_of(state, queue.link, traffic_class, lane)]
                sent_bytes += rival.sent_bytes
                queued_bytes += rival.queued_bytes
        ack.hop_link[hop], ack.hop_time_s[hop] = queue.link, start_s
        ack.hop_sent_bytes[hop], ack.hop_queue_bytes[hop] = sent_bytes, queued_bytes
        ack.hop_bytes_per_s[hop] = 1 / state.ports[queue.link].s_per_byte
    queue.sent_bytes += chunk.wire_bytes


@inlined_step
def answer(state: ChunkState, chunk_id: int) -> bool:
    """Let the receiving HCA answer a chunk if it must, and return whether it did. The chunk's row then goes back."""
    chunk = state.chunks[chunk_id]
    sender, answered_bytes = state.senders[chunk.sender], chunk.data_bytes
    if chunk.traffic_class == HEADER_CLASS:
        note_undelivered(state, chunk, 0.0)
    elif sender.is_acknowledged:
        connection = state.connections[sender.connection]
        connection.travelling_chunks -= 1
        connection.unacked_bytes += chunk.data_bytes
        is_urgent = chunk.wants_ack or chunk.marks > 0 or connection.travelling_chunks == 0
        # A small window would stand idle while the receiver held back an ACK for much of it.
        most_bytes = min(state.run[0].ack_every_bytes, connection.window_bytes / state.run[0].chunks_per_window)
        if not is_urgent and connection.unacked_bytes < most_bytes:
            return False
        answered_bytes, connection.unacked_bytes = connection.unacked_bytes, 0.0
    elif chunk.marks == 0:
        return False
    chunk.round_trip_s = chunk.head_s + sender.ack_latency_s - chunk.sent_s
    schedule(state, _heard_s(state, sender, chunk), ACK_ARRIVES, chunk_id, answered_bytes)
    return True


@inlined_step
def note_undelivered(state: ChunkState, chunk: Record, lost_bytes: float) -> None:
    """Give back to the window the bytes that no ACK will: those lost, and those waiting for an ACK of this chunk."""
    sender = state.senders[chunk.sender]
    if not sender.is_acknowledged:
        return
    connection = state.connections[sender.connection]
    connection.travelling_chunks -= 1
    if connection.travelling_chunks == 0:
        lost_bytes += connection.unacked_bytes
        connection.unacked_bytes = 0.0
    if lost_bytes:
        schedule(state, _heard_s(state, sender, chunk), WINDOW_FREED, chunk.sender, lost_bytes)


@inlined_step
def _heard_s(state: ChunkState, sender: Record, chunk: Record) -> float:
    """Return when the sender hears of a chunk. The tail and the ACK's latency both count one packet's time."""
    packet_s = sender.packet_bytes / state.connections[sender.connection].line_bytes_per_s
    return float(max(max(chunk.head_s, chunk.tail_s - packet_s) + sender.ack_latency_s - sender.lead_s, now(state)))


@inlined_step
def hear_ack(state: ChunkState, chunk_id: int, answered_bytes: float) -> None:
    """Pass the answer to a chunk on to the sender's window, its choice of paths and its congestion control."""
    run, chunk = state.run[0], state.chunks[chunk_id]
    sender = state.senders[chunk.sender]
    connection = state.connections[sender.connection]
    if sender.is_acknowledged:
        connection.in_flight_bytes -= answered_bytes
    if run.spreading == REPS and chunk.marks == 0 and not chunk.trimmed_midway:
        spreading.remember_entropy(connection, chunk.entropy)
    ack_id = chunk_id if run.records_telemetry else len(state.acks) - 1
    ack = state.acks[ack_id]
    ack.bytes, ack.packets, ack.marks = answered_bytes, chunk.packets, chunk.marks
    ack.round_trip_s, ack.entropy = chunk.round_trip_s, chunk.entropy
    ack.hop_count = min(chunk.switches, MOST_HOPS) if run.records_telemetry else 0
    ack.is_trimmed, ack.is_loss = chunk.traffic_class == HEADER_CLASS, False
    _call_control(state, sender.connection, ack_id)


@inlined_step
def hear_loss(state: ChunkState, sender: Record) -> None:
    """Tell the congestion control of a NAK or a timeout."""
    ack_id = len(state.acks) - 1
    ack = state.acks[ack_id]
    ack.bytes = ack.marks = 0.0
    ack.packets = ack.hop_count = ack.entropy = 0
    ack.round_trip_s = state.connections[sender.connection].base_round_trip_s
    ack.is_trimmed, ack.is_loss = False, True
    _call_control(state, sender.connection, ack_id)


@inlined_step
def _call_control(state: ChunkState, connection_id: int, ack_id: int) -> None:
    run, connection, ack = state.run[0], state.connections[connection_id], state.acks[ack_id]
    if run.on_ack:
        ack.time_s = now(state)
        has_raised = callbacks.call(run.on_ack, connection, ack)
        if has_raised or not (connection.rate_bytes_per_s > 0 and connection.window_bytes >= 0):
            run.faulty_connection, run.faulty_ack = connection_id, ack_id
