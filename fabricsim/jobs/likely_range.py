"""How far a predicted time is likely to be off, judged by measured runs that were each predicted without being fitted.

The catalog's `left_out_NAME.csv` has a row for each such run: its `source`, its `error` (predicted ÷ measured − 1), and
columns that say what was run. docs/validation.md gives the method and how often the ranges hold.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fabricsim.text.packaged import packaged_rows
from fabricsim.text.quantities import counted, listed, size

# A range is sized to hold nine in ten known errors, so that it holds four in five of a source that is new.
_SHARE_HELD = 0.9
_SHARE_HELD_IF_UNMEASURED = 0.95
# Runs from one source share their errors, so fewer than these say too little about the next source.
_LEAST_SOURCES = 3
_LEAST_RUNS = 10
_SIMILAR_RATIO = 4

Value = str | int
Row = Mapping[str, str]


@dataclass(frozen=True)
class Likeness:
    """What decides which measured runs a job is like, as values for the columns of a table of left-out errors."""

    table: str
    # Similar runs share all of these. The most telling comes first, since the last are the first to be given up.
    traits: Mapping[str, Value] = field(default_factory=dict)
    # Each of these need only occur in some run.
    features: Mapping[str, Value] = field(default_factory=dict)
    # Phrases for what else the job has that no run had, such as "times given by `layer_time`".
    untested: Sequence[str] = ()


class LikelyRange(NamedTuple):
    """The factor by which a time may well be longer or shorter, with a sentence that says what it rests on."""

    factor: float
    basis: str

    def around(self, time_s: float) -> list[float]:
        """Return the low and the high end of the range of a predicted time."""
        return [float(time_s / self.factor), float(time_s * self.factor)]


def likely_range(likeness: Likeness, runs: Sequence[Row] | None = None) -> LikelyRange:
    """Return the range that similar runs' errors give. `runs` stands in for the catalog's table."""
    pools = [left_out_runs(likeness.table) if runs is None else runs]
    for column, value in likeness.traits.items():
        pools.append([run for run in pools[-1] if _is_like(run[column], value)])
    # From the narrowest pool that has enough runs to the narrowest of all, the one with the largest errors counts.
    enough = max((index for index, pool in enumerate(pools) if _is_enough(pool)), default=0)
    missing = _missing(likeness, pools)
    if missing:
        factor = max(_factor(pool, _SHARE_HELD_IF_UNMEASURED) for pool in pools if pool)
        return LikelyRange(
            factor,
            f"Nothing similar was measured: no run had {listed(missing, None, 'or')}. The likely range is "
            f"borrowed from other measurements of {likeness.table}, and may be too narrow.",
        )
    similar = f"{counted(len(pools[-1]), 'similar measured run')} from {counted(_sources(pools[-1]), 'source')}"
    others = len(pools[enough]) - len(pools[-1])
    return LikelyRange(
        max(_factor(pool, _SHARE_HELD) for pool in pools[enough:]),
        f"The likely range rests on {similar}{f', and {others:,} less similar' if others else ''}.",
    )


@functools.cache
def left_out_runs(table: str) -> tuple[Row, ...]:
    """Return the rows of one of the catalog's tables of left-out errors."""
    return tuple(packaged_rows(f"catalog/data/left_out_{table}.csv"))


def _is_like(measured: str, value: Value) -> bool:
    """Return whether names are equal, or counts near. One is unlike several, as one node has no network."""
    if isinstance(value, str):
        return measured == value
    fewer, more = sorted((float(measured), value))
    return more <= _SIMILAR_RATIO * fewer if fewer > 1 else more == fewer


def _missing(likeness: Likeness, pools: Sequence[Sequence[Row]]) -> list[str]:
    """Return a phrase for each thing about the job that no measured run had."""
    absent = [
        _phrase(column, value)
        for column, value in {**likeness.traits, **likeness.features}.items()
        if not any(_is_like(run[column], value) for run in pools[0])
    ]
    if not absent and not pools[-1]:
        shared = sum(map(bool, pools))
        absent = [" with ".join(_phrase(*trait) for trait in list(likeness.traits.items())[:shared])]
    return [*likeness.untested, *absent]


def _phrase(column: str, value: Value) -> str:
    if isinstance(value, str):
        return f"{column} {value}"
    return f"about {size(value)}" if column.endswith("_bytes") else f"{column} near {value:,}"


def _sources(runs: Sequence[Row]) -> int:
    return len({run["source"] for run in runs})


def _is_enough(runs: Sequence[Row]) -> bool:
    return len(runs) >= _LEAST_RUNS and _sources(runs) >= _LEAST_SOURCES


def _factor(runs: Sequence[Row], share: float) -> float:
    """Return the least factor within which this share of the runs lie.

    Every source weighs the same, except that one with few runs weighs less, so that no single run sets the range.
    """
    runs_of = Counter(run["source"] for run in runs)
    misses = np.abs(np.log1p([float(run["error"]) for run in runs]))
    order = np.argsort(misses)
    held = np.cumsum([1 / max(runs_of[runs[index]["source"]], _LEAST_RUNS) for index in order])
    return math.exp(misses[order[np.searchsorted(held / held[-1], share - 1e-9)]])
