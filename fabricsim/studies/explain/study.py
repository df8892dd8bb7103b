"""Why a run takes as long as it does, and which changes would help."""

import json
import statistics
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import pandas as pd

from fabricsim.api import run
from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.jobs.placing import place_jobs
from fabricsim.progress import Progress
from fabricsim.ranks.placed import PlacedJob
from fabricsim.results.result import Result
from fabricsim.scenario.loading.load import ScenarioLike, load_scenario, run_overrides
from fabricsim.scenario.schema import Scenario
from fabricsim.studies.common.batch import attempt_all
from fabricsim.studies.common.rows import bill
from fabricsim.studies.common.tasks import Summary, seeded_task, with_settings
from fabricsim.studies.common.variants import check_positive, check_run_count
from fabricsim.studies.explain.causes import budget, by_link, cause_names, ranked_causes
from fabricsim.studies.explain.changes import Change, hidden_causes, proposals, serving_proposals
from fabricsim.studies.explain.explanation import Explanation
from fabricsim.studies.explain.serving import ServingExplanation, budget_causes, request_budget, slow_request

_FIRST_RUN_SHARE = 0.15
# Traffic that goes with a hidden cause is counted there, and not again as traffic.
_TRAFFIC_OF_CAUSE = {"expert-imbalance": ("ep",), "distance": ("dp", "pp")}
_UNCHANGED = Change("", "", {})


def explain(
    scenario: ScenarioLike | Result,
    engine: str | None = None,
    seed: int | None = None,
    *,
    seeds: int = 1,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Progress | None = None,
) -> Explanation:
    """Run the scenario, attribute its critical path, and simulate each change that might help.

    The gains are means over `seeds` seeds; the critical path is the first seed's. A scenario with a serving job is
    explained by that job's requests instead.

    The result prints as the command's sentences, and its `summary` holds all of it as a dict. Its attributes are:

    - `result`, `job`: The run, and the name of the job that is explained.
    - `budget_s`: The critical path by compute, bubble and kind of traffic.
    - `causes`: The losses, worst first, with `cause`, `time_s`, `share`, the worst `link`, and `shared_by`.
    - `links`: Each link that limited the path, with `link`, `tier`, `time_s` and `shared_by`.
    - `changes`: Each change, best first, with `kind`, `change`, `overrides`, `time_s`, `gain` and `extra_cost_usd`. One
      that cannot run or no longer fits in memory has an `error`, and is not recommended.
    - `loss_against_packed`, `loss_against_alone`: The time ÷ the time when packed, or alone, − 1; None if it could not
      be run so.
    """
    check_positive(seeds=seeds)
    given = scenario.scenario if isinstance(scenario, Result) else scenario
    checked = load_scenario(given, run_overrides(overrides, engine, seed))
    report = on_progress or (lambda _: None)
    if serving := [job for job in place_jobs(checked) if job.spec.traits.serves_requests]:
        return _explain_serving(max(serving, key=lambda job: len(job.gpus)), seeds, workers, scheduler, report)
    result = _traced_run(checked, lambda done: report(_FIRST_RUN_SHARE * done))
    path = result.critical_path
    job = _last_to_end(checked, result.summary)

    hidden = hidden_causes(job)
    changes = [_UNCHANGED, *proposals(job, result.summary, budget(path)), *hidden.values()]
    trials = _Trials(job, changes, result.summary["engine"])
    trials.run(seeds, workers, scheduler, lambda done: report(_FIRST_RUN_SHARE + (1 - _FIRST_RUN_SHARE) * done))
    figures, table = result.summary["jobs"][job.index], trials.table()
    hidden_s = {cause: (trials.gain(change) or 0.0) * figures["time_s"] for cause, change in hidden.items()}
    kept = {
        part: trials.share_left(change, part)
        for cause, change in hidden.items()
        for part in _TRAFFIC_OF_CAUSE.get(cause, ())
    }
    return Explanation(
        result,
        job.name,
        budget(path),
        ranked_causes(path, cause_names(job, path), hidden_s, kept),
        by_link(path),
        table,
        *_losses(trials, changes, figures),
        seeds,
    )


def _explain_serving(
    job: PlacedJob[Any], seeds: int, workers: int | None, scheduler: str | None, report: Progress
) -> Explanation:
    result = run(job.scenario, on_progress=lambda done: report(_FIRST_RUN_SHARE * done))
    figures = result.summary["jobs"][job.index]
    changes = [_UNCHANGED, *serving_proposals(job, result.summary), *hidden_causes(job).values()]
    trials = _Trials(job, changes, result.summary["engine"])
    trials.run(seeds, workers, scheduler, lambda done: report(_FIRST_RUN_SHARE + (1 - _FIRST_RUN_SHARE) * done))
    budget_s = request_budget(slow_request(result, figures))
    no_links = pd.DataFrame(columns=["link", "tier", "time_s", "shared_by"])
    tables = budget_causes(budget_s), no_links, trials.table()
    return ServingExplanation(result, job.name, budget_s, *tables, *_losses(trials, changes, figures), seeds)


