"""Refuses a run that would exhaust memory or go on for hours, before it starts."""

from collections.abc import Sequence
from typing import Any

from fabricsim.errors import ScenarioError
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.faults import Stragglers
from fabricsim.scenario.schema import Scenario

MAX_SIMULATED_GPUS = 2**18
MAX_STRAGGLER_PERIODS = 10_000_000
LONGEST_RUN_S = 2 * 3600.0


def check_gpus(scenario: Scenario, jobs: Sequence[PlacedJob[Any]]) -> None:
    """Refuse to simulate more GPUs at work than the limit. The analytic engine takes any cluster."""
    gpus = sum(len(set(job.spec.needed_ranks() or ())) or len(job.gpus) for job in jobs)
    gpus = min(gpus, scenario.cluster.hardware.gpus)
    if scenario.simulation.simulates and gpus > MAX_SIMULATED_GPUS:
        raise ScenarioError(
            f"{gpus:,} GPUs in jobs are past the limit of {MAX_SIMULATED_GPUS:,} in a simulation. Use "
            "`engine: analytic`, or give the jobs fewer `gpus`.",
            ("jobs",),
        )


def check_length(scenario: Scenario, wall_time_s: float, simulated_s: float) -> None:
    """Refuse a run that is expected to take too long, given its estimated wall time and simulated time."""
    limit_s = max(LONGEST_RUN_S, scenario.simulation.max_run_time_s)
    if wall_time_s > limit_s:
        raise ScenarioError(
            f"simulating this would take about {wall_time_s / 3600:,.1f} h, past the limit of {limit_s / 3600:,.3g} h. "
            "Use fewer repeats, steps, micro-batches or tokens, or `engine: analytic`, or raise "
            "`simulation.max_run_time`.",
            ("jobs",),
        )
    for index, fault in enumerate(scenario.faults):
        if isinstance(fault, Stragglers) and fault.period_s:
            periods = (min(fault.end_s, simulated_s) - fault.at_s) / fault.period_s
            if periods > MAX_STRAGGLER_PERIODS:
                raise ScenarioError(
                    f"about {periods:.2g} periods are past the limit of {MAX_STRAGGLER_PERIODS:,}. Use a longer one.",
                    ("faults", index, "period"),
                )
