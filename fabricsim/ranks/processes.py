"""The processes that stand for a job's GPUs, and the operations that join them.

A *lockstep group* is a set of GPUs that in-layer collectives tie together. One process stands for a whole such group,
or for a single GPU when the simulation is exact. Either way, each GPU has its own flows.

A *rail* is those GPUs of a process that the same data-parallel groups tie to other replicas. If a job is divided into
rails, each goes through the data-parallel queue at its own pace, and a wait for that queue is a wait for all of them.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.network.streams import Streams
from fabricsim.ranks.base import RunContext
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.oplog import Activity, Actor
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.program import DATA_PARALLEL_QUEUE, Program
from fabricsim.topology.links import NONE


class Assignment(NamedTuple):
    """The program that each process is to follow."""

    programs: Sequence[Program]
    program_of_process: Ints


class Tally(NamedTuple):
    """What the processes did in one run of their programs, with a row for each process."""

    finished_s: Floats
    marked_s: Floats
    spent_s: Floats  # a column for each of ACCOUNTS
    reused_runs: Ints  # a column for each slot: how often its operation was not simulated


class Processes:
    """The processes of one job, numbered from 0 in the order in which they were added."""

    def __init__(self, job: PlacedJob[Any], context: RunContext) -> None:
        self.job = job
        self.context = context
        self.process_of_rank: Ints = np.full(len(job.gpus), NONE)
        self.stage: Ints = np.zeros(0, np.int64)  # by process
        self.batches: list[Batch] = []
        self.rails = 1  # of each process
        self._rail_of_rank: Ints = np.zeros(len(job.gpus), np.int64)
        # The names that programs may use, each with its number. Further rails have the numbers that follow it.
        self.slots: dict[Hashable, int] = {}
        self.queues: dict[Hashable, int] = {"phases": 0, DATA_PARALLEL_QUEUE: 1}
        self._peers: dict[Hashable, list[tuple[Ints, Ints]]] = {}

    def __len__(self) -> int:
        return len(self.stage)

    def add(self, first_rank: int, process_of_rank: Ints, stage: Ints) -> Ints:
        """Add processes for the ranks from `first_rank` on, and return which of the job's processes each rank has."""
        numbers = len(self) + process_of_rank
        self.process_of_rank[first_rank : first_rank + len(numbers)] = numbers
        self.stage = np.append(self.stage, stage)
        return numbers

    def divide_into_rails(self, tied_set_of_rank: Ints) -> None:
        """Give each process a rail for each of these sets that it has ranks in. This must precede `add_queue`.

        Processes share their programs, so they stay whole unless all would have equally many rails.
        """
        ranks = len(tied_set_of_rank)
        pairs, pair_of_rank = np.unique(self.process_of_rank * ranks + tied_set_of_rank, return_inverse=True)
        rails_by_process = np.bincount(pairs // ranks)
        if np.ptp(rails_by_process) == 0:
            self.rails = int(rails_by_process[0])
            self._rail_of_rank = pair_of_rank % self.rails
            _number(self.queues, DATA_PARALLEL_QUEUE, self.rails)

    def rails_of(self, queue: Hashable) -> int:
        """Return how many rails of a process go through this queue apart from each other."""
        return self.rails if queue == DATA_PARALLEL_QUEUE else 1

    def add_batch(
        self, key: Hashable, activity: Activity, streams: Streams, ranks: Ints, by_rail: bool = False
    ) -> Batch:
        """Prepare an operation whose parts run on these rows of the job's ranks.

        It must be `by_rail` if programs issue it to the data-parallel queue of a job that is divided into rails.
        """
        rails = self._rail_of_rank[ranks] if by_rail else np.zeros_like(ranks)
        batch = Batch(self.context.network, self.job, key, activity, streams, self.process_of_rank[ranks], rails)
        self.batches.append(batch)
        _number(self.slots, key, batch.rails)
        return batch

    def add_queue(self, name: Hashable) -> None:
        """Give every process a queue of this name."""
        self.queues.setdefault(name, len(self.queues))

    def add_peers(self, name: Hashable, processes: Ints, peers: Ints) -> None:
        """Let these processes know each its peer by this name."""
        self._peers.setdefault(name, []).append((processes, peers))

    def peers(self) -> dict[Hashable, Ints]:
        """Return, for each name, every process's peer. A process that has none has itself."""
        tables = {name: np.arange(len(self)) for name in self._peers}
        for name, pairs in self._peers.items():
            for processes, peers in pairs:
                tables[name][processes] = peers
        return tables

    def ranks_by_process(self) -> tuple[Ints, Ints]:
        """Return the job's ranks sorted by process, and where each process's begin among them."""
        ranks = np.flatnonzero(self.process_of_rank != NONE)
        ranks = ranks[np.argsort(self.process_of_rank[ranks], kind="stable")]
        return ranks, np.searchsorted(self.process_of_rank[ranks], np.arange(len(self)))

    def sizes(self) -> Ints:
        """Return how many GPUs each process stands for."""
        return np.bincount(self.process_of_rank[self.process_of_rank != NONE])

    def actor(self, process: int, ranks: Ints) -> Actor:
        """Return what stands for a process, which has these ranks, in the ops table."""
        return Actor(self.job.name, int(ranks[0]), int(self.job.gpus[ranks[0]]), len(ranks), int(self.stage[process]))

    def takes_part(self, key: Hashable) -> np.ndarray:
        """Return whether each process is a member of the operation of this name."""
        is_member = np.zeros(len(self), bool)
        for batch in self.batches:
            if batch.key == key:
                is_member[batch.processes] = True
        return is_member

    def count_bytes(self, assignment: Assignment, tally: Tally) -> Counter[str]:
        """Return the bytes of a run by kind of traffic, and tell the network of those that it did not carry."""
        sent_bytes: Counter[str] = Counter()
        for batch in self.batches:
            runs = np.array([program.operation_runs[batch.key] for program in assignment.programs])
            runs = runs[assignment.program_of_process[batch.first_process]]
            sent_bytes[batch.activity.traffic] += sum((runs.astype(object) * batch.payload_bytes).tolist())
            batch.transfer.unsimulated_runs += tally.reused_runs[batch.first_process, self.slots[batch.key]]
        return sent_bytes


def _number(numbers: dict[Hashable, int], name: Hashable, rails: int) -> None:
    """Give a name the next free number unless it has one, and its further rails those that follow."""
    for key in (name, *((name, rail) for rail in range(1, rails))):
        numbers.setdefault(key, len(numbers))
