"""Asks the engine how much the jobs of a moment slow down, and tells beforehand what asking would cost."""

import math
from collections.abc import Callable, Sequence

from fabricsim.api import run
from fabricsim.errors import ScenarioError
from fabricsim.jobs.forecast import Forecast
from fabricsim.ranks.base import Cost
from fabricsim.registry.engines import simulates
from fabricsim.scenario.moments import moment_of
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.preparing import models_of, router_of
from fabricsim.simulation.together import repeat_cost, steady_times_s
from fabricsim.studies.common.quiet import on_one_switch
from fabricsim.studies.common.rounds import Answer, Rounds
from fabricsim.studies.fleet.crowding import Crowding
from fabricsim.studies.fleet.profiles import Profile
from fabricsim.studies.fleet.scheduler import Stay
from fabricsim.topology.routing.router import Router

# Rough speeds of one core. They are constants, not timings, so that a scenario gives the same result everywhere.
_JOB_SET_UP_S, _GPU_SET_UP_S, _OPERATION_S, _FLOW_S = 0.01, 1e-4, 3e-7, 5e-8
# On crowded links each flow changes the rates of others, and of more of them where more GPUs share the links.
_CROWDED_FLOW_S, _CROWD_GPUS = 1.5e-6, 4096
_CHUNK_HOP_S = 1.5e-7
# The jobs start at different times and each must finish a whole repeat, which takes this many more of the slowest.
_EXTRA_REPEATS = 1.3
_ANALYTIC_REPEATS = 16


class EngineRuns:
    """Simulates moments of one scenario's fleet."""

    def __init__(self, scenario: Scenario) -> None:
        self.count = 0
        self.router = router_of(scenario)
        self._scenario, self._quiet = scenario, on_one_switch(scenario)
        self._quiet_router = router_of(self._quiet)
        self._quiet_s: dict[Profile, float] = {}
        self._costs: dict[Profile, Cost] = {}

    def slowdowns(self, stays: Sequence[Stay], repeats: int) -> list[float]:
        """Return the slowdown of each of these jobs beside the others, over so many repeats of the slowest."""
        self.count += 1
        moment = moment_of(self._scenario, [stay.tenant() for stay in stays], repeats if len(stays) > 1 else 1)
        return self._against_quiet(stays, times_together_s(moment, self.router))

    def slowdowns_of_each(
        self, moments: Sequence[Sequence[Stay]], rounds: Rounds, on_answer: Callable[[], None]
    ) -> list[list[float]]:
        """Return the slowdowns in each of several moments, which workers may share."""
        self.count += len(moments)
        scenarios = [moment_of(self._scenario, [stay.tenant() for stay in stays]) for stays in moments]
        answers = rounds.ask_all(moment_times, scenarios, on_answer)
        return [self._against_quiet(stays, answer["times_s"]) for stays, answer in zip(moments, answers, strict=True)]

    def effort_s(self, stays: Sequence[Stay], crowdings: Sequence[Crowding], repeats: int) -> float:
        """Return roughly how many seconds of one core `slowdowns` would take."""
        length_s = max(stay.profile.repeat_s for stay in stays) * (repeats + _EXTRA_REPEATS)
        reach = math.sqrt(sum(stay.profile.gpus for stay in stays) / _CROWD_GPUS)
        effort_s = 0.0
        for profile, crowding in zip((stay.profile for stay in stays), crowdings, strict=True):
            cost, runs = self._cost(profile), length_s / profile.repeat_s if len(stays) > 1 and profile.repeat_s else 1
            flow_s = _FLOW_S + _CROWDED_FLOW_S * reach * min(crowding.together, 1.0)
            repeat_s = cost.operations * _OPERATION_S + cost.flows * flow_s + cost.chunk_hops * _CHUNK_HOP_S
            effort_s += _JOB_SET_UP_S + profile.gpus * _GPU_SET_UP_S + runs * repeat_s
        return effort_s

    def _cost(self, profile: Profile) -> Cost:
        engine = self._scenario.simulation.engine
        if profile not in self._costs and simulates(engine):
            cost = repeat_cost(moment_of(self._scenario, [profile.packed()]), self.router)
            self._costs[profile] = cost._replace(chunk_hops=0.0) if engine == "flow" else cost
        return self._costs.get(profile, Cost())

    def _against_quiet(self, stays: Sequence[Stay], times_s: Sequence[float]) -> list[float]:
        slowdowns = []
        for profile, time_s in zip((stay.profile for stay in stays), times_s, strict=True):
            if profile not in self._quiet_s:
                alone = moment_of(self._quiet, [profile.packed()])
                (self._quiet_s[profile],) = times_together_s(alone, self._quiet_router)
            slowdowns.append(time_s / self._quiet_s[profile] if time_s else 1.0)
        return slowdowns


def times_together_s(moment: Scenario, router: Router | None = None) -> list[float]:
    """Return the time of one repeat of each job of a moment, on the scenario's engine."""
    if moment.simulation.simulates:
        return steady_times_s(moment, router)
    # The model averages over the whole run, which must be long for the staggered starts not to count.
    jobs = [
        job.model_copy(update={"repeat": _ANALYTIC_REPEATS}) if isinstance(job.repeat, int) else job
        for job in moment.jobs
    ]
    forecast = Forecast(models_of(moment.model_copy(update={"jobs": tuple(jobs)})))
    if None in forecast.outcomes:
        raise ScenarioError(
            f"the analytic engine cannot tell how these jobs slow each other, because {forecast.unknown}. Use `flow`.",
            ("simulation", "engine"),
        )
    return [outcome.time_s for outcome in forecast.outcomes if outcome]


def moment_times(moment: Scenario) -> Answer:
    """Answer `times_together_s` in any process."""
    return {"times_s": times_together_s(moment)}


def fabric_warnings(scenario: Scenario, profiles: Sequence[Profile]) -> list[str]:
    """Return the warnings of an ordinary run of the smallest job, which cover the fabric and the settings."""
    smallest = min(profiles, key=lambda profile: profile.gpus, default=None)
    if smallest is None:
        return ["Every job fits one node, so none uses the fabric."]
    warnings = run(moment_of(scenario, [smallest.packed()])).summary["warnings"]
    return [warning for warning in warnings if not warning.startswith("Job 'job0'")]
