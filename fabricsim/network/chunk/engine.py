"""Loads transfers into the chunk kernel, and reads out what it counted."""

import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fabricsim.arrays import Floats, Ints, concatenated_ranges, row_of_each_item
from fabricsim.errors import ScenarioError
from fabricsim.network.chunk import controls, hardware
from fabricsim.network.chunk.calendar import new_calendar
from fabricsim.network.chunk.connections import ConnectionTable
from fabricsim.network.chunk.deadlock import raise_if_deadlocked
from fabricsim.network.chunk.kernel import SPARE_CHUNKS, advance, resume_senders
from fabricsim.network.chunk.records import (
    BACKLOG,
    BACKLOG_INTERVALS,
    CHUNK,
    COUNT,
    FIRST_DATA_CLASS,
    GROUP,
    HOP,
    JOB,
    LEVEL,
    LEVELS,
    NEXT_HOP,
    PIPE,
    QUEUE,
    SENDER,
)
from fabricsim.network.chunk.samples import QueueSamples
from fabricsim.network.chunk.senders import LAUNCHES_PER_EVENT
from fabricsim.network.chunk.signals import ACK
from fabricsim.network.chunk.state import ChunkState
from fabricsim.network.paths.chunking import chunks_per_slice, first_ports, slice_share_bytes
from fabricsim.network.paths.deliveries import Deliveries
from fabricsim.network.paths.fluid import as_fluid
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.network.runtime.compiled import CompiledNetwork
from fabricsim.network.runtime.ledger import Ledger
from fabricsim.network.runtime.report import BacklogTrace, ChunkTrace, Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.tables import Table, new_records
from fabricsim.network.runtime.transfer import Copy
from fabricsim.network.runtime.wait_bins import WAIT_BINS
from fabricsim.topology.links import NONE, SPREAD, Paths

_EVENTS_PER_CHUNK = 48
_MAX_HOP_ROWS = 50_000_000
# No healthy link stays paused for this long, so a cycle of such links is a deadlock even while other traffic runs.
_STUCK_S = 0.01


