"""The report of a sweep."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from fabricsim.report.comparison import distinct_warnings
from fabricsim.report.page import Panel, Report, Section, split_headline
from fabricsim.studies.common.variant_runs import VariantRuns
from fabricsim.studies.common.variants import describe
from fabricsim.studies.sweep.study import size_key
from fabricsim.studies.sweep.tables import sweep_points, sweep_table, sweep_verdict
from fabricsim.text.quantities import dollars, duration
from fabricsim.views.budget import budget_figure
from fabricsim.views.table import Table
from fabricsim.views.theme import BLUE, SERIES, as_text, new_figure, time_unit

_MOST_LINES = 12
_MOST_TICKS = 12
_MOST_BUDGETS = 24
_MOST_DOTS = 2000
_LOG_AXIS_SPAN = 4
_MEASURES = {
    "ttft_mean_s": ("Mean time to first token", "s", 1.0),
    "ttft_p99_s": ("Time to first token, p99", "s", 1.0),
    "tpot_mean_s": ("Mean time per output token", "ms", 1e-3),
    "tpot_p99_s": ("Time per output token, p99", "ms", 1e-3),
    "steady_tokens_per_s_per_gpu": ("Output tokens per GPU", "a second", 1.0),
    "within_promise": ("Within the promise", "%", 0.01),
    "relative_throughput": ("Relative throughput", "%", 0.01),
    "mfu": ("MFU", "%", 0.01),
    "scaling_efficiency": ("Scaling efficiency", "%", 0.01),
    "busbw_bytes_per_s": ("Bus bandwidth", "GB/s", 1e9),
    "collisions": ("Collisions", "flows", 1.0),
}


def sweep_report(table: pd.DataFrame) -> Report:
    """Return the report of a sweep's table: curves, cost against time, and the runs that failed."""
    points, failed = sweep_points(table), table[table["error"] != ""]
    keys = table.attrs["keys"]
    sections = []
    if points and keys:
        sections.append(_curve_section(points, size_key(table) or _widest_key(points)))
    if len({point.mean("cost_usd") for point in points} - {None}) > 1:
        lead = "Each dot is a point of the sweep; lower left is better. Prices are assumptions."
        sections.append(Section("Cost against time", lead, [Panel("", _cost_figure(points))]))
    if 0 < len(points) <= _MOST_BUDGETS and all(point.exposed_s for point in points):
        budgets = {point.title: point.exposed_s for point in points}
        sections.append(Section("Step-time budget", panels=[Panel("", budget_figure(budgets))]))
    if points:
        sections.append(Section("All figures", tables=[sweep_table(table)]))
    if len(failed):
        rows = failed[[*keys, "seed", "error"]].to_numpy().tolist()
        sections.append(Section("Failed runs", tables=[Table([*keys, "seed", "error"], rows, labels=len(keys) + 2)]))
    subtitle = f"{len(table):,} runs" + (f" over {', '.join(keys)}" if keys else "")
    return Report("Sweep", subtitle, split_headline(sweep_verdict(table)), sections, warnings=distinct_warnings(table))


def _widest_key(points: Sequence[VariantRuns]) -> str:
    """Return the key with the most values, and among equals one that is a quantity."""

    def width(key: str) -> tuple[int, bool]:
        values = {point.labels[key] for point in points}
        return len(values), all(str(value)[:1].isdigit() for value in values)

    return max(points[0].labels, key=width)


