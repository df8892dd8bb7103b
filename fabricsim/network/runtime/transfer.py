"""A prepared operation, and the copies of an engine's state that its runs take turns to use."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import Protocol

import numpy as np
import simpy

from fabricsim.arrays import Floats, Ints
from fabricsim.network.paths.footprint import Footprint
from fabricsim.network.paths.routed import Routed
from fabricsim.network.streams import NOBODY


class Engine(Protocol):
    """What a transfer needs of the network that prepared it."""

    def add_copy(self, transfer: "Transfer") -> "Copy":
        """Make the state for one more run of the transfer at a time."""

    def layout_of(self, routed: Routed) -> Hashable:
        """Return a key that is equal for routings between which a copy can be moved without loss."""

    def move_copy(self, copy: "Copy", routed: Routed) -> None:
        """Put a copy on other routes."""

    def seat(self, copy: "Copy", member: int) -> simpy.Event:
        """Seat a member in a copy, and return the event of its release."""


class Transfer:
    """An operation that is ready to run on an engine. A member is one process, standing for one or more ranks."""

    def __init__(
        self, engine: Engine, routed: Routed, member_of_rank: Ints, job: str, traffic: str, priority: int = 0
    ) -> None:
        self.job = job
        self.traffic = traffic
        self.priority = priority  # higher goes first at every port
        self.routed = routed
        self.member_count = int(member_of_rank.max()) + 1
        self.planned_runs = 0  # in a step or a job, if known; only a hint
        self.unsimulated_runs: Floats = np.zeros(routed.parts)  # by part: runs whose time was taken from another
        self._engine = engine
        self._member_of_rank = member_of_rank
        self._turns = [0] * self.member_count
        self._gathering: dict[int, Copy] = {}
        self._shared_copy: Copy | None = None
        self._idle_copies: defaultdict[Hashable, list[Copy]] = defaultdict(list)

    @cached_property
    def footprint(self) -> Footprint:
        """What one run asks of the fabric."""
        return Footprint(self.routed)

    def twin(self) -> "Transfer":
        """Return the same operation on the same connections, with runs of its own."""
        return Transfer(self._engine, self.routed, self._member_of_rank, self.job, self.traffic, self.priority)

    def join(self, member: int) -> simpy.Event:
        """Let a member reach the operation. Its k-th call belongs to the k-th run, and runs may overlap.

        The event fires when all that the member sends or receives is delivered, with the limiting link or NONE.
        """
        turn = self._turns[member]
        self._turns[member] = turn + 1
        copy = self._gathering.pop(turn, None) or self._begin_run()
        copy.absent -= 1
        if copy.absent:
            self._gathering[turn] = copy
        return self._engine.seat(copy, member)

    def join_alone(self, member: int) -> simpy.Event:
        """Run the streams of one member, which involve no other, and return the event of their delivery.

        The members share one copy, so each must wait for its last run to end. Use either this or `join`.
        """
        self.routed = routed = self.routed.on(self.routed.link_resources.routes)
        copy = self._shared_copy = self._shared_copy or self._engine.add_copy(self)
        if copy.routed is not routed:
            self._engine.move_copy(copy, routed)
        copy.pool = []
        copy.unfinished += 1
        copy.runs += 1
        return self._engine.seat(copy, member)

    def members_at_ends(self) -> tuple[Ints, Ints]:
        """Return two members for each stream. Where an end has nobody the other stands in, or else member 0."""
        src, dst = self.routed.streams.src_rank, self.routed.streams.dst_rank
        member = np.append(self._member_of_rank, 0)
        return member[np.where(src == NOBODY, dst, src)], member[np.where(dst == NOBODY, src, dst)]

    def _begin_run(self) -> "Copy":
        # An idle transfer learns of new routes only when it is next used: it may have no path, and need none.
        self.routed = routed = self.routed.on(self.routed.link_resources.routes)
        pool = self._idle_copies[self._engine.layout_of(routed)]
        copy = pool.pop() if pool else self._engine.add_copy(self)
        if copy.routed is not routed:
            self._engine.move_copy(copy, routed)
        copy.pool = pool
        copy.absent = copy.unfinished = self.member_count
        copy.runs += 1
        return copy


class Copy:
    """An engine's state for one run of a transfer, reused by later runs. Each member has a seat in it."""

    __slots__ = ("absent", "first_seat", "first_stream", "pool", "routed", "runs", "transfer", "unfinished")

    def __init__(self, transfer: Transfer, first_seat: int, first_stream: int) -> None:
        self.transfer = transfer
        self.routed = transfer.routed
        self.pool: list[Copy] = []  # to which it returns when its run ends
        self.first_seat = first_seat
        self.first_stream = first_stream
        self.absent = self.unfinished = self.runs = 0

    @property
    def streams(self) -> slice:
        """Its rows in the engine's tables of streams."""
        return slice(self.first_stream, self.first_stream + len(self.routed.streams))