class ChunkNetwork(CompiledNetwork):
    """The engine that moves every chunk through a queue at every port."""

    kernel = advance

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        super().__init__(link_resources, settings)
        self._connections = ConnectionTable(link_resources.transport)
        self._run = hardware.run_table(link_resources, settings, self._connections.control)
        self._ports, self._pools = hardware.port_and_pool_tables(link_resources)
        hardware.set_speeds(link_resources, self._run, self._ports, np.ones(link_resources.link_count))
        self._queues, self._chunks, self._acks = Table(QUEUE), Table(CHUNK), Table(ACK)
        self._senders, self._pipes = Table(SENDER), Table(PIPE)
        self._hops, self._waits = Table(HOP), new_records(COUNT, WAIT_BINS)
        self._samples = QueueSamples(self._run, self._ports, may_widen=settings.queue_interval_s is None)
        self._groups, self._levels = Table(GROUP), new_records(LEVEL, LEVELS)
        self._backlog, self._job_rows = Table(BACKLOG), Table(JOB)
        self._calendar = new_calendar(link_resources.link_count, self._events.rows)
        self._jobs: dict[str, int] = {}
        self._next_hops = new_records(NEXT_HOP, 1)
        self._leaf_column: Ints | None = None
        self._moved_columns: WeakKeyDictionary[Routed, dict[Copy, tuple[Ints, dict[str, Any]]]] = WeakKeyDictionary()

    @property
    def warnings(self) -> list[str]:
        """What the user should know of the run so far."""
        transport, warnings = self.link_resources.transport, super().warnings
        # A timeout that follows from the round trip is already as short as it can be.
        if (timeouts := int(self._run.timeouts[0])) and transport.kind.timeout_s is not None:
            warnings.append(
                f"Senders waited out the {transport.timeout_s:.3g} s retransmission timeout {timeouts:,} times, having "
                "lost packets that no later one revealed. Set fabric.retransmit_timeout if your NICs retry sooner."
            )
        if transport.chosen_drop and self._ports.packets_before_chosen[transport.chosen_drop.link] >= 0:
            warnings.append("fabric.drop_packet had no effect: its link carried fewer packets than that.")
        return warnings

    def _install(self, copy: Copy) -> None:
        routed, streams = copy.routed, copy.routed.streams
        paths, fluid = routed.paths(), as_fluid(routed)
        traffic_class = FIRST_DATA_CLASS + copy.transfer.priority
        if traffic_class > self._run.top_class[0]:
            hardware.add_classes(self.link_resources, self._run, self._queues, traffic_class)
        self._add_pipes(routed, paths, fluid.slowest_link[streams.rate_group], traffic_class)
        self._pipes.column("job")[copy.streams] = self._job_number(copy.transfer.job)
        self._widen_margin(routed, paths)
        self._enter_in_ledger(copy, np.arange(len(streams)), fluid.collision_free_s[streams.rate_group])

    def _job_number(self, job: str) -> int:
        if job not in self._jobs:
            self._jobs[job] = self._job_rows.append(1)
            self._backlog.append(int(self._run.place_count[0]) * BACKLOG_INTERVALS)
        return self._jobs[job]

    def _widen_margin(self, routed: Routed, paths: Paths) -> None:
        hops_per_event = (LAUNCHES_PER_EVENT + 1) * int(np.diff(paths.hop_start).max())
        events_per_event = len(routed.streams) + 2 * len(routed.streams.upstream) + int(routed.path_count.max())
        self._margin = max(self._margin, _EVENTS_PER_CHUNK + hops_per_event + events_per_event)

    def _add_pipes(self, routed: Routed, paths: Paths, slowest_link: Ints, traffic_class: int) -> None:
        streams, first_pipe = routed.streams, self._pipes.used
        share_bytes, chunks = slice_share_bytes(routed), chunks_per_slice(routed)
        chunk_packets = np.ceil(share_bytes / chunks / self.link_resources.transport.mtu_bytes - 1e-9)
        chunk_packets = np.maximum(chunk_packets, 1).astype(np.int64)
        packet_bytes = share_bytes / (chunks * chunk_packets)
        copy_s_per_packet = packet_bytes * routed.path_count / (routed.max_bytes_per_s() * streams.wire_factor)
        first_sender = self._add_senders(routed, paths, packet_bytes, copy_s_per_packet, traffic_class)
        follower = row_of_each_item(streams.upstream_start)
        first_upstream, upstream_count = self._add_lists(follower, first_pipe + streams.upstream, len(streams))
        first_follower, follower_count = self._add_lists(streams.upstream, first_pipe + follower, len(streams))
        self._pipes.append(
            len(streams),
            slices=streams.slices,
            window_slices=streams.window_slices,
            lead_slices=streams.lead_slices,
            slice_packets=chunks * chunk_packets,
            chunk_packets=chunk_packets,
            packet_bytes=packet_bytes,
            stands_for=1.0,
            counted_share=1.0,
            payload_share=1 / streams.wire_factor,
            copy_s_per_packet=copy_s_per_packet,
            launch_s=streams.launch_s,
            slice_latency_s=routed.slice_latency_s(),
            return_s=routed.latency_s,
            slowest_link=slowest_link,
            first_sender=first_sender + paths.path_start[:-1],
            sender_count=routed.path_count,
            first_upstream=first_upstream,
            upstream_count=upstream_count,
            first_follower=first_follower,
            follower_count=follower_count,
        )

    def _add_senders(
        self, routed: Routed, paths: Paths, packet_bytes: Floats, copy_s_per_packet: Floats, traffic_class: int
    ) -> int:
        """Add a sender for each path, and return the first. The arrays are by stream."""
        transport, stream = self.link_resources.transport, row_of_each_item(paths.path_start)
        route, in_fabric = self._route_columns(routed, paths), routed.switches[stream] > 0
        line_bytes_per_s = self.link_resources.link_bytes_per_s[self._items.column("id")[route["port_hop"]]]
        if math.isfinite(transport.connection_bytes_per_s):
            line_bytes_per_s = np.minimum(line_bytes_per_s, (routed.max_bytes_per_s() / routed.path_count)[stream])
        round_trip_s = np.maximum(route["ack_latency_s"] + route.pop("fabric_s"), transport.round_trip_s)
        round_trip_s += 2 * transport.stack_latency_s
        own_packet_bytes = packet_bytes[stream] * routed.path_weights(paths)
        return self._senders.append(
            len(stream),
            pipe=self._pipes.used + stream,
            connection=self._connections.rows_of(routed, line_bytes_per_s, round_trip_s, in_fabric),
            packet_bytes=own_packet_bytes,
            copy_s_per_byte=copy_s_per_packet[stream] / own_packet_bytes,
            traffic_class=traffic_class,
            is_acknowledged=in_fabric & (transport.control.hears == "all"),
            first_hole=NONE,
            deadline_s=math.inf,
            wake_s=math.inf,
            **route,
        )

    def _route_columns(self, routed: Routed, paths: Paths) -> dict[str, Any]:
        """Return the senders' columns that depend on their paths, and `fabric_s`, the latency from HCA to HCA."""
        link_resources, stream = self.link_resources, row_of_each_item(paths.path_start)
        first_hop = self._items.append(len(paths.link), id=paths.link)
        port_hop, prefetch_bytes = first_ports(paths, link_resources)
        port_bytes_per_s = link_resources.link_bytes_per_s[paths.link[port_hop]]
        in_node = ~link_resources.in_fabric[paths.link] & (paths.link != SPREAD)
        node_s = np.add.reduceat(link_resources.links.latency_s[paths.link] * in_node, paths.hop_start[:-1])
        fabric_s, lead_s = np.maximum(routed.latency_s[stream] - node_s, 0.0), prefetch_bytes / port_bytes_per_s
        # Congestion controls are tuned for a round trip that has one packet's time on each link.
        packets_s = (routed.switches[stream] + 1) * link_resources.transport.mtu_bytes / port_bytes_per_s
        return {
            "first_hop": first_hop + paths.hop_start[:-1],
            "port_hop": first_hop + port_hop,
            "end_hop": first_hop + paths.hop_start[1:],
            "prefetch_bytes": prefetch_bytes,
            "leaf_column": self._leaf_columns(paths),
            "lead_s": lead_s,
            "ack_latency_s": np.maximum(fabric_s + packets_s, lead_s),
            "fabric_s": fabric_s,
        }

    def _follow_routes(self) -> None:
        if self._leaf_column is not None:
            self._load_next_hops()
            self._state = None
        super()._follow_routes()

    def _move(self, copy: Copy) -> None:
        """Put a copy on its new routes.

        A flapping link moves a copy between the same few routings, so their columns are kept.
        """
        kept = self._moved_columns.setdefault(copy.routed, {})
        if copy not in kept:
            kept[copy] = self._columns_after_move(copy)
            self._state = None
        senders, columns = kept[copy]
        for name, column in columns.items():
            self._senders.column(name)[senders] = column
        self._pipes.column("return_s")[copy.streams] = copy.routed.latency_s

    def _columns_after_move(self, copy: Copy) -> tuple[Ints, dict[str, Any]]:
        """Return a copy's senders and their new columns. A stream keeps its senders, which share out its new paths."""
        pipes, paths = self._pipes.rows[copy.streams], copy.routed.paths()
        senders = concatenated_ranges(pipes.first_sender, pipes.sender_count)
        stream = np.repeat(np.arange(len(pipes)), pipes.sender_count)
        path = paths.path_start[stream] + (senders - pipes.first_sender[stream]) % copy.routed.path_count[stream]
        route = self._route_columns(copy.routed, paths)
        del route["fabric_s"]
        columns = {name: column[path] for name, column in route.items()}
        weights = copy.routed.path_weights(paths)[path]
        weights *= (pipes.sender_count / np.bincount(stream, weights))[stream]
        columns["packet_bytes"] = pipes.packet_bytes[stream] * weights
        columns["copy_s_per_byte"] = pipes.copy_s_per_packet[stream] / columns["packet_bytes"]
        self._widen_margin(copy.routed, paths)
        return senders, columns

    def _set_speeds(self, speed_factors: Floats) -> None:
        hardware.set_speeds(self.link_resources, self._run, self._ports, speed_factors)
        self._ports.dies_s = self.link_resources.outages.next_deaths_s(self.env.now)
        self._events.reserve(int(self._totals.event_count[0]) + self._senders.used)
        self._make_room()
        resume_senders(self._state, float(self.env.now))

    def _leaf_columns(self, paths: Paths) -> Ints:
        """Return each spread path's column in the table of next hops, which is made when the first appears."""
        columns = np.zeros(len(paths.hop_start) - 1, np.int64)
        open_hops = np.flatnonzero(paths.link == SPREAD)
        if len(open_hops):
            leaf_column = self._load_next_hops() if self._leaf_column is None else self._leaf_column
            leaf = self.link_resources.links.src[paths.link[open_hops + 1]]
            columns[row_of_each_item(paths.hop_start)[open_hops]] = leaf_column[leaf]
        return columns

    def _load_next_hops(self) -> Ints:
        next_hops = self.link_resources.routes.next_hops()
        self._next_hops, self._leaf_column = hardware.next_hop_table(next_hops, self._items), next_hops.column
        self._ports.next_hop_row = next_hops.row[self.link_resources.links.dst]
        self._run.leaf_count = next_hops.minimal.shape[1]
        return next_hops.column

    def _kernel_state(self, books: Ledger, margin: int) -> ChunkState:
        run = self._run[0]
        if run["faulty_connection"] != NONE:
            sender = self._connections.table.rows[run["faulty_connection"]]
            raise controls.fault_of(self.link_resources.transport.control, sender, self._acks.rows[run["faulty_ack"]])
        if run["free_chunk_count"] < SPARE_CHUNKS:
            count, first = max(1024, self._chunks.used), self._chunks.used
            self._chunks.append(count, next=np.append(np.arange(first + 1, first + count), run["free_chunk"]))
            run["free_chunk"], run["free_chunk_count"] = first, run["free_chunk_count"] + count
        if run["records_telemetry"]:
            self._acks.reserve(self._chunks.used + 1)
        if run["hop_count"] > _MAX_HOP_ROWS:
            message = f"the chunk trace has passed {_MAX_HOP_ROWS:,} rows. Use flows, or simulate less."
            raise ScenarioError(message, ("simulation", "trace"))
        self._hops.reserve(int(run["hop_count"]) + 2 * margin)
        self._samples.make_room(margin)
        return ChunkState(
            ledger=books,
            calendar=self._calendar._replace(heap=self._events.rows),
            run=self._run,
            ports=self._ports,
            queues=self._queues.rows,
            pools=self._pools,
            acks=self._acks.rows,
            chunks=self._chunks.rows,
            senders=self._senders.rows,
            pipes=self._pipes.rows,
            groups=self._groups.rows,
            levels=self._levels,
            jobs=self._job_rows.rows,
            connections=self._connections.kernel_view(),
            next_hops=self._next_hops,
            waits=self._waits,
            samples=self._samples.table.rows,
            backlog=self._backlog.rows,
            hops=self._hops.rows,
        )

    def _check_health(self, stopped: bool) -> None:
        stuck_s = _STUCK_S * self._run.largest_stretch[0]
        blocked_before_s = math.inf if stopped else float(self._totals.now_s[0] - stuck_s)
        queues = self._queues.rows[: self._queues.used]
        raise_if_deadlocked(self.link_resources, queues, self._chunks.rows, blocked_before_s)

    def _complete(self, report: Report) -> Report:
        ports, run, queues = self._ports, self._run[0], self._queues.rows[: self._queues.used]
        report = super()._complete(report)
        still_paused_s = np.where(queues.is_blocked, self.env.now - queues.blocked_since_s, 0.0)
        # A run can end while links are booked ahead for a job that it cuts short.
        busy_s = ports.busy_s - np.maximum(
            ports.free_s - max(run["now_s"], self.env.now - run["stretched_at_run_s"] + run["stretched_at_s"]), 0.0
        )
        unsimulated_bytes, unsimulated_wire_bytes, _ = self._without_chunks()
        report = report.with_counters(
            carried_bytes=ports.carried_bytes + unsimulated_bytes,
            busy_s=np.maximum(busy_s, 0.0) + unsimulated_wire_bytes * ports.s_per_byte,
            wait_s=ports.wait_s.copy(),
            wait_histogram=self._waits.chunks.astype(float),
            pause_s=ports.pause_s + np.bincount(queues.link, still_paused_s, len(ports)),
            ecn_marks=ports.ecn_marks.copy(),
            drops=ports.drops.copy(),
        )
        hops = ChunkTrace(*(self._hops.column(name, int(run["hop_count"])) for name in ChunkTrace._fields))
        return replace(
            report,
            longest_wait_s=float(run["longest_wait_s"]),
            queues=self._samples.trace(),
            backlog=self._backlog_trace(),
            chunks=hops if run["traces_chunks"] else None,
        )

    def _without_chunks(self) -> Deliveries:
        """Return the bytes of the runs for which no chunks were counted."""
        return self._unsimulated()

    def _backlog_trace(self) -> BacklogTrace:
        places = hardware.places(self.link_resources)[0]
        shape = len(self._jobs), len(places), BACKLOG_INTERVALS
        columns = (self._backlog.column(name).reshape(shape).copy() for name in BACKLOG.names or ())
        return BacklogTrace(float(self._run.backlog_interval_s[0]), list(self._jobs), places, *columns)
