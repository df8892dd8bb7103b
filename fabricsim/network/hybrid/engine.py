"""The chunk engine, with a clock that stretches while its traffic is settled, and a memory of repeated operations."""

import math
from typing import Any

import numpy as np
import simpy

from fabricsim.arrays import Bools, Floats, Ints
from fabricsim.network.chunk.engine import ChunkNetwork
from fabricsim.network.chunk.kernel import end_replay
from fabricsim.network.hybrid import folding
from fabricsim.network.hybrid.groups import LARGE_FROM_STRETCH, group_columns, may_time_out, patience_for
from fabricsim.network.hybrid.repeats import Series
from fabricsim.network.hybrid.twin import Twin
from fabricsim.network.paths.deliveries import Deliveries, deliveries_of
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.network.runtime.report import FlowTrace, Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.transfer import Copy, Transfer
from fabricsim.topology.links import Paths

# About a second's work. Stretching costs accuracy, so a run is never made cheaper than this.
_CHEAP_CHUNKS = 1.5e6
_HOPS_PER_CHUNK = 4
_LEAST_NEEDED_TO_REPLAY, _REPLAYED_BELOW_STRETCH = 3.0, 16.0


class HybridNetwork(ChunkNetwork):
    """The engine that simulates a sample of the chunks, and lets each stand for many."""

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        super().__init__(link_resources, settings)
        run, transport = self._run[0], link_resources.transport
        run["may_stretch"] = not (settings.exact or settings.trace == "chunks" or transport.chosen_drop)
        run["settling_s"], _, run["slack_windows"] = patience_for(transport)
        run["cheap_chunks"] = _CHEAP_CHUNKS
        is_steady = not (may_time_out(transport) or link_resources.outages.change_times_s())
        # A run that sends nothing is charged to the shortest paths, which would miss the detours.
        self._may_replay = run["may_stretch"] and is_steady and not link_resources.routes.takes_detours
        self._series: dict[Transfer, Series] = {}
        self._twins: dict[Transfer, Twin] = {}  # by their own transfers
        self._replayed_runs = 0

    @property
    def chunk_time_s(self) -> float:
        """The time by the chunks' clock."""
        run = self._run[0]
        return float(run["stretched_at_s"] + (self.env.now - run["stretched_at_run_s"]) / run["stretch"])

    @property
    def needed_stretch(self) -> float:
        """The stretch that would make the run cheap."""
        return max(self.link_resources.expected_chunk_hops / _HOPS_PER_CHUNK / _CHEAP_CHUNKS, 1.0)

    @property
    def shortcuts(self) -> list[str]:
        """What the engine itself left out to save time, a sentence each."""
        recalled_runs = self._pipes.column("recalled_runs")
        is_short_send = self._groups.column("is_short_send")[self._pipes.column("group")]
        counts = {
            "runs of repeated operations took their time from simulated samples": self._replayed_runs,
            "short sends took the time of their last simulated run": int(recalled_runs[is_short_send].sum()),
            "short sends beside their job's rings were simulated in part": int(self._run.hurried_runs[0]),
        }
        return [f"{count:,} {what}" for what, count in counts.items() if count]

    def seat(self, copy: Copy, member: int) -> simpy.Event:
        """Seat a member in a copy, and return the event of its release."""
        done, is_first = super().seat(copy, member), copy.absent == copy.transfer.member_count - 1
        if (series := self._series.get(copy.transfer)) is not None:
            by_pipe = self._pipes.column("is_replayed")[copy.streams]
            if is_first:
                by_pipe[:] = series.begin(copy, self._run.may_recall[0])
            is_replayed = bool(by_pipe[0])
            series.note_arrival(copy, member, is_replayed)
            done.callbacks.append(lambda _: series.note_release())
        return done

    def unsettle(self) -> None:
        """Let the stretch grow from 1 again."""
        self._run.settled_since_s = self.chunk_time_s

    def end_replay(self, copy: Copy, twin: Twin) -> None:
        """Deliver a replayed run, as limited by the links that limit its samples."""
        self._pipes.column("limiting_link")[copy.streams] = twin.limiting_links()
        self._replayed_runs += 1
        self._pipes.column("recalled_runs")[copy.streams] += 1
        self._make_room()
        end_replay(self._state, float(self.env.now), copy.first_stream, len(copy.routed.streams))
        self.expect_change(tables_moved=False)

    def _install(self, copy: Copy) -> None:
        self._size_up()
        super()._install(copy)
        group = np.unique(copy.routed.streams.rate_group, return_inverse=True)[1]
        columns = self._add_groups(copy, group)
        if copy.transfer in self._twins:
            self._twins[copy.transfer].adopt(copy)
            # The replayed runs count the bytes and the collisions.
            self._pipes.column("counted_share")[copy.streams] = self._streams.column("trunk_count")[copy.streams] = 0
        elif self._may_replay and copy.transfer not in self._series and _may_be_replayed(copy, group, columns):
            twin = Twin(copy.transfer, self._pipes, self._senders, self._groups)
            self._series[copy.transfer] = Series(self, twin, copy.transfer.planned_runs)
            self._twins[twin.transfer] = twin

    def _size_up(self) -> None:
        """Decide on the shortcuts, now that the jobs have said how large the run is. All pipes fold, or none."""
        self._run.needed_stretch = self.needed_stretch
        self._run.may_recall = self._may_replay and self.needed_stretch >= _LEAST_NEEDED_TO_REPLAY
        if self._pipes.used or not self._run.may_recall[0]:
            return
        if folding.may_fold(self._ports):
            folding.fold_ports(self._run, self._ports)
        if self.needed_stretch >= LARGE_FROM_STRETCH:
            self._run.reaction_s *= 2  # a slowed sender then launches once for each period of its control, not twice
            self._samples.start_wide()

    def _add_groups(self, copy: Copy, group: Ints) -> dict[str, Any]:
        """Add a row for each of a copy's groups, given that of each stream, and return their columns."""
        pipes, idle_s = self._pipes.rows[copy.streams], self._streams.column("collision_free_s")[copy.streams]
        columns = group_columns(self.link_resources.transport, pipes, group, idle_s, self.needed_stretch)
        count = len(columns["is_ring"])
        first_pipe, pipe_count = self._add_lists(group, copy.first_stream + np.arange(len(group)), count)
        connection = self._senders.column("connection")[pipes.first_sender[np.unique(group, return_index=True)[1]]]
        first = self._groups.append(
            count, first_pipe=first_pipe, pipe_count=pipe_count, connection=connection, **columns
        )
        pipes.group = first + group
        rings_s = columns["length_s"][columns["is_ring"]].max(initial=0.0) * max(copy.transfer.planned_runs, 1)
        np.maximum.at(self._job_rows.column("longest_ring_s"), columns["job"], rings_s)
        return columns

    def _route_columns(self, routed: Routed, paths: Paths) -> dict[str, Any]:
        columns = super()._route_columns(routed, paths)
        return folding.folded_senders(columns) if self._run.folds_latency[0] else columns

    def _is_in_sample(self) -> Bools:
        """Return whether each stream belongs to a sample."""
        return np.asarray(self._pipes.column("counted_share") == 0)

    def _finished_runs(self) -> Ints:
        return np.where(self._is_in_sample(), 0, super()._finished_runs())

    def _flow_trace(self, stream: Ints, start_s: Floats, end_s: Floats) -> FlowTrace:
        is_real = ~self._is_in_sample()[stream]
        return super()._flow_trace(stream[is_real], start_s[is_real], end_s[is_real])

    def _without_chunks(self) -> Deliveries:
        recalled = self._pipes.column("recalled_runs").astype(float)
        runs = ((copy.routed, recalled[copy.streams]) for copy in self._copies if recalled[copy.streams].any())
        return self._unsimulated().plus(deliveries_of(self.link_resources, self.link_resources.routes, runs))

    def _complete(self, report: Report) -> Report:
        run = self._run[0]
        return (
            super()
            ._complete(report)
            .with_counters(
                simulated_bytes=float(run["launched_bytes"]),
                carried_forward_bytes=float(run["represented_bytes"] - run["launched_bytes"]),
                carried_forward_s=self.env.now - self.chunk_time_s,
            )
        )


def _may_be_replayed(copy: Copy, group: Ints, columns: dict[str, Any]) -> bool:
    """Return whether an operation is rings that are too short to be stretched far, each with every member in it.

    Then a run starts and ends for all the members at about once. Stretching is better if it goes further than a sample.
    """
    members = copy.transfer.member_count
    pairs = np.unique(group * members + copy.transfer.members_at_ends()[0])
    later_runs = copy.transfer.planned_runs - 1 if copy.transfer.planned_runs else math.inf
    is_short = columns["most_stretch"].min() < min(later_runs, _REPLAYED_BELOW_STRETCH)
    return bool(is_short and columns["is_ring"].all() and len(pairs) == len(columns["is_ring"]) * members)
