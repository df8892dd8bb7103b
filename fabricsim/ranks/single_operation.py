"""The workload of a job that is one operation."""

from typing import Any

import numpy as np

from fabricsim.network.streams import Streams
from fabricsim.ranks.base import Cost, Process, RunContext, Workload
from fabricsim.ranks.operation import Operation
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.placed import PlacedJob


class SingleOperationWorkload(Workload):
    """Runs some streams as one transfer. All the job's ranks start it at once, so they are one member."""

    def __init__(self, job: PlacedJob[Any], context: RunContext, streams: Streams, activity: Activity) -> None:
        super().__init__(job, context)
        self._activity = activity
        self._actor = self.whole_job_actor()
        one_member = np.zeros(len(job.gpus), np.int64)
        self._operation = Operation(self, streams, one_member, activity) if len(streams) else None
        if self._operation:
            self._operation.transfer.planned_runs = job.repeats or 0

    def run_once(self) -> Process:
        """Start the operation on every rank, and wait for its end."""
        if self._operation:
            yield self._operation.join(0, self._actor)

    def cost(self) -> Cost:
        """Estimate the work of simulating the operation once."""
        return self._operation.cost() if self._operation else Cost()

    def waiting(self) -> list[str]:
        """Describe what the ranks wait for."""
        return [f"its {len(self.job.gpus)} ranks wait for the {self._activity.kind} to be delivered"]
