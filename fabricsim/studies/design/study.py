"""Which fabric to buy for a scenario's cluster and jobs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fabricsim.formats.common.parts import Notes
from fabricsim.formats.common.writing import scenario_text
from fabricsim.progress import Progress
from fabricsim.registry.engines import has_queues
from fabricsim.results.export import table_writers
from fabricsim.results.folder import FileSet
from fabricsim.results.plain import plain
from fabricsim.runners.packed_scenario import with_paths
from fabricsim.scenario.loading.load import ScenarioLike, load_scenario, run_overrides
from fabricsim.scenario.schema import Scenario
from fabricsim.studies.common.rounds import Rounds
from fabricsim.studies.common.variants import check_positive, check_run_count, check_vary
from fabricsim.studies.design.advice import Advice
from fabricsim.studies.design.candidates import Candidates, Trial
from fabricsim.studies.design.choices import SEARCHED_KEYS, Choices
from fabricsim.studies.design.limits import gpu_price_of, gpu_price_warnings, read_limits
from fabricsim.studies.design.measuring import Measurer, check_jobs
from fabricsim.studies.design.outcome import SIMULATED, failure_sentences, nothing_feasible, table_of_offers
from fabricsim.studies.design.search import Search, front_of
from fabricsim.text.advice import FREE_ALL, MORE_RUNS
from fabricsim.text.quantities import counted, dollars, listed

WINNER_FILE = "winner.yaml"
_SHARE_FOR_BILLS = 0.05  # of the progress


def design(
    scenario: ScenarioLike,
    *,
    budget_usd: float | str | None = None,
    power_limit_w: float | str | None = None,
    gpu_price_usd: float | str | None = None,
    free: Iterable[str] = (),
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 3,
    max_runs: int = 120,
    prune: bool = True,
    all_rows: bool = False,
    out: str | os.PathLike[str] | None = None,
    engine: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Progress | None = None,
) -> pd.DataFrame:
    """Search the keys that a scenario's `fabric` leaves open, and return a row for each fabric that was simulated.

    `pareto` marks the front of `cost_usd` against `relative_throughput`, and `recommended` the fabric on which the
    GPUs' work costs least. `attrs` holds the `recommendation`, `what_would_change_it`, `warnings` and `winner`.

    `free` opens keys that the scenario sets, or "all", and `vary` lists the values to try. The budget and the power
    limit are the network's. At most `max_runs` runs are simulated, unless `prune` is False, which simulates every
    fabric. `all_rows` adds the fabrics that were left out. With `out`, the table and the winner are written there, and
    each run is kept there and never repeated.

    A row has the open keys, such as `fabric.topology`, and `power_w`. Its throughput is the mean of `seeds` runs, give
    or take `margin` at 95% confidence. `usd_per_working_gpu` is what the recommendation minimises, `estimate` is the
    analytical model's throughput, and `status` says whether the fabric was simulated, or why not.
    """
    check_positive(seeds=seeds, max_runs=max_runs)
    check_vary(vary or {})
    given = load_scenario(scenario, run_overrides(overrides, engine))
    limits, price_usd = read_limits(budget_usd, power_limit_w), gpu_price_of(given, gpu_price_usd)
    report, gpus = on_progress or (lambda _: None), given.cluster.hardware.gpus
    files = None if out is None else FileSet(Path(out).expanduser(), "design")
    if files:
        files.check_writable(["design.csv", "design.parquet", WINNER_FILE])
    choices = Choices(given, free, vary or {})
    with (
        given.locating_errors(),
        Rounds(given.simulation.engine_or_flow, workers, scheduler, files.folder / "runs" if files else None) as rounds,
    ):
        check_jobs(choices.scenario)
        candidates = Candidates(choices, limits, lambda done: report(done * _SHARE_FOR_BILLS))
        if all(trial.offer.broken_limits for trial in candidates.trials):
            raise nothing_feasible(candidates, limits)
        check_run_count(min(max_runs, len(candidates.trials) * seeds) if prune else len(candidates.trials) * seeds)
        measurer = Measurer(choices.scenario, candidates.trials, rounds)
        search = Search(
            candidates.trials,
            measurer,
            gpus * price_usd,
            seeds,
            max_runs,
            lambda done: report(_SHARE_FOR_BILLS + done * (1 - _SHARE_FOR_BILLS)),
        )
        if prune:
            search.run()
        else:
            search.run_everything()
        if (winner := search.winner()) is None:
            raise nothing_feasible(candidates, limits)
        of_run = measurer.warnings_of(winner)

    simulated = [trial for trial in candidates.trials if trial.samples and not trial.offer.broken_limits]
    front, unexplored = front_of(simulated, lambda trial: trial.throughput), set(search.open_trials())
    table = table_of_offers(candidates.trials, choices.keys, front, unexplored)
    _add_verdict_columns(table, winner, gpus, price_usd)
    advice = Advice(candidates.trials, winner, gpus, price_usd)
    bought = choices.scenario.model_copy(update={"fabric": choices.fabric_with(winner.offer.chosen)})
    table.attrs = {
        "name": given.name,
        "keys": [f"fabric.{key}" for key in choices.keys],
        "engine": measurer.engine,
        "recommendation": advice.recommendation(front),
        "what_would_change_it": advice.what_would_change_it(),
        "assumptions": _assumptions(choices, measurer.engine, price_usd if gpu_price_usd is None else None),
        "warnings": [
            *gpu_price_warnings(given, price_usd),
            *_search_warnings(choices, candidates, unexplored, max_runs),
            *of_run,
        ],
        "winner": _as_data(bought),
        "gpus": gpus,
        "gpu_price_usd": price_usd,
        "budget_usd": limits.budget_usd,
        "fabrics": {status: int(count) for status, count in table["status"].value_counts().items()},
        "unbuildable": len(candidates.unbuildable),
        "estimates": search.estimates,
        "runs": search.runs,
        "resumed": rounds.resumed,
    }
    if files:
        _write(files, table)
    report(1.0)
    return table if all_rows else table[table["status"] == SIMULATED].reset_index(drop=True)


def _add_verdict_columns(table: pd.DataFrame, winner: Trial, gpus: int, gpu_price_usd: float) -> None:
    """Insert `recommended` and `usd_per_working_gpu` after `pareto`."""
    at = table.columns.get_loc("pareto") + 1
    table.insert(at, "recommended", table["pareto"] & (table["cost_usd"] == winner.offer.cost_usd))
    usd_per_gpu = gpu_price_usd + table["cost_usd"] / gpus
    table.insert(at + 1, "usd_per_working_gpu", usd_per_gpu / table["relative_throughput"])


def _as_data(scenario: Scenario) -> dict[str, Any]:
    data: dict[str, Any] = plain(with_paths(scenario, str))
    data["fabric"] = {key: value for key, value in data["fabric"].items() if value is not None}
    return data


def _search_warnings(choices: Choices, candidates: Candidates, unexplored: set[Trial], max_runs: int) -> list[str]:
    warnings = []
    if not choices.keys:
        warnings.append(f"The scenario sets every key of its fabric, so nothing was searched. {FREE_ALL}.")
    hardware = choices.scenario.cluster.hardware
    if hardware.gpus <= hardware.nvlink_domain:
        warnings.append("NVLink joins all of the cluster's GPUs, so the fabric is idle and the cheapest one wins.")
    if unexplored:
        topologies = listed(sorted({trial.fabric.topology for trial in unexplored}), conjunction="and")
        warnings.append(
            f"The search stopped after {counted(max_runs, 'run')}, while {counted(len(unexplored), 'fabric')} "
            f"({topologies}) could still be on the front. {MORE_RUNS}."
        )
    return warnings + failure_sentences(candidates)[bool(candidates.unbuildable) :]


def _assumptions(choices: Choices, engine: str, assumed_gpu_price_usd: float | None) -> list[str]:
    sentences = []
    if choices.keys and (kept := [key for key in SEARCHED_KEYS if key not in choices.keys]):
        fixed = listed(kept, most=None, conjunction="and")
        sentences.append(f"The search kept {fixed} as the scenario has them. {FREE_ALL}.")
    if assumed_gpu_price_usd is not None:
        sentences.append(f"A GPU with its share of the node is assumed to cost {dollars(assumed_gpu_price_usd)}.")
    if None in dict(choices.scenario.fabric.prices).values():
        sentences.append("Prices that fabric.prices does not give are assumed, alike for every vendor and transport.")
    if "transport" in choices.keys and not has_queues(engine):
        sentences.append(
            f"The {engine} engine tells transports apart by headers, latency and routing, not by queues or loss."
        )
    return sentences


def _write(files: FileSet, table: pd.DataFrame) -> None:
    about = table.attrs
    notes = Notes(found=[about["recommendation"], *about["what_would_change_it"]], assumed=about["assumptions"])
    text = scenario_text(about["winner"], "The fabric that `fabricsim design` recommends.", notes)
    writers = table_writers({"design": table}, "csv") | table_writers({"design": table}, "parquet")
    files.write(writers | {WINNER_FILE: lambda path: path.write_text(text, encoding="utf-8")})
