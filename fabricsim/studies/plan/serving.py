"""The deployments of a serving job that serve most within its promise, each at the highest rate that keeps it."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from fabricsim.errors import ScenarioError
from fabricsim.jobs.placing import place_jobs
from fabricsim.ranks.placed import PlacedJob
from fabricsim.results.plain import plain
from fabricsim.scenario.jobs.serving import ServingJob
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.schema import Scenario
from fabricsim.simulation.idle_keys import untraced_warnings
from fabricsim.studies.common.rows import bill, serving_columns, table_of
from fabricsim.studies.common.tasks import Summary, Task, seeded_task
from fabricsim.studies.common.variants import Variant, naming_errors
from fabricsim.studies.plan.deployments import KEYS, Candidate, Deployments, varied_best
from fabricsim.studies.plan.front import with_front
from fabricsim.text.names import choose
from fabricsim.text.quantities import counted

_FINALISTS = 6
_HALVINGS = 5  # of the range of rates, without the fabric
_TRIES_ON_THE_FABRIC = 4
_BACK_OFFS = (0.95, 0.85, 0.6)  # of the rate, after each such try that breaks the promise
# A trial lasts so many of its requests' lives, so that the queue and the cache settle.
_LIVES = 6
_FEWEST_REQUESTS, _MOST_REQUESTS = 1000, 50_000
_NO_PROMISE = "The job has no `promise`, so the plan serves as much as it can at any latency."

# Runs tasks, given the share of the whole study that is done before them and after.
Runner = Callable[[Sequence[Task], float, float], list[Summary]]


def plan_serving_job(
    variants: list[Variant], name: str, free: Iterable[str], seeds: int, finalists: int | None, run: Runner
) -> pd.DataFrame:
    """Return the table of a serving job's finalists on each fabric, the best first."""
    freed = [choose(key, [*KEYS, "all"], "key to free") for key in free]
    trials: list[_Trial] = []
    for variant in variants:
        with naming_errors(variant.labels), variant.scenario.locating_errors():
            job = place_jobs(variant.scenario)[variant.scenario.job_names.index(name)]
            searched = [key for key in KEYS if {key, "all"} & set(freed) or key not in job.spec.model_fields_set]
            deployments = Deployments(job, searched)
            if not (candidates := deployments.ranked()):
                raise ScenarioError(
                    f"no deployment on {counted(len(job.gpus), 'GPU')} holds the model and the longest request. "
                    "Add GPUs, use fp8, or free more keys.",
                    ("jobs", job.index),
                )
            chosen = varied_best(candidates, finalists or _FINALISTS)
            trials += [_Trial(variant, job, candidate, deployments.requests) for candidate in chosen]

    rounds = _HALVINGS + _TRIES_ON_THE_FABRIC
    for number in range(rounds):
        on_fabric = number >= _HALVINGS
        waiting = [trial for trial in trials if not trial.is_done]
        count = seeds if on_fabric else 1
        tasks = [trial.task(on_fabric, offset) for trial in waiting for offset in range(count)]
        summaries = run(tasks, number / rounds, (number + 1) / rounds)
        for index, trial in enumerate(waiting):
            (trial.confirm if on_fabric else trial.narrow)(summaries[index * count : (index + 1) * count])

    rows = sorted((trial.row for trial in trials), key=_best_first)
    rows = with_front(rows, lambda row: row["keeps_promise"])
    table = table_of(rows, list(variants[0].labels))
    table.attrs |= {"searched": searched, "left_out": [], "job": name}
    return table


