"""Writes the ops table of compiled ranks, by running the plain ranks against the ends that the kernel recorded.

The kernel notes only when each operation ended for each process. All else in the table follows from the programs, so it
costs nothing until someone asks for it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.network.paths.routed import Routed
from fabricsim.network.programs.runner import ProgramRunner
from fabricsim.ranks.base import RunContext
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.operation import LoggedOperation, senders_of
from fabricsim.ranks.oplog import OpLog, Senders
from fabricsim.ranks.plain import PlainRanks
from fabricsim.ranks.processes import Assignment, Processes

Ends = Iterator[tuple[float, int]]  # of one seat: each time, with the limiting link


class _Launch(NamedTuple):
    start_s: float
    assignment: Assignment
    slowdown: Floats


class Replay:
    """What a job's compiled ranks were asked to do."""

    def __init__(self, processes: Processes, runner: ProgramRunner, seats: Ints, log: OpLog) -> None:
        """Prepare the replay. `seats` has a row for each process and a column for each slot."""
        self._processes = processes
        self._runner = runner
        self._seats = seats
        self._log = log
        self._launches: list[_Launch] = []
        runner.record_releases()
        log.put_off(self._write)

    def note_launch(self, assignment: Assignment, slowdown: Floats) -> None:
        """Remember that the processes start these programs now."""
        self._launches.append(_Launch(self._processes.context.env.now, assignment, slowdown))

    def _write(self) -> None:
        real = self._processes.context
        context = replace(real, network=real.network.idle_copy())
        releases = np.asarray(self._runner.releases())
        releases = releases[np.argsort(releases["seat"], kind="stable")]
        seat_of_release = releases["seat"].copy()

        def open_part(batch: Batch, part: int) -> LoggedOperation:
            members = batch.part_members(part)
            seats = self._seats[members.processes, self._processes.slots[batch.key] + members.rails]
            spans = zip(*(np.searchsorted(seat_of_release, seats, side) for side in ("left", "right")), strict=True)
            ends = [iter(releases[["time_s", "link"]][first:end].tolist()) for first, end in spans]
            return _RecordedOperation(context, batch, part, ends)

        env = self._log.env = context.network.env
        ranks = PlainRanks(self._processes, context, open_part)
        for start_s, assignment, slowdown in self._launches:
            if not math.isclose(start_s, env.now, rel_tol=1e-12):  # rounding must not part two steps
                env.jump_to(start_s)
            context.network.run(env.process(ranks.run(assignment, slowdown)))


class _RecordedOperation(LoggedOperation):
    """An operation that ends for each member when it did in the kernel."""

    def __init__(self, context: RunContext, batch: Batch, part: int, ends: list[Ends]) -> None:
        super().__init__(context, batch.activity)
        self._batch, self._part = batch, part
        self._routed = batch.part_routed(part)
        self._ends = ends
        self._is_ever_rerouted = context.network.link_resources.outages.timed_links(dead_only=True).any()

    def _start(self, member: int) -> simpy.Event:
        end_s, link = next(self._ends[member])
        done = self._context.env.event()

        def end(_: simpy.Event) -> None:
            done.succeed(link)

        # As with an engine, the event counts as triggered only once its time has come.
        self._context.network.env.timeout_at(end_s).callbacks.append(end)
        return done

    def _list_senders(self) -> Senders:
        streams, member_of_rank = self._routed.streams, self._batch.part_members(self._part).of_rank
        return senders_of(self._batch.transfer, self._part * len(streams), streams, member_of_rank)

    def _present_routes(self) -> Routed:
        if not self._is_ever_rerouted:
            return self._routed
        return self._routed.on(self._routed.link_resources.routes_at(self._context.env.now))
