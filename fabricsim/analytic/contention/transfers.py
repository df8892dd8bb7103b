"""What the model needs to know of a job: its transfers, when they run, and how its time follows from theirs."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.arrays import Floats, Ints


class NotModelledError(Exception):
    """The reason why the model cannot tell which flows a job sends."""


class Flows(NamedTuple):
    """Flows between HCAs that start together, in the order of their starts. A row stands for `count` alike."""

    src_hca: Ints
    dst_hca: Ints
    size_bytes: Floats  # payload, of each
    wire_factor: Floats
    queue_pairs: Floats
    count: Floats  # type: ignore[assignment]
    stage: Ints  # of the pipeline; a stage's flows run at the same time

    @property
    def wire_bytes(self) -> Floats:
        """The bytes that each row puts on a link, before transport headers."""
        return self.size_bytes * self.wire_factor * self.count


class Drain(NamedTuple):
    """The times that a transfer's fullest link may take to carry its bytes, rising, and the chance of each."""

    times_s: Floats
    chances: Floats
    exposed: "Drain | None" = None  # the same while its job stands still for it, if that takes traffic off its links

    def at_quantile(self, share: float) -> "Drain":
        """Return the one time that this share of hashes stays within."""
        index = min(int(np.searchsorted(np.cumsum(self.chances), share)), len(self.times_s) - 1)
        return Drain(self.times_s[index : index + 1], np.ones(1), self.exposed and self.exposed.at_quantile(share))


class Size(NamedTuple):
    """One of the sizes at which a transfer runs."""

    key: Hashable  # the job's name for it
    scale: float  # its bytes over those of the transfer's flows
    alone_s: float  # its closed form
    detour_s: float  # what the latency of switches above the leaves adds to that
    runs: Floats  # by stage, in one cycle of the job
    window_s: float = 0.0  # the least time that NCCL's windows allow between sites, before the detour

    @property
    def least_s(self) -> float:
        """Its time before the detour, if no link is full."""
        return max(self.alone_s, self.window_s)


@dataclass(frozen=True, eq=False)
class Transfer:
    """Operations of a job that use the same connections, and differ only in size. `flows` is the first size's."""

    flows: Flows
    sizes: Sequence[Size]
    queue: str  # a stage's transfers on one queue take turns
    tail_s: float = 0.0  # its launch and latency, which follow the time of its fullest link
    is_sampled: bool = False  # some of its flows stand for the rest
    window_bytes: float = np.inf  # the most that a queue pair has in flight
    # Given for paced traffic, which goes on at its own rate: how many messages a sender piles up when it is held back.
    backlog: float | None = None
    follows_compute: bool = False  # so it stops while the job waits for a transfer that does not
    is_hidden: bool = False  # behind compute all through the cycle, so that it costs time only when it falls behind

    @cached_property
    def runs(self) -> Floats:
        """How often each stage runs it in a cycle."""
        return np.asarray(np.sum([size.runs for size in self.sizes], axis=0))

    @cached_property
    def volume(self) -> Floats:
        """How many times over each stage sends the bytes of `flows` in a cycle."""
        return np.asarray(np.sum([size.scale * size.runs for size in self.sizes], axis=0))

    def times_s(self, drain: Drain) -> list[float]:
        """Return the expected time of each size: the longer of its closed form and the wait for its fullest link."""
        return [
            size.detour_s + float(np.maximum(size.least_s, size.scale * drain.times_s + self.tail_s) @ drain.chances)
            for size in self.sizes
        ]

    def busy_s(self, drain: Drain) -> Floats:
        """Return how long it keeps each stage's queue busy in a cycle."""
        return np.asarray(np.array(self.times_s(drain)) @ np.array([size.runs for size in self.sizes]))

    def delays_s(self, drain: Drain) -> dict[Hashable, float]:
        """Return by how much each size outlasts its closed form."""
        return {size.key: time_s - size.alone_s for size, time_s in zip(self.sizes, self.times_s(drain), strict=True)}


class Window(NamedTuple):
    """The part of a cycle over which a transfer's runs are spread, by stage."""

    start_s: Floats | float
    length_s: Floats | float
    slack_s: Floats | float = 0.0  # by which the stage may fall behind without lengthening the cycle


class Timetable(NamedTuple):
    """The time of one cycle of a job, and a window for each of its transfers."""

    cycle_s: float
    windows: list[Window]
    parts: Mapping[str, Any] = {}  # the figures of the job's outcome that contention changes, besides its time


@dataclass(eq=False)
class Demand(ABC):
    """A job as the model sees it: a cycle, such as a training step, that runs the same transfers again and again."""

    transfers: list[Transfer] = field(default_factory=list)
    cycles: int = 1  # in one repeat of the job
    unknown: str | None = None  # why its time cannot be predicted, although its bytes are known

    @abstractmethod
    def timetable(self, drains: Sequence[Drain]) -> Timetable:
        """Lay out one cycle, given how long each transfer's fullest link takes."""

    def stalled(self, table: Timetable, stall_s: float) -> Timetable:
        """Return a timetable in which the job waits this much longer for its hidden transfers."""
        return table._replace(cycle_s=table.cycle_s + stall_s)

    def bound_s(self, cuts: Cuts) -> float:
        """Return a time that no cycle can beat."""
        return float(cut_times_s(cuts, self.transfers).max())


def cut_times_s(cuts: Cuts, transfers: Iterable[Transfer]) -> Floats:
    """Return the time that each cut needs for all the bytes that these transfers send across it in a cycle."""
    crossing_bytes = np.zeros(len(cuts))
    for transfer in transfers:
        if transfer.is_sampled or not cuts.knows_hcas:
            continue
        flows = transfer.flows
        sent_bytes = flows.wire_bytes * transfer.volume[flows.stage]
        for crossing in cuts.crossings(flows.src_hca, flows.dst_hca):
            crossing_bytes += np.bincount(crossing.cut, crossing.of(sent_bytes), len(cuts))
    return crossing_bytes / cuts.bytes_per_s
