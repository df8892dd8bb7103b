"""Sets each simulated statistic beside the analytical model's prediction, and says why one may lie outside it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fabricsim.analytic.contention.queues import mean_wait_s
from fabricsim.analytic.contention.sharing import Sharing
from fabricsim.analytic.contention.traffic import CollisionCounter, Count, spine_bytes
from fabricsim.jobs.forecast import Forecast
from fabricsim.registry.engines import simulates
from fabricsim.results.result import TableColumns
from fabricsim.scenario.schema import Scenario
from fabricsim.text.quantities import listed

_COLUMNS = ("statistic", "job", "simulated", "expected", "low", "high", "flagged", "note")
# One seed in 200 lies beyond each of these quantiles. Counts get three standard deviations.
_QUANTILES = (0.005, 0.995)
_DEVIATIONS = 3
# What the model's own approximations add to the spread between seeds.
_TIME_ERROR = 0.10
_COLLISION_ERROR = 0.25
_BYTES_ERROR = 0.02
_BUBBLE_ERROR = 0.05  # of the step
_WAIT_FACTOR = 4
_UNEXPLAINED = "nothing in the scenario explains it, so the model's approximations or the simulation are at fault"


class Prediction(NamedTuple):
    """A statistic's expected value, and the range in which a run should find it. All are NaN where there is none."""

    expected: float = np.nan
    low: float = np.nan
    high: float = np.nan
    absence: str = ""  # why there is none


def checks_table(summary: Mapping[str, Any], forecast: Forecast) -> TableColumns:
    """Return a table with a row for each statistic of a run that the model predicts."""
    rows, scenario = [], forecast.models[0].job.scenario
    for statistic, job, value, prediction in _comparisons(summary, forecast):
        simulated = np.nan if value is None or not simulates(summary["engine"]) else float(value)
        is_outside = bool(simulated < prediction.low or simulated > prediction.high)
        note = prediction.absence
        if is_outside:
            note = _likely_reason(statistic, simulated > prediction.high, scenario, summary)
        rows.append((statistic, job, simulated, *prediction[:3], is_outside, note))
    return {name: np.array(column) for name, column in zip(_COLUMNS, zip(*rows, strict=True), strict=True)}


def _comparisons(summary: Mapping[str, Any], forecast: Forecast) -> Iterator[tuple[str, str, Any, Prediction]]:
    """Yield each statistic's name, job, simulated value and prediction. Those of the whole fabric have no job."""
    sharing, network, absent = forecast.sharing, summary["network"], Prediction(absence=forecast.unknown or "")
    ranges_s = list(zip(*map(sharing.cycles_at_quantile_s, _QUANTILES), strict=True)) if sharing else []
    for index, (model, job) in enumerate(zip(forecast.models, summary["jobs"], strict=True)):
        if not model.job.spec.traits.runs_alone:
            continue
        time, bubble, outcome = absent, absent, forecast.outcomes[index]
        if sharing and outcome:
            cycles, cycle_s = job["repeats"] * sharing.tenants[index].demand.cycles, sharing.timetables[index].cycle_s
            low_s, high_s = min(*ranges_s[index], cycle_s) * cycles, max(*ranges_s[index], cycle_s) * cycles
            low_s = max(low_s * (1 - _TIME_ERROR), job["analytic"]["bound_s"])
            time = Prediction(cycle_s * cycles, low_s, high_s * (1 + _TIME_ERROR))
            share = outcome.breakdown_s.get("bubble", 0.0) / (cycle_s or 1.0)
            margin = _BUBBLE_ERROR + share * (time.high - time.low) / (2 * time.expected or 1.0)
            bubble = Prediction(share, max(share - margin, 0.0), min(share + margin, 1.0))
        yield "time_s", job["name"], job["time_s"], time
        if "bubble_fraction" in job:
            yield "bubble_fraction", job["name"], job["bubble_fraction"], bubble
    counter = CollisionCounter(sharing) if sharing else None
    for name, cross_rail in (("collisions", False), ("cross_rail_collisions", True)):
        yield (
            name,
            "",
            network[name],
            _collisions(sharing, counter.count(cross_rail)) if sharing and counter else absent,
        )
    yield "spine_bytes", "", network["bytes"]["spine"], _spine_bytes(sharing) if sharing else absent
    if network["queue_wait_s"] or not simulates(summary["engine"]):
        wait = _queue_wait(sharing, forecast.models[0].job.scenario) if sharing else absent
        yield "queue_wait_mean_s", "", (network["queue_wait_s"] or {}).get("mean"), wait


def _collisions(sharing: Sharing, count: Count) -> Prediction:
    mean, deviation = count
    margin = _DEVIATIONS * deviation + (_COLLISION_ERROR + _length_error(sharing)) * mean
    return Prediction(mean, max(mean - margin, 0.0), mean + margin)


def _spine_bytes(sharing: Sharing) -> Prediction:
    expected = spine_bytes(sharing)
    is_sampled = any(transfer.is_sampled for transfer in sharing.transfers)
    margin = expected * ((_TIME_ERROR if is_sampled else _BYTES_ERROR) + _length_error(sharing))
    return Prediction(expected, max(expected - margin, 0.0), expected + margin)


def _length_error(sharing: Sharing) -> float:
    """Return the share by which the run's length may differ, if some job's traffic depends on that length."""
    if all(tenant.repeats for tenant in sharing.tenants):
        return 0.0
    low_s, high_s = (np.array(sharing.cycles_at_quantile_s(quantile)) for quantile in _QUANTILES)
    return float(np.max(high_s / np.maximum(low_s, 1e-12)) - 1) / 2 + 2 * _TIME_ERROR


def _queue_wait(sharing: Sharing, scenario: Scenario) -> Prediction:
    wait = mean_wait_s(sharing, scenario.fabric)
    if wait is None:
        return Prediction(absence="the model does not know where this congestion control settles on this fabric")
    return Prediction(wait.mean_s, wait.mean_s / _WAIT_FACTOR, wait.mean_s * _WAIT_FACTOR + wait.chunk_s)


def _likely_reason(statistic: str, is_above: bool, scenario: Scenario, summary: Mapping[str, Any]) -> str:
    """Name what the run had and the model leaves out, if that could move the statistic this way."""
    network, jobs = summary["network"], scenario.jobs
    depends_on_timing = statistic != "spine_bytes"
    is_longer = depends_on_timing and (is_above or statistic != "time_s")
    left_out = {
        "faults": bool(scenario.faults),
        "lost packets": is_longer and network["drops"],
        "pauses": is_longer and network["pause_s"],
        "rate cuts": is_longer and network["ecn_marks"],
        "variation in compute": depends_on_timing and any(getattr(job, "compute_variation", 0) for job in jobs),
    }
    if causes := [cause for cause, is_there in left_out.items() if is_there]:
        return f"the model leaves out {listed(causes, conjunction='and')}"
    if depends_on_timing and len(jobs) > 1:
        return "the jobs' bursts may meet more or less often than the model's timetable has them"
    if depends_on_timing and any(getattr(job, "pp", 1) > 1 for job in jobs):
        return "the model gives all stages and replicas the same waits, and keeps them in step"
    return _UNEXPLAINED
