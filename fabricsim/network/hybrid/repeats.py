"""Replays an operation that runs again and again without a break, such as a reduction for each layer.

Such runs are too short to settle, since each starts with a burst that its congestion control is slow to forget. But
the series is steady. So its first run is simulated, and later ones send nothing. Meanwhile *samples*, runs of a private
twin of the operation, follow one another whole. Under a stretch of k a sample loads the fabric and fills the queues for
k runs, and so *earns* them. A replayed run ends when it has been earned. Where the series' length can be foreseen, the
stretch is chosen so that the last run ends with a sample.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol

import simpy

from fabricsim.arrays import Floats
from fabricsim.network.hybrid.twin import Twin
from fabricsim.network.runtime.base import Clock
from fabricsim.network.runtime.transfer import Copy

Process = Generator[simpy.Event, Any, None]

# As shares of a run's time: the longest break between runs, and between the first and last member to arrive.
_LONGEST_BREAK, _WIDEST_ARRIVAL = 0.05, 0.5
# A run's time varies by chance, and a sample magnifies that.
_MOST_RUNS_PER_SAMPLE = 24.0
# In a series that may end at any time, a sample stands for at most so many runs for each that has gone before.
_GROWTH = 4.0
# Runs that earlier samples have left over get part of one, if they are fewer than this share of the most.
_LEAST_WORTH_A_SAMPLE = 0.5
# As shares of a sample's time: the least that a replayed run takes, and how often it then looks if it has been earned.
_SHORTEST_RUN, _LOOK_EVERY = 0.5, 1 / 16
# Where other traffic has held the stretch below the plan, it is raised by at most this factor, to make up for that
# over no less than this share of a sample.
_MOST_CATCHING_UP, _SHORTEST_CATCHING_UP = 1.5, 0.25


class Sampler(Protocol):
    """What a series needs of the hybrid engine."""

    env: Clock

    @property
    def chunk_time_s(self) -> float:
        """The time by the chunks' clock."""

    @property
    def needed_stretch(self) -> float:
        """The stretch that would make the run cheap."""

    def unsettle(self) -> None:
        """Let the stretch grow from 1 again."""

    def end_replay(self, copy: Copy, twin: Twin) -> None:
        """Deliver a replayed run."""


@dataclass
class _Sampling:
    """The samples of one unbroken series."""

    first_run: Copy | None  # the first that was replayed, until all its members have arrived
    sent_before: Floats  # by sender, in the samples of earlier series
    last_s: float  # what the last sample took by the chunks' clock, or else the simulated run
    earned_runs: float  # by the samples that have ended, and any runs that were simulated instead
    planned_runs: float = 1.0  # that the present sample is to earn
    since_s: float = 0.0  # when the present one had all its members, by the run's clock
    chunk_since_s: float = 0.0
    begun: int = 1
    releases: int = 0
    is_over: bool = False


