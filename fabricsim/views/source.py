"""What the views need of a run. `Result` provides it, so this package can lie beneath `results`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from fabricsim.registry.job_kinds import JOB_KINDS

if TYPE_CHECKING:
    from networkx import MultiDiGraph
    from pandas import DataFrame

# A summary, or a part of one.
Figures = Mapping[str, Any]


class Run(Protocol):
    """The parts of a result that the views read."""

    summary: dict[str, Any]

    @property
    def recorded(self) -> tuple[str, ...]:
        """Return the names of the tables that the run has."""

    @property
    def graph(self) -> MultiDiGraph:
        """Return the graph of the devices and links."""

    @property
    def links(self) -> DataFrame:
        """Return the table of each link's load."""

    @property
    def queues(self) -> DataFrame:
        """Return the table of queue depths over time."""

    @property
    def backlog(self) -> DataFrame:
        """Return the table of all queues and pauses over time."""

    @property
    def checks(self) -> DataFrame:
        """Return the table of simulated statistics beside their predictions."""

    @property
    def requests(self) -> DataFrame:
        """Return the table of the serving jobs' requests."""

    @property
    def load_curve(self) -> DataFrame:
        """Return the table of the serving jobs' latencies against their load."""

    @property
    def ops(self) -> DataFrame:
        """Return the table of what each rank did."""

    def columns(self, table: str) -> dict[str, Any]:
        """Return a table's columns as NumPy arrays."""


def main_job(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the figures of the job that takes longest, background traffic aside."""
    jobs: list[dict[str, Any]] = summary["jobs"]
    return max(jobs, key=lambda job: (JOB_KINDS[job["kind"]].runs_alone, job["time_s"]))
