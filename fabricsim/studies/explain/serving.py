"""What `explain` says of a serving job: where a slow request's time went."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fabricsim.registry.engines import simulates
from fabricsim.results.result import Result
from fabricsim.studies.explain.explanation import WORTH_DOING, Explanation
from fabricsim.text.quantities import duration, listed, percent
from fabricsim.views.serving_tables import per_second

PARTS = {
    "queue": "in the queue",
    "prefill": "in prefill",
    "transfer": "in the transfer of its KV cache",
    "decode": "in decode",
}
_SLOW_QUANTILE = 0.99


def slow_request(result: Result, figures: dict[str, Any]) -> pd.Series:
    """Return the request at the 99th percentile of slowness.

    A long answer is not a slow one. So slowness is the worse of TTFT and TPOT, each over its promise or its median.
    """
    requests, promise = result.requests[result.requests["job"] == figures["name"]], figures["promise"]
    limits_s = {key: promise[key] if promise else figures[key]["p50"] for key in ("ttft_s", "tpot_s")}
    ratios = [requests[key] / limit_s for key, limit_s in limits_s.items() if limit_s] or [requests["ttft_s"]]
    slowness = pd.concat(ratios, axis=1).max(axis=1).fillna(0.0)
    return requests.iloc[np.argsort(slowness.to_numpy(), kind="stable")[round(_SLOW_QUANTILE * (len(requests) - 1))]]


def request_budget(request: pd.Series) -> dict[str, float]:
    """Return a request's seconds in each part, in their order."""
    return {part: float(request[f"{part}_s"]) for part in PARTS}


def budget_causes(budget_s: dict[str, float]) -> pd.DataFrame:
    """Return a request's parts as a table of causes, the longest first."""
    total_s = sum(budget_s.values())
    rows = [(part, time_s, time_s / total_s, "", "") for part, time_s in budget_s.items()]
    causes = pd.DataFrame(rows, columns=["cause", "time_s", "share", "link", "shared_by"])
    return causes.sort_values("time_s", ascending=False, kind="stable", ignore_index=True)


def request_sentences(result: Result, figures: dict[str, Any]) -> Iterator[str]:
    """Yield sentences on a serving job's mean request, and on a slow one."""
    mean_s, request = figures["request_parts_s"], slow_request(result, figures)
    yield f"The mean request of job {figures['name']} takes {duration(sum(mean_s.values()))}: {_split(mean_s)}."
    budget_s = request_budget(request)
    yield (
        f"A slow one, number {request['request']} at the 99th percentile, has {request['prompt_len']:,} prompt and "
        f"{request['output_len']:,} output tokens and takes {duration(sum(budget_s.values()))}: {_split(budget_s)}."
    )
    latencies = [
        f"{words} {duration(request[key])}, against a median of {duration(figures[key]['p50'])}"
        for key, words in (("ttft_s", "first token takes"), ("tpot_s", "later ones take"))
        if pd.notna(request[key])
    ]
    yield f"Its {'; its '.join(latencies)}."
    if request["evictions"]:
        yield "It was evicted from a full KV cache, and its tokens were computed again."


@dataclass(frozen=True, repr=False)
class ServingExplanation(Explanation):
    """The explanation of a serving job. `budget_s` and `causes` split a slow request, and gains are of mean latency."""

    def _time(self) -> Iterator[str]:
        figures, summary = self._figures, self.result.summary
        rate = per_second(figures["offered_requests_per_s"] or figures["requests_per_s"])
        yield (
            f"Job {self.job} is sent {figures['requests']:,} requests at {rate} a "
            f"second on the {summary['engine']} engine, seed {summary['seed']}. In closed form it could serve "
            f"{per_second(figures['capacity_requests_per_s'])}."
        )
        if figures["within_promise"] is not None:
            yield f"{percent(figures['within_promise'])} of them are within the promise."
        if figures["overloaded"]:
            yield "It is overloaded: the queue never settled."

    def _causes(self) -> Iterator[str]:
        yield from request_sentences(self.result, self._figures)
        if not simulates(self.result.summary["engine"]):
            return
        for key, name in (("ttft_s", "time to the first token"), ("tpot_s", "time per output token")):
            quiet_s = self._figures["analytic"].get(key)
            if quiet_s and (loss := self._figures[key]["mean"] / quiet_s - 1) >= 2 * WORTH_DOING:
                yield f"Contention and faults lengthen the mean {name} by {percent(loss)}, from {duration(quiet_s)}."

    @property
    def _saved(self) -> str:
        return "mean latency"


def _split(parts_s: dict[str, float]) -> str:
    clauses = (f"{duration(time_s)} {PARTS[part]}" for part, time_s in parts_s.items() if time_s)
    return listed(clauses, conjunction="and")
