"""The reference engine: the ideal transport in plain SimPy, with a process per chunk and a resource per port.

It is slow and short, to be read, and it shares no timing code with the chunk kernel, to check it.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import simpy

from fabricsim.arrays import Ints
from fabricsim.network.paths.chunking import chunks_per_slice, first_ports, slice_share_bytes
from fabricsim.network.paths.fluid import as_fluid
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.runtime.base import Network, OnTime
from fabricsim.network.runtime.report import Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.transfer import Copy, Transfer
from fabricsim.network.runtime.wait_bins import WAIT_BINS, WAIT_BINS_PER_OCTAVE, WAIT_RESOLUTION_S
from fabricsim.network.streams import NO_WINDOW
from fabricsim.topology.links import NONE

Process = Generator[simpy.Event, Any, None]
_EVENTS_BETWEEN_PROGRESS = 100_000


@dataclass
class _Sender:
    """One path of a stream."""

    links: list[int]
    port_hop: int
    prefetch_bytes: float
    staged_bytes: float = 0.0
    received_chunks: int = 0


@dataclass
class _Stream:
    """One run of a stream."""

    id: int
    members: set[int]
    senders: list[_Sender]
    slices: int
    window_slices: int
    lead_slices: int
    chunks_per_slice: int
    chunk_bytes: float
    copy_s: float
    slice_latency_s: float
    return_s: float
    upstream: "list[_Stream]" = field(default_factory=list)
    followers: "list[_Stream]" = field(default_factory=list)
    released: int = 0
    ready: int = 0
    delivered: int = 0
    freeing: int = 0
    freed: int = 0
    changed: simpy.Event | None = None

    def needs(self, upstream: "_Stream", slice_index: int) -> int:
        return math.ceil((slice_index + 1) * upstream.slices / self.slices) - self.lead_slices

    def may_release(self) -> bool:
        has_slot = self.window_slices == NO_WINDOW or self.released < self.freed + self.window_slices
        return has_slot and all(up.delivered >= self.needs(up, self.released) for up in self.upstream)

    def forwarded(self) -> int:
        held = [f.needs(self, f.released) - 1 for f in self.followers if f.released < f.slices]
        return min([self.delivered, *held])

    def notify(self) -> None:
        if self.changed is not None:
            self.changed.succeed()
            self.changed = None


class ReferenceNetwork(Network):
    """Moves each chunk as a SimPy process, so that the compiled engines have a plain one to be checked against."""

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        super().__init__(link_resources, settings)
        self._ports: dict[int, simpy.Resource] = {}
        self._arrivals: dict[int, simpy.Event] = {}
        self._runs: list[int] = []
        self._flows: list[list[float]] = []  # stream, start, end
        self._waits: list[tuple[int, float]] = []  # link, wait

    def run(self, until: simpy.Event, on_time: OnTime | None = None) -> bool:
        """Run until the event has happened, and return False if nothing is left to do before then."""
        events = 0
        while not until.processed:
            if self.env.peek() == math.inf:
                return False
            self.env.step()
            events += 1
            if on_time and events % _EVENTS_BETWEEN_PROGRESS == 0:
                on_time(self.env.now)
        return True

    def _install(self, copy: Copy) -> None:
        self._runs += [0] * len(copy.routed.streams)

    def _arrive(self, seat: int) -> None:
        if seat not in self._arrivals:
            self._begin_run(cast(Copy, self._seated[seat][1]))
        self._arrivals.pop(seat).succeed()

    def _begin_run(self, copy: Copy) -> None:
        transfer, first_seat = copy.transfer, copy.first_seat
        arrivals = [self.env.event() for _ in range(transfer.member_count)]
        self._arrivals.update(enumerate(arrivals, first_seat))
        awaited = [[arrival] for arrival in arrivals]
        for stream in _streams_of(transfer, copy.first_stream):
            both_ends = self.env.all_of([arrivals[member] for member in stream.members])
            running = self.env.process(self._run_stream(stream, both_ends, transfer.routed.streams.launch_s))
            for member in stream.members:
                awaited[member].append(running)
        for seat, events in enumerate(awaited, first_seat):
            self.env.process(self._release_after(events, seat))

    def _release_after(self, events: list[simpy.Event], seat: int) -> Process:
        yield self.env.all_of(events)
        self._release(seat, NONE)

    def _run_stream(self, stream: _Stream, both_ends: simpy.Event, launch_s: float) -> Process:
        yield both_ends
        flow = [stream.id, self.env.now, math.nan]
        self._flows.append(flow)
        yield self.env.timeout(launch_s)
        for sender in stream.senders:
            self.env.process(self._send(stream, sender))
        while stream.released < stream.slices:
            yield from self._wait(stream, stream.may_release)
            stream.released += 1
            self.env.process(self._count_later(stream, "ready", stream.slice_latency_s))
            for upstream in stream.upstream:
                self._free_slots(upstream)
        yield from self._wait(stream, lambda: stream.delivered == stream.slices)
        flow[2] = self.env.now
        self._runs[stream.id] += 1

    def _send(self, stream: _Stream, sender: _Sender) -> Process:
        for chunk in range(stream.slices * stream.chunks_per_slice):
            while stream.ready <= chunk // stream.chunks_per_slice or sender.staged_bytes > sender.prefetch_bytes:
                yield self._change_in(stream)
            sender.staged_bytes += stream.chunk_bytes
            self.env.process(self._travel(stream, sender))
            if stream.copy_s:
                yield self.env.timeout(stream.copy_s)

    def _travel(self, stream: _Stream, sender: _Sender) -> Process:
        """Follow the chunk's head. Its tail trails by the slowest serialisation since it last caught up."""
        env, tail_s = self.env, self.env.now + stream.copy_s
        for hop, link in enumerate(sender.links):
            arrival_s, port = env.now, self._port(link)
            yield (turn := port.request())
            busy_s = stream.chunk_bytes / self.link_resources.link_bytes_per_s[link]
            env.timeout(busy_s).callbacks.append(lambda _, port=port, turn=turn: port.release(turn))  # type: ignore[misc]
            if hop == sender.port_hop:
                sender.staged_bytes -= stream.chunk_bytes
                stream.notify()
            if self.link_resources.leaves_switch[link]:
                self._waits.append((link, env.now - arrival_s))
            latency_s = self.link_resources.links.latency_s[link]
            tail_s = max(env.now + busy_s, tail_s) + latency_s
            yield env.timeout(latency_s)
        yield env.timeout(max(tail_s - env.now, 0.0))
        sender.received_chunks += 1
        delivered = min(other.received_chunks for other in stream.senders) // stream.chunks_per_slice
        if delivered > stream.delivered:
            stream.delivered = delivered
            self._free_slots(stream)
            for waiting in (stream, *stream.followers):
                waiting.notify()

    def _free_slots(self, stream: _Stream) -> None:
        while stream.freeing < stream.forwarded():
            stream.freeing += 1
            self.env.process(self._count_later(stream, "freed", stream.return_s))

    def _count_later(self, stream: _Stream, counter: str, delay_s: float) -> Process:
        yield self.env.timeout(delay_s)
        setattr(stream, counter, getattr(stream, counter) + 1)
        stream.notify()

    def _wait(self, stream: _Stream, condition: Callable[[], bool]) -> Process:
        while not condition():
            yield self._change_in(stream)

    def _change_in(self, stream: _Stream) -> simpy.Event:
        stream.changed = stream.changed or self.env.event()
        return stream.changed

    def _port(self, link: int) -> simpy.Resource:
        if link not in self._ports:
            self._ports[link] = simpy.Resource(self.env)
        return self._ports[link]

    def _finished_runs(self) -> Ints:
        return np.array(self._runs, np.int64)

    def _complete(self, report: Report) -> Report:
        flows = self._flow_trace(*np.array(self._flows).reshape(-1, 3).T)
        collisions = list(flows.collisions())
        collided = sorted({collision.flow for collision in collisions})
        free_s = flows.by_flow([as_fluid(c.routed).collision_free_s[c.routed.streams.rate_group] for c in self._copies])
        link, wait_s = np.array(self._waits).reshape(-1, 2).T
        octaves = np.log2(np.maximum(wait_s, WAIT_RESOLUTION_S) / WAIT_RESOLUTION_S)
        bins = np.ceil(octaves * WAIT_BINS_PER_OCTAVE).astype(int)
        nothing = np.zeros(self.link_resources.link_count)
        report = report.with_counters(
            link_collisions=np.bincount([each.link for each in collisions], minlength=len(nothing)).astype(float),
            collisions=len(collided),
            cross_rail_collisions=len({collision.flow for collision in collisions if collision.cross_rail}),
            collision_delay_s=float(np.nansum(np.maximum(flows.end_s - flows.start_s - free_s, 0)[collided])),
            wait_s=np.bincount(link.astype(int), wait_s, self.link_resources.link_count).astype(float),
            wait_histogram=np.bincount(bins, minlength=WAIT_BINS).astype(float),
            pause_s=nothing,
            ecn_marks=nothing,
            drops=nothing,
        )
        traced = None if self.settings.trace == "summary" else flows
        return replace(report, flows=traced, longest_wait_s=float(wait_s.max(initial=0.0)))


