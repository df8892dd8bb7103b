"""The report of a comparison."""

import json
import math
from collections.abc import Callable, Sequence

import pandas as pd
import plotly.graph_objects as go

from fabricsim.api import run
from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.progress import Progress
from fabricsim.report.page import Panel, Report, Section, split_headline
from fabricsim.report.run import (
    Runs,
    analytical_section,
    budget_section,
    fabric_sections,
    queue_sections,
    serving_sections,
    shortcut_sections,
    timeline_section,
)
from fabricsim.studies.common.variant_runs import CONFIDENCE, VariantRuns, contenders_by_setting, margin
from fabricsim.studies.common.variants import describe
from fabricsim.studies.compare.tables import comparison_tables, job_tables
from fabricsim.studies.compare.verdict import verdicts
from fabricsim.text.quantities import counted, duration, listed, percent
from fabricsim.views.budget import budget_figure
from fabricsim.views.shortcuts import UNSURE_PAUSES
from fabricsim.views.theme import BLUE, INK, MUTED, category_axis, new_figure, time_unit

MOST_EXAMPLES = 4
_MOST_VARIANTS_DRAWN = 32
_MOST_VERDICTS = 12
_MOST_SEEDS_DRAWN = 200


def comparison_report(table: pd.DataFrame, simulate: bool, on_progress: Progress | None) -> Report:
    """Return the report of a comparison's table.

    The table holds no links or operations, so `simulate` repeats the first seed of a few contenders to draw them.
    """
    settings = contenders_by_setting(table)
    seeded = [variant for contenders in settings for variant in contenders]
    queueing = [variant for contenders in contenders_by_setting(table, queueing_runs=True) for variant in contenders]
    drawn = seeded[:_MOST_VARIANTS_DRAWN]
    runs, notes = _examples(table, seeded, on_progress) if simulate else ({}, [])
    queued, queue_notes = _examples(table, queueing, on_progress, "hybrid") if simulate else ({}, [])
    lead = (
        f"Each seed is a dot, and the diamond is their mean with its {CONFIDENCE:.0%} interval. The axis is zoomed in."
    )
    if len(drawn) < len(seeded):
        lead += f" These are the first {len(drawn)} of {len(seeded):,} variants."
    unit, unit_s = time_unit(max(variant.worst_s for variant in drawn))
    times = _seed_figure(drawn, "time_s", f"Time ({unit}); less is better", unit_s, duration)
    sections = [Section("Time", lead, [Panel("", times)])]
    if all(variant.mean("latency_mean_s") for variant in drawn):
        unit, unit_s = time_unit(max(variant.runs["latency_mean_s"].max() for variant in drawn))
        latencies = _seed_figure(drawn, "latency_mean_s", f"Mean latency ({unit}); less is better", unit_s, duration)
        sections = [Section("Latency", lead, [Panel("", latencies)]), *serving_sections(runs)]
    if all(len(variant.job_throughputs) > 1 for variant in drawn):
        sections.insert(0, _jobs_section(drawn))
    sections += [*fabric_sections(runs), timeline_section(runs)] if runs else []
    if all(variant.exposed_s for variant in drawn):
        sections.append(budget_section(budget_figure({variant.title: variant.exposed_s for variant in drawn})))
    sections += [*queue_sections(queued or runs), analytical_section(runs)] if runs else []
    sections += shortcut_sections({**runs, **{f"{title}, hybrid engine": run for title, run in queued.items()}})
    sections.append(Section("All figures", _doubt_of_pauses(table), tables=list(comparison_tables(seeded, queueing))))
    seeds = len(seeded[0].runs)
    return Report(
        _title(table),
        f"{counted(len(seeded), 'variant')}, {counted(seeds, 'seed')} each",
        _verdicts(settings),
        sections,
        warnings=[*notes, *queue_notes, *distinct_warnings(table)],
    )


def distinct_warnings(table: pd.DataFrame) -> list[str]:
    """Return each warning of a study's runs once, in order."""
    texts = table["warnings"].dropna().unique() if "warnings" in table else []
    return list(dict.fromkeys(line for text in texts for line in text.splitlines()))


def _doubt_of_pauses(table: pd.DataFrame) -> str:
    """Return a caution if ports were paused on the hybrid engine. The table does not say which runs were stretched."""
    has_pauses = "pause_s" in table and table.loc[table["engine"] == "hybrid", "pause_s"].any()
    return UNSURE_PAUSES if has_pauses else ""


