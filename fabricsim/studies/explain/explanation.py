"""What `explain` returns, and its sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from fabricsim.registry.job_kinds import JOB_KINDS
from fabricsim.results.plain import plain
from fabricsim.results.result import Result
from fabricsim.studies.explain.host_names import hosts_named
from fabricsim.text.advice import CHECK_WITH_SEEDS
from fabricsim.text.quantities import dollars, duration, listed, percent
from fabricsim.views.verdict import PART_PHRASES

WORTH_DOING = 0.005
LINKS_SHOWN = 5
_CAUSES_TOLD = 4
_CHANGES_TOLD = 5
_MOSTLY_LEFT = 1.05
_CAUSE_PHRASES = PART_PHRASES | {
    "slow-link": "a slow or dead link",
    "slow-gpu": "slow or dead GPUs",
    "expert-imbalance": "expert imbalance, which makes every GPU wait for the one with the most popular experts",
    "stragglers": "waiting for the slowest GPU of each step",
    "distance": "the distance between the sites, which delays every message and every window of them",
    "noisy-neighbour": "other jobs' traffic on its links",
    "collisions": "flows that routing put on one link while others had room",
    "oversubscription": "too little bandwidth between the switches",
    "tp-across-nodes": "tensor-parallel traffic that leaves the NVLink domain",
    "kv": "moving the KV cache",
    "idle": "waiting, for its start or for something unrecorded",
}


@dataclass(frozen=True, repr=False)
class Explanation:
    """Where a run's time went, and which changes would shorten it. `print` gives its sentences."""

    result: Result
    job: str
    """The one that ended last, which all else here is about."""
    budget_s: dict[str, float]
    """The critical path, by compute, bubble and kind of traffic."""
    causes: pd.DataFrame
    """Why time was lost, the worst first: cause, time_s, share, link, shared_by."""
    links: pd.DataFrame
    """The links that limited the path: link, tier, time_s, shared_by."""
    changes: pd.DataFrame
    """Every change simulated, the best first: kind, change, overrides, time_s, gain, extra_cost_usd, error."""
    loss_against_packed: float | None
    """Time ÷ time when packed − 1. None if the job could not be packed."""
    loss_against_alone: float | None
    """Time ÷ time with the fabric to itself − 1. None if the job could not be run alone."""
    seeds: int = 1
    """The number of seeds over which each gain is averaged."""

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(paragraph) for paragraph in self.paragraphs)

    @property
    def summary(self) -> dict[str, Any]:
        """Return the figures and sentences that `fabricsim explain --json` prints."""
        figures = {key: self.result.summary[key] for key in ("name", "engine", "seed", "time_s", "warnings")}
        figures |= {key: getattr(self, key) for key in ("job", "budget_s", "loss_against_packed", "loss_against_alone")}
        tables = {key: getattr(self, key).to_dict("records") for key in ("causes", "links", "changes")}
        return dict(plain(figures | tables | {"sentences": [line for lines in self.paragraphs for line in lines]}))

    @property
    def paragraphs(self) -> list[list[str]]:
        """Return the explanation as paragraphs, each a list of sentences."""
        told = [list(lines) for lines in (self._time(), self._causes(), self._losses(), self._changes())]
        links = self.links["link"][:LINKS_SHOWN]
        hosts = hosts_named(self.result.scenario, " ".join([*chain.from_iterable(told), *links]))
        if hosts:
            clauses = [f"{node} is host {host}" for node, host in hosts.items()]
            told.append([f"{listed(clauses, most=None, conjunction='and')}."])
        return told

    @property
    def _figures(self) -> dict[str, Any]:
        return dict(next(job for job in self.result.summary["jobs"] if job["name"] == self.job))

    @property
    def _saved(self) -> str:
        """What the changes' gains are shares of."""
        return "time per token" if JOB_KINDS[self._figures["kind"]].has_steps else "time"

    def _time(self) -> Iterator[str]:
        summary = self.result.summary
        time_s = summary["time_s"]
        yield f"The run takes {duration(time_s)} on the {summary['engine']} engine, seed {summary['seed']}."
        parts = [f"{percent(s / time_s)} {_phrase(part)}" for part, s in self.budget_s.items() if s >= 5e-4 * time_s]
        if parts:
            yield f"Its critical path, through job {self.job}, is {listed(parts, most=None, conjunction='and')}."
        yield from self._hidden_limit()
        if self._figures.get("fits") is False:
            yield "The job does not fit in GPU memory, and was simulated as if it did."

    def _hidden_limit(self) -> Iterator[str]:
        """Yield a warning if faster GPUs would not help as the path suggests, because a link is hardly ever idle."""
        summary, links = self.result.summary, self.result.links
        if len(summary["jobs"]) > 1 or links.empty:
            return
        compute_share = self.budget_s.get("compute", 0.0) / (summary["time_s"] or 1.0)
        busiest = links.loc[links["utilization"].idxmax()]
        idle_share = max(0.0, 1 - busiest["utilization"])
        if compute_share > max(0.5, 2 * idle_share):
            yield (
                f"Yet {busiest['link']} is busy for {percent(1 - idle_share)} of the run, much of it behind compute, "
                f"so faster compute alone would save at most {percent(idle_share)}."
            )

    def _causes(self) -> Iterator[str]:
        if self.causes.empty:
            yield "Nothing holds it up: the time is all the job's own work."
        notable = max(1, min(_CAUSES_TOLD, (self.causes["share"] >= WORTH_DOING).sum()))
        told = set()
        for rank, cause in enumerate(self.causes[:notable].itertuples()):
            opening = "Next comes" if rank else "The largest loss is to"
            amount = f"{duration(cause.time_s)}, {percent(cause.share)} of the run"
            where = f" Its worst link is {cause.link}, which carried {cause.shared_by}." if cause.link else ""
            if cause.link and (cause.link, cause.shared_by) in told:
                where = f" Its worst link is again {cause.link}."
            told.add((cause.link, cause.shared_by))
            # The path's own figure for such traffic, told just before, also holds what the other causes took.
            phrase = _phrase(cause.cause)
            if self.budget_s.get(cause.cause, 0.0) > _MOSTLY_LEFT * cause.time_s:
                phrase = f"the rest of the {phrase.removeprefix('the ')}"
            yield f"{opening} {phrase}: {amount}.{where}"

    def _losses(self) -> Iterator[str]:
        if "packing" not in set(self.changes["kind"]):
            yield "The job is packed already, so placement costs it nothing."
        elif self.loss_against_packed is None:
            yield "The job could not be run packed."
        else:
            yield f"The job takes {_longer(self.loss_against_packed)} with packed placement."
        jobs = self.result.summary["jobs"]
        if len(jobs) == 1:
            yield "It has the fabric to itself."
        for job in jobs:
            if job.get("slowdown"):
                yield f"Job {job['name']} takes {_longer(job['slowdown'] - 1)} it would alone."

    def _changes(self) -> Iterator[str]:
        simulated = self.changes[self.changes["error"] == ""]
        helpful = simulated[simulated["gain"] >= WORTH_DOING]
        if helpful.empty:
            tried = f"None of {len(simulated)} simulated changes saves {percent(WORTH_DOING)}."
            yield tried if len(simulated) else "There is no change to try."
            return
        yield f"Of {len(simulated)} changes, each simulated alone, these help most:"
        for rank, change in enumerate(helpful.drop_duplicates("kind")[:_CHANGES_TOLD].itertuples(), 1):
            cost = ""
            if change.extra_cost_usd > 0:
                cost = f" The network would cost {dollars(change.extra_cost_usd)} more."
            yield f"{rank}. {change.change}: {percent(change.gain)} less {self._saved}.{cost}"
        if self.seeds == 1 and self.result.summary["network"]["collisions"]:
            yield f"Collisions vary with the seed, so a small gain on this one may be luck. {CHECK_WITH_SEEDS}."


def _phrase(cause: str) -> str:
    return _CAUSE_PHRASES.get(cause, f"{cause} traffic")


def _longer(loss: float) -> str:
    if abs(loss) < 5e-4:
        return "as long as"
    return f"{percent(abs(loss))} {'longer' if loss > 0 else 'less time'} than"
