"""Two finished runs beside each other: their figures, and the keys in which their scenarios differ."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from fabricsim.text.document import parse_sections
from fabricsim.text.names import squash
from fabricsim.text.quantities import count, difference, dollars, duration, percent, power, rate, size
from fabricsim.views.serving_tables import per_second
from fabricsim.views.shortcuts import UNSURE_PAUSES

_MOST_DIFFERENCES = 60
_LONGEST_VALUE = 80
_DEEPEST_KEY = 4
_SAME_WORK_WITHIN = 0.01
_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "gpus": ("GPUs in the cluster", count),
    "time_s": ("Whole run", duration),
    "step_time_s": ("Step time", duration),
    "tokens_per_s": ("Tokens/s", count),
    "mfu": ("MFU", percent),
    "time_to_first_token_s": ("First token", duration),
    "time_per_token_s": ("Each token", duration),
    "ttft_mean_s": ("First token, mean", duration),
    "ttft_p99_s": ("First token, p99", duration),
    "tpot_mean_s": ("Each token, mean", duration),
    "tpot_p99_s": ("Each token, p99", duration),
    "tokens_per_s_per_gpu": ("Output tokens/s per GPU", per_second),
    "within_promise": ("Within the promise", percent),
    "busbw_bytes_per_s": ("Bus bandwidth", rate),
    "exposed_compute_s": ("Compute", duration),
    "exposed_tp_s": ("Exposed TP traffic", duration),
    "exposed_cp_s": ("Exposed CP traffic", duration),
    "exposed_ep_s": ("Exposed expert traffic", duration),
    "exposed_pp_s": ("Exposed pipeline traffic", duration),
    "exposed_dp_s": ("Exposed DP traffic", duration),
    "exposed_bubble_s": ("Pipeline bubble", duration),
    "collisions": ("Collisions", count),
    "spine_bytes": ("Bytes up to the spines", size),
    "queue_wait_p99_s": ("Queue wait, p99", duration),
    "pause_s": ("Ports paused", duration),
    "drops": ("Drops", count),
    "throughput": ("Throughput against one big switch", percent),
    "cost_usd": ("Network's cost", dollars),
    "power_w": ("Network's power", power),
}


class Column(TypedDict):
    """The figures of one fabric in a run, as means over its seeds."""

    title: str
    engine: str
    seeds: int
    figures: dict[str, float]


class Side(NamedTuple):
    """One of the two runs."""

    name: str
    scenario_text: str
    columns: Sequence[Column]


def side_by_side(first: Side, second: Side) -> dict[str, Any]:
    """Return the runs' `figures` and the `differences` of their scenarios as tables of text, with `notes` on both.

    Each change is against the first column.
    """
    titled = [(side.name, column) for side in (first, second) for column in side.columns]
    columns = [column for _, column in titled]
    headers = ["", *(", ".join(filter(None, [name, column["title"]])) for name, column in titled)]
    rows = [
        ["Engine", *(column["engine"] for column in columns)],
        ["Seeds", *(str(column["seeds"]) for column in columns)],
        *_figure_rows(columns),
    ]
    differences = list(_differences(first.scenario_text, second.scenario_text))
    notes = list(_notes(columns))
    if len(differences) > _MOST_DIFFERENCES:
        notes.append(f"The scenarios differ in {len(differences):,} keys, of which {_MOST_DIFFERENCES} are shown.")
    return {
        "figures": {"headers": headers, "rows": rows},
        "differences": {"headers": ["", first.name, second.name], "rows": differences[:_MOST_DIFFERENCES]},
        "notes": notes,
    }


def _figure_rows(columns: Sequence[Column]) -> Iterator[list[str]]:
    for key, (label, show) in _FIGURES.items():
        reference, *others = values = [column["figures"].get(key) for column in columns]
        if any(values):
            changes = ["", *(f" ({difference(v, reference)})" if reference and v is not None else "" for v in others)]
            cells = ["–" if value is None else show(value) for value in values]
            yield [label, *(cell + change for cell, change in zip(cells, changes, strict=True))]


def _notes(columns: Sequence[Column]) -> Iterator[str]:
    tokens = [column["figures"]["tokens"] for column in columns if column["figures"].get("tokens")]
    if tokens and max(tokens) > (1 + _SAME_WORK_WITHIN) * min(tokens):
        yield "The runs do different amounts of work, so judge by rates such as tokens/s, and not by time."
    if len({column["engine"] for column in columns}) > 1:
        yield "The runs used different engines, which may account for part of the difference."
    if any(column["seeds"] == 1 and column["figures"].get("collisions") for column in columns):
        yield "Collisions vary with the seed, so a small difference may be luck. A comparison of fabrics runs several."
    if any("hybrid" in column["engine"] and column["figures"].get("pause_s") for column in columns):
        yield UNSURE_PAUSES


def _differences(first_text: str, second_text: str) -> Iterator[list[str]]:
    first, second = (
        {squash(path): (path, value) for path, value in _flattened(parse_sections(text, "scenario"), ())}
        for text in (first_text, second_text)
    )
    for key, (path, _) in (first | second).items():
        values = [side[key][1] if key in side else "not set" for side in (first, second)]
        if values[0] != values[1]:
            yield [path, *(text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…" for text in values)]


def _flattened(value: Any, key: tuple[object, ...]) -> Iterator[tuple[str, str]]:
    """Yield the path of each key with its value as text."""
    is_list_of_sections = isinstance(value, list) and all(isinstance(item, Mapping) for item in value)
    if len(key) < _DEEPEST_KEY and (isinstance(value, Mapping) or is_list_of_sections):
        for part, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(inner, (*key, part))
    elif value is not None:
        yield ".".join(map(str, key)), value if isinstance(value, str) else json.dumps(value, default=str)
