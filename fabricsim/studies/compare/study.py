"""Runs variants of a scenario over several seeds, into one table."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from fabricsim.progress import Progress
from fabricsim.results.plain import plain
from fabricsim.scenario.loading.load import run_overrides
from fabricsim.studies.common.batch import run_all
from fabricsim.studies.common.differences import Differences
from fabricsim.studies.common.ranking import rank
from fabricsim.studies.common.rows import bill, figures, table_of
from fabricsim.studies.common.tasks import Summary, Task, seeded_task
from fabricsim.studies.common.throughput import relative_throughputs
from fabricsim.studies.common.variant_runs import contenders_by_setting
from fabricsim.studies.common.variants import (
    MAX_RUNS,
    Scenarios,
    Variant,
    check_positive,
    check_run_count,
    naming_errors,
    variants_of,
)

# Without a count of seeds, the verdicts are looked at after so many, until they are settled.
SEEDS_AT_LOOKS = (8, 16, 32)
_PLACEMENT_KEYS = ("placement", "hosts")


class _Run(NamedTuple):
    variant: int
    seed_offset: int
    for_queues: bool = False


def compare(
    scenarios: Scenarios,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | None = None,
    *,
    engine: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    queueing: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Progress | None = None,
) -> pd.DataFrame:
    """Run variants of a scenario over several seeds, and return a table with one row for each variant and seed.

    `scenarios` is one scenario, a list, or a mapping from names to scenarios. `vary` maps key paths to their values,
    and every combination is run. Seeds count up from the scenario's own. Without `seeds` there are 8, then 16 and 32
    while a verdict is open. `queueing` adds one run of each contender on the hybrid engine, marked in the column
    `queueing_run`. `scheduler` is the address of a Dask scheduler.

    A row has the varied keys, `seed`, `engine`, `time_s`, the figures of the longest job (such as `analytic_time_s`,
    `mfu` and `exposed_dp_s`), the network's counters, `cost_usd`, `power_w` and `warnings`. `ignored_keys` names the
    varied keys that the engine ignores, and `defaults` those that changed along with a varied key.

    With several jobs, `job.NAME.time_s` and `job.NAME.relative_throughput` hold the figures of each. Training is timed
    per token and other jobs per repeat, and background traffic is not counted. If a key of a job is varied beside the
    contenders, each of its values has its own times alone, unless it only places the job.

    It works from a notebook, and from a script without a `__main__` guard.
    """
    counts: tuple[int, ...] = SEEDS_AT_LOOKS if seeds is None else (seeds,)
    check_positive(seeds=counts[0])
    variants = variants_of(scenarios, vary or {}, run_overrides(overrides, engine))
    check_run_count(len(variants) * counts[0])
    counts = tuple(count for count in counts if len(variants) * count <= MAX_RUNS)
    study, report = _Comparison(variants, queueing, len(counts)), on_progress or (lambda _: None)
    for count in counts:
        study.draw(count, workers, scheduler, report)
        table = study.table()
        rankings = map(rank, contenders_by_setting(table))
        if all(ranking.is_settled or ranking.best.is_beyond_the_engine for ranking in rankings):
            break
    return table


class _Comparison:
    """A comparison's variants, and the runs of them so far."""

    def __init__(self, variants: list[Variant], queueing: bool, looks: int) -> None:
        self.seeds = 0
        self._variants, self._queueing, self._looks = variants, queueing, looks
        self._keys = _contenders_last(list(variants[0].labels))
        self._last_setting = _in_last_setting(variants, self._keys[:-1])
        self._bills = [_bill(variant) for variant in variants]
        self._differences = Differences([variant.scenario for variant in variants])
        self._summaries: dict[_Run, Summary] = {}

    def draw(self, seeds: int, workers: int | None, scheduler: str | None, on_progress: Progress) -> None:
        """Run every variant until it has so many seeds.

        Progress starts from the share of them that is already drawn.
        """
        runs = [_Run(index, offset) for index in range(len(self._variants)) for offset in range(self.seeds, seeds)]
        if self._queueing and not self.seeds:
            runs += [_Run(index, 0, for_queues=True) for index in self._last_setting]
        tasks = [_task(self._variants[run.variant], run.seed_offset, run.for_queues) for run in runs]
        before = self.seeds / seeds
        summaries = run_all(tasks, workers, lambda done: on_progress(before + (1 - before) * done), scheduler)
        self._summaries.update(zip(runs, summaries, strict=True))
        self.seeds = seeds

    def table(self) -> pd.DataFrame:
        """Return the table of the runs so far."""
        runs = sorted(self._summaries, key=lambda run: (run.for_queues, run))
        throughputs = relative_throughputs([self._summaries[run] for run in runs], list(map(self._pool, runs)))
        table = table_of([self._row(run) | more for run, more in zip(runs, throughputs, strict=True)], self._keys)
        table.attrs["contenders"] = _as_json([self._variants[index] for index in self._last_setting])
        table.attrs["looks"] = self._looks
        return table

    def _row(self, run: _Run) -> dict[str, Any]:
        variant, summary = self._variants[run.variant], self._summaries[run]
        return {
            **variant.labels,
            **figures(summary),
            **self._bills[run.variant],
            **self._differences.columns(variant.scenario, summary["engine"]),
            **({"queueing_run": run.for_queues} if self._queueing else {}),
        }

    def _pool(self, run: _Run) -> tuple[object, ...]:
        """Return what the runs that share their times alone have in common: the engine, and settings of the jobs."""
        labels = self._variants[run.variant].labels
        of_jobs = [key for key in self._keys[:-1] if key.lower().startswith("jobs")]
        return run.for_queues, *(labels[key] for key in of_jobs if not key.lower().endswith(_PLACEMENT_KEYS))


def _contenders_last(keys: list[str]) -> list[str]:
    """Put last what verdicts choose among: the scenarios, or else the fabric's first key, or the first key."""
    fabrics = [key for key in keys if key == "scenario" or key.lower().startswith("fabric")]
    contender = (fabrics or keys)[:1]
    return [key for key in keys if key not in contender] + contender


def _in_last_setting(variants: Sequence[Variant], keys: Sequence[str]) -> list[int]:
    last = variants[-1].labels
    return [index for index, variant in enumerate(variants) if all(variant.labels[key] == last[key] for key in keys)]


def _as_json(variants: Sequence[Variant]) -> str:
    """Return the scenarios for a report to draw their fabrics.

    It is text because pandas copies `attrs` in every operation.
    """
    scenarios = (variant.scenario.model_dump(by_alias=True, exclude_none=True) for variant in variants)
    return json.dumps(plain(list(zip((variant.labels for variant in variants), scenarios, strict=True))))


def _bill(variant: Variant) -> dict[str, Any]:
    with naming_errors(variant.labels):
        return bill(variant.scenario)


def _task(variant: Variant, seed_offset: int, for_queues: bool) -> Task:
    engine = "hybrid" if for_queues else variant.scenario.simulation.engine
    return seeded_task(variant.labels, variant.scenario, seed_offset, engine=engine)
