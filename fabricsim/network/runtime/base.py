"""What workloads see of every engine: prepare an operation once, then join it any number of times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.network.paths.deliveries import Deliveries, deliveries_of
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.network.runtime.credit import Credit
from fabricsim.network.runtime.report import Counters, FlowLabels, FlowTrace, Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.transfer import Copy, Transfer
from fabricsim.network.streams import Streams
from fabricsim.topology.outages import MOST_FLAPS

# Told the simulated time, now and then.
OnTime = Callable[[float], None]


class Clock(simpy.Environment):
    """A SimPy environment that an engine may move forward to its own next completion."""

    def jump_to(self, time_s: float) -> None:
        """Set the clock, which must not pass the next event."""
        self._now = time_s

    def timeout_at(self, time_s: float) -> simpy.Event:
        """Return a timeout that ends at exactly this time, which a delay from now may miss by rounding."""
        now_s, self._now = self._now, max(time_s, self._now)
        timeout = self.timeout(0)
        self._now = now_s
        return timeout


class Network(ABC):
    """An engine, and the SimPy environment that it runs beside."""

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        self.env = Clock()
        self.link_resources = link_resources
        self.settings = settings
        self.job_times_s: dict[str, float] = {}  # of the jobs that have ended, by name
        self._transfers: list[Transfer] = []
        self._copies: list[Copy] = []
        self._seat_count = self._stream_count = 0
        self._seated: dict[int, tuple[simpy.Event, Copy | None]] = {}
        self._credit = Credit(link_resources)

    def prepare(
        self, streams: Streams, member_of_rank: Ints, job: str, traffic: str, priority: int = 0, parts: int = 1
    ) -> Transfer:
        """Route an operation, or so many equal parts that lie side by side, ready for its members to join it."""
        transfer = Transfer(self, Routed(streams, self.link_resources, parts), member_of_rank, job, traffic, priority)
        self._transfers.append(transfer)
        return transfer

    @property
    def transfers(self) -> Sequence[Transfer]:
        """The operations that have been prepared."""
        return self._transfers

    def idle_copy(self) -> "Network":
        """Return the same engine and fabric with nothing on it and no timed faults, for timing an operation alone."""
        return type(self)(self.link_resources, replace(self.settings, trace="summary"))

    @abstractmethod
    def run(self, until: simpy.Event, on_time: OnTime | None = None) -> bool:
        """Run until the event has happened. Return False if nothing else is left to happen first."""

    @property
    def warnings(self) -> list[str]:
        """What the run so far depended on that the engine does not model, or that the user should know."""
        stopped_s = self.link_resources.outages.flapping_stops_s
        warnings = list(self.link_resources.transport.warnings)
        if stopped_s < self.env.now:
            warnings.append(f"A link stopped flapping at {stopped_s:g} s, after {MOST_FLAPS:,} outages.")
        return warnings

    @property
    def shortcuts(self) -> list[str]:
        """What the engine itself left out to save time, a sentence each."""
        return []

    def report(self) -> Report:
        """Return what has been counted and traced so far."""
        delivered = self._sent_so_far(self._finished_runs().astype(float)).plus(self._unsimulated())
        counters = Counters(
            delivered_bytes=delivered.payload_bytes,
            carried_bytes=delivered.payload_bytes,
            busy_s=delivered.wire_bytes / self.link_resources.link_bytes_per_s,
            cross_rail_bytes=delivered.cross_rail_bytes,
        )
        return self._complete(Report(self.link_resources, counters))

    def free_tables(self) -> None:  # noqa: B027 (optional)
        """Let go of what only a run needs. Afterwards, nothing but `warnings` and `shortcuts` may be asked for."""

    def add_copy(self, transfer: Transfer) -> Copy:
        """Make the state for one more run of a transfer at a time."""
        copy = Copy(transfer, self._seat_count, self._stream_count)
        self._seat_count += transfer.member_count
        self._stream_count += len(transfer.routed.streams)
        self._copies.append(copy)
        self._install(copy)
        return copy

    def layout_of(self, routed: Routed) -> Hashable:
        """Return a key that is equal for routings between which a copy can be moved without loss."""
        return routed.path_count.tobytes()

    def move_copy(self, copy: Copy, routed: Routed) -> None:
        """Put a copy on other routes."""
        copy.routed = routed

    def seat(self, copy: Copy, member: int) -> simpy.Event:
        """Seat a member in a copy, and return the event of its release."""
        done, seat = simpy.Event(self.env), copy.first_seat + member
        self._seated[seat] = (done, copy)
        self._arrive(seat)
        return done

    def _release(self, seat: int, limiting_link: int) -> None:
        done, copy = self._seated.pop(seat)
        if copy is not None:
            copy.unfinished -= 1
            if not copy.unfinished:
                copy.pool.append(copy)
        done.succeed(limiting_link)

    @abstractmethod
    def _install(self, copy: Copy) -> None:
        """Make the state for one more copy of a transfer."""

    @abstractmethod
    def _arrive(self, seat: int) -> None: ...

    @abstractmethod
    def _finished_runs(self) -> Ints:
        """Return how often each stream of each copy has been delivered."""

    @abstractmethod
    def _complete(self, report: Report) -> Report:
        """Add what the engine itself counted and traced."""

    def _flow_trace(self, stream: Ints, start_s: Floats, end_s: Floats) -> FlowTrace:
        labels = [FlowLabels(copy.transfer, copy.routed) for copy in self._copies]
        return FlowTrace(labels, stream.astype(np.int64), start_s.copy(), end_s.copy())

    def _sent_so_far(self, runs: Floats) -> Deliveries:
        self._credit.count(self._copies, runs)
        return self._credit.deliveries()

    def _unsimulated(self) -> Deliveries:
        runs = (
            (transfer.routed, transfer.unsimulated_runs[transfer.routed.part_of_stream()])
            for transfer in self._transfers
            if transfer.unsimulated_runs.any()
        )
        return deliveries_of(self.link_resources, self.link_resources.routes, runs)