def _title(table: pd.DataFrame) -> str:
    contenders = json.loads(table.attrs.get("contenders", "[]"))
    names = dict.fromkeys(scenario["name"] for _, scenario in contenders if "name" in scenario)
    return f"Comparison of {listed(names, most=MOST_EXAMPLES, conjunction='and')}" if names else "Comparison"


def _verdicts(settings: Sequence[Sequence[VariantRuns]]) -> list[str]:
    """Return the headline and paragraphs. One verdict is its own headline, and several share a general one."""
    sentences = verdicts(settings[:_MOST_VERDICTS])
    if not sentences:
        return [f"The one variant takes {duration(settings[0][0].time_s)} on average."]
    if len(settings) == 1:
        return split_headline(sentences[0])
    unlisted = len(settings) - _MOST_VERDICTS
    rest = [f"The other {unlisted:,} settings are in the tables below."] if unlisted > 0 else []
    return [f"Which is best, in {len(settings):,} settings", *sentences, *rest]


def _examples(
    table: pd.DataFrame, seeded: Sequence[VariantRuns], on_progress: Progress | None, engine: str | None = None
) -> tuple[Runs, list[str]]:
    """Repeat the first seed of a few contenders, and return the runs with notes on why any is missing."""
    contenders = json.loads(table.attrs.get("contenders", "[]"))[:MOST_EXAMPLES]
    runs, notes = {}, []
    for index, (labels, scenario) in enumerate(contenders):
        variant = next((variant for variant in seeded if variant.labels == labels), None)
        if variant is None:
            continue
        first = variant.runs.iloc[0]

        def report(done: float, index: int = index) -> None:
            if on_progress:
                on_progress((index + done) / len(contenders))

        try:
            result = run(scenario, engine, seed=int(first["seed"]), on_progress=report)
        except (ScenarioError, SimulationError) as error:
            notes.append(f"{describe(labels) or 'The scenario'} could not be run again to be drawn: {error}")
            continue
        if math.isclose(result.summary["time_s"], first["time_s"], rel_tol=1e-6):
            runs[", ".join([*variant.title.split("\n"), f"seed {first['seed']}"])] = result
        else:
            notes.append(
                f"{describe(labels) or 'The scenario'} now takes {duration(result.summary['time_s'])}, not "
                f"{duration(first['time_s'])}, so it is not drawn. Its files or fabricsim changed; compare again."
            )
    return runs, notes


def _jobs_section(variants: Sequence[VariantRuns]) -> Section:
    lead = (
        "A job's relative throughput is its shortest time alone in any variant ÷ its time. The verdict goes by "
        "their mean, weighted by GPUs. Each seed is a dot."
    )
    figure = _seed_figure(variants, "relative_throughput", "Relative throughput (%); more is better", 0.01, percent)
    return Section("Jobs", lead, [Panel("", figure)], list(job_tables(variants)))


def _seed_figure(
    seeded: Sequence[VariantRuns], column: str, title: str, unit: float, show: Callable[[float], str]
) -> go.Figure:
    """Draw a column's value for each seed of each variant, with its mean and confidence interval."""
    means = [variant.runs[column].mean() for variant in seeded]
    figure = new_figure(
        100 + 48 * len(seeded),
        xaxis={"title": title},
        yaxis=category_axis([variant.title for variant in seeded]),
    )
    dots = pd.concat(variant.runs[:_MOST_SEEDS_DRAWN].assign(row=row) for row, variant in enumerate(seeded))
    figure.add_scatter(
        name="One seed",
        x=dots[column] / unit,
        y=dots["row"] + 0.2,
        mode="markers",
        marker={"color": BLUE, "opacity": 0.55, "size": 8},
        hovertext=[f"Seed {seed}: {show(value)}" for seed, value in zip(dots["seed"], dots[column], strict=True)],
        hoverinfo="text",
    )
    figure.add_scatter(
        name="Mean",
        x=[mean / unit for mean in means],
        error_x={"array": [(margin(each.runs[column]) or 0.0) / unit for each in seeded], "color": MUTED, "width": 4},
        mode="markers+text",
        marker={"color": INK, "symbol": "diamond", "size": 10},
        text=list(map(show, means)),
        textposition="top center",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return figure
