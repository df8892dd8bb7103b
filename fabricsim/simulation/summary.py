"""The parts of a run's summary that every engine builds in the same way."""

from typing import Any

from fabricsim.jobs.base import Figures, JobModel
from fabricsim.jobs.forecast import Forecast
from fabricsim.ranks.base import Outcome
from fabricsim.scenario.nccl import unmodelled_warning
from fabricsim.scenario.schema import Scenario
from fabricsim.scenario.slips import slip_warnings
from fabricsim.simulation.fatal_faults import fault_warnings
from fabricsim.simulation.idle_keys import idle_key_warnings
from fabricsim.simulation.nccl_warnings import nccl_warnings
from fabricsim.simulation.unmodelled import (
    idle_nccl_warnings,
    shared_gpu_warnings,
)


def heading(scenario: Scenario, engine: str, reason: str, time_s: float, warnings: list[str]) -> Figures:
    """Return the keys that open a summary, with each warning once."""
    return {
        "name": scenario.name,
        "engine": engine,
        "engine_reason": reason,
        "seed": scenario.simulation.seed,
        "time_s": float(time_s),
        "warnings": list(dict.fromkeys(warnings)),
    }


def input_warnings(scenario: Scenario, models: list[JobModel[Any]], engine: str) -> list[str]:
    """Return the warnings that are known before the run, from the scenario and where its jobs lie."""
    unmodelled = unmodelled_warning(scenario.nccl, *(job.nccl for job in scenario.jobs))
    of_jobs = [f"Job {model.job.name!r}: {warning}" for model in models for warning in model.warnings]
    of_jobs += shared_gpu_warnings([model.job for model in models])
    of_jobs += [warning for model in models for warning in idle_nccl_warnings(model.job)]
    of_jobs += [warning for model in models for warning in nccl_warnings(model.job)]
    of_jobs += idle_key_warnings(scenario, [model.job for model in models], engine)
    of_jobs += fault_warnings(scenario, [model.job for model in models])
    of_jobs += slip_warnings(scenario)
    return [unmodelled, *of_jobs] if unmodelled else of_jobs


def job_summary(forecast: Forecast, index: int, outcome: Outcome) -> Figures:
    """Return one job's figures, beside what the analytical model expected of it."""
    model, expected = forecast.models[index], forecast.outcomes[index]
    return {
        "name": model.job.name,
        "kind": model.job.spec.kind,
        "gpus": len(model.job.gpus),
        "repeats": outcome.repeats,
        "time_s": float(outcome.time_s),
        "analytic_time_s": None if model.estimate is None else model.estimate.time_s * outcome.repeats,
        **model.figures(outcome),
        "analytic": {
            "bound_s": forecast.bounds_s[index] * outcome.repeats,
            "expected_s": expected and expected.time_s * outcome.repeats,
            **{name.removeprefix("analytic_"): value for name, value in model.closed_forms.items()},
        },
    }


def add_slowdowns(jobs: list[Figures], repeats_alone_s: list[float | None]) -> None:
    """Add to each job's figures its time alone and its slowdown, given the time of one repeat alone."""
    for job, once_s in zip(jobs, repeats_alone_s, strict=True):
        alone_s = None if once_s is None else once_s * job["repeats"]
        job |= {"alone_time_s": alone_s, "slowdown": job["time_s"] / alone_s if alone_s else None}
        if alone_s and "alone_latency_s" in job:  # its requests' arrivals may set its time, however slow they are
            job["slowdown"] = job["latency_s"]["mean"] / job["alone_latency_s"]
