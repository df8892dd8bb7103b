"""Where the time went, and the simulation beside the closed forms."""

from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from fabricsim.registry.engines import simulates
from fabricsim.text.quantities import duration
from fabricsim.views.theme import (
    BLUE,
    PARTS,
    NothingToPlotError,
    add_segments,
    category_axis,
    new_figure,
    part,
    stacked_bars,
    time_unit,
)

_MOST_JOBS = 24
_ROUNDING = 1e-9


def budget_figure(budgets_s: Mapping[str, Mapping[str, float]]) -> go.Figure:
    """Draw a stacked bar for each budget of time, by its title."""
    totals_s = [sum(budget.values()) for budget in budgets_s.values()]
    unit, unit_s = time_unit(max(totals_s))
    figure = stacked_bars(list(budgets_s), {"title": f"Exposed time, mean over GPUs ({unit})"})
    for name in dict.fromkeys(name for budget in budgets_s.values() for name in budget):
        times_s = [budget.get(name, 0.0) for budget in budgets_s.values()]
        if max(times_s) > _ROUNDING * max(totals_s):
            add_segments(
                figure,
                part(name),
                [time_s / unit_s for time_s in times_s],
                [f"{time_s / (total_s or 1):.0%}" for time_s, total_s in zip(times_s, totals_s, strict=True)],
                customdata=[duration(time_s) for time_s in times_s],
                hovertemplate="%{customdata}, %{text}",
            )
    return figure


def analytical_figure(summary: Mapping[str, Any], job: Mapping[str, Any]) -> go.Figure:
    """Draw simulated times beside their closed forms, for every job that has one and for the parts of `job`."""
    if not simulates(summary["engine"]):
        raise NothingToPlotError("This run is the analytical model itself. Use the flow or chunk engine to compare.")
    if job.get("breakdown_s") and job.get("analytic_breakdown_s"):
        parts_s = {name: (time_s, job["analytic_breakdown_s"].get(name)) for name, time_s in job["breakdown_s"].items()}
        pairs_s = {part(name).label: pair for name, pair in parts_s.items() if any(pair)}
    else:
        known = [each for each in summary["jobs"] if each["analytic_time_s"] is not None][:_MOST_JOBS]
        pairs_s = {each["name"]: (each["time_s"], each["analytic_time_s"]) for each in known}
    if not pairs_s:
        raise NothingToPlotError("No job of this run has a closed form.")
    longest_s = max(time_s or 0.0 for pair in pairs_s.values() for time_s in pair)
    unit, unit_s = time_unit(longest_s)
    figure = new_figure(
        120 + 44 * len(pairs_s),
        xaxis={"title": f"Time ({unit})", "range": [0, 1.25 * longest_s / unit_s]},
        yaxis=category_axis(list(pairs_s)),
    )
    for side, (name, colour) in enumerate([("Simulated", BLUE), ("Analytical", PARTS["bubble"].colour)]):
        figure.add_bar(
            name=name,
            orientation="h",
            x=[(pair[side] or 0.0) / unit_s for pair in pairs_s.values()],
            marker={"color": colour},
            text=[duration(pair[side]) for pair in pairs_s.values()],
            textposition="outside",
            cliponaxis=False,
            constraintext="none",
            hoverinfo="skip",
        )
    return figure
