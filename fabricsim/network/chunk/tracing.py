"""What the chunk kernel records: waits, queue depths and single hops."""

import numpy as np

from fabricsim.jit import inlined_step
from fabricsim.network.chunk import backlog
from fabricsim.network.chunk.state import ChunkState, run_now
from fabricsim.network.runtime.tables import Record
from fabricsim.network.runtime.wait_bins import WAIT_BINS, WAIT_BINS_PER_OCTAVE, WAIT_RESOLUTION_S
from fabricsim.topology.links import NONE


@inlined_step
def record_wait(state: ChunkState, chunk: Record, link: int, wait_s: float) -> None:
    """Count a chunk's wait at a switch port."""
    if wait_s < WAIT_RESOLUTION_S:
        state.waits[0].chunks += chunk.weight
        return
    run = state.run[0]
    place = 1 + np.log2(np.float32(wait_s * (1 / WAIT_RESOLUTION_S))) * WAIT_BINS_PER_OCTAVE
    state.waits[int(place) if place < WAIT_BINS else WAIT_BINS - 1].chunks += chunk.weight
    state.ports[link].wait_s += wait_s * chunk.weight
    first, end_s = backlog.first_row(run, chunk.job, state.ports[link]), run_now(state) - chunk.earlier_s
    backlog.add_span(run, state.backlog, first, end_s - wait_s * chunk.weight, end_s, chunk.wire_bytes, 0)
    run.longest_wait_s = max(run.longest_wait_s, wait_s)
    if wait_s > chunk.longest_wait_s:
        chunk.longest_wait_s, chunk.limiting_link = wait_s, link


@inlined_step
def record_depth(state: ChunkState, link: int) -> None:
    """Bring the port's sample for the present interval up to date."""
    run, port = state.run[0], state.ports[link]
    is_backed_up = port.queued_bytes > 0 or port.blocked_queues > 0
    if not (is_backed_up or port.was_backed_up) or (port.sample == NONE and port.queued_bytes < run.queue_floor_bytes):
        return
    interval, port.was_backed_up = int(run_now(state) / run.queue_interval_s), is_backed_up
    if port.sample == NONE or state.samples[port.sample].interval != interval:
        sample = state.samples[run.sample_count]
        sample.link, sample.interval, sample.peak_bytes, sample.was_paused = link, interval, 0.0, False
        if port.sample != NONE:
            sample.peak_bytes = state.samples[port.sample].left_bytes
            sample.was_paused = state.samples[port.sample].left_paused
        port.sample = run.sample_count
        run.sample_count += 1
    sample = state.samples[port.sample]
    sample.left_bytes = port.queued_bytes
    sample.left_paused = port.blocked_queues > 0
    sample.peak_bytes = max(sample.peak_bytes, sample.left_bytes)
    sample.was_paused |= sample.left_paused


@inlined_step
def record_hop(state: ChunkState, chunk: Record, link: int, start_s: float, end_s: float) -> None:
    """Add a row to the chunk trace."""
    run, pipe_id = state.run[0], state.senders[chunk.sender].pipe
    pipe, hop = state.pipes[pipe_id], state.hops[run.hop_count]
    hop.flow, hop.link = state.ledger.streams[pipe_id].flow, link
    hop.chunk = chunk.serial * pipe.sender_count + chunk.sender - pipe.first_sender
    hop.wire_bytes, hop.arrival_s, hop.start_s, hop.end_s = chunk.wire_bytes, chunk.head_s, start_s, end_s
    run.hop_count += 1
