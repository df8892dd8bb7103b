"""Asks memory for the rows that the coming events will touch. It changes no result.

A large fabric's tables outgrow the processor's caches, and an event follows a chain of rows: a port, its first chunk,
that chunk's sender, and the next port. So each link of the chain is asked for one bucket before the next is. To keep
this free of branches, an event that has no port or no chunk takes row 0.
"""

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk.calendar import entries_ahead
from fabricsim.network.chunk.records import ACK_ARRIVES, FIRST_DATA_CLASS, PORT_FREE, SENDER_WAKES
from fabricsim.network.chunk.state import ChunkState, item, queue_of
from fabricsim.network.runtime.prefetch import prefetch
from fabricsim.network.runtime.tables import Record

_CACHED_PORTS = 1500


@step
def fetch_ahead(state: ChunkState) -> None:
    """Ask for the next row of each chain in the four coming buckets."""
    if len(state.ports) <= _CACHED_PORTS:
        return
    calendar = state.calendar
    first, end = entries_ahead(calendar, 4)
    for index in range(first, end):
        _fetch_port(state, _link_of(calendar.entries[index]))
    first, end = entries_ahead(calendar, 3)
    for index in range(first, end):
        _fetch_chunk(state, calendar.entries[index])
    first, end = entries_ahead(calendar, 2)
    for index in range(first, end):
        _fetch_sender(state, calendar.entries[index])
    first, end = entries_ahead(calendar, 1)
    for index in range(first, end):
        _fetch_onward(state, calendar.entries[index])


@inlined_step
def _link_of(event: Record) -> int:
    return int(event.subject * (event.kind == PORT_FREE))


@inlined_step
def _fetch_port(state: ChunkState, link: int) -> None:
    prefetch(state.ports[link])
    prefetch(state.ports[link], 1)
    prefetch(state.queues[queue_of(state, link, FIRST_DATA_CLASS, 0)])


@inlined_step
def _fetch_chunk(state: ChunkState, event: Record) -> None:
    first = state.queues[queue_of(state, _link_of(event), FIRST_DATA_CLASS, 0)].first
    event.chunk = event.subject if event.kind <= ACK_ARRIVES else max(first, 0)
    prefetch(state.chunks[event.chunk])
    prefetch(state.chunks[event.chunk], 1)
    prefetch(state.samples[max(state.ports[_link_of(event)].sample, 0)])


@inlined_step
def _fetch_sender(state: ChunkState, event: Record) -> None:
    chunk = state.chunks[event.chunk]
    event.sender = event.subject if event.kind == SENDER_WAKES else chunk.sender
    prefetch(state.senders[event.sender])
    prefetch(state.senders[event.sender], 1)
    prefetch(state.queues[max(chunk.came_from, 0)])
    prefetch(state.ledger.items[chunk.hop])


@inlined_step
def _fetch_onward(state: ChunkState, event: Record) -> None:
    chunk, sender = state.chunks[event.chunk], state.senders[event.sender]
    hop = max(chunk.hop + 1, sender.port_hop) if event.kind == PORT_FREE else sender.port_hop
    _fetch_port(state, max(item(state, min(hop, sender.end_hop - 1)), 0))
    in_node_hop = sender.first_hop if hop <= sender.port_hop + 1 else sender.end_hop - 2
    prefetch(state.ports[max(item(state, in_node_hop), 0)])
    prefetch(state.ports[max(item(state, min(in_node_hop + 1, sender.end_hop - 1)), 0)])
    prefetch(state.pipes[sender.pipe])
    prefetch(state.pipes[sender.pipe], 1)
    prefetch(state.connections[sender.connection])
    prefetch(state.connections[sender.connection], 1)
