"""Runs a job's programs, on compiled ranks where the engine has them and otherwise on plain ones."""

from collections import Counter
from collections.abc import Generator
from functools import cached_property
from typing import Any

import numpy as np
import simpy

from fabricsim.arrays import Floats
from fabricsim.errors import SimulationError
from fabricsim.llm.work import Exchange
from fabricsim.network.flow.engine import FlowNetwork
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.compiled import CompiledRanks
from fabricsim.ranks.operation import Operation
from fabricsim.ranks.plain import PlainRanks
from fabricsim.ranks.processes import Assignment, Processes, Tally


class RankRunner:
    """Runs the processes of one job. Their operations and shortcuts must be settled before the first run."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes

    def run(
        self, assignment: Assignment, slowdown_of_rank: Floats | None = None
    ) -> Generator[simpy.Event, Any, tuple[Tally, Counter[str]]]:
        """Run every process through its program, and return what they did and the bytes of each kind of traffic.

        A rank's compute takes `slowdown_of_rank` times as long, and GPUs in lock step go at the pace of the slowest.
        """
        processes, slowdown = self._processes, np.ones(len(self._processes))
        if slowdown_of_rank is not None:
            ranks, firsts = processes.ranks_by_process()
            slowdown = np.maximum.reduceat(slowdown_of_rank[ranks], firsts)
        tally = yield from self._ranks.run(assignment, slowdown)
        return tally, processes.count_bytes(assignment, tally)

    def waiting(self) -> list[str]:
        """Describe who waits for what, a phrase each."""
        phrases = []
        for process, what in self._ranks.awaited().items():
            actor = self._processes.actor(process, np.flatnonzero(self._processes.process_of_rank == process))
            text = f"the {what.op} of its {what.group} group" if isinstance(what, Exchange) else what
            phrases.append(f"rank {actor.rank} (GPU {actor.gpu}, stage {actor.stage}) waits for {text}")
        return phrases

    @cached_property
    def _ranks(self) -> CompiledRanks | PlainRanks:
        processes, context = self._processes, self._processes.context
        if isinstance(context.network, FlowNetwork) and can_be_compiled(processes):
            return CompiledRanks(processes, context.network)

        def open_part(batch: Batch, part: int) -> Operation:
            operation = Operation(processes, batch.part_streams(part), batch.part_members(part).of_rank, batch.activity)
            operation.transfer.planned_runs = round(batch.runs[part])
            return operation

        return PlainRanks(processes, context, open_part)


def can_be_compiled(processes: Processes) -> bool:
    """Return whether the flow kernel may run these processes.

    It does not when the run is exact, or when an algorithm comes in rounds, which SimPy steps through. Nor does it when
    a fault will leave an operation without a path: only plain ranks find out whether that one is still needed.
    """
    if processes.job.scenario.simulation.exact or any(batch.streams.round is not None for batch in processes.batches):
        return False
    link_resources = processes.context.network.link_resources
    try:
        for time_s in link_resources.outages.hopeless_from_s():
            for batch in processes.batches:
                batch.transfer.routed.on(link_resources.routes_at(time_s))
    except SimulationError:
        return False
    return True
