"""The chunk kernel's tables, and the steps that all its parts use."""

from typing import NamedTuple

import numpy as np

from fabricsim.jit import inlined_step, step
from fabricsim.network.chunk import calendar
from fabricsim.network.chunk.records import LANES, PORT_FREE
from fabricsim.network.runtime.ledger import Ledger
from fabricsim.network.runtime.tables import Record, Records
from fabricsim.topology.links import NONE


class ChunkState(NamedTuple):
    """Everything that the chunk kernel reads and changes. `records.py` and `signals.py` describe the rows."""

    ledger: Ledger  # its items also hold paths, next hops, and each pipe's upstreams and followers
    calendar: calendar.Calendar
    run: Records  # one row
    ports: Records
    queues: Records
    pools: Records
    chunks: Records
    acks: Records  # by chunk if telemetry is recorded; the last row is a spare
    senders: Records
    pipes: Records
    groups: Records  # only if the clock may stretch
    levels: Records
    jobs: Records
    connections: Records
    next_hops: Records  # by switch and destination leaf
    waits: Records
    samples: Records
    backlog: Records  # by job, place and interval
    hops: Records


@inlined_step
def now(state: ChunkState) -> float:
    """Return the time by the chunks' clock."""
    return float(state.run[0].now_s)


@inlined_step
def run_now(state: ChunkState) -> float:
    """Return the time by the run's clock."""
    return float(state.ledger.totals[0].now_s)


@inlined_step
def item(state: ChunkState, index: int) -> int:
    """Return one entry of the lists that the tables point into, such as a link of a path."""
    return int(state.ledger.items[index].id)


@inlined_step
def schedule(state: ChunkState, time_s: float, kind: int, subject: int, amount: float) -> None:
    """Add an event."""
    state.ledger.totals[0].event_count += 1
    calendar.add(state.calendar, time_s, kind, subject, amount)


@inlined_step
def wake_port(state: ChunkState, link: int, time_s: float) -> None:
    """Have a port look at its queues once it is free, and no sooner than the given time."""
    port = state.ports[link]
    if not port.is_awake:
        port.is_awake = True
        schedule(state, max(time_s, port.free_s), PORT_FREE, link, 0.0)


@inlined_step
def new_chunk(state: ChunkState) -> int:
    """Take a row of the chunk table from the free list."""
    run = state.run[0]
    chunk_id = run.free_chunk
    run.free_chunk = state.chunks[chunk_id].next
    run.free_chunk_count -= 1
    return int(chunk_id)


@inlined_step
def free_chunk(state: ChunkState, chunk_id: int) -> None:
    """Return a row of the chunk table to the free list."""
    run = state.run[0]
    state.chunks[chunk_id].next, run.free_chunk = run.free_chunk, chunk_id
    run.free_chunk_count += 1


@inlined_step
def queue_of(state: ChunkState, link: int, traffic_class: int, lane: int) -> int:
    """Return the row of one of a link's queues."""
    return (int(traffic_class) * LANES + int(lane)) * len(state.ports) + int(link)


@inlined_step
def enqueue(state: ChunkState, link: int, chunk_id: int) -> None:
    """Put a chunk last in the link's queue for its class and lane."""
    chunk, port = state.chunks[chunk_id], state.ports[link]
    queue = state.queues[queue_of(state, link, chunk.traffic_class, chunk.lane)]
    if queue.first == NONE:
        queue.first = chunk_id
        port.waiting_queues |= queue.bit
    else:
        state.chunks[queue.last].next = chunk_id
    queue.before_last, queue.last, chunk.next = queue.last, chunk_id, NONE
    queue.queued_bytes += chunk.wire_bytes
    port.queued_bytes += chunk.wire_bytes


@inlined_step
def dequeue(state: ChunkState, port: Record, queue: Record) -> int:
    """Remove a queue's first chunk, and return it."""
    chunk_id = queue.first
    chunk = state.chunks[chunk_id]
    queue.first = chunk.next
    queue.queued_bytes -= chunk.wire_bytes
    port.queued_bytes -= chunk.wire_bytes
    if queue.first == NONE:
        port.waiting_queues ^= queue.bit
        # Rounding errors must not add up.
        queue.queued_bytes = 0.0
        if not port.waiting_queues:
            port.queued_bytes = 0.0
    return int(chunk_id)


@step
def mixed(value: np.uint64) -> np.uint64:
    """Scramble the bits of a number, with SplitMix64's output function."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@step
def uniform(run: Record) -> float:
    """Draw a random number in (0, 1]."""
    run.random_state += np.uint64(0x9E3779B97F4A7C15)
    return float(((mixed(run.random_state) >> np.uint64(11)) + 1.0) / 2.0**53)
