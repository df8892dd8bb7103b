"""A `process` job: the user's own SimPy generator on each GPU."""

import inspect
import math
import reprlib
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args

import simpy

from fabricsim.collectives.communicator import Communicator
from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.ranks.base import Process, RunContext, Workload
from fabricsim.ranks.calls import RankCalls, Ranks
from fabricsim.ranks.operation import OperationQueue
from fabricsim.ranks.placed import PlacedJob
from fabricsim.registry.algorithms import ALGORITHMS
from fabricsim.scenario.jobs.collective import Op
from fabricsim.scenario.jobs.process import ProcessJob
from fabricsim.scenario.units import format_size, parse_size, parse_time
from fabricsim.text.names import choose, find


class _Call(NamedTuple):
    op: str
    size_bytes: int
    algorithm: str

    def __str__(self) -> str:
        text = f"{self.op} of {format_size(self.size_bytes)}"
        return text if self.algorithm == "auto" else f"{text} by {self.algorithm}"


class Rank:
    """What a program sees of its GPU. Each method starts an operation and returns the SimPy event of its end."""

    def __init__(self, workload: "ProcessWorkload", rank: int) -> None:
        self.id = rank
        self.size = len(workload.job.gpus)
        self.env = workload.env
        self._workload = workload

    def compute(self, duration: float | str) -> simpy.Event:
        """Compute for a time, given in seconds or as text such as "10 ms"."""
        seconds = float(duration) if isinstance(duration, Real) else parse_time(duration)
        if not 0 <= seconds < math.inf:
            raise ScenarioError(f"rank {self.id} cannot compute for {duration} seconds.", ("process",))
        return self._workload.compute(self.id, seconds)

    def send(self, dst: int, size: int | str) -> simpy.Event:
        """Send bytes to another rank. They move once `dst` has called `recv`, and sends to one rank arrive in order."""
        return self._workload.send(self.id, self._peer(dst), self._size_bytes(size))

    def recv(self, src: int) -> simpy.Event:
        """Receive the next message from `src`. The event's value is its size in bytes."""
        return self._workload.recv(self._peer(src), self.id)

    def collective(
        self, op: str, size: int | str, algorithm: str = "auto", ranks: Iterable[int] | None = None
    ) -> simpy.Event:
        """Join a collective.

        All of `ranks`, by default the whole job, must call the same collectives in the same order.
        """
        group = self._workload.all_ranks if ranks is None else tuple(map(self._peer, ranks))
        if ranks is not None and (self.id not in group or len(set(group)) < len(group)):
            raise ScenarioError(f"`ranks` must hold rank {self.id} and no rank twice, not {list(group)}.", ("process",))
        call = _Call(
            choose(op, get_args(Op), "collective", ("process",)),
            self._size_bytes(size),
            find(algorithm, ["auto"]) or ALGORITHMS.choose(algorithm, ("process",), ("auto",)).name,
        )
        return self._workload.collective(self.id, group, call)

    def _peer(self, rank: int) -> int:
        if not isinstance(rank, Integral) or not 0 <= rank < self.size:
            raise ScenarioError(
                f"rank {self.id} names rank {rank!r}, but the job has ranks 0 to {self.size - 1}.", ("process",)
            )
        return int(rank)

    def _size_bytes(self, size: int | str) -> int:
        # An empty message still crosses the network.
        return max(1, parse_size(int(size) if isinstance(size, Integral) else size))


def _events_only(program: Generator[Any, Any, Any], rank: int) -> Process:
    """Pass values and exceptions through, as `yield from` would, but refuse what SimPy cannot wait for."""
    resume, value = program.send, None
    while True:
        try:
            event = resume(value)
        except StopIteration:
            return
        if not isinstance(event, simpy.Event):
            hint = "Write `yield rank.compute(0.01)`, `yield a & b` for two at once, or `yield from` for a generator."
            raise ScenarioError(
                f"rank {rank} yields {reprlib.repr(event)}, which is not an event. {hint}", ("process",)
            )
        try:
            resume, value = program.send, (yield event)
        except Exception as error:  # a failed event or an interrupt, which the program may catch
            resume, value = program.throw, error


class _Group:
    """A communicator, and the collectives that its ranks have called on it."""

    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        self.calls: list[tuple[_Call, int]] = []  # each with the rank that made it first
        self.calls_made: Counter[int] = Counter()
        self.queues: dict[int, OperationQueue] = {}


