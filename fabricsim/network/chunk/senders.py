"""When a sender may launch a chunk, and how large: its staging at the HCA, and its connection's rate and window."""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import callbacks, carrying, hosts, recall, recovery, spreading
from fabricsim.network.chunk.records import SENDER_WAKES
from fabricsim.network.chunk.state import ChunkState, enqueue, item, new_chunk, now, schedule, wake_port
from fabricsim.network.runtime.tables import Record
from fabricsim.network.transport.codes import OBLIVIOUS, REPS
from fabricsim.topology.links import NONE

# Bounds the rows that one event can add to the tables.
LAUNCHES_PER_EVENT = 4
_FEWEST_PACED_PACKETS = 4
_ROUNDING_BYTES = 0.5


@inlined_step
def wake_sender(state: ChunkState, sender_id: int, time_s: float) -> None:
    """Have a sender try to launch at the given time, unless it will sooner."""
    sender = state.senders[sender_id]
    time_s = max(time_s, sender.next_launch_s)
    if time_s < sender.wake_s:
        sender.wake_s = time_s
        schedule(state, time_s, SENDER_WAKES, sender_id, 0.0)


@inlined_step
def note_awake(state: ChunkState, sender_id: int) -> None:
    """Note that a sender's wake has come. One that a sooner wake replaced changes nothing."""
    sender = state.senders[sender_id]
    if sender.wake_s <= now(state):
        sender.wake_s = math.inf


@inlined_step
def launch_chunks(state: ChunkState, sender_id: int) -> int:
    """Keep just enough on the way to the first port for it never to idle; senders then take turns at that port.

    Returns that port's link if a chunk is there already, and otherwise NONE.
    """
    now_s, sender = now(state), state.senders[sender_id]
    pipe, connection = state.pipes[sender.pipe], state.connections[sender.connection]
    launched, reached_link = 0, NONE
    while (
        not sender.is_cut_off
        and sender.staged_bytes <= sender.prefetch_bytes
        and (sender.due_holes or _has_packets_ready(sender, pipe))
    ):
        if connection.timer_s <= now_s:
            callbacks.call(state.run[0].on_timer, connection, now_s)
        if _window_is_full(connection, sender):
            _wait_for_window(state, connection, sender_id)
            return reached_link
        due_s = max(sender.next_launch_s, _paced_until_s(connection))
        if due_s > now_s or launched == LAUNCHES_PER_EVENT:
            wake_sender(state, sender_id, max(due_s, now_s))
            break
        link, arrival_s = item(state, sender.port_hop), _launch(state, sender_id)
        if state.run[0].folds_latency and arrival_s <= now_s:
            reached_link = link
        else:
            wake_port(state, link, arrival_s)
        launched += 1
    if connection.first_waiting != NONE:
        wake_sender(state, next_to_send(state, sender_id), now_s)
    return reached_link


@inlined_step
def _has_packets_ready(sender: Record, pipe: Record) -> bool:
    return bool(sender.sent_packets < min(pipe.ready * pipe.slice_packets - sender.skipped_packets, sender.last_packet))


@inlined_step
def _window_is_full(connection: Record, sender: Record) -> bool:
    """Return whether a sender must wait for its window. One packet may always be in flight."""
    in_flight_bytes = connection.in_flight_bytes
    return bool(in_flight_bytes > _ROUNDING_BYTES and in_flight_bytes + sender.packet_bytes > connection.window_bytes)


@inlined_step
def _paced_until_s(connection: Record) -> float:
    """Return when a connection's rate allows its next launch. At line rate the port itself sets the pace."""
    if connection.rate_bytes_per_s >= connection.line_bytes_per_s:
        return 0.0
    return float(connection.last_launch_s + connection.last_launch_bytes / connection.rate_bytes_per_s)


@inlined_step
def _wait_for_window(state: ChunkState, connection: Record, sender_id: int) -> None:
    sender = state.senders[sender_id]
    if not sender.is_waiting:
        if connection.first_waiting == NONE:
            connection.first_waiting = sender_id
        else:
            state.senders[connection.last_waiting].next_waiting = sender_id
        connection.last_waiting, sender.next_waiting, sender.is_waiting = sender_id, NONE, True


@inlined_step
def next_to_send(state: ChunkState, sender_id: int) -> int:
    """Return who has waited longest for the window of this sender's connection, or else the sender itself."""
    connection = state.connections[state.senders[sender_id].connection]
    if connection.first_waiting == NONE:
        return sender_id
    waiting_id = connection.first_waiting
    waiting = state.senders[waiting_id]
    connection.first_waiting, waiting.is_waiting = waiting.next_waiting, False
    return int(waiting_id)


