"""All the switches' queues and pauses over time."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from fabricsim.views.theme import INK, SERIES, NothingToPlotError, as_text, new_figure, time_unit
from fabricsim.views.tiers import ROWS

_BYTE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
# The commonest kinds of link come first, and so get the plain colours.
_PLACES = (
    *("leaf>spine", "spine>leaf", "leaf>hca", "hca>leaf", "spine>core", "core>spine"),
    *(f"{src}>{dst}" for src in ROWS for dst in ROWS),
)
_HATCHINGS = ("", "/", ".", "x", "-", "\\", "|", "+")
_OTHERS = "#b9c2cc"


def backlog_figure(backlog: pd.DataFrame, by: str, jobs: Sequence[str]) -> go.Figure:
    """Draw the mean bytes queued over time, stacked by `place` or `job`. `jobs` are in the scenario's order."""
    queued = _by_time(backlog, by, "queued_bytes")
    if queued.empty:
        raise NothingToPlotError("No queue formed at any switch port.")
    unit, unit_bytes = next((unit for unit in _BYTE_UNITS if queued.sum(axis=1).max() >= unit[1]), _BYTE_UNITS[-1])
    return _stacked(queued / unit_bytes, jobs if by == "job" else _PLACES, f"Queued at all ports ({unit})")


def pause_figure(backlog: pd.DataFrame) -> go.Figure:
    """Draw the mean number of paused ports over time, by place, and the most hops that a pause came."""
    paused = _by_time(backlog, "place", "paused_ports")
    if paused.empty:
        raise NothingToPlotError("No port was paused.")
    figure = _stacked(paused, _PLACES, "Ports paused (mean)")
    hops = backlog.groupby("time_s")["pause_hops"].max()
    figure.add_scatter(
        x=figure.data[0].x,
        y=hops.where(hops > 0),
        name="Furthest spread",
        yaxis="y2",
        mode="markers",
        marker={"color": INK, "size": 3},
    )
    hop_axis = {"title": "Hops", "overlaying": "y", "side": "right", "showgrid": False, "tickformat": "d"}
    return figure.update_layout(yaxis2=hop_axis | {"range": [0, hops.max() * 1.1], "dtick": max(hops.max() // 5, 1)})


def _by_time(backlog: pd.DataFrame, by: str, measure: str) -> pd.DataFrame:
    """Return a column for each value of `by` that has any of the measure."""
    table = backlog.groupby(["time_s", by], observed=True)[measure].sum().unstack(fill_value=0)
    return table.loc[:, table.sum() > 0]


def _stacked(table: pd.DataFrame, order: Sequence[str], title: str) -> go.Figure:
    """Stack the largest columns in the given order, and the rest as one.

    A column's look goes by its place in `order` and not by its size, so that it is the same in every run.
    """
    unit, unit_s = time_unit(table.index.max())
    figure = new_figure(320, showlegend=True, xaxis={"title": f"Time ({unit})"}, yaxis={"title": title})
    is_crowded = len(table.columns) > len(SERIES)
    largest = table.sum().nlargest(len(SERIES) - 1).index if is_crowded else table.columns

    def add(name: str, values: pd.Series, **fill: Any) -> None:
        line = {"shape": "hv", "width": 0}
        figure.add_scatter(x=table.index / unit_s, y=values, name=as_text(name), stackgroup="all", line=line, **fill)

    for index, name in enumerate(dict.fromkeys([*order, *table.columns])):
        if name in largest:
            add(name, table[name], **_fill(index))
    if is_crowded:
        rest = table.drop(columns=largest)
        add(f"{len(rest.columns)} others", rest.sum(axis=1), fillcolor=_OTHERS)
    return figure


def _fill(index: int) -> dict[str, Any]:
    """Return the fill of the series at an index. Each time that the colours run out, they return with new hatching."""
    lap, position = divmod(index, len(SERIES))
    colour, shape = SERIES[position], _HATCHINGS[lap % len(_HATCHINGS)]
    return {"fillcolor": colour, "fillpattern": {"shape": shape, "bgcolor": colour, "fgcolor": "white"}}
