"""One operation of a job, prepared at once for all the sets of processes that run it apart from each other."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fabricsim.arrays import Bools, Floats, Ints
from fabricsim.network.paths.routed import Routed
from fabricsim.network.programs.state import SIMULATED
from fabricsim.network.runtime.base import Network
from fabricsim.network.streams import NOBODY, Streams, part_of
from fabricsim.ranks.base import Cost
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.placed import PlacedJob


class Members(NamedTuple):
    """The process and the rail of each member of a part, and the member that each of its ranks belongs to."""

    processes: Ints
    rails: Ints
    of_rank: Ints


class Batch:
    """Equal *parts* that lie side by side in one table of streams, such as the all-reduce of every TP group.

    Compiled ranks run the whole table as one transfer. Plain ranks cut out each part when they first need it.

    A *member* is the GPUs that join the operation together: a process, or one of its rails.
    """

    def __init__(
        self,
        network: Network,
        job: PlacedJob[Any],
        key: Hashable,
        activity: Activity,
        streams: Streams,
        process_of_rank: Ints,
        rail_of_rank: Ints,
    ) -> None:
        """Prepare an operation. Both tables of ranks have a row for each part, and no process may be in two."""
        self.key = key  # by which programs name the operation
        self.activity = activity
        self.streams = streams
        self.parts = len(process_of_rank)
        self.first_process: Ints = process_of_rank.min(axis=1)  # by part
        self.rails = int(rail_of_rank.max()) + 1
        self._place_of_rank = process_of_rank * self.rails + rail_of_rank
        places, first_rank, member_of_rank = np.unique(self._place_of_rank, return_index=True, return_inverse=True)
        # By member of the whole transfer: its process, its rail, and its part.
        self.processes, self.rail_of_member = np.divmod(places, self.rails)
        self.part_of_member: Ints = first_rank // process_of_rank.shape[1]
        self.transfer = network.prepare(
            streams, member_of_rank.ravel(), job.name, activity.traffic, job.spec.priority, self.parts
        )
        sent_bytes = np.where(streams.src_rank == NOBODY, 0, streams.payload_bytes)
        self.payload_bytes: Ints = sent_bytes.reshape(self.parts, -1).sum(axis=1)
        # By part: how often it runs, and the time that stands for a run while the links are quiet or crowded.
        self.runs: Floats = np.ones(self.parts)
        self.quiet_s, self.crowded_s = np.full((2, self.parts), SIMULATED)
        self._routed_parts: dict[int, Routed] = {}

    @property
    def is_ever_simulated(self) -> bool:
        """Whether any part runs on the network, and not only by a reused time."""
        return bool((self.crowded_s == SIMULATED).any())

    def part_streams(self, part: int) -> Streams:
        """Return the streams of one part, with its ranks counted from 0."""
        return part_of(self.streams, self._place_of_rank.shape[1], self.parts, part)

    def part_members(self, part: int) -> Members:
        """Return the members of one part, in order of process and then of rail."""
        places, member_of_rank = np.unique(self._place_of_rank[part], return_inverse=True)
        return Members(places // self.rails, places % self.rails, member_of_rank)

    def part_routed(self, part: int) -> Routed:
        """Return the streams of one part on the routes that the batch has."""
        if part not in self._routed_parts:
            whole = self.transfer.routed
            self._routed_parts[part] = Routed(self.part_streams(part), whole.link_resources, routes=whole.routes)
        return self._routed_parts[part]

    def parts_touching(self, is_marked: Bools) -> Bools:
        """Return whether each part crosses any of the marked resources."""
        start, resource, _ = self.transfer.footprint.busy_s
        return np.asarray(np.logical_or.reduceat(is_marked[resource], start[:-1]))

    def cost(self, crowded_share: float = 0.0, scale: float = 1.0) -> Cost:
        """Estimate the work of simulating its runs, of which a share meets crowded links."""
        simulated_share = np.where(self.quiet_s == SIMULATED, 1.0, crowded_share * (self.crowded_s == SIMULATED))
        runs = scale * self.runs * simulated_share
        return Cost(
            # A process counts once, so that the estimate holds for engines on which it has a single rail.
            operations=float(runs[self.part_of_member].sum()) / self.rails,
            flows=float(runs.sum() * len(self.streams) / self.parts),
            chunk_hops=float(runs @ self.transfer.footprint.chunk_hops),
        )