@inlined_step
def _launch(state: ChunkState, sender_id: int) -> float:
    """Queue a new chunk at the sender's first port, and return when it will be there."""
    now_s, run, sender = now(state), state.run[0], state.senders[sender_id]
    pipe, connection = state.pipes[sender.pipe], state.connections[sender.connection]
    chunk_id = new_chunk(state)
    chunk = state.chunks[chunk_id]
    chunk.weight = run.stretch
    if sender.due_holes:
        recovery.fill_due_hole(state.chunks, sender, chunk)
    else:
        chunk.packets = 1 if pipe.chunk_packets == 1 else _chunk_packets(run, connection, sender, pipe, now_s)
        chunk.first_packet, chunk.hole = sender.sent_packets, NONE
        if run.may_stretch:
            carrying.pay(state, sender, state.groups[pipe.group], chunk)
        sender.sent_packets += chunk.packets
    _address(chunk, sender, sender_id)
    if run.spreading in (OBLIVIOUS, REPS):
        chunk.entropy = spreading.next_entropy(run, connection)
    chunk.wire_bytes = chunk.data_bytes = chunk.packets * sender.packet_bytes
    sender.next_launch_s = now_s + chunk.wire_bytes * sender.copy_s_per_byte
    sender.staged_bytes += chunk.wire_bytes
    run.represented_chunks += chunk.weight
    run.launched_bytes += chunk.wire_bytes
    run.represented_bytes += chunk.wire_bytes * chunk.weight
    chunk.weight *= pipe.stands_for
    chunk.counted_weight, chunk.payload_share = chunk.weight * pipe.counted_share, pipe.payload_share
    chunk.job, chunk.longest_wait_s, chunk.earlier_s = pipe.job, 0.0, recall.earlier_s(pipe, chunk.serial)
    chunk.launched_s, chunk.head_s, chunk.tail_s = now_s, now_s, sender.next_launch_s
    _charge(connection, sender, chunk, now_s)
    hosts.book_links(state, chunk, sender.port_hop)
    enqueue(state, item(state, sender.port_hop), chunk_id)
    return float(chunk.head_s)


@inlined_step
def _chunk_packets(run: Record, connection: Record, sender: Record, pipe: Record, now_s: float) -> int:
    """Return the size of the next chunk.

    A slowed sender sends smaller ones, so that it hears about as often as it would with packets: several times for
    each window, and twice for each period in which a timer may cut its rate.
    """
    sent_of_slice = (sender.sent_packets + sender.skipped_packets) % pipe.slice_packets
    packets = min(pipe.chunk_packets, pipe.slice_packets - sent_of_slice)
    most_bytes = connection.window_bytes / run.chunks_per_window
    if run.reaction_s and connection.rate_bytes_per_s < connection.line_bytes_per_s:
        gap_s = max(now_s - connection.last_launch_s, run.reaction_s / 4)
        paced_bytes = connection.last_launch_bytes * run.reaction_s / 2 / gap_s
        most_bytes = min(most_bytes, max(paced_bytes, _FEWEST_PACED_PACKETS * sender.packet_bytes))
    if packets * sender.packet_bytes > most_bytes:
        return max(int(most_bytes / sender.packet_bytes + 1e-9), 1)
    return int(packets)


@inlined_step
def _charge(connection: Record, sender: Record, chunk: Record, now_s: float) -> None:
    """Count a chunk against its connection's rate and window."""
    connection.last_launch_s, connection.last_launch_bytes = now_s, chunk.wire_bytes
    if connection.rate_bytes_per_s < connection.line_bytes_per_s:
        last_packet_s = now_s + (chunk.wire_bytes - sender.packet_bytes) / connection.rate_bytes_per_s
        chunk.tail_s = max(chunk.tail_s, last_packet_s)
    if sender.is_acknowledged:
        connection.in_flight_bytes += chunk.wire_bytes
        connection.travelling_chunks += 1
        chunk.wants_ack = connection.sent_bytes == 0 or chunk.hole != NONE or _window_is_full(connection, sender)
    connection.sent_bytes += chunk.wire_bytes


@step
def _address(chunk: Record, sender: Record, sender_id: int) -> None:
    chunk.sender, chunk.serial, chunk.attempt = sender_id, sender.sent_chunks, sender.attempt
    chunk.hop, chunk.end_hop, chunk.leaf_column = sender.first_hop, sender.end_hop, sender.leaf_column
    chunk.traffic_class, chunk.came_from, chunk.first_lost = sender.traffic_class, NONE, chunk.packets
    chunk.lane = chunk.switches = chunk.lost_packets = chunk.marks = chunk.entropy = 0
    chunk.has_detoured = chunk.last_is_lost = chunk.trimmed_midway = False
    sender.sent_chunks += 1
