"""From a scenario to its result."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.jobs.base import JobModel
from fabricsim.jobs.forecast import Forecast
from fabricsim.progress import JoinedProgress, Progress
from fabricsim.ranks.base import Outcome
from fabricsim.ranks.placement import check_handovers
from fabricsim.results.critical_path import critical_path
from fabricsim.results.joins import bubbles_table
from fabricsim.results.network_tables import network_summary, network_tables
from fabricsim.results.result import Result
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.checks import checks_table
from fabricsim.simulation.choice import Chooser, Setup
from fabricsim.simulation.chunk_warnings import coarse_chunk_warnings
from fabricsim.simulation.fatal_faults import check_estimate
from fabricsim.simulation.job_outputs import job_tables, outcome_warnings
from fabricsim.simulation.likely_ranges import add_likely_ranges
from fabricsim.simulation.preparing import models_of, router_of
from fabricsim.simulation.site_warnings import window_warnings
from fabricsim.simulation.summary import add_slowdowns, heading, input_warnings, job_summary
from fabricsim.simulation.unmodelled import (
    analytic_warnings,
    early_end_warnings,
    late_fault_warnings,
    late_start_warnings,
)
from fabricsim.topology.build import build_fabric

# The analytic engine models none of the network's figures.
_NO_NETWORK = {
    "bytes": dict.fromkeys(("nvlink", "nic", "spine", "cross_rail")),
    **dict.fromkeys(("collisions", "cross_rail_collisions", "collision_delay_s", "queue_wait_s")),
    **dict.fromkeys(("queue_wait_by_tier_s", "pause_s", "ecn_marks", "drops", "carried_forward")),
}


def simulate(scenario: Scenario, on_progress: Progress | None = None) -> Result:
    """Run a checked scenario and return its result. `on_progress` is told the estimated share done, from 0 to 1."""
    models = models_of(scenario)
    if not scenario.simulation.simulates:
        return _estimate(scenario, models)
    progress = JoinedProgress(on_progress, runs=2 if len(models) > 1 else 1)
    result = _simulate(scenario, models, progress)
    if on_progress:
        on_progress(1.0)
    return result


def _simulate(scenario: Scenario, models: list[JobModel[Any]], progress: JoinedProgress) -> Result:
    router = router_of(scenario)
    fabric, chooser = router.fabric, Chooser(scenario, router)
    setup = chooser.choose(models)
    if len(models) > 1:
        _time_each_alone(models, lambda model: chooser.alone(model, setup), progress)
        if any(model.estimate is None and model.job.repeats for model in models):
            setup = chooser.choose(models)  # background traffic is sized by the run's length, which is now known
    execution = setup.execution
    finished = setup.run(progress.share(1))

    forecast = Forecast(models)
    jobs = [job_summary(forecast, index, outcome) for index, outcome in enumerate(finished.outcomes)]
    if len(models) > 1:
        add_slowdowns(jobs, [model.alone_s for model in models])
    in_lock_step = [workload.job.name for workload in execution.workloads if workload.shares_processes()]
    warnings = [*fabric.warnings, *input_warnings(scenario, models, setup.engine), *execution.context.network.warnings]
    placed, times_s = [model.job for model in models], [outcome.time_s for outcome in finished.outcomes]
    check_handovers(placed, times_s)
    network = network_summary(finished.report, fabric)
    warnings += outcome_warnings(models, finished.outcomes)
    warnings += window_warnings(forecast)
    warnings += coarse_chunk_warnings(scenario, finished.report)
    warnings += late_start_warnings(placed, times_s)
    if network["bytes"]["spine"] or any(job.spec.share_gpus for job in placed):
        warnings += early_end_warnings(placed, times_s)
    warnings += late_fault_warnings(scenario, finished.time_s)
    if scenario.simulation.trace == "chunks" and setup.engine == "flow":
        warnings.append("The flow engine moves no chunks, so `trace: chunks` recorded only flows.")
    summary = {
        **heading(scenario, setup.engine, setup.reason, finished.time_s, warnings),
        "shortcuts": [f"{name}: GPUs in lock step share a process" for name in in_lock_step]
        + execution.shortcuts
        + execution.context.network.shortcuts,
        "jobs": jobs,
        "network": network,
    }
    add_likely_ranges(summary, models, fabric)
    tables = network_tables(finished.report, fabric, finished.drained_s, execution.context.log)
    tables["checks"] = functools.partial(checks_table, summary, forecast)
    tables |= job_tables(models, finished.outcomes)
    if (log := execution.context.log) is not None:
        tables["ops"] = ops = functools.cache(lambda: log.table(fabric.link_names))
        tables["bubbles"] = functools.partial(bubbles_table, log)
        last_job = _last_to_end(models, finished.outcomes)
        tables["critical_path"] = lambda: critical_path(log, ops(), last_job, finished.time_s)
    return Result(summary, scenario, tables, lambda: fabric.graph)


def _last_to_end(models: list[JobModel[Any]], outcomes: list[Outcome]) -> str:
    finite = [(model.job, outcome) for model, outcome in zip(models, outcomes, strict=True) if model.job.repeats]
    return max(finite, key=lambda pair: pair[0].spec.start_s + pair[1].time_s)[0].name


def _estimate(scenario: Scenario, models: list[JobModel[Any]]) -> Result:
    """Run the analytic engine, which gives each job its expected time, or its closed form where it has none."""
    jobs, outcomes, forecast = [], [], Forecast(models)
    for index, model in enumerate(models):
        job = model.job
        if model.estimate is None and job.repeats:
            raise ScenarioError(
                f"a {job.spec.kind} job has no closed form. Use the flow or chunk engine.", ("jobs", job.index, "kind")
            )
        once, repeats = forecast.outcomes[index] or model.estimate or Outcome(0.0), job.repeats or 1
        outcomes.append(replace(once, time_s=once.time_s * repeats, repeats=repeats))
        jobs.append(job_summary(forecast, index, outcomes[-1]))
        check_estimate(job, job.spec.start_s + jobs[-1]["time_s"])
    check_handovers([model.job for model in models], [job["time_s"] for job in jobs])
    if len(models) > 1:
        add_slowdowns(jobs, [forecast.alone_s(index) for index in range(len(models))])
    warnings = [
        *scenario.cluster.hardware.warnings,
        *forecast.cuts.warnings,
        *input_warnings(scenario, models, "analytic"),
        *analytic_warnings(scenario, forecast.unknown),
        *window_warnings(forecast),
        *outcome_warnings(models, outcomes),
    ]
    ends_s = (m.job.spec.start_s + job["time_s"] for m, job in zip(models, jobs, strict=True) if m.job.repeats)
    summary = {
        **heading(scenario, "analytic", "asked for", max(ends_s), warnings),
        "shortcuts": [],
        "jobs": jobs,
        "network": _NO_NETWORK,
    }
    add_likely_ranges(summary, models)
    tables: dict[str, Callable[[], Any]] = {"checks": functools.partial(checks_table, summary, forecast)}
    tables |= job_tables(models, outcomes)
    return Result(summary, scenario, tables, lambda: build_fabric(scenario).graph)


def _time_each_alone(
    models: list[JobModel[Any]], set_up: Callable[[JobModel[Any]], Setup], progress: JoinedProgress
) -> None:
    has_endless_jobs = not all(model.job.repeats for model in models)
    for model in models:
        on_progress = progress.share(1 / len(models))
        if not model.job.spec.traits.runs_alone:
            continue
        try:
            (alone,) = set_up(model).run(on_progress).outcomes
        except SimulationError:
            # A user's code may wait for events of another job. But beside endless traffic, a deadlock would never show.
            if has_endless_jobs or not model.job.spec.traits.holds_code:
                raise
        else:
            model.alone, model.alone_s = alone, alone.time_s / alone.repeats