def _streams_of(transfer: Transfer, first_id: int) -> list[_Stream]:
    routed, table = transfer.routed, transfer.routed.streams
    paths = routed.paths()
    port_hop, prefetch_bytes = first_ports(paths, routed.link_resources)
    senders = [
        _Sender(paths.link[start:end].tolist(), int(hop - start), prefetch)
        for start, end, hop, prefetch in zip(
            paths.hop_start, paths.hop_start[1:], port_hop, prefetch_bytes, strict=False
        )
    ]
    chunks = chunks_per_slice(routed)
    chunk_bytes = slice_share_bytes(routed) / chunks
    copy_s = chunk_bytes / table.wire_factor * routed.path_count / table.max_bytes_per_s
    streams = [
        _Stream(
            id=first_id + row,
            members={int(src), int(dst)},
            senders=senders[paths.path_start[row] : paths.path_start[row + 1]],
            slices=int(table.slices[row]),
            window_slices=int(table.window_slices[row]),
            lead_slices=int(table.lead_slices[row]),
            chunks_per_slice=int(chunks[row]),
            chunk_bytes=float(chunk_bytes[row]),
            copy_s=float(copy_s[row]),
            slice_latency_s=float(table.slice_latency_s[row]),
            return_s=float(routed.latency_s[row]),
        )
        for row, (src, dst) in enumerate(zip(*transfer.members_at_ends(), strict=True))
    ]
    for row, stream in enumerate(streams):
        for upstream in table.upstream[table.upstream_start[row] : table.upstream_start[row + 1]]:
            stream.upstream.append(streams[upstream])
            streams[upstream].followers.append(stream)
    return streams
