"""What a run returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fabricsim.errors import TableNotRecordedError
from fabricsim.registry.engines import simulates
from fabricsim.results.folder import FileSet
from fabricsim.results.plain import plain
from fabricsim.results.saving import FORMAT, save
from fabricsim.scenario.schema import Scenario
from fabricsim.text.names import choose
from fabricsim.views.notebook import notebook_html

if TYPE_CHECKING:
    from networkx import MultiDiGraph
    from pandas import DataFrame

    from fabricsim.views.plots import Plots

# A table as arrays by column. Those that a run prints are built in this form, which spares importing pandas.
TableColumns = dict[str, Any]

_HOW_TO_RECORD = {
    "flows": "Set simulation.trace to flows",
    "links": "Use the chunk or the flow engine",
    "collisions": "Set simulation.trace to flows",
    "queues": "Use the hybrid or the chunk engine",
    "backlog": "Use the hybrid or the chunk engine",
    "ops": "Set simulation.trace to ops",
    "bubbles": "Set simulation.trace to ops",
    "critical_path": "Set simulation.trace to ops",
    "chunks": "Set simulation.trace to chunks",
    "requests": "Add a serving job",
    "load_curve": "Add a serving job",
    "checks": "It was saved without one. Load its scenario",
}


class Result:
    """A run's summary, and its tables, which are built on first use. Values are in seconds and bytes."""

    def __init__(
        self,
        summary: Mapping[str, Any],
        scenario: Scenario | Callable[[], Scenario],
        tables: Mapping[str, Callable[[], DataFrame | TableColumns]],
        graph: Callable[[], MultiDiGraph],
    ) -> None:
        self.summary: dict[str, Any] = plain({"format": FORMAT, **summary})
        self._scenario = scenario
        self._tables = dict(tables)
        self._built_tables: dict[str, DataFrame | TableColumns] = {}
        self._graph = graph

    def __repr__(self) -> str:
        name, engine, time_s = (self.summary[key] for key in ("name", "engine", "time_s"))
        return f"<Result of {name!r} on {engine}: {time_s:.6g} s; tables: {', '.join(self.recorded) or 'none'}>"

    def _repr_html_(self) -> str:
        return notebook_html(self)

    @functools.cached_property
    def plot(self) -> Plots:
        """Return the maker of this run's Plotly figures.

        It has `fabric()`, `uplinks()`, `timeline()`, `budget()`, `queues()`, `backlog()`, `pauses()` and
        `analytical()`, and for serving jobs `latency()` and `requests()`.
        """
        from fabricsim.views.plots import Plots

        return Plots(self)

    @property
    def recorded(self) -> tuple[str, ...]:
        """Return the names of the tables that this run has."""
        return tuple(self._tables)

    @functools.cached_property
    def scenario(self) -> Scenario:
        """Return the scenario that was run, with its overrides and defaults."""
        return self._scenario() if callable(self._scenario) else self._scenario

    @functools.cached_property
    def graph(self) -> MultiDiGraph:
        """Return the graph of the devices, with a link for each direction of each cable."""
        return self._graph()

    @property
    def flows(self) -> DataFrame:
        """Return a table with one row for each stream of each operation.

        - `flow`, `op`, `job`, `traffic`: The row's number, its sender's row of `ops`, its job and its kind of traffic.
        - `src_gpu`, `dst_gpu`: Its ends, with −1 for a switch that reduces.
        - `bytes`, `start_s`, `end_s`: Its payload and times.
        - `ideal_s`: Its time alone on its route. In a ring or tree, a flow also waits for those that it follows.
        - `route`: Its paths, device by device, as they were at its end. A `*` stands for switches that spread traffic
          picks on the way.
        """
        return self._table("flows")

    @property
    def links(self) -> DataFrame:
        """Return a table with one row for each cable and direction.

        - `link`, `src`, `dst`, `tier`, `bandwidth_bytes_per_s`: The link. Its id, such as `leaf0->spine3#1`, is the
          same in every table.
        - `bytes`, `utilization`: The payload that it carried, and the share of the run for which it was sending.
        - `collisions`, `queue_wait_s`, `pause_s`, `ecn_marks`, `drops`: Totals on this link.
        """
        return self._table("links")

    @property
    def collisions(self) -> DataFrame:
        """Return a table of the flows that met on a link between switches.

        - `link`, `flow`, `other_flow`: Where `flow` started while `other_flow` was under way.
        - `start_s`, `end_s`: The time that they shared.
        - `cross_rail`: Whether their HCAs are on different rails.
        """
        return self._table("collisions")

    @property
    def queues(self) -> DataFrame:
        """Return a table of the queue depths over time, at the switch ports where they grew deepest.

        - `link`, `time_s`: The port, and the start of an interval. A row holds until the port's next.
        - `depth_bytes`, `paused`: The interval's peak, and whether the port was paused in it.
        """
        return self._table("queues")

    @property
    def backlog(self) -> DataFrame:
        """Return a table of what was queued and paused over time at all ports, by job and kind of link.

        - `time_s`, `job`, `place`: The start of an interval, the job, and the kind of link, such as `leaf>spine`.
        - `queued_bytes`, `paused_ports`: The means over the interval, of all such ports together.
        - `pause_hops`: The farthest that a pause had spread. It is 1 if the pause began at the next switch.
        """
        return self._table("backlog")

    @property
    def ops(self) -> DataFrame:
        """Return a table of what each rank did, and when.

        - `op`, `job`: The row's number, and its job.
        - `rank`, `gpu`, `ranks`, `stage`: The first of the GPUs in lock step, how many they are, and their pipeline
          stage.
        - `kind`: Such as `forward`, `backward`, `optimizer`, `prefill`, `send`, `all-reduce` or `wait`.
        - `traffic`: The kind of traffic, or `compute`.
        - `chunk`, `micro_batch`: Those of a pass, and otherwise −1.
        - `start_s`, `end_s`: A transfer's row starts when these GPUs reach it.
        - `enabled_by`: The row that this one waited for last, or −1. For a collective, it is the row of the last member
          to arrive.
        - `part_of`: The pass that a collective or a wait lies inside, or −1. Reused collectives have no rows of their
          own.
        - `link`: The link that limited a transfer, if one did.
        """
        return self._table("ops")

    @property
    def requests(self) -> DataFrame:
        """Return a table with one row for each request of each serving job.

        - `job`, `request`, `prompt_len`, `output_len`: The request.
        - `arrival_s`, `first_token_s`, `end_s`, `ttft_s`, `tpot_s`: Its times.
        - `queue_s`, `prefill_s`, `transfer_s`, `decode_s`: The parts of its latency. The queue includes tokenizing, and
          waiting for room to decode.
        - `replica`, `group`, `prefill_replica`, `prefill_group`: Where it ran, counted within each pool.
        - `evictions`, `within_promise`: How it fared.
        """
        return self._table("requests")

    @property
    def load_curve(self) -> DataFrame:
        """Return each serving job's latencies at rising rates of requests, without contention.

        - `job`, `requests_per_s`: One of seven rates, up to 95% of the job's capacity.
        - `ttft_mean_s`, `ttft_p99_s`, `tpot_mean_s`, `tpot_p99_s`, `within_promise`: The figures of a short run at that
          rate.
        """
        return self._table("load_curve")

    @property
    def bubbles(self) -> DataFrame:
        """Return a table of the times when a rank stood idle, and what it waited for.

        - `job`, `step`, `rank`, `gpu`, `ranks`, `stage`: Who waited, as in `ops`, and in which step, counted from 0.
        - `start_s`, `end_s`: The wait. Summed, and averaged over GPUs and steps, these give the breakdown's bubble.
        - `waited_for`, `waited_for_rank`, `op`: A message or the step's end; from whom; and that rank's operation that
          ended the wait.
        """
        return self._table("bubbles")

    @property
    def critical_path(self) -> DataFrame:
        """Return the chain of operations that decided the run's time, from start to end without gaps.

        - `start_s`, `end_s`: The stretch.
        - `job`, `rank`, `gpu`, `stage`, `kind`, `op`: The operation, as in `ops`. A reused collective is placed at the
          end of the compute that holds it.
        - `cause`: A kind of traffic, `compute`, `bubble` or `idle`. The last is a job's wait for its start, a restart,
          or a wait that no operation records.
        - `link`, `tier`, `shared_by`: The limiting link, and the traffic and pairs of GPUs on it. They are empty where
          latency or a copy rate limits. Spread traffic names the slowest link of its bundle, and a paused flow the port
          where it waited longest.
        - `slow_link_share`, `neighbour_share`, `collision_share`, `oversubscription_share`: The parts of the stretch
          that these causes account for.
        """
        return self._table("critical_path")

    @property
    def chunks(self) -> DataFrame:
        """Return a table with one row for each chunk and hop.

        - `flow`, `chunk`, `link`, `bytes`: The chunk, the hop, and its size on the wire.
        - `arrival_s`, `start_s`, `end_s`, `wait_s`: When it reached the port, began and ended, and how long it waited.
        """
        return self._table("chunks")

    @property
    def checks(self) -> DataFrame:
        """Return a table that sets each simulated statistic beside the analytical model's prediction.

        - `statistic`, `job`: What is checked. The job is empty for the whole fabric.
        - `simulated`, `expected`, `low`, `high`: The run's value, the prediction and its range.
        - `flagged`, `note`: Whether the value lies outside; the likely reason, or why there is no prediction.
        """
        return self._table("checks")

    def columns(self, table: str) -> TableColumns:
        """Return a table's columns as NumPy arrays. For `links` and `checks`, this does not import pandas."""
        import numpy as np

        return {
            name: np.asarray(column) for name, column in self._built(choose(table, _HOW_TO_RECORD, "table")).items()
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `fabricsim.load` needs. This replaces an earlier result in the folder, and nothing else."""
        tables = {name: self._table(name) for name in self.recorded}
        save(Path(folder).expanduser(), self.summary, self.scenario, tables, self.graph)

    def export(self, folder: str | os.PathLike[str], format: Literal["csv", "parquet", "chrome"] = "csv") -> None:
        """Write each recorded table as a file for other tools or, for `chrome`, a trace.json for Perfetto."""
        from fabricsim.results.chrome_trace import write_chrome_trace
        from fabricsim.results.export import table_writers

        chosen = choose(format, ("csv", "parquet", "chrome"), "format")
        names = dict.fromkeys(("ops", *self.recorded)) if chosen == "chrome" else self.recorded
        tables = {name: self._table(name) for name in names}
        trace = {"trace.json": functools.partial(write_chrome_trace, tables)}
        FileSet(Path(folder).expanduser(), chosen).write(trace if chosen == "chrome" else table_writers(tables, chosen))

    def _table(self, name: str) -> DataFrame:
        import pandas as pd

        if isinstance(self._built(name), dict):
            self._built_tables[name] = pd.DataFrame(self._built(name))
        return self._built(name)

    def _built(self, name: str) -> DataFrame | TableColumns:
        if name in self._tables:
            if name not in self._built_tables:
                self._built_tables[name] = self._tables[name]()
            return self._built_tables[name]
        engine = self.summary["engine"]
        advice = _HOW_TO_RECORD[name]
        if not simulates(engine):
            advice = f"The analytic engine records only `checks`, so choose another. {advice}"
        raise TableNotRecordedError(f"this run on the {engine} engine has no `{name}` table. {advice}, and run again.")
