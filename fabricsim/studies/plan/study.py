"""The best layouts of a training job: ranked by their expected time, and the finalists simulated on the fabric."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from fabricsim.errors import ScenarioError
from fabricsim.formats.jobs.megatron import (
    beyond_flags,
    megatron_command,
    megatron_environment,
    megatron_flags,
    reasons_to_leave_out,
)
from fabricsim.jobs.placing import place_jobs
from fabricsim.llm.megatron_rules import megatron_warnings
from fabricsim.progress import Progress
from fabricsim.scenario.loading.load import load_scenario, run_overrides
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.idle_keys import untraced_warnings
from fabricsim.studies.common.batch import run_all
from fabricsim.studies.common.differences import Differences
from fabricsim.studies.common.rows import bill, table_of
from fabricsim.studies.common.tasks import Summary, Task, seeded_task
from fabricsim.studies.common.variants import (
    Scenarios,
    Variant,
    check_positive,
    check_run_count,
    naming_errors,
    variants_of,
)
from fabricsim.studies.plan.crossings import RANK_ORDERS, site_columns, sites_spanned, sites_verdict
from fabricsim.studies.plan.front import with_front
from fabricsim.studies.plan.layouts import Candidate, Choice, Layouts, varied_best
from fabricsim.studies.plan.serving import plan_serving_job
from fabricsim.text.names import choose

_FINALISTS = 6
# Up to this size runs cost little, so twice as many are made, and more layouts get the benefit of the doubt.
_SMALL_CLUSTER_GPUS = 128
_DOUBT_WHEN_SMALL = 0.08
_FIRST_ROUND_SHARE = 0.7
_WORTH_ANOTHER_RUN = 0.01


def plan(
    scenario: Scenarios,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 1,
    *,
    free: Iterable[str] = (),
    job: str | None = None,
    finalists: int | None = None,
    engine: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Progress | None = None,
) -> pd.DataFrame:
    """Search for a job's best layout, and return a table of those that were simulated, best first.

    The search is over tp, pp, cp, ep, micro_batch, virtual_stages and recompute. A key that the job sets stays fixed
    unless `free` names it, or is "all". `vary` gives fabric choices: each gets its own search, and `on_front` marks
    the rows that no other beats in both cost and step time. Layouts that Megatron-LM would refuse are left out, and
    `attrs["left_out"]` says why. For a serving job the search is over tp, pp, ep and prefill, and the best serves most
    requests a second within the job's promise.

    A training job's row has the varied and searched keys, `dp`, `step_time_s`, `analytic_step_time_s`, `mfu`,
    `precision`, `tokens_per_s`, `memory_bytes`, `fits`, `engine`, `cost_usd`, `power_w`, `megatron_flags`,
    `megatron_command`, `megatron_environment`, `megatron_refuses` and `warnings`. Across sites it adds `crosses_sites`
    and `rank_order`, and `attrs["sites"]` has the verdict. If no layout fits in memory, the one row is the smallest. A
    saved scenario.json sets every key, so it needs `free`.
    """
    check_positive(seeds=seeds, finalists=1 if finalists is None else finalists)
    variants = variants_of(scenario, vary or {}, run_overrides(overrides, engine))
    check_run_count(len(variants) * seeds * (finalists or _FINALISTS))
    report = on_progress or (lambda _: None)
    if serving := _serving_job(variants[0].scenario, job):

        def run(tasks: Sequence[Task], before: float, after: float) -> list[Summary]:
            return run_all(tasks, workers, lambda done: report(before + (after - before) * done), scheduler)

        return plan_serving_job(variants, serving, _listed(free), seeds, finalists, run)
    freed = _freed(free)
    searches = [search for variant in variants for search in _searches(variant, job, freed, finalists)]

    def simulate(pick: Callable[[_Search], list[Candidate]], before: float, share: float) -> None:
        entries = [(search, candidate) for search in searches for candidate in pick(search)]
        tasks = [search.task(candidate, offset) for search, candidate in entries for offset in range(seeds)]
        summaries = run_all(tasks, workers, lambda done: report(before + share * done), scheduler)
        for index, (search, candidate) in enumerate(entries):
            search.enter(candidate, summaries[index * seeds : (index + 1) * seeds])

    simulate(_Search.favourites, 0.0, _FIRST_ROUND_SHARE)
    simulate(_Search.challengers, _FIRST_ROUND_SHARE, 1 - _FIRST_ROUND_SHARE)
    differences = Differences([variant.scenario for variant in variants])
    rows = [
        row | differences.columns(search.variant.scenario, row["engine"])
        for search in searches
        for row in search.rows.values()
    ]
    rows.sort(key=_best_first)
    rows = with_front(rows, lambda row: row["fits"] and not row["megatron_refuses"])
    table = table_of(rows, list(variants[0].labels))
    table.attrs["searched"] = searches[0].layouts.free
    table.attrs["left_out"] = list({rule: None for search in searches for rule in search.layouts.broken_rules})
    best_fabric = [row for row in rows if all(row[key] == rows[0][key] for key in variants[0].labels)]
    if verdict := sites_verdict(best_fabric):
        table.attrs["sites"] = verdict
    return table


def _searches(variant: Variant, job_name: str | None, freed: list[str], finalists: int | None) -> list["_Search"]:
    """Return one fabric's search or, for a job in several sites, one for each dimension that can cross them."""
    searches = []
    if variant.scenario.fabric.site_count > 1:
        with naming_errors(variant.labels), variant.scenario.locating_errors():
            job = place_jobs(variant.scenario)[_training_job(variant.scenario, job_name)]
        is_free = "rank_order" not in job.spec.model_fields_set or set(freed) == set(Choice._fields)
        for crossing, order in RANK_ORDERS.items() if is_free and sites_spanned(job) > 1 else ():
            ordered = load_scenario(variant.scenario, {f"jobs.{job.index}.rank_order": order})
            with suppress(ScenarioError):  # if neither way has a layout, the plain search says why
                searches.append(_Search(Variant(variant.labels, ordered), job_name, freed, finalists, crossing))
    return [search for search in searches if search.has_room] or [_Search(variant, job_name, freed, finalists)]


