"""A fabric's relative throughput: each job's time alone on one big switch ÷ its time there, averaged by GPUs."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from fabricsim.api import run
from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.jobs.forecast import Forecast
from fabricsim.registry.engines import has_queues
from fabricsim.registry.job_kinds import JOB_KINDS
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.preparing import models_of
from fabricsim.simulation.together import outcomes_of
from fabricsim.studies.common.quiet import on_one_switch
from fabricsim.studies.common.rounds import Answer, Rounds
from fabricsim.studies.common.tasks import with_settings
from fabricsim.studies.design.candidates import Trial, protocol_rank
from fabricsim.studies.design.of_fleet import fleet_paces, fleet_quiet_times, fleet_warnings
from fabricsim.studies.fleet.arrivals import workload_of
from fabricsim.studies.fleet.study import for_moments

Measurement = float | ScenarioError | SimulationError | None


class Measurer:
    """Estimates and simulates the scenario's jobs on fabrics."""

    def __init__(self, scenario: Scenario, trials: Sequence[Trial], rounds: Rounds) -> None:
        self.engine = scenario.simulation.engine_or_flow
        # Whether the runs have queues, loss or faults, which the analytical model leaves out.
        self.outruns_model = has_queues(self.engine) or bool(scenario.faults)
        self.on_answer: Callable[[], None] = lambda: None
        self._scenario, self._rounds = scenario, rounds
        self._best_protocol = min((trial.fabric for trial in trials), key=protocol_rank)
        self._quiet: dict[tuple[str, int], Answer] = {}

    def estimate(self, trials: Sequence[Trial]) -> list[Measurement]:
        """Return what the analytical model expects of each trial, or None where it does not apply."""
        return self._measure("analytic", [(_as_clos(trial), 0) for trial in trials])

    def simulate(self, runs: Sequence[tuple[Trial, int]]) -> list[Measurement]:
        """Return the simulated throughput of each trial with the scenario's seed plus an offset."""
        return self._measure(self.engine, [(trial.fabric, offset) for trial, offset in runs])

    def warnings_of(self, trial: Trial) -> list[str]:
        """Return the warnings that an ordinary run gives on a trial's fabric."""
        (answer,) = self._rounds.ask_all(run_warnings, [self._with(trial.fabric, self.engine, 0)])
        return list(answer["warnings"])

    def _measure(self, engine: str, runs: Sequence[tuple[FabricSpec, int]]) -> list[Measurement]:
        offsets = sorted({offset for _, offset in runs if (engine, offset) not in self._quiet})
        references = [on_one_switch(self._with(self._best_protocol, engine, offset)) for offset in offsets]
        for offset, quiet in zip(offsets, self._rounds.ask(quiet_times, references), strict=True):
            if isinstance(quiet, Exception) and engine == self.engine:
                raise quiet
            self._quiet[engine, offset] = {} if isinstance(quiet, Exception) else quiet
        if engine != self.engine and not all(
            self._quiet[engine, offset] for _, offset in runs
        ):  # some job has no closed form
            return [None] * len(runs)
        outcomes = self._rounds.ask(
            paces, [self._with(fabric, engine, offset) for fabric, offset in runs], self.on_answer
        )
        return [
            outcome if isinstance(outcome, Exception) else _throughput(outcome, self._quiet[engine, offset])
            for outcome, (_, offset) in zip(outcomes, runs, strict=True)
        ]

    def _with(self, fabric: FabricSpec, engine: str, seed_offset: int) -> Scenario:
        scenario, seed = self._scenario.model_copy(update={"fabric": fabric}), self._scenario.simulation.seed
        return with_settings(scenario, engine=engine, seed=seed + seed_offset, trace="summary")


def check_jobs(scenario: Scenario) -> None:
    """Raise the errors that would be the same on every fabric."""
    if scenario.arrivals:
        workload_of(for_moments(scenario))
        return
    if not any(job.traits.runs_alone for job in scenario.jobs):
        raise ScenarioError("design needs the jobs that the fabric is for. Add one that ends by itself.", ("jobs",))
    models_of(scenario)


def paces(scenario: Scenario) -> Answer:
    """Return the name, GPUs and seconds for one repeat of each job that does work of its own."""
    if scenario.arrivals:
        return fleet_paces(scenario)
    models, serves = models_of(scenario), any(job.traits.serves_requests for job in scenario.jobs)
    times_s: Sequence[float | None]
    if not scenario.simulation.simulates:
        times_s = [outcome.time_s if outcome and not serves else None for outcome in Forecast(models).outcomes]
    else:
        times_s = [
            model.figures(outcome)["latency_s"]["mean"]
            if model.job.spec.traits.serves_requests
            else outcome.time_s / outcome.repeats
            for model, outcome in zip(models, outcomes_of(models), strict=True)
        ]
    jobs = zip((model.job for model in models), times_s, strict=True)
    return {"jobs": [[job.name, len(job.gpus), time_s] for job, time_s in jobs if job.spec.traits.runs_alone]}


def quiet_times(scenario: Scenario) -> Answer:
    """Return the seconds for one repeat of each job alone, by name."""
    if scenario.arrivals:
        return fleet_quiet_times(scenario)
    jobs = run(scenario).summary["jobs"]
    return {
        job["name"]: job["alone_latency_s"]
        if _serves(job)
        else (job.get("alone_time_s") or job["time_s"]) / job["repeats"]
        for job in jobs
    }


def run_warnings(scenario: Scenario) -> Answer:
    """Return the warnings of an ordinary run."""
    if scenario.arrivals:
        return fleet_warnings(scenario)
    return {"warnings": run(scenario).summary["warnings"]}


def _serves(job: dict[str, Any]) -> bool:
    """Return whether a job's length is set by its arrivals, so that its mean request takes the place of a repeat."""
    return JOB_KINDS[job["kind"]].serves_requests


def _throughput(answer: Answer, quiet_s: dict[str, Any]) -> float | None:
    if any(time_s is None for _, _, time_s in answer["jobs"]):
        return None
    shares = [quiet_s[name] / time_s if time_s else 1.0 for name, _, time_s in answer["jobs"]]
    return statistics.fmean(shares, [gpus for _, gpus, _ in answer["jobs"]])


def _as_clos(trial: Trial) -> FabricSpec:
    """Return a Clos with the trial's leaves and pods. A torus or a Dragonfly+ only adds ways to be slower."""
    fabric = trial.fabric
    if trial.is_modelled or fabric.graph is not None or not fabric.topology_entry.fills_leaves:
        return fabric
    pods = {"pod_gpus": trial.shape.pod_gpus} | ({} if trial.shape.pod_gpus else {"core_oversubscription": 1.0})
    return fabric.model_copy(update={"topology": "non-rail", "spines": None, **pods})
