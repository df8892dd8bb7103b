"""The report of one run, and the sections that a comparison shows for each contender."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import plotly.graph_objects as go

from fabricsim.report.page import Panel, Report, Section, panel
from fabricsim.results.result import Result
from fabricsim.text.quantities import count, duration, percent, rate
from fabricsim.views.checks import checks_tables
from fabricsim.views.plots import Plots
from fabricsim.views.run_tables import jobs_table, run_tables
from fabricsim.views.serving import LATENCIES
from fabricsim.views.serving_tables import is_serving, per_second
from fabricsim.views.shortcuts import STRETCHED_BURSTS, UNSURE_PAUSES, is_carried_forward, shortcuts_tables
from fabricsim.views.source import main_job
from fabricsim.views.verdict import run_verdict

Runs = Mapping[str, Result]
"""By title, which a single run leaves empty."""

_MOST_JOBS_DRAWN = 4
_KEY_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "step_time_s": ("Step time", duration),
    "time_to_first_token_s": ("First token", duration),
    "time_per_token_s": ("Each token", duration),
    "ttft_s": ("First token, p99", lambda spread: duration(spread["p99"])),
    "tpot_s": ("Each token, p99", lambda spread: duration(spread["p99"])),
    "steady_tokens_per_s_per_gpu": ("Steady tokens/s per GPU", per_second),
    "within_promise": ("Within the promise", percent),
    "mfu": ("MFU", percent),
    "tokens_per_s": ("Tokens/s", count),
    "bubble_fraction": ("Pipeline bubble", percent),
    "algorithm": ("Algorithm", str),
    "busbw_bytes_per_s": ("Bus bandwidth", rate),
    "collisions": ("Collisions", count),
}
_TIMELINE = (
    "The first replica's pipeline stages, or a sample of the ranks. Thin bars are traffic that runs beside the "
    "compute; collectives inside a pass are part of its bar. Drag to zoom."
)
_BUDGET = "Traffic counts only while a GPU waits for it, so the parts add up to the step."


def run_report(result: Result) -> Report:
    """Return the report of one run."""
    summary, runs = result.summary, {"": result}
    headline, *reasons = run_verdict(result)
    jobs = sorted(summary["jobs"], key=lambda job: job is not main_job(summary))[:_MOST_JOBS_DRAWN]
    budgeted = [job for job in jobs if job.get("breakdown_s")]

    def by_job(draw: Callable[[str], go.Figure], chosen: list[dict[str, Any]]) -> list[Panel]:
        return [panel(job["name"] if len(jobs) > 1 else "", partial(draw, job["name"])) for job in chosen]

    sections = [
        *([Section("Jobs", tables=[jobs_table(summary["jobs"])])] if len(summary["jobs"]) > 1 else []),
        *serving_sections(runs),
        *fabric_sections(runs),
        Section("Timeline", _TIMELINE, by_job(result.plot.timeline, jobs), is_wide=True),
        *([Section("Step-time budget", _BUDGET, by_job(result.plot.budget, budgeted))] if budgeted else []),
        *queue_sections(runs),
        analytical_section(runs),
        *shortcut_sections(runs),
        Section("All figures", tables=list(run_tables(result))),
    ]
    subtitle = f"{summary['engine']} engine, seed {summary['seed']}"
    key_figures = list(_key_figures(summary))
    return Report(summary["name"], subtitle, [headline, " ".join(reasons)], sections, key_figures, summary["warnings"])


def serving_sections(runs: Runs) -> list[Section]:
    """Return the sections on the latencies of the runs' serving jobs, if they have any."""
    served = [
        (", ".join(filter(None, [title, job["name"] if len(run.summary["jobs"]) > 1 else ""])), run.plot, job["name"])
        for title, run in runs.items()
        for job in list(filter(is_serving, run.summary["jobs"]))[:_MOST_JOBS_DRAWN]
    ]

    def panels(draw: Callable[[Plots, str, str], go.Figure]) -> list[Panel]:
        return [panel(title, partial(draw, plots, key, job)) for title, plots, job in served for key in LATENCIES]

    lead = (
        "The lines come from short runs of such requests at other rates, in which nothing meets on the fabric. To "
        "simulate those rates on the fabric, sweep requests.rate."
    )
    by_load = Section("Latency against load", lead, panels(Plots.latency))
    over_time = Section("Requests", "Each dot is a request. A rising band is a growing queue.", panels(Plots.requests))
    return [by_load, over_time] if served else []


def fabric_sections(runs: Runs) -> list[Section]:
    """Return the sections that draw the fabric's load, collisions and uplinks.

    A section that would only repeat why the first is empty is left out.
    """
    load = Section(
        "The fabric: load",
        "A line stands for all the links between two boxes. Its colour is the share of the run for which the busiest "
        "of them was sending; grey lines carried nothing.",
        _on_one_scale(runs, "load", Plots.fabric),
    )
    if not any(each.figure for each in load.panels):
        return [load]
    collisions = Section(
        "The fabric: collisions",
        "A flow collides when it starts on a link between switches that a flow from another HCA is still using. "
        "Collisions cost time only if a GPU waits for them, so judge by the budget.",
        _on_one_scale(runs, "collisions", Plots.fabric),
    )
    uplinks = Section(
        "Uplinks",
        "The load between each leaf and each spine. Uneven colour is uneven routing; empty cells "
        "have no cable or no load.",
        _on_one_scale(runs, "load", Plots.uplinks),
    )
    return [load, collisions, *([uplinks] if any(each.figure for each in uplinks.panels) else [])]


