"""`result.plot`."""

from typing import Any

import plotly.graph_objects as go

from fabricsim.registry.engines import simulates
from fabricsim.text.names import choose
from fabricsim.views.backlog import backlog_figure, pause_figure
from fabricsim.views.budget import analytical_figure, budget_figure
from fabricsim.views.fabric import fabric_figure, uplink_figure
from fabricsim.views.queues import queue_figure
from fabricsim.views.serving import LATENCIES, load_figure, requests_figure
from fabricsim.views.serving_tables import is_serving
from fabricsim.views.shortcuts import is_carried_forward
from fabricsim.views.source import Run, main_job
from fabricsim.views.theme import NothingToPlotError
from fabricsim.views.tiers import MEASURES, Tiers
from fabricsim.views.timeline import timeline_figure


class Plots:
    """The report's figures, as Plotly figures. `job` is a name, by default that of the longest job.

    Where a run lacks what a figure needs, a LookupError says why.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tiers = Tiers(run)

    def __repr__(self) -> str:
        names = "fabric uplinks timeline budget queues backlog pauses analytical latency requests"
        return f"<Figures: {'(), '.join(names.split())}()>"

    def fabric(self, measure: str = "load", ceiling: float | None = None) -> go.Figure:
        """Draw the fabric by tier and rail, coloured by `load`, `collisions` or `queueing`, from 0 to `ceiling`.

        It draws at most 16 boxes of leaves, 8 of spines and 8 of cores. A tooltip names a line's worst link and gives
        the mean. `load` is the share of the run for which a link was sending. There is a row for each tier, so a torus
        shows as arcs within one row.
        """
        return fabric_figure(self._tiers, choose(measure, MEASURES, "measure"), ceiling)

    def uplinks(self, measure: str = "load", ceiling: float | None = None) -> go.Figure:
        """Draw a cell for each leaf and spine, coloured like `fabric`.

        Past 64 × 32 cells, neighbours merge.
        """
        return uplink_figure(self._tiers, choose(measure, MEASURES, "measure"), ceiling)

    def timeline(self, job: str | None = None) -> go.Figure:
        """Draw the passes, traffic and bubbles of each pipeline stage.

        It needs the `ops` table, and shows the first rank of at most 64 stages or, without a pipeline, 12 ranks. A row
        with too many bars is sampled, which keeps the shares of time but not single passes.
        """
        return timeline_figure(self._run.ops, self._job(job)["name"])

    def budget(self, job: str | None = None) -> go.Figure:
        """Draw the parts of a training step."""
        figures = self._job(job)
        if not figures.get("breakdown_s"):
            raise NothingToPlotError(f"A {figures['kind']} job has no step-time budget.")
        budgets = {"Analytical": figures.get("analytic_breakdown_s")}
        if simulates(self._run.summary["engine"]):
            budgets = {"Simulated": figures["breakdown_s"], **budgets}
        return budget_figure({title: budget for title, budget in budgets.items() if budget})

    def queues(self) -> go.Figure:
        """Draw the depth of the five deepest switch queues over time.

        Each of at most 500 intervals keeps its peak.
        """
        return self._noting_stretch(queue_figure(self._run.queues, self._run.summary["time_s"]))

    def backlog(self, by: str = "place") -> go.Figure:
        """Draw the bytes in all the switches' queues over time, stacked by `place` in the fabric or by `job`."""
        jobs = [job["name"] for job in self._run.summary["jobs"]]
        return self._noting_stretch(backlog_figure(self._run.backlog, choose(by, ("place", "job"), "by"), jobs))

    def pauses(self) -> go.Figure:
        """Draw how many ports are paused over time, and over how many hops pauses spread."""
        return self._noting_stretch(pause_figure(self._run.backlog))

    def analytical(self, job: str | None = None) -> go.Figure:
        """Draw simulated times beside their closed forms."""
        return analytical_figure(self._run.summary, self._job(job))

    def latency(self, measure: str = "ttft", job: str | None = None) -> go.Figure:
        """Draw a serving job's `ttft` or `tpot` against the rate of requests."""
        return load_figure(self._run.load_curve, self._serving_job(job), choose(measure, LATENCIES, "latency"))

    def requests(self, measure: str = "ttft", job: str | None = None) -> go.Figure:
        """Draw each request's `ttft` or `tpot` against its arrival."""
        return requests_figure(self._run.requests, self._serving_job(job), choose(measure, LATENCIES, "latency"))

    def _noting_stretch(self, figure: go.Figure) -> go.Figure:
        """Say on the time axis if bursts are not to scale, since a figure is also shown without a report's caption."""
        if is_carried_forward(self._run.summary["network"]):
            figure.layout.xaxis.title.text += "; bursts stretched and sampled"
        return figure

    def _serving_job(self, name: str | None) -> dict[str, Any]:
        return self._job(name or next((job["name"] for job in self._run.summary["jobs"] if is_serving(job)), None))

    def _job(self, name: str | None) -> dict[str, Any]:
        jobs: dict[str, dict[str, Any]] = {job["name"]: job for job in self._run.summary["jobs"]}
        if name is None:
            return main_job(self._run.summary)
        return jobs[name if name in jobs else choose(name, jobs, "job")]
