"""Runs a compiled kernel in step with SimPy.

SimPy owns time. When it has nothing left to do at the present instant, the kernel takes the seats filled in that
instant and advances to SimPy's next event or to the first release of a seat, whichever is earlier.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.errors import SimulationError
from fabricsim.jit import compiled_for
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.base import Network, OnTime
from fabricsim.network.runtime.heap import EVENT
from fabricsim.network.runtime.report import FlowLabels, FlowTrace, Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.tables import Records, Table, new_records, record_type
from fabricsim.network.runtime.transfer import Copy, Transfer
from fabricsim.network.runtime.trunks import marks, new_trunks
from fabricsim.topology.links import NONE

_CALLS_BETWEEN_CHECKS = 4096
_PINNING = record_type(hca_mark="u4", rail_mark="u4", first_trunk="i4", trunk_count="i4")


class CompiledNetwork(Network):
    """An engine whose event loop is a kernel, with the ledger that such kernels share."""

    # advance(state, now_s, until_s, arrivals) -> (why it returned, its clock, its next event, releases)
    kernel: ClassVar[Callable[..., tuple[int, float, float, int]]]

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        super().__init__(link_resources, settings)
        self._totals = new_records(
            ledger.TOTALS, 1, traces_flows=settings.trace != "summary", first_claimed=NONE, first_freed=NONE
        )
        self._trunks = new_trunks(len(link_resources.bytes_per_s))
        self._seats, self._tasks, self._streams = Table(ledger.SEAT), Table(ledger.TASK), Table(ledger.STREAM)
        self._items, self._flows, self._notices = Table(ledger.ITEM), Table(ledger.FLOW), Table(ledger.NOTICE)
        self._events = Table(EVENT)
        self._margin = 0
        self._arrivals: list[int] = []
        self._next_event_s = math.inf
        self._state: Any = None
        self._old_routes: list[tuple[float, slice, FlowLabels]] = []  # until when, and of which streams
        self._residents: list[Copy] = []
        self._on_old_routes: set[Copy] = set()
        self._pinnings: WeakKeyDictionary[Routed, Records] = WeakKeyDictionary()
        self._machine_code: dict[Callable[..., None], Callable[..., None]] = {}

    def run(self, until: simpy.Event, on_time: OnTime | None = None) -> bool:
        """Run until the event has happened. Return False if nothing else is left to happen first."""
        env, calls = self.env, 0
        peek, step = env.peek, env.step
        while until.callbacks is not None:
            next_s, now_s = peek(), env.now
            if next_s > now_s and (self._arrivals or self._next_event_s <= next_s):
                if self._advance(now_s, next_s, on_time):
                    calls += 1
                    if calls % _CALLS_BETWEEN_CHECKS == 0:
                        self._check_in(env.now, on_time)
                elif next_s == math.inf:
                    self._check_health(stopped=True)
                    return False
            else:
                step()
        return True

    def add_resident(self, transfer: Transfer) -> int:
        """Make a copy whose seats the kernel's own programs take, and return its first seat.

        One copy serves all runs, since a program never takes a seat that it still holds.
        """
        transfer.routed = transfer.routed.on(self.link_resources.routes)
        self._residents.append(self.add_copy(transfer))
        return self._residents[-1].first_seat

    def spare_seat(self) -> tuple[int, Callable[[], simpy.Event]]:
        """Return a seat in no transfer, and a function that gives the event of its next release."""
        seat = self._seats.append(1)
        self._seat_count += 1

        def next_release() -> simpy.Event:
            self._seated[seat] = (self.env.event(), None)
            return self._seated[seat][0]

        return seat, next_release

    def expect_change(self, tables_moved: bool) -> None:
        """Have the kernel called at the present instant, with its tables handed over anew if they may have moved."""
        self._next_event_s = self.env.now
        if tables_moved:
            self._state = None

    def play_outages(self) -> Generator[simpy.Event, Any, None]:
        """Make links slow down, die and return, and move traffic when routing learns of it, as a SimPy process."""
        for time_s in self.link_resources.outages.change_times_s():
            yield self.env.timeout(max(time_s - self.env.now, 0.0))
            if (routes := self.link_resources.routes_at(time_s)) is not self.link_resources.routes:
                self._credit.count(self._copies, self._finished_runs() + self._shares_sent())
                self.link_resources.routes = routes
                self._follow_routes()
            self._set_speeds(self.link_resources.outages.passing_factors(time_s))
            self._next_event_s = self.env.now

    def move_copy(self, copy: Copy, routed: Routed) -> None:
        """Put a copy on other routes, with whatever of it is under way."""
        if self.settings.trace != "summary":
            labels = FlowLabels(copy.transfer, copy.routed)
            self._old_routes.append((self.env.now, copy.streams, labels))
        copy.routed = routed
        pinning = self._pinning(routed)
        self._call_kernel(ledger.repin, self._present_state().ledger, copy.first_stream, pinning)
        self._move(copy)

    def _call_kernel(self, function: Callable[..., None], *arguments: Any) -> None:
        """Finding a kernel's machine code takes longer than most calls, and a flapping link makes thousands."""
        if function not in self._machine_code:
            self._machine_code[function] = compiled_for(function, *arguments)
        self._machine_code[function](*arguments)

    def seat(self, copy: Copy, member: int) -> simpy.Event:
        """Seat a member in a copy, on the present routes, and return the event of its release."""
        if copy in self._on_old_routes:
            self._on_old_routes.remove(copy)
            self._follow(copy)
        return super().seat(copy, member)

    def _follow_routes(self) -> None:
        """Move the runs that are under way, and the copies that programs may use at any time.

        A run in which nobody is seated moves when somebody is. Behind one slow member, such runs pile up by thousands.
        """
        begun = [copy for copy in self._copies if copy.unfinished]
        self._on_old_routes = {copy for copy in begun if copy.unfinished == copy.absent}
        for copy in (*self._residents, *(copy for copy in begun if copy not in self._on_old_routes)):
            self._follow(copy)

    def _follow(self, copy: Copy) -> None:
        routes = self.link_resources.routes
        try:
            routed = copy.routed.on(routes)
        except SimulationError:
            unfinished = self._finished_runs()[copy.streams] < copy.runs
            routed = copy.routed.partly_on(routes, unfinished) if unfinished.any() else copy.routed
        if routed is not copy.routed:
            self.move_copy(copy, routed)

    @abstractmethod
    def _move(self, copy: Copy) -> None:
        """Put a copy's own state, and any run that is under way, on its new routes."""

    @abstractmethod
    def _set_speeds(self, speed_factors: Floats) -> None:
        """Give each link this share of its speed, which is 0 for a dead one."""

    def _shares_sent(self) -> Floats:
        """Return, by stream, how much of a run under way to credit to its old route."""
        return np.zeros(self._stream_count)

    def _flow_trace(self, stream: Ints, start_s: Floats, end_s: Floats) -> FlowTrace:
        """Return the trace of flows, each with the route on which it ended."""
        trace, next_row = super()._flow_trace(stream, start_s, end_s), self._stream_count
        first_row: dict[FlowLabels, int] = {}
        by_end = np.argsort(end_s)
        ended_before: dict[int, int] = {}  # by copy: how many flows had ended at its last move
        ended_counts = np.searchsorted(end_s[by_end], [moved_s for moved_s, _, _ in self._old_routes], side="right")
        for ended, (_, rows, labels) in zip(ended_counts, self._old_routes, strict=True):
            if labels not in first_row:
                first_row[labels], next_row = next_row, next_row + rows.stop - rows.start
                trace.operations.append(labels)
            flows = by_end[ended_before.get(rows.start, 0) : ended]
            ended_before[rows.start] = ended
            flows = flows[(rows.start <= stream[flows]) & (stream[flows] < rows.stop)]
            trace.stream[flows] += first_row[labels] - rows.start
        return trace

    def _advance(self, now_s: float, until_s: float, on_time: OnTime | None) -> bool:
        """Run the kernel up to a time, and return whether seats were released."""
        self._present_state()
        arrival_count = len(self._arrivals)
        for place, seat in enumerate(self._arrivals):
            self._notice_seats[place] = seat
        self._arrivals.clear()
        status, now_s, self._next_event_s, releases = self._call(self._state, now_s, until_s, arrival_count)
        while status != ledger.CAUGHT_UP:
            if status == ledger.NEEDS_ROOM:
                self._make_room()
            else:
                self._check_in(now_s, on_time)
            status, now_s, self._next_event_s, releases = self._call(self._state, now_s, until_s, ledger.RESUME)
        if releases:
            self.env.jump_to(now_s)
            for place in range(arrival_count, arrival_count + releases):
                self._release(self._notice_seats[place], self._notice_links[place])
        return releases > 0

    def _check_in(self, now_s: float, on_time: OnTime | None) -> None:
        self._check_health(stopped=False)
        if on_time:
            on_time(now_s)

    def _present_state(self) -> Any:
        if self._state is None:
            self._make_room()
        return self._state

    def _make_room(self) -> None:
        """Grow the tables that the kernel fills, and hand it the present arrays."""
        totals = self._totals[0]
        totals["margin"] = margin = self._margin
        self._events.reserve(int(totals["event_count"] * 1.25) + 2 * margin)
        self._flows.reserve(int(totals["flow_count"] * 1.25) + 2 * margin)
        self._notices.reserve(2 * self._seats.used)
        # Most calls pass a seat or two, for which a memoryview is much quicker than an array.
        notices = np.asarray(self._notices.rows).view(np.int32).data
        self._notice_seats, self._notice_links = notices[::2], notices[1::2]
        tables = (self._seats, self._tasks, self._streams, self._items)
        books = ledger.Ledger(
            self._totals, *(t.rows for t in tables), self._trunks, self._flows.rows, self._notices.rows
        )  # type: ignore[call-arg]
        self._state = self._kernel_state(books, margin)

    @cached_property
    def _call(self) -> Callable[..., tuple[int, float, float, int]]:
        return compiled_for(type(self).kernel, self._state, 0.0, 0.0, 0)

    @abstractmethod
    def _kernel_state(self, books: ledger.Ledger, margin: int) -> Any:
        """Return the kernel's first argument, with `margin` rows to spare in each table that it fills."""

    def _check_health(self, stopped: bool) -> None:
        """Raise SimulationError if the network itself is stuck."""

    def _arrive(self, seat: int) -> None:
        self._arrivals.append(seat)

    def _enter_in_ledger(
        self, copy: Copy, task_of_stream: Ints, collision_free_s: Floats, order: Ints | None = None
    ) -> None:
        """Add a copy's seats, tasks and streams. A task lists its streams by `order`, or else as they come."""
        self._state = None
        transfer, task_count, first_task = copy.transfer, int(task_of_stream.max()) + 1, self._tasks.used
        first_seat, seat_count = copy.first_seat, transfer.member_count

        pairs = np.concatenate([task_of_stream * seat_count + member for member in transfer.members_at_ends()])
        pairs.sort()
        task, seat = np.divmod(pairs[np.append(True, pairs[1:] != pairs[:-1])], seat_count)
        firsts, counts = self._add_lists(seat, first_task + task, seat_count)
        self._seats.append(seat_count, first_task=firsts, task_count=counts, holder=NONE)

        seat_firsts, seat_counts = self._add_lists(task, first_seat + seat, task_count)
        stream = np.arange(len(task_of_stream)) if order is None else np.argsort(order, kind="stable")
        firsts, counts = self._add_lists(task_of_stream[stream], copy.first_stream + stream, task_count)
        self._tasks.append(
            task_count, first_seat=seat_firsts, seat_count=seat_counts, first_stream=firsts, stream_count=counts
        )

        pinning = self._pinning(copy.routed)
        by_route = {name: pinning[name] for name in _PINNING.names or ()}
        self._streams.append(len(task_of_stream), collision_free_s=collision_free_s, **by_route)

    def _pinning(self, routed: Routed) -> Records:
        """Return the ledger's fields that depend on the streams' routes."""
        if routed not in self._pinnings:
            count = len(routed.streams)
            firsts = counts = np.zeros(count, np.int64)
            if self.settings.counts_collisions:
                firsts, counts = self._add_lists(*routed.pinned_trunks(), count)
                self._state = None
            hca, rail = routed.src_hca, self.link_resources.fabric.rail[routed.src_hca]
            self._pinnings[routed] = new_records(
                _PINNING, count, hca_mark=marks(hca), rail_mark=marks(rail), first_trunk=firsts, trunk_count=counts
            )
        return self._pinnings[routed]

    def _add_lists(self, owner: Ints, ids: Ints, owner_count: int) -> tuple[Ints, Ints]:
        """Store each owner's ids together, and return where each list starts and how long it is."""
        first = self._items.append(len(ids), id=ids[np.argsort(owner, kind="stable")])
        counts = np.bincount(owner, minlength=owner_count)
        return first + np.cumsum(counts) - counts, counts

    def _finished_runs(self) -> Ints:
        return np.asarray(self._streams.column("runs"), np.int64)

    def _complete(self, report: Report) -> Report:
        totals = self._totals[0]
        report = report.with_counters(
            link_collisions=self._trunks.collisions[: self.link_resources.link_count].astype(float),
            **{name: float(totals[name]) for name in ("collisions", "cross_rail_collisions", "collision_delay_s")},
        )
        if self.settings.trace == "summary":
            return report
        columns = (self._flows.column(name, int(totals["flow_count"])) for name in ("stream", "start_s", "end_s"))
        return replace(report, flows=self._flow_trace(*columns))
