"""What every run starts from: its jobs' models and its fabric's router."""

import gc
from typing import Any

from fabricsim.errors import ScenarioError, under_key
from fabricsim.jobs.base import JobModel, model_of
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.limits import check_gpus
from fabricsim.topology.build import build_fabric
from fabricsim.topology.routing.router import Router

_LARGE_CLUSTER_GPUS = 2048


def models_of(scenario: Scenario) -> list[JobModel[Any]]:
    """Place a scenario's jobs, and return their models."""
    jobs, models = place_jobs(scenario), []
    check_gpus(scenario, jobs)
    if not any(job.repeats for job in jobs):
        raise ScenarioError("every job lasts as long as the others, so none would end. Add one that does.", ("jobs",))
    for job in jobs:
        with under_key("jobs", job.index):
            models.append(model_of(job))
    return models


def router_of(scenario: Scenario) -> Router:
    """Build a scenario's fabric, and return its router."""
    if scenario.cluster.hardware.gpus >= _LARGE_CLUSTER_GPUS:
        # Earlier runs linger in reference cycles. The collector counts objects, not their arrays, so it comes too late.
        gc.collect()
    return Router(build_fabric(scenario), scenario.fabric.routing_scheme, scenario.simulation.seed)