def _curve_section(points: Sequence[VariantRuns], key: str) -> Section:
    lines: dict[str, list[VariantRuns]] = {}
    for point in points:
        others = {name.rpartition(".")[2]: value for name, value in point.labels.items() if name != key}
        lines.setdefault(describe(others), []).append(point)
    fastest = sorted(lines, key=lambda name: min(point.time_s for point in lines[name]))[:_MOST_LINES]
    drawn = {name: line for name, line in lines.items() if name in fastest}
    measures = {"time_s": ("Time", *time_unit(max(point.time_s for point in points)))} | _MEASURES
    if not any(point.job_throughputs for point in points):
        del measures["relative_throughput"]
    place, axis = _axis(key, [point.labels[key] for point in points])
    panels = []
    for column, (title, unit, scale) in measures.items():
        if any(point.mean(column) for point in points):
            figure = _curves(drawn, lambda point: place[point.labels[key]], column, scale)
            figure.update_layout(xaxis=axis, yaxis={"title": f"{title} ({unit})", "rangemode": "tozero"})
            panels.append(Panel(title, figure))
    lead = "Means over seeds."
    if precisions := dict.fromkeys(precision for point in points for precision in point.lines("precision")):
        lead += f" MFU is a share of the peak at the job's own precision, {' or '.join(precisions)}."
    if any(point.mean("fits") == 0 for point in points):
        lead += " A cross does not fit in GPU memory."
    if len(drawn) < len(lines):
        lead += f" These are the {len(drawn)} fastest of {len(lines):,} settings of the other keys."
    return Section(f"Against {key}", lead, panels)


def _axis(key: str, values: Sequence[Any]) -> tuple[dict[Any, float], dict[str, Any]]:
    """Return each value's position and the axis's layout.

    Numbers stand at their values, and anything else in the order given.
    """
    distinct = list(dict.fromkeys(values))
    are_numbers = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in distinct)
    place = {value: float(value if are_numbers else index) for index, value in enumerate(distinct)}
    stride = math.ceil(len(distinct) / _MOST_TICKS)
    ticks = sorted(distinct, key=lambda value: place[value])[::stride]
    is_log = are_numbers and 0 < _LOG_AXIS_SPAN * min(distinct) <= max(distinct)
    return place, {
        "title": f"{as_text(key)} (log scale)" if is_log else as_text(key),
        "type": "log" if is_log else "linear",
        "tickvals": [place[value] for value in ticks],
        "ticktext": [as_text(value) for value in ticks],
    }


def _curves(
    lines: dict[str, list[VariantRuns]], x_of: Callable[[VariantRuns], float], column: str, scale: float
) -> go.Figure:
    figure = new_figure(320 + 20 * (len(lines) // 2), showlegend=len(lines) > 1)
    for index, (name, line) in enumerate(lines.items()):
        stride = math.ceil(len(line) * len(lines) / _MOST_DOTS)
        points = sorted(line, key=x_of)[::stride]
        means = [point.mean(column) for point in points]
        figure.add_scatter(
            name=as_text(name),
            x=[x_of(point) for point in points],
            y=[None if mean is None else mean / scale for mean in means],
            mode="lines+markers",
            marker={"size": 7, "symbol": ["x" if point.mean("fits") == 0 else "circle" for point in points]},
            line={"dash": "solid" if index < len(SERIES) else "dot"},
            hovertemplate="%{y:,.4~r}",
        )
    return figure


def _cost_figure(points: Sequence[VariantRuns]) -> go.Figure:
    priced = sorted((point for point in points if point.mean("cost_usd")), key=lambda point: point.time_s)
    stride = max(1, math.ceil(len(priced) / _MOST_DOTS))
    priced = priced[::stride]
    unit, unit_s = time_unit(max(point.time_s for point in points))
    figure = new_figure(
        320,
        xaxis={"title": "Cost of the network", "tickprefix": "$", "rangemode": "tozero"},
        yaxis={"title": f"Time ({unit})", "rangemode": "tozero"},
    )
    return figure.add_scatter(
        x=[point.mean("cost_usd") for point in priced],
        y=[point.time_s / unit_s for point in priced],
        mode="markers",
        marker={"color": BLUE, "size": 9, "opacity": 0.7},
        hovertext=[
            f"{as_text(describe(point.labels))}<br>{duration(point.time_s)}, {dollars(point.mean('cost_usd'))}"
            for point in priced
        ],
        hoverinfo="text",
    )
