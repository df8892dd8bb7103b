"""Runs the published measurements that ship with the package, and compares them with the simulation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from fabricsim.errors import ScenarioError
from fabricsim.progress import Progress
from fabricsim.registry.engines import simulates
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.units import format_size
from fabricsim.studies.common.batch import run_all
from fabricsim.studies.common.tasks import Task
from fabricsim.studies.measured.collective_runs import LARGE_BYTES, published_times
from fabricsim.studies.measured.exchange_runs import published_exchanges
from fabricsim.studies.measured.packet_runs import packet_runs, simulated_times_s
from fabricsim.studies.measured.serving_runs import published_serving
from fabricsim.studies.measured.training_runs import published_runs
from fabricsim.text.names import choose, quoted, squash

# Each has a source, a band that is averaged on its own, a case, measured_s, and a scenario or a packet_run.
Measurements = Iterator[dict[str, Any]]


def _collectives() -> Measurements:
    for time in published_times():
        yield {
            "source": time.sweep,
            "band": f"{'from' if time.size_bytes >= LARGE_BYTES else 'below'} {format_size(LARGE_BYTES)}",
            "case": format_size(time.size_bytes),
            "measured_s": time.time_s,
            "scenario": time.scenario,
        }


def _training() -> Measurements:
    for run in published_runs():
        yield {
            "source": run.source,
            "band": "step time",
            "case": f"{run.model} on {run.gpus} GPUs",
            "measured_s": run.step_time_s,
            "scenario": run.scenario,
        }


def _exchanges() -> Measurements:
    for exchange in published_exchanges():
        yield {
            "source": exchange.source,
            "band": f"{exchange.kernel} kernels",
            "case": exchange.case,
            "measured_s": exchange.time_s,
            "scenario": exchange.scenario,
        }


def _serving() -> Measurements:
    for run in published_serving():
        for band, time_s in (("TPOT", run.tpot_s), ("TTFT", run.ttft_s)):
            yield {"source": run.source, "band": band, "case": run.case, "measured_s": time_s, "scenario": run.scenario}


def _packets() -> Measurements:
    for run in packet_runs():
        for figure, time_s in run.times_s.items():
            source = f"{run.simulator}-{run.control}"
            yield {"source": source, "band": figure, "case": run.name, "measured_s": time_s, "packet_run": run}


SUITES: dict[str, Callable[[], Measurements]] = {
    "collectives": _collectives,
    "exchanges": _exchanges,
    "training": _training,
    "serving": _serving,
    "packets": _packets,
}


def validate(
    suites: Sequence[str] = (),
    source: str = "",
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    on_progress: Progress | None = None,
) -> pd.DataFrame:
    """Simulate published measurements, and return a row with the error of each.

    It takes those of the suites, by default all, whose source's name contains `source`.
    """
    chosen = dict.fromkeys(choose(name, SUITES, "suite") for name in suites or SUITES)
    if not simulates((overrides or {}).get("simulation.engine", "auto")) and "packets" in chosen:
        if suites:
            raise ScenarioError("the packets suite times each flow, which the analytic engine does not.")
        del chosen["packets"]
    rows = [{"suite": suite, **row} for suite in chosen for row in SUITES[suite]()]
    wanted = [row for row in rows if squash(source) in squash(row["source"])]
    if not wanted:
        known = ", ".join(dict.fromkeys(row["source"] for row in rows))
        raise ScenarioError(f"no source has {quoted(source)} in its name. There are: {known}.")
    timed = [row for row in wanted if "scenario" in row]
    # A serving run gives two rows, with one scenario.
    runs = {id(row["scenario"]): row for row in timed}
    tasks = [
        Task({"source": row["source"], "case": row["case"]}, load_scenario(row["scenario"], overrides))
        for row in runs.values()
    ]
    summaries = dict(zip(runs, run_all(tasks, workers, on_progress), strict=True))
    for row in timed:
        job = summaries[id(row.pop("scenario"))]["jobs"][0]
        is_latency = row["suite"] == "serving"
        row["predicted_s"] = (
            job[f"{row['band'].lower()}_s"]["mean"] if is_latency else job.get("step_time_s", job["time_s"])
        )
    _predict_packet_runs([row for row in wanted if "packet_run" in row], overrides)
    table = pd.DataFrame(wanted)
    return table.assign(error=table.predicted_s / table.measured_s - 1)


def _predict_packet_runs(rows: list[dict[str, Any]], overrides: Mapping[str, Any] | None) -> None:
    """These need each flow's time, which workers do not send back, and they are quick."""
    times_s = {}
    for row in rows:
        case, key = row.pop("packet_run"), (row["source"], row["case"])
        if key not in times_s:
            times_s[key] = simulated_times_s(case, overrides)
        row["predicted_s"] = times_s[key][row["band"]]


def errors_by_source(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise the errors of `validate` for each suite, source and band.

    `mean_error` and `worst_error` are absolute. A positive `bias` means that the simulation is slower.
    """
    groups = table.assign(absolute=table.error.abs()).groupby(["suite", "source", "band"], sort=False)
    figures = groups.agg(
        points=("error", "size"),
        mean_error=("absolute", "mean"),
        bias=("error", "mean"),
        worst_error=("absolute", "max"),
    )
    return figures.reset_index()


def mean_errors(by_source: pd.DataFrame) -> pd.DataFrame:
    """Return the mean error of each suite and band. Every source weighs the same, however many measurements it has."""
    groups = by_source.groupby(["suite", "band"], sort=False)
    return groups.agg(sources=("source", "size"), mean_error=("mean_error", "mean")).reset_index()
