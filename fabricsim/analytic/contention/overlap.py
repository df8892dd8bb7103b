"""How likely each transfer is to find each other one running, from their windows in their jobs' cycles."""

from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats

_SAMPLED_CYCLES = 8


class Spells(NamedTuple):
    """When each sender is busy, a row each. A sender is one stage's part of one transfer."""

    origin_s: Floats  # when its job starts
    cycle_s: Floats
    cycles: Floats
    start_s: Floats  # of its window, within a cycle
    length_s: Floats
    busy_s: Floats  # within that window


def presence(spells: Spells, start_s: Floats, length_s: Floats) -> Floats:
    """Return the chance that sender j is running during the given part of sender i's cycle, at row i and column j."""
    samples = int(min(spells.cycles.max(), _SAMPLED_CYCLES))
    total = np.zeros((len(start_s), len(start_s)))
    for sample in range(samples):
        from_s = spells.origin_s + np.floor(spells.cycles * (sample + 0.5) / samples) * spells.cycle_s + start_s
        total += presence_between(spells, from_s, length_s)
    return total / samples


def presence_between(spells: Spells, from_s: Floats, length_s: Floats) -> Floats:
    """Return the chance that each sender, by column, is running during each of these spans of time."""
    covered_s = _in_window_s(spells, from_s + length_s) - _in_window_s(spells, from_s)
    return np.clip(covered_s / length_s[:, None] * spells.busy_s / spells.length_s, 0, 1)


def _in_window_s(spells: Spells, until_s: Floats) -> Floats:
    """Return how long each sender, by column, has spent in its windows until each of these times."""
    age_s = until_s[:, None] - spells.origin_s
    cycle = np.clip(np.floor(age_s / spells.cycle_s), 0, spells.cycles - 1)
    in_last_s = np.clip(age_s - cycle * spells.cycle_s - spells.start_s, 0, spells.length_s)
    return np.asarray(cycle * spells.length_s + in_last_s)