class _Trial:
    """The search for one deployment's highest rate: by halving without the fabric, and then by backing off on it."""

    def __init__(self, variant: Variant, job: PlacedJob[ServingJob], candidate: Candidate, requests: int) -> None:
        self._variant, self._job, self._requests = variant, job, requests
        self._choice, self._estimate = candidate
        self._kept_rate, self._broken_rate = 0.0, self._estimate.capacity_per_s
        self._rate = self._estimate.requests_per_s or self._estimate.capacity_per_s / 8
        self._back_offs = list(_BACK_OFFS)
        self.row: dict[str, Any] = {}
        self.is_done = False

    def task(self, on_fabric: bool, seed_offset: int) -> Task:
        """Return the next run. Without the fabric, the other jobs are left out."""
        if on_fabric and not self.row:
            self._rate = self._kept_rate or self._rate
        job, spec = self._job, self._job.spec
        count = min(max(math.ceil(_LIVES * self._rate * self._estimate.latency_s), _FEWEST_REQUESTS), _MOST_REQUESTS)
        requests: dict[str, float | None] = {
            "rate": self._rate,
            "count": min(count, self._requests) if spec.requests.trace else count,
        }
        requests |= dict.fromkeys(("concurrency", "stagger", "duration"))
        keys = self._choice.keys(spec) | {f"requests.{key}": value for key, value in requests.items()}
        scenario = load_scenario(job.scenario, {f"jobs.{job.index}.{key}": value for key, value in keys.items()})
        engine = scenario.simulation.engine_or_flow if on_fabric else "analytic"
        labels = self._variant.labels | self._choice.columns()
        return seeded_task(
            labels, scenario if on_fabric else self._alone(scenario), seed_offset, engine=engine, trace="summary"
        )

    def narrow(self, summaries: list[Summary]) -> None:
        """Halve the range of rates by a run without the fabric."""
        if self._is_kept([summary["jobs"][0] for summary in summaries]):
            self._kept_rate = self._rate
        else:
            self._broken_rate = self._rate
        self._rate = (self._kept_rate + self._broken_rate) / 2

    def confirm(self, summaries: list[Summary]) -> None:
        """Record the row of runs on the fabric, and lower the rate if they broke a promise that can be kept."""
        job, runs = self._job, [summary["jobs"][self._job.index] for summary in summaries]
        is_kept, columns = self._is_kept(runs), pd.DataFrame(map(serving_columns, runs)).astype(float).mean()
        # The run's own throughput also counts the time in which its last requests drain.
        output_len = statistics.fmean(run["tokens_per_s"] / run["requests_per_s"] for run in runs)
        notes = [*([] if job.spec.promise else [_NO_PROMISE]), *untraced_warnings(job.scenario, "plan")]
        self.row = {
            **self._variant.labels,
            **self._choice.columns(),
            "decode_gpus": len(job.gpus) - self._choice.prefill_gpus,
            **columns.drop("overloaded").to_dict(),
            "requests_per_s": self._rate,
            "tokens_per_s_per_gpu": self._rate * output_len / len(job.gpus),
            "analytic_requests_per_s": self._estimate.requests_per_s,
            "keeps_promise": is_kept,
            "engine": summaries[0]["engine"],
            **bill(job.scenario),
            "warnings": "\n".join([*notes, *summaries[0]["warnings"]]),
        }
        self.is_done = is_kept or not self._kept_rate or not self._back_offs
        if not self.is_done:
            self._rate *= self._back_offs.pop(0)

    def _is_kept(self, runs: list[Summary]) -> bool:
        promise = self._job.spec.promise
        is_within = promise is None or statistics.fmean(run["within_promise"] for run in runs) >= promise.share
        return is_within and 2 * sum(run["overloaded"] for run in runs) < len(runs)

    def _alone(self, scenario: Scenario) -> Scenario:
        """Return the scenario with only this job, on the same GPUs, and with nothing that closed forms ignore."""
        spec = plain(scenario.jobs[self._job.index].model_dump(by_alias=True, exclude_none=True), str)
        spec |= {"gpus": self._job.gpus.tolist(), "hosts": None, "placement": "packed", "gpus_per_domain": None}
        return load_scenario(scenario, {"jobs": [spec | {"repeat": 1}], "faults": []})


def _best_first(row: dict[str, Any]) -> tuple[bool, float, float]:
    if row["keeps_promise"]:
        return False, -row["requests_per_s"], row["cost_usd"]
    return True, -row["within_promise"], row["latency_mean_s"]
