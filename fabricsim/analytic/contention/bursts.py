"""What other jobs' bursts cost a job that hides its traffic behind compute all through its cycle, as ZeRO-3 does.

Such traffic may stay hidden under the mean load, and still stall the job whenever another is sending. The time that it
has to spare between bursts cannot be saved up. So the cycle is timed under the load of each of several moments. At a
moment whose cycle would be T the job advances at the rate 1/T, which makes its cycle the harmonic mean of them all.
"""

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

from fabricsim.analytic.contention.fullest import fullest_link
from fabricsim.analytic.contention.loads import Loads
from fabricsim.analytic.contention.overlap import Spells, presence_between
from fabricsim.analytic.contention.transfers import Demand, Drain, Transfer
from fabricsim.arrays import Bools, Floats

_MOMENTS_PER_CYCLE = 16
_MOMENT_SHARE = 1e-3  # of a cycle; a longer moment would blur the edges of a burst
_SAMPLED_CYCLES = 2
_PRESENCE_STEP = 0.02  # moments that differ by less are timed once
_MOST_GUESSES = 16
_SETTLED = 0.02
_STEEPEST = 0.95  # at a slope of 1, others take the whole link and a transfer never ends


class Bursts(NamedTuple):
    """The jobs' transfers, as they settled under the mean load."""

    transfers: Sequence[Transfer]
    drains: Sequence[Drain]
    run_s: Floats  # by transfer
    loads: Loads
    spells: Spells
    slack_s: Floats  # by sender
    weights: Floats  # by pair of senders, as `Loads.seen_by` takes them
    most_weights: Floats

    def cycle_s(self, demand: Demand, is_own: Bools) -> float:
        """Return the cycle of the job that has these senders."""
        own_transfers = np.unique(self.loads.transfer_of_sender[is_own]).tolist()
        present = ~is_own * self._presence_by_moment(int(np.argmax(is_own)))
        coarse = np.rint(present / _PRESENCE_STEP)
        _, distinct, counts = np.unique(coarse, axis=0, return_index=True, return_counts=True)
        cycles_s = [
            demand.timetable([self._drain(index, is_own, present[moment]) for index in own_transfers]).cycle_s
            for moment in distinct
        ]
        return float(harmonic_mean(cycles_s, counts.tolist()))

    def _presence_by_moment(self, sender: int) -> Floats:
        """Return the chance that each sender, by column, is running at moments spread over this one's cycles."""
        cycle_s, cycles = self.spells.cycle_s[sender], self.spells.cycles[sender]
        samples = int(min(cycles, _SAMPLED_CYCLES))
        sampled = np.floor(cycles * (np.arange(samples) + 0.5) / samples)
        phases = np.add.outer(sampled, (np.arange(_MOMENTS_PER_CYCLE) + 0.5) / _MOMENTS_PER_CYCLE).ravel()
        from_s = self.spells.origin_s[sender] + cycle_s * phases
        return presence_between(self.spells, from_s, np.full(len(from_s), cycle_s * _MOMENT_SHARE))

    def _drain(self, index: int, is_own: Bools, present: Floats) -> Drain:
        """Settle a hidden transfer's time while others keep theirs. The longer it is, the more of their bytes pass."""
        transfer, senders = self.transfers[index], self.loads.senders_of(index)
        if not transfer.is_hidden:
            return self.drains[index]
        guess_s, others_s, tried = self.run_s[index], self.run_s[self.loads.transfer_of_sender], []
        for _ in range(_MOST_GUESSES):
            of_others = present * np.minimum(guess_s / others_s, self.most_weights[senders])
            weights = np.where(is_own, self.weights[senders], of_others)
            drain = fullest_link(self.loads.seen_by(index, weights, self.slack_s))
            tried.append((guess_s, transfer.times_s(drain)[0]))
            guess_s = _next_guess_s(tried)
            if math.isclose(guess_s, tried[-1][0], rel_tol=_SETTLED):
                break
        return drain


def _next_guess_s(tried: list[tuple[float, float]]) -> float:
    """Return where a time would equal its guess, by the secant through the last two pairs of a guess and its time."""
    (earlier_guess_s, earlier_s), (guess_s, time_s) = tried[max(len(tried) - 2, 0)], tried[-1]
    if time_s < guess_s or guess_s == earlier_guess_s:
        return time_s
    slope = min(max((time_s - earlier_s) / (guess_s - earlier_guess_s), 0.0), _STEEPEST)
    return guess_s + (time_s - guess_s) / (1 - slope)