class _Search:
    """The search for the best layout on one fabric, and the rows of those simulated so far."""

    def __init__(
        self,
        variant: Variant,
        job_name: str | None,
        freed: list[str],
        finalists: int | None,
        crossing: str | None = None,
    ) -> None:
        self.variant = variant
        self.rows: dict[Choice, dict[str, Any]] = {}
        with naming_errors(variant.labels), variant.scenario.locating_errors():
            self._job = job = place_jobs(variant.scenario)[_training_job(variant.scenario, job_name)]
            self._free = [key for key in Choice._fields if key in freed or key not in job.spec.model_fields_set]
            self.layouts = Layouts(job, self._free, crossing)
            self._candidates = self.layouts.ranked()
            self._bill = bill(variant.scenario)
        is_small = len(job.gpus) <= _SMALL_CLUSTER_GPUS
        self._count = finalists or _FINALISTS * (2 if is_small else 1)
        self._doubt = _DOUBT_WHEN_SMALL if is_small else 0.0

    @property
    def has_room(self) -> bool:
        """Whether any layout fits in memory."""
        return self._candidates[0].fits

    def favourites(self) -> list[Candidate]:
        """Return the layouts of the first round, whose expected times are the best."""
        return varied_best(self._candidates, self._count) if self.has_room else self._candidates[:1]

    def challengers(self) -> list[Candidate]:
        """Return the layouts of the second round. The fabric may have slowed the favourites so much that others could
        still win.

        A layout is hoped to do as well against its estimate as the best simulated one with its degrees, and one with
        new degrees to meet its estimate.
        """
        ratios: dict[tuple[int, ...], list[float]] = {}
        for candidate in self._candidates:
            if row := self.rows.get(candidate.choice):
                ratios.setdefault(candidate.choice.degrees, []).append(row["step_time_s"] / candidate.expected_s)
        to_beat_s = min(row["step_time_s"] for row in self.rows.values()) * (1 - _WORTH_ANOTHER_RUN + self._doubt)
        hopes_s = {
            candidate: candidate.expected_s * min(ratios.get(candidate.choice.degrees, [1.0]))
            for candidate in self._candidates
            if candidate.fits and candidate.choice not in self.rows
        }
        hopeful = sorted((each for each in hopes_s if hopes_s[each] < to_beat_s), key=lambda each: hopes_s[each])
        return varied_best(hopeful, self._count)

    def task(self, candidate: Candidate, seed_offset: int) -> Task:
        """Return the run of one layout with one seed."""
        scenario = load_scenario(self.variant.scenario, candidate.choice.overrides(self._job.index))
        labels = self.variant.labels | candidate.choice._asdict()
        return seeded_task(labels, scenario, seed_offset, engine=scenario.simulation.engine_or_flow, trace="summary")

    def enter(self, candidate: Candidate, summaries: list[Summary]) -> None:
        """Record a layout's row from the summaries of its seeds."""
        choice, jobs = candidate.choice, [summary["jobs"][self._job.index] for summary in summaries]
        spec, step = self.layouts.spec(choice), self.layouts.step(choice)
        step_time_s = statistics.fmean(job["step_time_s"] for job in jobs)
        # The warning about the flags says the same.
        repeated = {f"Job {self._job.name!r}: {warning}" for warning in megatron_warnings(spec, step)}
        of_run = [warning for warning in summaries[0]["warnings"] if warning not in repeated]
        untraced = untraced_warnings(self.variant.scenario, "plan")
        self.rows[choice] = {
            **self.variant.labels,
            **choice._asdict(),
            "dp": step.layout.dp,
            **site_columns(self._job, step.layout),
            "step_time_s": step_time_s,
            "analytic_step_time_s": candidate.estimate_s,
            "mfu": step.mfu(step_time_s),
            "precision": spec.precision,
            "tokens_per_s": step.tokens / step_time_s,
            "memory_bytes": candidate.memory_bytes,
            "fits": candidate.fits,
            "engine": summaries[0]["engine"],
            **self._bill,
            "megatron_flags": megatron_flags(spec, step),
            "megatron_command": megatron_command(spec, step, self.variant.scenario.cluster.hardware.gpus_per_node),
            "megatron_environment": megatron_environment(spec, step),
            "megatron_refuses": bool(reasons_to_leave_out(spec, step)),
            "warnings": "\n".join(
                [*self._limits(), *self._plugin_faults(), *beyond_flags(spec, step), *untraced, *of_run]
            ),
        }

    def _plugin_faults(self) -> list[str]:
        fault = self.layouts.plugin_fault
        return [f"Layouts on which the schedule fails were left out. For one: {fault}"] if fault else []

    def _limits(self) -> list[str]:
        if not self._free:
            return ["The job sets every key, as a saved scenario does, so nothing was searched. Use --free all."]
        held = [key for key in self._free if key not in self.layouts.free]
        return [f"`layer_time` holds for one layout of a layer, so {', '.join(held)} stayed fixed."] if held else []