class ProcessWorkload(Workload):
    """Runs the user's generator on every rank, and matches the ranks' sends, receives and collectives."""

    def __init__(self, job: PlacedJob[ProcessJob], context: RunContext) -> None:
        super().__init__(job, context)
        self._calls = RankCalls(self)
        self.all_ranks = self._calls.all_ranks
        self._actors = self._calls.actors
        self._groups: dict[Ranks, _Group] = {}
        # By (sender, receiver): the calls that the other end has yet to match.
        self._sends: defaultdict[tuple[int, int], deque[tuple[simpy.Event, int]]] = defaultdict(deque)
        self._receives: defaultdict[tuple[int, int], deque[simpy.Event]] = defaultdict(deque)
        self._unfinished: dict[simpy.Event, tuple[int, str]] = {}
        self._programs: list[simpy.Process] = []

    def run_once(self) -> Process:
        """Run every rank's program, and wait for the calls that they left unfinished."""
        self._programs = [self._start(rank) for rank in self.all_ranks]
        yield self.env.all_of(self._programs)
        yield self.env.all_of(list(self._unfinished))

    def cost(self) -> None:
        """Return None, since only running a program tells what it does."""
        return

    def waiting(self) -> list[str]:
        """Describe each unfinished call, and each rank that waits for an event of its own."""
        waits = sorted(self._unfinished.values())
        explained = {rank for rank, _ in waits}
        others = [rank for rank, program in enumerate(self._programs) if program.is_alive and rank not in explained]
        return [
            *(f"rank {rank} waits for {what}" for rank, what in waits),
            *(f"rank {rank} waits for an event of its own that nothing triggers" for rank in others),
        ]

    def compute(self, rank: int, seconds: float) -> simpy.Event:
        """Start a rank's compute, and return the event of its end."""
        actor = self._actors[rank]
        done, actor.last_op = self._calls.compute(rank, seconds, actor.last_op)
        return self._track(done, rank, "its compute")

    def send(self, src: int, dst: int, size_bytes: int) -> simpy.Event:
        """Post a send, and return the event of its delivery."""
        done = self._track(self.env.event(), src, f"rank {dst} to receive its send of {format_size(size_bytes)}")
        self._sends[src, dst].append((done, size_bytes))
        self._match(src, dst, src)
        return done

    def recv(self, src: int, dst: int) -> simpy.Event:
        """Post a receive, and return the event of its delivery."""
        done = self._track(self.env.event(), dst, f"a send from rank {src} to match its recv")
        self._receives[src, dst].append(done)
        self._match(src, dst, dst)
        return done

    def collective(self, rank: int, ranks: Ranks, call: _Call) -> simpy.Event:
        """Queue a rank's part in a collective, after checking that the other ranks called the same one."""
        group = self._group(ranks)
        number = group.calls_made[rank]
        group.calls_made[rank] += 1
        if number == len(group.calls):
            group.calls.append((call, rank))
        expected, first_caller = group.calls[number]
        if call != expected:
            raise SimulationError(
                f"job {self.job.name!r} cannot finish: as collective number {number + 1}, rank {first_caller} called "
                f"{expected} but rank {rank} called {call}."
            )
        if len(ranks) == 1:
            return self.env.timeout(0)
        operation = self._calls.collective(
            group.communicator, len(ranks), call, call.op, lambda: group.communicator.collective(*call).streams
        )
        member = rank if ranks is self.all_ranks else ranks.index(rank)
        if rank not in group.queues:
            group.queues[rank] = OperationQueue(self.context, self._actors[rank])
        done = group.queues[rank].issue(operation, member)
        return self._track(done, rank, f"the other ranks of its {call} (collective number {number + 1})")

    def _start(self, rank: int) -> simpy.Process:
        program = self.job.spec.process(Rank(self, rank))
        if not inspect.isgenerator(program):
            raise ScenarioError("this function never yields. Write `yield rank.compute(0.01)` and so on.", ("process",))
        return self.env.process(_events_only(program, rank))

    def _track(self, done: simpy.Event, rank: int, what: str) -> simpy.Event:
        self._unfinished[done] = (rank, what)
        done.callbacks.append(self._forget)
        return done

    def _forget(self, done: simpy.Event) -> None:
        rank, _ = self._unfinished.pop(done)
        self._follow(rank, done)

    def _follow(self, rank: int, done: simpy.Event) -> None:
        if self.context.log is not None:
            self.context.log.follow(self._actors[rank], done)

    def _group(self, ranks: Ranks) -> _Group:
        if ranks not in self._groups:
            self._groups[ranks] = _Group(self._calls.communicator(ranks))
        return self._groups[ranks]

    def _match(self, src: int, dst: int, latecomer: int) -> None:
        if not (self._sends[src, dst] and self._receives[src, dst]):
            return
        (sent, size_bytes), received = self._sends[src, dst].popleft(), self._receives[src, dst].popleft()
        if src == dst:
            delivery: simpy.Event = self.env.timeout(0)
        else:
            self._actors[src].last_op = self._actors[latecomer].last_op
            delivery = self._calls.send(src, dst, self._calls.message(src, dst, size_bytes))

        def arrive(_: simpy.Event) -> None:
            self._follow(src, delivery)
            self._follow(dst, delivery)
            sent.succeed()
            received.succeed(size_bytes)

        delivery.callbacks.append(arrive)
