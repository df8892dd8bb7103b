"""Goodput: the share of a healthy job's tokens that a long run keeps, under each `on_failure` policy."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import lambertw

from fabricsim.errors import ScenarioError, under_key
from fabricsim.jobs.placing import place_jobs
from fabricsim.network.engines import open_network
from fabricsim.progress import Progress
from fabricsim.ranks.base import RunContext
from fabricsim.ranks.placed import PlacedJob
from fabricsim.recovery.gpu_assigner import GpuAssigner
from fabricsim.recovery.model import damage_warnings, idle_gpus
from fabricsim.recovery.policies import Policy
from fabricsim.results.goodput import Goodput
from fabricsim.scenario.faults import NetworkFault
from fabricsim.scenario.jobs.training import FAILURE_POLICIES
from fabricsim.scenario.loading.load import ScenarioLike, load_scenario, run_overrides
from fabricsim.scenario.reliability import Reliability
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.idle_keys import idle_goodput_warnings, without_failure_keys
from fabricsim.simulation.run import simulate
from fabricsim.studies.common.variant_runs import margin
from fabricsim.studies.goodput.failure_history import USES_OF_TIME, FailureHistory, draw_failures, failures_per_gpu_s
from fabricsim.studies.goodput.operating_points import OperatingPoints
from fabricsim.text.names import choose
from fabricsim.topology.build import build_fabric
from fabricsim.topology.routing.router import Router

POLICIES = tuple(FAILURE_POLICIES)

_MOST_FAILURES = 1_000_000  # over all seeds


def goodput(
    scenario: ScenarioLike,
    engine: str | None = None,
    seed: int | None = None,
    *,
    seeds: int = 8,
    policies: Iterable[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Progress | None = None,
) -> Goodput:
    """Play the scenario's training job over `reliability.duration`, once for each seed and policy.

    `policies` are by default all four. The top of the summary holds the figures of the job's own `on_failure`, or of
    the first policy if that one is left out.

    The result's `runs` has a row for each policy and seed, and its `timeline` the first seed's changes of state.
    `engine: auto` means `flow`. In its `summary`, `policies` lists these means over the seeds:

    - `goodput`, `goodput_interval`: Tokens kept over the healthy job's, and the 95% confidence interval of that mean.
    - `goodput_with_spares`: The same, if the spares could have trained too.
    - `failures`, `failures_by_component`, `interruptions`, `mean_dead_gpus`: All failures, those that stopped the job,
      and the mean damage over time.
    - `time_s`: The duration, divided into `useful`, `degraded` (lost to missing GPUs), `checkpoints`, `lost_work`,
      `restarts` and `waiting`.
    - `tokens`, `energy_j`, `energy_per_token_j`: GPUs draw their rated or boosted power while they compute,
      `idle_power` of it otherwise, and none when dead.
    - `best_checkpoint_interval_s`, `goodput_at_best_interval`: None if nothing fails.
    - `damage`: For each kind met, its degrees, batch and power, `step_time_ratio` and `resharding_share`.
    """
    checked = load_scenario(scenario, run_overrides(overrides, engine, seed))
    if type(seeds) is not int or not 1 <= seeds <= 10_000:
        raise ScenarioError(f"seeds must be a whole number from 1 to 10,000, not {seeds!r}.")
    listed = [policies] if isinstance(policies, str) else policies or ()
    names = list(dict.fromkeys(choose(name, POLICIES, "policy") for name in listed))
    with checked.locating_errors():
        study = Study(checked)
        return study.run(names, seeds, on_progress or (lambda _: None))


def best_interval_s(interruptions_per_s: float, write_time_s: float) -> float:
    """Return the checkpoint interval τ that keeps the most work under Poisson failures.

    It maximises τ / (exp(λ(τ + δ)) − 1), for failure rate λ and write time δ. Young's √(2δ/λ) is its first term.
    """
    exposure = interruptions_per_s * write_time_s
    if exposure < 1e-9:
        return math.sqrt(2 * write_time_s / interruptions_per_s)
    return float(1 + lambertw(-math.exp(-exposure - 1)).real) / interruptions_per_s


class Study:
    """Plays a scenario's training job through the same failures under several policies."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._reliability = scenario.reliability
        self._hardware = hardware = scenario.cluster.hardware
        self._warnings: list[str] = []
        self._job = job = _training_job(self._steady())
        with under_key("jobs", job.index):
            self._whole = job.training_step(job.spec)
            self.assigner = self._assigner(Policy(job, self._whole, "restart"))
        self._rate_per_gpu_s = failures_per_gpu_s(self._reliability, hardware.gpus_per_node)
        self._context = functools.cache(self._open_context)

    def operating_points(self, policy: str) -> OperatingPoints:
        """Return the job's operating points under a policy."""
        with under_key("jobs", self._job.index):
            return OperatingPoints(Policy(self._job, self._whole, policy), self.assigner, self._context)

    def run(self, names: list[str], seeds: int, on_progress: Progress) -> Goodput:
        """Play each named policy once for each seed, and return the figures of all."""
        self._check_size(seeds)
        contenders, first_seed = self._contenders(names), self._scenario.simulation.seed
        share = 1 / (1 + len(contenders))
        played = [contender.policy.name for contender in contenders]
        self._warnings += idle_goodput_warnings(self._scenario, self._job.spec.ntp, played)
        healthy = simulate(without_failure_keys(self._job.scenario), lambda done: on_progress(share * done)).summary
        step = healthy["jobs"][self._job.index]
        numbers = range(first_seed, first_seed + seeds)
        failures_by_seed = [
            list(draw_failures(self._reliability, self.assigner.gpus, self._hardware.gpus_per_node, n)) for n in numbers
        ]
        policies, runs, timeline = [], [], []
        for index, operating_points in enumerate(contenders, 2):
            name = operating_points.policy.name

            def play(
                reliability: Reliability, operating_points: OperatingPoints = operating_points
            ) -> list[FailureHistory]:
                arguments = (reliability, len(self.assigner.gpus), self._rate_per_gpu_s, operating_points)
                return [FailureHistory(*arguments).run(failures) for failures in failures_by_seed]

            histories = play(self._reliability)
            rows = [{"policy": name, "seed": n, **self._row(one)} for n, one in zip(numbers, histories, strict=True)]
            figures = self._means(pd.DataFrame(rows), histories, step["tokens_per_s"])
            figures |= self._best_checkpoints(histories, play, step["step_time_s"])
            policies.append({"policy": name, **figures, "damage": operating_points.damage()})
            self._warnings += [
                f"Under {name}, {w}" for w in damage_warnings(operating_points.policy, policies[-1]["damage"])
            ]
            runs += rows
            timeline += [(name, *row) for row in histories[0].timeline]
            on_progress(share * index)
        own = next((one for one in policies if one["policy"] == self._job.spec.on_failure), policies[0])
        summary = {**self._heading(healthy, seeds), **own, "policies": policies}
        columns = ["policy", "time_s", "state", "throughput", "dead_gpus"]
        return Goodput(summary, pd.DataFrame(runs), pd.DataFrame(timeline, columns=columns), self._scenario)

    def _steady(self) -> Scenario:
        """Return the scenario whose step stands for all: without the faults that come and go, and on one engine."""
        scenario, settings = self._scenario, self._scenario.simulation
        kept = tuple(f for f in scenario.faults if f.kind != "gpu-down" and not f.at_s and f.until_s is None)
        if len(kept) < len(scenario.faults):
            self._warnings.append("Faults with `at` or `until`, and gpu-down, are left out: goodput draws its own.")
        if any(not isinstance(fault, NetworkFault) for fault in kept):
            self._warnings.append("Slow GPUs lengthen the healthy step, against which goodput is measured.")
        simulation = settings.model_copy(update={"engine": settings.engine_or_flow, "trace": "summary"})
        return scenario.model_copy(update={"faults": kept, "simulation": simulation})

    def _assigner(self, policy: Policy) -> GpuAssigner:
        hardware = self._hardware
        domain_size, first = hardware.nvlink_domain, hardware.gpus
        first += -first % max(domain_size, hardware.gpus_per_node)
        if self._reliability.spare_nodes > max(hardware.nodes, 64):
            message = f"{self._reliability.spare_nodes:,} spares are more than the cluster's {hardware.nodes:,} nodes."
            raise ScenarioError(message, ("reliability", "spare_nodes"))
        offered = first + np.arange(self._reliability.spare_nodes * hardware.gpus_per_node)
        beside, elsewhere = idle_gpus(self._job)
        assigner = GpuAssigner(policy.gpus, offered, beside, domain_size, hardware.gpus_per_node)
        if len(assigner.spares) < len(offered):
            self._warnings.append(
                f"Only {len(assigner.spares):,} of the {len(offered):,} spare GPUs are used: they stand in as whole "
                f"groups of {assigner.piece_size}."
            )
        if len(elsewhere) and not len(offered):
            self._warnings.append(
                f"The cluster's {len(elsewhere):,} unused GPUs are not spares here. Set reliability.spare_nodes."
            )
        return assigner

    def _check_size(self, seeds: int) -> None:
        expected = self._rate_per_gpu_s * len(self.assigner.gpus) * self._reliability.duration_s
        if expected * seeds > _MOST_FAILURES:
            raise ScenarioError(
                f"{expected:,.0f} failures × {seeds} seeds are past the limit of {_MOST_FAILURES:,}. Lower the rate, "
                "the duration or the seeds.",
                ("reliability", "failures_per_1000_node_days"),
            )

    def _contenders(self, names: list[str]) -> list[OperatingPoints]:
        """Return the operating points of each policy to compare.

        A policy that the job cannot follow is an error if it was asked for, and is otherwise left out.
        """
        contenders = []
        for name in names or POLICIES:
            try:
                contenders.append(self.operating_points(name))
            except ScenarioError as error:
                if names or name == self._job.spec.on_failure:
                    raise
                self._warnings.append(f"Left out: {error.message}")
        return contenders

    def _open_context(self) -> RunContext | None:
        scenario, settings = self._job.scenario, self._job.scenario.simulation
        if not settings.simulates:
            return None
        router = Router(build_fabric(scenario), scenario.fabric.routing_scheme, settings.seed)
        return RunContext(router.fabric, open_network(settings.engine, router, scenario, settings.seed, "summary"), 1.0)

    def _row(self, history: FailureHistory) -> dict[str, float]:
        return {
            "goodput": history.goodput,
            "failures": history.failures.total(),
            "interruptions": history.interruptions,
            "mean_dead_gpus": history.dead_gpu_s / self._reliability.duration_s,
            "energy_j": history.rated_gpu_s * self._hardware.gpu.power_w,
            **{f"{use}_s": time_s for use, time_s in history.time_s.items()},
        }

    def _means(self, runs: pd.DataFrame, histories: list[FailureHistory], tokens_per_s: float) -> dict[str, Any]:
        mean, spread = runs.mean(numeric_only=True), margin(runs["goodput"])
        tokens, share = mean["useful_s"] * tokens_per_s, mean["goodput"]
        return {
            "goodput": share,
            "goodput_interval": None if spread is None else [max(0.0, share - spread), min(1.0, share + spread)],
            "goodput_with_spares": share * len(self._job.gpus) / len(self.assigner.gpus),
            **{key: mean[key] for key in ("failures", "interruptions", "mean_dead_gpus", "energy_j")},
            "failures_by_component": {
                component.name: np.mean([history.failures[component.name] for history in histories])
                for component in self._reliability.failing
            },
            "time_s": {use: mean[f"{use}_s"] for use in USES_OF_TIME},
            "tokens": tokens,
            "energy_per_token_j": mean["energy_j"] / tokens if tokens else None,
        }

    def _best_checkpoints(
        self, histories: list[FailureHistory], play: Callable[[Reliability], list[FailureHistory]], step_s: float
    ) -> dict[str, float | None]:
        """Return the best checkpoint interval in theory, and its goodput with the same failures played again."""
        rate_per_s, reliability = float(np.mean([one.interruptions_per_s for one in histories])), self._reliability
        if not rate_per_s:
            return {"best_checkpoint_interval_s": None, "goodput_at_best_interval": None}
        interval_s = max(step_s, best_interval_s(rate_per_s, reliability.checkpoint.write_time_s))
        checkpoint = reliability.checkpoint.model_copy(update={"interval_s": interval_s})
        again = play(reliability.model_copy(update={"checkpoint": checkpoint}))
        return {
            "best_checkpoint_interval_s": interval_s,
            "goodput_at_best_interval": float(np.mean([history.goodput for history in again])),
        }

    def _heading(self, healthy: Mapping[str, Any], seeds: int) -> dict[str, Any]:
        step = healthy["jobs"][self._job.index]
        return {
            **{key: healthy[key] for key in ("name", "engine", "seed")},
            "seeds": seeds,
            "warnings": list(dict.fromkeys([*healthy["warnings"], *self._warnings])),
            "duration_s": self._reliability.duration_s,
            "gpus": len(self._job.gpus),
            "spare_gpus": len(self.assigner.gpus) - len(self._job.gpus),
            **{key: step[key] for key in ("step_time_s", "tokens_per_s")},
            "checkpoint_interval_s": self._reliability.checkpoint.interval_s,
        }


def _training_job(scenario: Scenario) -> PlacedJob[Any]:
    training = [job for job in place_jobs(scenario) if job.spec.traits.has_steps]
    if len(training) != 1:
        raise ScenarioError(f"goodput follows one training job, but there are {len(training)}.", ("jobs",))
    return training[0]
