"""Carries out programs as plain SimPy generators, one for each process.

This is the meaning of a program. It runs on every engine, writes the ops table, and is what the compiled ranks are
held to.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable
from functools import cache
from typing import Any

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.llm.work import Exchange
from fabricsim.network.programs.state import SIMULATED
from fabricsim.ranks import program as steps
from fabricsim.ranks.base import Process, RunContext
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.operation import LoggedOperation, OperationQueue
from fabricsim.ranks.oplog import Activity, Bubble, ReusedCollectives
from fabricsim.ranks.processes import Assignment, Processes, Tally
from fabricsim.ranks.program import ACCOUNTS, DATA_PARALLEL_QUEUE, Program, Ticket
from fabricsim.ranks.scripts import Script, Timings
from fabricsim.topology.links import NONE

# Makes one part of a batch ready to be joined.
OpenPart = Callable[[Batch, int], LoggedOperation]


class PlainRanks:
    """The processes of one job as SimPy processes."""

    def __init__(self, processes: Processes, context: RunContext, open_part: OpenPart) -> None:
        self.processes = processes
        self.context = context
        self.peers = processes.peers()
        self.open_part = cache(open_part)
        self.timings = cache(Timings)  # processes that reuse the same times share their fused scripts
        ranks, firsts = processes.ranks_by_process()
        self.ranks = [_Rank(self, number, own) for number, own in enumerate(np.split(ranks, firsts[1:]))]
        for batch in processes.batches:
            for process, part in zip(batch.processes.tolist(), batch.part_of_member.tolist(), strict=True):
                self.ranks[process].parts[batch.key] = (batch, part)
        self._loops: list[simpy.Process] = []

    def run(self, assignment: Assignment, slowdown: Floats) -> Generator[simpy.Event, Any, Tally]:
        """Start every process on its program, with its compute taking `slowdown` times as long, and wait for all."""
        env, slots = self.context.env, self.processes.slots
        if (log := self.context.log) is not None:
            log.steps_s[self.processes.job.name].append(env.now)
        for rank, own_slowdown in zip(self.ranks, slowdown.tolist(), strict=True):
            rank.get_ready(own_slowdown)
        programs = (assignment.programs[number] for number in assignment.program_of_process)
        self._loops = [env.process(rank.follow(program)) for rank, program in zip(self.ranks, programs, strict=True)]
        yield env.all_of(self._loops)
        last = max(self.ranks, key=lambda rank: rank.finished_s).actor
        for rank in self.ranks:
            rank.log_bubble(rank.finished_s, "the end of the step", last.rank, last.last_op)
            rank.actor.last_op = last.last_op
        return Tally(
            finished_s=np.array([rank.finished_s for rank in self.ranks]),
            marked_s=np.array([rank.marked_s for rank in self.ranks]),
            spent_s=np.array([[rank.spent_s[account] for account in ACCOUNTS] for rank in self.ranks]),
            reused_runs=np.array([[rank.reused_runs[key] for key in slots] for rank in self.ranks], np.int64),
        )

    def awaited(self) -> dict[int, object]:
        """Return what each process that has not ended is waiting for."""
        return {rank.number: rank.awaited for rank, loop in zip(self.ranks, self._loops, strict=False) if loop.is_alive}


class _Rank:
    """One process."""

    def __init__(self, job_ranks: PlainRanks, number: int, ranks: Ints) -> None:
        self.number = number
        self.actor = job_ranks.processes.actor(number, ranks)
        self.parts: dict[Hashable, tuple[Batch, int]] = {}  # by the name of the operation
        self.awaited: object = None
        self.finished_s = self.marked_s = self._skipped_s = self._step_s = 0.0
        self._all = job_ranks
        self._env, self._log = job_ranks.context.env, job_ranks.context.log
        self._speed = job_ranks.context.gpu_faults.speed(job_ranks.processes.job.gpus[ranks])
        self._queues: dict[Hashable, list[OperationQueue]] = {}  # by name: one for each rail
        self._operation = cache(self._open_operation)
        self._op = NONE  # the open row of the ops table

    def get_ready(self, slowdown: float) -> None:
        self._step_s = self._env.now
        self.spent_s: defaultdict[str, float] = defaultdict(float)
        self.reused_runs: defaultdict[Hashable, int] = defaultdict(int)
        # By queue: each operation's end on each rail.
        self.issued: defaultdict[Hashable, list[list[simpy.Event]]] = defaultdict(list)
        self.doorbells: dict[tuple[Hashable, int], simpy.Event] = {}  # of peers that wait for an issue
        quiet = tuple((key, batch.quiet_s[part]) for key, (batch, part) in self.parts.items())
        crowded = tuple((key, batch.crowded_s[part]) for key, (batch, part) in self.parts.items())
        self._quiet, self._crowded = (
            self._all.timings(tuple(pair for pair in times_s if pair[1] != SIMULATED)).at_slowdown(slowdown)
            for times_s in (quiet, crowded)
        )

    def follow(self, program: Program) -> Process:
        for instruction in program.instructions:
            match instruction:
                case steps.Run(script, stands_for):
                    yield from self._run(script, stands_for)
                case steps.Issue(operation, queue, after):
                    self._issue(operation, queue, after)
                case steps.AwaitIssue(ticket, what):
                    yield from self._await_issue(ticket, what)
                case steps.AwaitEnd(ticket, traffic, what):
                    yield from self._await_end(ticket, traffic, what)
                case steps.Skip():
                    skipped_s, self._skipped_s = self._skipped_s, 0.0
                    yield self._env.timeout(skipped_s)
                case _:
                    self._take_note(instruction)
        self.finished_s = self._env.now

    def log_bubble(self, from_s: float, what: object, awaited_rank: int, op: int) -> None:
        if self._log is not None:
            self._log.bubbles.append(
                Bubble(self.actor, self._step_s, from_s, self._env.now, str(what), awaited_rank, op)
            )

    def _take_note(self, instruction: steps.Begin | steps.End | steps.Mark) -> None:
        if isinstance(instruction, steps.Mark):
            self.marked_s = self._env.now
        elif self._log is not None and isinstance(instruction, steps.Begin):
            self.actor.last_op = self._op = self._log.open(self.actor, instruction.activity, self.actor.last_op)
        elif self._log is not None:
            self._log.close(self._op)
            self.actor.last_op, self._op = self._op, NONE

    def _run(self, script: Script, stands_for: int) -> Process:
        env, log, began_s = self._env, self._log, self._env.now
        is_crowded = any(rail.is_busy() for rail in self._queues.get(DATA_PARALLEL_QUEUE, ()))
        timings = self._crowded if is_crowded else self._quiet
        exposed_s: defaultdict[str, float] = defaultdict(float)
        simulated = 0
        for lead_s, exchange, beside_s in timings.legs(script, self._speed, lambda: env.now, exposed_s):
            if lead_s:
                yield env.timeout(lead_s)
            if exchange is not None:
                yield from self._exchange(exchange, beside_s)
                simulated += 1
        for account, time_s in exposed_s.items():
            self.spent_s[account] += time_s
        for exchange, count in script.exchanges.items():
            self.reused_runs[exchange] += count * (stands_for if exchange in timings.reused_s else stands_for - 1)
        self._skipped_s += (stands_for - 1) * (env.now - began_s)
        if log is not None:
            log.add_reused(self._op, self._reused_in(script, timings, exposed_s), stands_for)
            log.add_reused(self._op, log.latest_as_reused(self._op, simulated), stands_for - 1)

    def _exchange(self, exchange: Exchange, beside_s: float) -> Process:
        operation, member = self._operation(exchange)
        done = operation.join(member, self.actor, self._op)
        if beside_s:
            yield self._env.timeout(beside_s)
        self.awaited, exposed_from_s = exchange, self._env.now
        if self._log is not None:
            self._log.awaited_s[self.actor.last_op] = exposed_from_s
        yield done
        self.spent_s[exchange.traffic] += self._env.now - exposed_from_s

    def _issue(self, key: Hashable, queue: Hashable, after: Ticket | None) -> None:
        if queue not in self._queues:
            count = self._all.processes.rails_of(queue)
            self._queues[queue] = [OperationQueue(self._all.context, self.actor) for _ in range(count)]
        rails, (operation, first_member) = self._queues[queue], self._operation(key)
        if after is not None:
            (rail,), (end,) = rails, self.issued[after.queue][after.count - 1]
            rail.hold_until(end)
        self.issued[queue].append([rail.issue(operation, member) for member, rail in enumerate(rails, first_member)])
        if doorbell := self.doorbells.pop((queue, len(self.issued[queue])), None):
            doorbell.succeed(self.actor.last_op)

    def _await_issue(self, ticket: Ticket, what: object) -> Process:
        owner, from_s = self._owner_of(ticket), self._env.now
        if len(owner.issued[ticket.queue]) < ticket.count:
            self.awaited = what
            awaited_op = yield owner.doorbells.setdefault((ticket.queue, ticket.count), self._env.event())
            self.spent_s["bubble"] += self._env.now - from_s
            self.log_bubble(from_s, what, owner.actor.rank, awaited_op)

    def _await_end(self, ticket: Ticket, traffic: str, what: object) -> Process:
        ends = [end for end in self._owner_of(ticket).issued[ticket.queue][ticket.count - 1] if not end.processed]
        if not ends:
            return
        self.awaited, from_s, log, wait_op = what, self._env.now, self._log, NONE
        if log is not None and self._op != NONE:
            wait_op = log.open(self.actor, Activity("wait", traffic), NONE, self._op)
        for end in ends:
            if not end.processed:
                yield end
                last_end = end
        self.spent_s[traffic] += self._env.now - from_s
        if log is not None:
            log.follow(self.actor, last_end)
            if wait_op != NONE:
                log.enabled_by[wait_op] = self.actor.last_op
                log.close(wait_op)

    def _owner_of(self, ticket: Ticket) -> "_Rank":
        return self if ticket.peer is None else self._all.ranks[self._all.peers[ticket.peer][self.number]]

    def _open_operation(self, key: Hashable) -> tuple[LoggedOperation, int]:
        """Return the operation of this name, and the number among its members of this process's first rail."""
        batch, part = self.parts[key]
        operation = self._all.open_part(batch, part)
        return operation, int(np.searchsorted(batch.part_members(part).processes, self.number))

    def _reused_in(self, script: Script, timings: Timings, exposed_s: dict[str, float]) -> list[ReusedCollectives]:
        """Return a script's reused collectives, with the largest exchange standing for each kind of traffic."""
        reused = (exchange for exchange in script.exchanges if exchange in timings.reused_s)
        largest = {exchange.traffic: exchange for exchange in sorted(reused, key=lambda one: one.size_bytes)}
        rows = []
        for traffic, exchange in largest.items():
            if exposed_s[traffic]:
                batch, part = self.parts[exchange]
                routed, alone_s = batch.part_routed(part), timings.reused_s[exchange]
                rows.append(ReusedCollectives(self.actor.job, traffic, exposed_s[traffic], routed, alone_s))
        return rows
