"""Loads programs and their processes into a kernel's tables, launches them, and reads out what they counted."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.network.programs import state
from fabricsim.network.runtime.ledger import ITEM
from fabricsim.network.runtime.tables import Records, Table, new_records
from fabricsim.topology.links import NONE


class Host(Protocol):
    """What programs need of the engine whose kernel runs them."""

    def spare_seat(self) -> tuple[int, Callable[[], simpy.Event]]:
        """Return a seat in no transfer, and a function that gives the event of its next release."""

    def expect_change(self, tables_moved: bool) -> None:
        """Have the kernel called at the present instant, with its tables handed over anew if they may have moved."""


class Slots(NamedTuple):
    """The transfers that processes join, with a row for each process and a column for each slot."""

    seat: Ints
    quiet_s: Floats  # the time that is reused, or SIMULATED
    crowded_s: Floats  # the same while one of the process's crowding queues is busy


class ProgramRunner:
    """The Python side of the programs in one engine."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._control = new_records(state.CONTROL, 1, first_ready=NONE)
        self.instructions, self.phases = Table(state.INSTRUCTION), Table(state.PHASE)
        self.processes, self.slots, self.queues = Table(state.PROCESS), Table(state.SLOT), Table(state.QUEUE)
        self.peers, self.accounts, self.launches = Table(ITEM), Table(state.ACCOUNT), Table(state.LAUNCH)
        self._releases = Table(state.RELEASE)

    def tables(self) -> state.Programs:
        """Return the present arrays, with room for more releases."""
        self._releases.reserve(int(self._control.release_count[0] * 1.25) + 64)
        tables = (self.instructions, self.phases, self.processes, self.slots, self.queues, self.peers, self.accounts)
        return state.Programs(self._control, *(table.rows for table in (*tables, self.launches, self._releases)))

    def add_program(self, instructions: Records) -> range:
        """Store a program whose `next_issue` counts from its own start, and return where it lies."""
        first = self.instructions.append(
            len(instructions), **{name: instructions[name] for name in instructions.dtype.names}
        )
        self.instructions.column("next_issue")[first:] += first
        self._host.expect_change(tables_moved=True)
        return range(first, self.instructions.used)

    def add_processes(self, slots: Slots, peers: Ints, queue_count: int, account_count: int) -> "Launcher":
        """Add processes that will start together. `peers` has a row for each, which names others by their rows."""
        count, first = len(peers), self.processes.used
        own = np.arange(count)
        first_slot = self.slots.append(
            slots.seat.size, **{name: rows.ravel() for name, rows in slots._asdict().items()}
        )
        first_queue = self.queues.append(
            count * queue_count, process=np.repeat(first + own, queue_count), first_waiter=NONE
        )
        first_peer = self.peers.append(peers.size, id=first + peers.ravel())
        first_account = self.accounts.append(count * account_count)
        seat, next_release = self._host.spare_seat()
        self.processes.append(
            count,
            first_slot=first_slot + own * slots.seat.shape[1],
            first_queue=first_queue + own * queue_count,
            queue_count=queue_count,
            crowding_queues=1,
            first_peer=first_peer + own * peers.shape[1],
            first_account=first_account + own * account_count,
            launch=self.launches.append(1, seat=seat),
            phase=NONE,
            speed=1.0,
            speed_until_s=np.inf,
        )
        self._host.expect_change(tables_moved=True)
        return Launcher(
            self,
            next_release,
            processes=slice(first, self.processes.used),
            slots=slice(first_slot, self.slots.used),
            queues=slice(first_queue, self.queues.used),
            accounts=slice(first_account, self.accounts.used),
        )

    def make_ready(self, processes: slice) -> None:
        """Let these processes go on at the present instant, in their order."""
        following = np.arange(processes.start + 1, processes.stop)
        self.processes.column("next")[processes] = np.append(following, self._control.first_ready)
        self._control.first_ready = processes.start
        self._host.expect_change(tables_moved=False)

    def record_releases(self) -> None:
        """Keep, from now on, the time at which each seat of a program is released."""
        self._control.records_releases = True

    def releases(self) -> Records:
        """Return the releases that were recorded, in order of time."""
        return self._releases.rows[: self._control.release_count[0]]


class Launcher(NamedTuple):
    """Processes that start together, as their rows in a runner's tables."""

    runner: ProgramRunner
    next_release: Callable[[], simpy.Event]
    processes: slice
    slots: slice
    queues: slice
    accounts: slice

    def launch(self, first_instruction: Ints, end_instruction: Ints, slowdown: Floats) -> simpy.Event:
        """Start each process on its program, with its counts at zero. The event fires when all have ended."""
        runner = self.runner
        for name in ("issued", "started", "ended"):
            runner.queues.column(name)[self.queues] = 0
        runner.slots.column("reused_runs")[self.slots] = 0
        runner.accounts.column("spent_s")[self.accounts] = 0.0
        self.column("instruction")[:], self.column("end_instruction")[:] = first_instruction, end_instruction
        self.column("slowdown")[:] = slowdown
        runner.launches.column("running")[self.column("launch")[0]] = len(slowdown)
        runner.make_ready(self.processes)
        return self.next_release()

    def column(self, name: str) -> Records:
        """Return a view of one field of the processes."""
        return self.runner.processes.column(name)[self.processes]

    def spent_s(self) -> Floats:
        """Return the time charged since the launch, by process and account."""
        return np.array(self.runner.accounts.column("spent_s")[self.accounts]).reshape(len(self.column("launch")), -1)

    def reused_runs(self) -> Ints:
        """Return how often since the launch a transfer was not simulated, by process and slot."""
        return np.array(self.runner.slots.column("reused_runs")[self.slots]).reshape(len(self.column("launch")), -1)