def _losses(trials: "_Trials", changes: list[Change], figures: Summary) -> tuple[float | None, float | None]:
    """Return the job's losses against being packed, and against being alone."""
    slowdown = figures.get("slowdown", 1.0)
    packed_gain = next((trials.gain(change) for change in changes if change.kind == "packing"), 0.0)
    return None if packed_gain is None else 1 / (1 - packed_gain) - 1, None if slowdown is None else slowdown - 1


def _traced_run(scenario: Scenario, on_progress: Progress) -> Result:
    if not scenario.simulation.simulates:
        with scenario.locating_errors():
            raise ScenarioError("a closed form has no critical path. Use flow or chunk.", ("simulation", "engine"))
    needs_ops = scenario.simulation.trace in ("auto", "summary")
    return run(with_settings(scenario, trace="ops") if needs_ops else scenario, on_progress=on_progress)


def _last_to_end(scenario: Scenario, summary: Summary) -> PlacedJob[Any]:
    finite = [job for job in place_jobs(scenario) if job.repeats]
    return max(finite, key=lambda job: job.spec.start_s + summary["jobs"][job.index]["time_s"])


class _Trials:
    """The scenario with each change, and unchanged, all on one engine and with the same shortcuts."""

    def __init__(self, job: PlacedJob[Any], changes: list[Change], engine: str) -> None:
        self._job = job
        self._changes: dict[str, Change] = {}
        for change in changes:
            self._changes.setdefault(_key(change), change)
        self._scenarios: dict[str, Scenario] = {}
        self._runs: dict[str, list[Summary]] = {}
        self._errors: dict[str, Exception] = {}
        for key, change in self._changes.items():
            try:
                changed = load_scenario(job.scenario, change.overrides)
                self._scenarios[key] = with_settings(changed, engine=engine, trace="summary")
            except ScenarioError as error:
                self._errors[key] = error

    def run(self, seeds: int, workers: int | None, scheduler: str | None, on_progress: Progress) -> None:
        check_run_count(len(self._scenarios) * seeds)
        keys = list(self._scenarios)
        tasks = [seeded_task({}, self._scenarios[key], offset) for key in keys for offset in range(seeds)]
        with closing(attempt_all(tasks, workers, on_progress, scheduler)) as attempts:
            for index, outcome in attempts:
                key = keys[index // seeds]
                if not isinstance(outcome, Exception):
                    self._runs.setdefault(key, []).append(outcome["jobs"][self._job.index])
                elif key != _key(_UNCHANGED) and isinstance(outcome, ScenarioError | SimulationError):
                    self._errors[key] = outcome
                else:
                    raise outcome

    def gain(self, change: Change) -> float | None:
        """Return the share of the job's time that a change saves for the same work, or None if it cannot be run."""
        if _key(change) in self._errors:
            return None
        before_s, after_s = (self._time_s(each) / self._work(each) for each in (_UNCHANGED, change))
        return 1 - after_s / before_s if before_s else 0.0

    def share_left(self, change: Change, part: str) -> float:
        """Return the share of one part of the job's exposed time that is left after a change, at most 1."""
        if _key(change) in self._errors:
            return 1.0
        before_s, after_s = (
            statistics.fmean(figures.get("breakdown_s", {}).get(part, 0.0) for figures in self._runs[_key(each)])
            for each in (_UNCHANGED, change)
        )
        return min(1.0, after_s / before_s) if before_s else 1.0

    def table(self) -> pd.DataFrame:
        rows = [self._row(change) for change in self._changes.values() if change != _UNCHANGED]
        columns = [*Change._fields, "time_s", "gain", "extra_cost_usd", "error"]
        table = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[3:6], float))
        return table.sort_values("gain", ascending=False, kind="stable", ignore_index=True)

    def _row(self, change: Change) -> tuple[object, ...]:
        key = _key(change)
        if key in self._errors:
            return (*change, None, None, None, str(self._errors[key]))
        if self._runs[_key(_UNCHANGED)][0].get("fits") and not self._runs[key][0]["fits"]:
            return (*change, None, None, None, "the job would no longer fit in memory.")
        rewires = change.kind in ("oversubscription", "topology", "sites")
        extra_usd = bill(self._scenarios[key])["cost_usd"] - bill(self._job.scenario)["cost_usd"] if rewires else 0.0
        return (*change, self._time_s(change), self.gain(change), extra_usd, "")

    def _time_s(self, change: Change) -> float:
        """Return the job's mean time or, if it serves requests, their mean latency."""
        serves = self._job.spec.traits.serves_requests
        return statistics.fmean(
            run["latency_s"]["mean"] if serves else run["time_s"] for run in self._runs[_key(change)]
        )

    def _work(self, change: Change) -> float:
        """Return the work done under a change. A larger batch, or a repaired GPU, trains on more tokens in a step."""
        runs = self._runs[_key(change)]
        if not self._job.spec.traits.has_steps:
            return 1.0
        return statistics.fmean(figures["tokens_per_s"] * figures["time_s"] for figures in runs)


def _key(change: Change) -> str:
    """Return text that is the same for two changes with the same overrides."""
    return json.dumps(change.overrides, sort_keys=True)
