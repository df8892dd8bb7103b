"""Hands a job's programs to the flow engine's kernel, which advances all its processes without returning to Python."""

import math
from collections.abc import Generator, Hashable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.llm.work import Exchange
from fabricsim.network.flow.engine import FlowNetwork
from fabricsim.network.programs import state
from fabricsim.network.programs.runner import Slots
from fabricsim.network.runtime.tables import Records
from fabricsim.ranks import program as steps
from fabricsim.ranks.processes import Assignment, Processes, Tally
from fabricsim.ranks.program import ACCOUNTS, Program, Ticket
from fabricsim.ranks.replay import Replay
from fabricsim.ranks.scripts import Script
from fabricsim.topology.links import NONE


class _Row(NamedTuple):
    """An instruction as the kernel reads it, with the fields of `state.INSTRUCTION` in their order."""

    action: int
    queue: int = NONE
    peer: int = NONE
    count: int = 0  # type: ignore[assignment]
    account: int = NONE
    slot: int = NONE
    next_issue: int = 0
    after_queue: int = NONE
    first_phase: int = 0
    end_phase: int = 0


class CompiledRanks:
    """The processes of one job, inside the kernel."""

    def __init__(self, processes: Processes, network: FlowNetwork) -> None:
        self._processes = processes
        self._runner = network.programs
        peers, slots = processes.peers(), _slots_of(processes, network)
        peer_table = np.array(list(peers.values()), np.int64).reshape(len(peers), len(processes)).T
        self._launcher = self._runner.add_processes(slots, peer_table, len(processes.queues), len(ACCOUNTS))
        self._launcher.column("crowding_queues")[:] = processes.rails
        self._peer_numbers: dict[Hashable, int] = {None: NONE} | {name: number for number, name in enumerate(peers)}
        self._stored: dict[Program, range] = {}
        self._phases: dict[Script, range] = {}
        self._sources: dict[int, steps.Instruction] = {}  # of the instructions at which a process may wait
        self._ranks, self._first_ranks = processes.ranks_by_process()
        log = processes.context.log
        self._replay = None if log is None else Replay(processes, self._runner, slots.seat, log)

    def run(self, assignment: Assignment, slowdown: Floats) -> Generator[simpy.Event, Any, Tally]:
        """Start every process on its program, with its compute taking `slowdown` times as long, and wait for all."""
        stored = [self._store(program) for program in assignment.programs]
        first, end = np.array([(rows.start, rows.stop) for rows in stored])[assignment.program_of_process].T
        if self._replay:
            self._replay.note_launch(assignment, slowdown)
        launcher, env = self._launcher, self._processes.context.env
        done, until_s = launcher.launch(first, end, slowdown), env.now
        while not done.processed:
            until_s = self._set_speeds(max(until_s, env.now))
            yield done if until_s == math.inf else done | env.timeout(until_s - env.now)
        finished_s, marked_s = (launcher.column(name).copy() for name in ("finished_s", "marked_s"))
        return Tally(finished_s, marked_s, launcher.spent_s(), launcher.reused_runs())

    def awaited(self) -> dict[int, object]:
        """Return what each process that has not ended is waiting for."""
        column, awaited = self._launcher.column, {}
        for process in np.flatnonzero(column("is_waiting")).tolist():
            source = self._sources[column("instruction")[process]]
            if isinstance(source, steps.Run):
                awaited[process] = source.script.phases[
                    column("phase")[process] - self._phases[source.script].start
                ].exchange
            elif isinstance(source, steps.AwaitIssue | steps.AwaitEnd):
                awaited[process] = source.what
        return awaited

    def _set_speeds(self, time_s: float) -> float:
        """Tell the kernel how fast each process computes, and return until when that holds."""
        gpus = self._processes.job.gpus[self._ranks]
        speeds, until_s = self._processes.context.gpu_faults.speeds_until(gpus, time_s)
        self._launcher.column("speed")[:] = np.minimum.reduceat(speeds, self._first_ranks)
        self._launcher.column("speed_until_s")[:] = until_s
        return until_s

    def _store(self, program: Program) -> range:
        if program not in self._stored:
            sources = [one for one in program.instructions if not isinstance(one, steps.Begin | steps.End)]
            fields = np.fromiter(chain.from_iterable(map(self._encoded, sources)), np.int32)
            instructions, source_of_row = _for_each_rail(fields.view(state.INSTRUCTION), self._processes.rails)
            for queue in np.unique(instructions["queue"]):
                issues = np.flatnonzero((instructions["action"] == state.ISSUE) & (instructions["queue"] == queue))
                instructions["next_issue"][issues[:-1]] = issues[1:]
            self._stored[program] = self._runner.add_program(instructions)
            self._sources.update(
                zip(self._stored[program], (sources[row] for row in source_of_row.tolist()), strict=True)
            )
        return self._stored[program]

    def _encoded(self, instruction: steps.Instruction) -> _Row:
        queues = self._processes.queues
        match instruction:
            case steps.Run(script, stands_for):
                phases = self._store_phases(script)
                return _Row(state.RUN, count=stands_for, first_phase=phases.start, end_phase=phases.stop)
            case steps.Issue(operation, queue, after):
                row = _Row(state.ISSUE, queues[queue], slot=self._processes.slots[operation])
                return row if after is None else row._replace(after_queue=queues[after.queue], count=after.count)
            case steps.AwaitIssue(ticket, _):
                return self._wait(state.AWAIT_ISSUE, ticket, "bubble")
            case steps.AwaitEnd(ticket, traffic, _):
                return self._wait(state.AWAIT_END, ticket, traffic)
        return _Row(state.MARK if isinstance(instruction, steps.Mark) else state.SKIP)

    def _wait(self, action: int, ticket: Ticket, account: str) -> _Row:
        queue, peer = self._processes.queues[ticket.queue], self._peer_numbers[ticket.peer]
        return _Row(action, queue, peer, ticket.count, ACCOUNTS.index(account))

    def _store_phases(self, script: Script) -> range:
        if script not in self._phases:
            exchanges: list[Exchange | None] = [phase.exchange for phase in script.phases]
            first = self._runner.phases.append(
                len(exchanges),
                compute_s=[phase.compute_s for phase in script.phases],
                slot=[self._processes.slots[exchange] if exchange else NONE for exchange in exchanges],
                account=[ACCOUNTS.index(exchange.traffic) if exchange else NONE for exchange in exchanges],
            )
            self._phases[script] = range(first, first + len(exchanges))
        return self._phases[script]


def _for_each_rail(instructions: Records, rails: int) -> tuple[Records, Ints]:
    """Repeat for each rail what uses the data-parallel queue. Return the rows, and where each came from."""
    source = np.repeat(np.arange(len(instructions)), np.where(instructions["queue"] == state.CROWDING_QUEUE, rails, 1))
    rows, rail = instructions[source], np.arange(len(source)) - np.searchsorted(source, source)
    rows["queue"] += rail
    rows["slot"] += np.where(rows["action"] == state.ISSUE, rail, 0)
    return rows, source


def _slots_of(processes: Processes, network: FlowNetwork) -> Slots:
    shape = (len(processes), max(len(processes.slots), 1))
    slots = Slots(np.full(shape, NONE), np.full(shape, state.SIMULATED), np.full(shape, state.SIMULATED))
    for batch in processes.batches:
        cells = batch.processes, processes.slots[batch.key] + batch.rail_of_member
        slots.quiet_s[cells], slots.crowded_s[cells] = (
            batch.quiet_s[batch.part_of_member],
            batch.crowded_s[batch.part_of_member],
        )
        if batch.is_ever_simulated:
            slots.seat[cells] = network.add_resident(batch.transfer) + np.arange(len(batch.processes))
    return slots
