"""The program that a rank follows: compute, issue operations to queues, and wait for queues.

A queue runs its operations one after another beside the compute, as a CUDA stream does. Since a program is fixed, it
names an operation that it waits for by its place in the queue. `plain.py` carries programs out as SimPy generators, and
`compiled.py` hands them to the flow engine's kernel.
"""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from fabricsim.llm.work import TRAFFIC
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.scripts import Script

# What a rank's time is charged to.
ACCOUNTS = ("compute", *TRAFFIC, "kv", "bubble")
# While this queue is busy its traffic crowds the links, and fewer timings of in-layer collectives can be reused.
DATA_PARALLEL_QUEUE = "dp"


class Ticket(NamedTuple):
    """The `count`-th operation issued to a queue, from 1. The queue is the rank's own, or that of the named peer."""

    queue: Hashable
    count: int  # type: ignore[assignment]
    peer: Hashable = None


class Run(NamedTuple):
    """Run a script once. It may stand for more runs, whose time a later `Skip` lets pass."""

    script: Script
    stands_for: int = 1


class Issue(NamedTuple):
    """Put an operation in a queue. It starts when those before it have ended, and that of `after` too.

    Only a job that is not divided into rails may use `after`.
    """

    operation: Hashable
    queue: Hashable
    after: Ticket | None = None


class AwaitIssue(NamedTuple):
    """Wait until a peer has issued an operation. The time is bubble."""

    ticket: Ticket
    what: object  # its text says what the rank waits for if the run gets stuck


class AwaitEnd(NamedTuple):
    """Wait until an operation that has been issued ends. The time is charged to its kind of traffic."""

    ticket: Ticket
    traffic: str
    what: object


class Begin(NamedTuple):
    """Open a row of the ops table, of which all that follows is a part."""

    activity: Activity


class End(NamedTuple):
    """Close that row."""


class Mark(NamedTuple):
    """Note the time."""


class Skip(NamedTuple):
    """Let the time of the runs pass that others have stood for."""


Instruction = Run | Issue | AwaitIssue | AwaitEnd | Begin | End | Mark | Skip


class Program:
    """A list of instructions, which many ranks may follow. It is written once, and compared by identity."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._issued: Counter[Hashable] = Counter()

    def add(self, *instructions: Instruction) -> None:
        """Append instructions other than `Issue`."""
        self.instructions += instructions

    def issue(self, operation: Hashable, queue: Hashable, after: Ticket | None = None) -> Ticket:
        """Append an `Issue`, and return the ticket by which to wait for its operation."""
        self.instructions.append(Issue(operation, queue, after))
        self._issued[queue] += 1
        return Ticket(queue, self._issued[queue])

    def drain(self, queue: Hashable, traffic: str, what: str) -> None:
        """Append a wait for all that has been issued to a queue."""
        if self._issued[queue]:
            self.add(AwaitEnd(Ticket(queue, self._issued[queue]), traffic, what))

    @cached_property
    def operation_runs(self) -> Counter[Hashable]:
        """How often the program runs each operation, whether it is simulated or not."""
        runs = Counter(one.operation for one in self.instructions if isinstance(one, Issue))
        for run, times in Counter(one for one in self.instructions if isinstance(one, Run)).items():
            for exchange, count in run.script.exchanges.items():
                runs[exchange] += count * run.stands_for * times
        return runs
