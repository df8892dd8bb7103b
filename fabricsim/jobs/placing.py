"""Places a scenario's jobs, with their closed forms to tell when one can take over another's GPUs."""

import pkgutil
from typing import Any

from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.placement import choose_gpus
from fabricsim.scenario.schema import Scenario


def place_jobs(scenario: Scenario) -> list[PlacedJob[Any]]:
    """Give each job its GPUs."""
    return choose_gpus(scenario, _repeat_s)


def _repeat_s(job: PlacedJob[Any]) -> float:
    """Return the closed form of one repeat, or 0 if there is none. Recovery is left out: it needs every job's place."""
    estimate = pkgutil.resolve_name(job.spec.traits.model)(job).estimate
    return float(estimate.time_s) if estimate else 0.0