def timeline_section(runs: Runs) -> Section:
    """Return the section with each run's timeline, all on one time axis."""
    panels = [panel(title, run.plot.timeline) for title, run in runs.items()]
    axes = [each.figure.layout.xaxis for each in panels if each.figure]
    for axis in axes:
        axis.range = max((other.range for other in axes if other.title == axis.title), key=lambda ends: ends[1])
    return Section("Timeline", _TIMELINE, panels, is_wide=True)


def budget_section(figure: go.Figure) -> Section:
    """Return the section around a figure of where a step's time goes."""
    return Section("Step-time budget", _BUDGET, [Panel("", figure)])


def queue_sections(runs: Runs) -> list[Section]:
    """Return the sections on where and when queues build, who fills them, and how far pauses spread.

    A section that would only repeat why the first is empty is left out.
    """

    def panels(draw: Callable[[Plots], go.Figure]) -> list[Panel]:
        return [panel(title, partial(draw, run.plot)) for title, run in runs.items()]

    is_carried = any(is_carried_forward(run.summary["network"]) for run in runs.values())
    bursts, pauses = (f" {STRETCHED_BURSTS}", f" {UNSURE_PAUSES}") if is_carried else ("", "")
    deepest = Section(
        "Queues over time", f"The five switch ports whose queues grew deepest.{bursts}", panels(Plots.queues)
    )
    if not any(each.figure for each in deepest.panels):
        return [deepest]
    others = [
        Section(
            "Queues: where they build",
            f"The bytes waiting at all switch ports, by the kind of link that they wait for.{bursts}",
            panels(Plots.backlog),
        ),
        Section(
            "The fabric: queueing",
            "A line's colour is the summed wait of the chunks at the worst of its links.",
            _on_one_scale(runs, "queueing", Plots.fabric),
        ),
        Section(
            "Pauses",
            "Ports held back by PFC or for want of credit. A pause that comes one hop was sent by the congested "
            "switch itself. One that comes further was passed on, and also holds up traffic that is bound elsewhere."
            f"{bursts}{pauses}",
            panels(Plots.pauses),
        ),
    ]
    if any(len(run.summary["jobs"]) > 1 for run in runs.values()):
        by_job = panels(lambda plot: plot.backlog("job"))
        lead = f"The same bytes, by the job that sent them.{bursts}"
        others.insert(1, Section("Queues: who fills them", lead, by_job))
    return [deepest, *(section for section in others if any(each.figure for each in section.panels))]


def analytical_section(runs: Runs) -> Section:
    """Return the section that sets each run beside its closed form."""
    lead = (
        "The bars set each job beside its closed form, alone on a fabric without collisions. The model of contention "
        "adds oversubscription, routing and other jobs. Both share NCCL's choices and pacing with the engines, so they "
        "check how the engines route, share links and keep time, and not that description of NCCL."
    )
    panels = [panel(title, run.plot.analytical) for title, run in runs.items()]
    tables = [table._replace(title=title or table.title) for title, run in runs.items() for table in checks_tables(run)]
    return Section("Simulated against analytical", lead, panels, tables=tables)


def shortcut_sections(runs: Runs) -> list[Section]:
    """Return the section on what the runs left out to save time, if they left out anything."""
    tables = [table for title, run in runs.items() for table in shortcuts_tables(run.summary, title)]
    lead = "What was left out to save time. Setting simulation.exact turns all of it off."
    return [Section("Shortcuts", lead, tables=tables)] if tables else []


def _on_one_scale(runs: Runs, measure: str, draw: Callable[[Plots, str, float | None], go.Figure]) -> list[Panel]:
    def panels(ceiling: float | None) -> list[Panel]:
        return [panel(title, partial(draw, run.plot, measure, ceiling)) for title, run in runs.items()]

    separate = panels(None)
    ceilings = {each.figure.layout.coloraxis.cmax for each in separate if each.figure}
    if not ceilings and any(runs):
        # Other variants and seeds may have what these lack, so the absence says which runs it is about.
        return [each._replace(absence=f"{each.title}: {each.absence}") for each in separate]
    return panels(max(ceilings)) if len(ceilings) > 1 else separate


def _key_figures(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    figures = main_job(summary) | summary["network"]
    if figures.get("step_time_s") != summary["time_s"]:
        yield "Whole run", duration(summary["time_s"])
    for key, (label, show) in _KEY_FIGURES.items():
        if figures.get(key) is not None:
            peak = f", of {figures['precision']} peak" if key == "mfu" and figures.get("precision") else ""
            yield f"{label}{peak}", show(figures[key])
