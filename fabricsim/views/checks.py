"""A run's checks against the analytical model, for people."""

import math
from collections.abc import Callable
from typing import Any

from fabricsim.registry.engines import simulates
from fabricsim.text.quantities import count, duration, percent, size
from fabricsim.views.source import Run
from fabricsim.views.table import Table

_STATISTICS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "time_s": ("time", duration),
    "bubble_fraction": ("pipeline bubble", percent),
    "collisions": ("collisions", count),
    "cross_rail_collisions": ("cross-rail collisions", count),
    "spine_bytes": ("bytes up to the spines", size),
    "queue_wait_mean_s": ("mean queue wait", duration),
}


def checks_tables(run: Run) -> list[Table]:
    """Return the table of simulated and expected statistics, unless the run has no predictions."""
    checks = _checks(run)
    if not _has_predictions(checks):
        return []
    rows = []
    for check in checks:
        show = _STATISTICS[check["statistic"]][1]
        simulated, expected, low, high = (
            "" if math.isnan(check[key]) else show(check[key]) for key in ("simulated", "expected", "low", "high")
        )
        spread = f"{low} to {high}" if low != high else ""
        rows.append([_label(run, check), simulated, expected, spread, "OUTSIDE" if check["flagged"] else ""])
    title = "Checks against the analytical model"
    if not simulates(run.summary["engine"]):
        return [
            Table(["", "expected", "range"], [[row[0], *row[2:4]] for row in rows], "Expected by the analytical model")
        ]
    return [Table(["", "simulated", "expected", "range", ""], rows, title)]


def checks_sentences(run: Run) -> list[str]:
    """Say whether a run's statistics lie where the model expects them, or why it expects nothing."""
    checks = _checks(run)
    if not checks:
        return []
    if not _has_predictions(checks):
        return [f"The analytical model cannot predict this run's contention, because {checks[0]['note']}."]
    if not simulates(run.summary["engine"]):
        return ["This is what the analytical model expects on average, collisions included."]
    sentences, outside = [], [check for check in checks if check["flagged"]]
    for note in dict.fromkeys(check["note"] for check in outside):
        labels = ", ".join(_label(run, check) for check in outside if check["note"] == note)
        sentences.append(f"Outside the range that the model expects: {labels}. Most likely {note}.")
    return sentences or ["Every checked statistic lies in the range that the analytical model expects."]


def _checks(run: Run) -> list[dict[str, Any]]:
    """Return the rows of a run's checks, if it has any."""
    columns = run.columns("checks") if "checks" in run.recorded else {}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _has_predictions(checks: list[dict[str, Any]]) -> bool:
    return not all(math.isnan(check["expected"]) for check in checks)


def _label(run: Run, check: dict[Any, Any]) -> str:
    label = _STATISTICS[check["statistic"]][0]
    return f"{label} of {check['job']}" if check["job"] and len(run.summary["jobs"]) > 1 else label