def _listed(names: Iterable[str]) -> list[str]:
    return [part.strip() for name in ([names] if isinstance(names, str) else names) for part in name.split(",")]


def _serving_job(scenario: Scenario, name: str | None) -> str | None:
    """Return the name of the serving job to plan, or None if the plan is of a training job."""
    jobs = dict(zip(scenario.job_names, scenario.jobs, strict=True))
    names = [own for own, job in jobs.items() if job.traits.has_steps or job.traits.serves_requests]
    if not any(jobs[own].traits.serves_requests for own in names):
        return None
    if name is None and len(names) > 1:
        raise ScenarioError(f"several jobs can be planned. Choose one with --job: {', '.join(names)}.", ("jobs",))
    chosen = names[0] if name is None else choose(name, names, "job to plan")
    return chosen if jobs[chosen].traits.serves_requests else None


def _freed(names: Iterable[str]) -> list[str]:
    keys = [choose(name, [*Choice._fields, "all"], "key to free") for name in _listed(names)]
    return list(Choice._fields) if "all" in keys else keys


def _training_job(scenario: Scenario, name: str | None) -> int:
    names = [own for own, job in zip(scenario.job_names, scenario.jobs, strict=True) if job.traits.has_steps]
    if not names:
        raise ScenarioError(
            "a plan needs a training job, with its model, seq_len and global_batch, or a serving job.", ("jobs",)
        )
    if name is None and len(names) > 1:
        raise ScenarioError(f"there are several training jobs. Choose one with --job: {', '.join(names)}.", ("jobs",))
    return scenario.job_names.index(names[0] if name is None else choose(name, names, "training job"))


def _best_first(row: Mapping[str, Any]) -> tuple[bool, bool, float, float, float]:
    """Rank a layout. Where one link holds several to the same time, the one that is fastest without it leads."""
    time_s = float(f"{row['step_time_s']:.4g}")
    return not row["fits"], row["megatron_refuses"], time_s, row["cost_usd"], row["analytic_step_time_s"]