class Series:
    """The runs of one transfer, and the samples that stand for them."""

    def __init__(self, engine: Sampler, twin: Twin, planned_runs: int) -> None:
        self.twin = twin
        self._engine, self._env, self._members = engine, engine.env, twin.transfer.member_count
        self._runs = 0  # that have followed the first without a break
        self._foreseen_runs = planned_runs - 1  # or as many as followed it in the last series
        self._newest: Copy | None = None
        self._first_arrival_s = self._last_arrival_s = self._last_release_s = -math.inf
        self._sampling: _Sampling | None = None
        self._run_s = 0.0

    def begin(self, copy: Copy, may_replay: bool) -> bool:
        """Note that a run's first member has arrived, and return whether the run is replayed."""
        now_s, before = self._env.now, self._newest
        so_far_s = now_s - self._last_arrival_s
        follows_closely = (
            before is not None
            and (before is copy or not before.absent)
            and self._last_release_s > self._last_arrival_s
            and now_s - self._last_release_s <= _LONGEST_BREAK * so_far_s
            and self._last_arrival_s - self._first_arrival_s <= _WIDEST_ARRIVAL * so_far_s
        )
        if self._runs and not follows_closely:
            self._foreseen_runs = self._runs
        self._runs = self._runs + 1 if follows_closely else 0
        self._newest, self._first_arrival_s = copy, now_s
        if not (follows_closely and may_replay):
            self._stop_sampling()
            return False
        return self._sampling is None or not self._sampling.is_over

    def note_arrival(self, copy: Copy, member: int, is_replayed: bool) -> None:
        """Note that a member has arrived. At a series' first replayed run, it also starts on the samples."""
        if not copy.absent:
            self._last_arrival_s = self._env.now
        if not is_replayed:
            return
        if self._sampling is None:
            self._sampling = _Sampling(copy, self.twin.runs_sent(), self._run_s, self._runs - 1)
        if copy is self._sampling.first_run:
            self._engine.unsettle()  # the members begin the first sample together, with a burst that later runs lack
            self._plan_sample(self._sampling)
            self._env.process(self._take_samples(member, self._sampling))
        if not copy.absent:
            self._sampling.first_run = None
            self._env.process(self._replay(copy, self._sampling))

    def note_release(self) -> None:
        """Note that a member has finished a run."""
        self._last_release_s = self._env.now
        self._run_s = self._env.now - self._last_arrival_s

    def _plan_sample(self, sampling: _Sampling) -> None:
        """Begin the account of a sample, and share out the runs that are left among as few as may stand for them."""
        sampling.since_s, sampling.chunk_since_s = self._env.now, self._engine.chunk_time_s
        most, left = min(self._engine.needed_stretch, _MOST_RUNS_PER_SAMPLE), self._foreseen_runs - sampling.earned_runs
        if left > most * _LEAST_WORTH_A_SAMPLE or (left >= 1 and not sampling.releases):
            sampling.planned_runs = left / math.ceil(left / most)
        else:
            sampling.planned_runs = min(_GROWTH * max(sampling.earned_runs, 1), most)
        self.twin.allow_stretch(max(sampling.planned_runs, 1.0))

    def _replay(self, copy: Copy, sampling: _Sampling) -> Process:
        began_s, due_runs = self._env.now, self._runs
        yield self._env.timeout(sampling.last_s * _SHORTEST_RUN)
        while self._review(sampling) < due_runs and not sampling.is_over:
            yield self._env.timeout(sampling.last_s * _LOOK_EVERY)
        self._engine.end_replay(copy, self.twin)
        first_arrival_s = self._first_arrival_s
        yield self._env.timeout((self._env.now - began_s) * _LONGEST_BREAK)
        if self._first_arrival_s == first_arrival_s:
            self._stop_sampling()

    def _review(self, sampling: _Sampling) -> float:
        """Steer the stretch toward the plan, and return the runs earned.

        What the slowest sender has left of the present sample is taken to go at the pace of the last.
        """
        span_s, so_far_s = self._env.now - sampling.since_s, self._engine.chunk_time_s - sampling.chunk_since_s
        sent = float((self.twin.runs_sent() - sampling.sent_before).min())
        share_left = min(max(sampling.releases // self._members + 1 - sent, 0.0), 1.0)
        behind_s = sampling.planned_runs * so_far_s - span_s
        stretch = sampling.planned_runs + behind_s / (sampling.last_s * max(share_left, _SHORTEST_CATCHING_UP))
        self.twin.allow_stretch(max(min(stretch, _MOST_CATCHING_UP * sampling.planned_runs), 1.0))
        return sampling.earned_runs + span_s / (so_far_s + share_left * sampling.last_s)

    def _take_samples(self, member: int, sampling: _Sampling) -> Process:
        """Take one member through the samples, going on to the next when it is done, as it would to the next run."""
        taken = 0
        while taken < sampling.begun or not sampling.is_over:
            taken += 1
            sampling.begun = max(sampling.begun, taken)
            yield self.twin.transfer.join(member)
            sampling.releases += 1
            if sampling.is_over:
                self.twin.cut_short()
            elif sampling.releases % self._members == 0:
                sampling.last_s = self._engine.chunk_time_s - sampling.chunk_since_s
                sampling.earned_runs += (self._env.now - sampling.since_s) / sampling.last_s
                self._plan_sample(sampling)
        if sampling.releases == sampling.begun * self._members:
            self._sampling = None

    def _stop_sampling(self) -> None:
        if self._sampling is not None:
            self._sampling.is_over = True
            self.twin.cut_short()
