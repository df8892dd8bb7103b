"""What ties the tables of a run together: the operation of each flow, and the bubbles between operations."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

import numpy as np

from fabricsim.arrays import Ints, starts_from_counts
from fabricsim.network.runtime.report import FlowTrace
from fabricsim.network.runtime.transfer import Transfer
from fabricsim.ranks.oplog import OpLog
from fabricsim.topology.links import NONE

if TYPE_CHECKING:
    import pandas as pd

_BUBBLE_COLUMNS = {
    "job": "str",
    **dict.fromkeys(("step", "rank", "gpu", "ranks", "stage"), "int64"),
    **dict.fromkeys(("start_s", "end_s"), "float64"),
    "waited_for": "str",
    **dict.fromkeys(("waited_for_rank", "op"), "int64"),
}
_SAME_TIME = 1e-12  # as a share of the clock


def op_of_each_flow(trace: FlowTrace, log: OpLog) -> Ints:
    """Return the row of the ops table in which each flow's sender took part in it.

    A stream's k-th flow belongs to the k-th time that its sender joined the transfer.
    """
    import pandas as pd

    log.catch_up()
    first_stream: dict[Transfer, int] = {}
    stream_count = 0
    for transfer in dict.fromkeys(labels.transfer for labels in trace.operations):
        first_stream[transfer] = stream_count
        stream_count += len(transfer.routed.streams)

    # Every sender's rows in one list, and by stream, where those of its sender begin and end.
    ops: list[int] = []
    first_op, end_op = np.zeros((2, stream_count), np.int64)
    for senders in log.senders:
        if senders.transfer in first_stream:
            starts = len(ops) + starts_from_counts(np.array([len(own) for own in senders.ops_of_member]))
            streams = first_stream[senders.transfer] + senders.first_stream + np.arange(len(senders.member_of_stream))
            first_op[streams], end_op[streams] = starts[senders.member_of_stream], starts[senders.member_of_stream + 1]
            ops += [op for own in senders.ops_of_member for op in own]

    stream = trace.by_flow(
        [first_stream[one.transfer] + np.arange(len(one.routed.streams)) for one in trace.operations]
    )
    place = first_op[stream] + pd.Series(stream).groupby(stream).cumcount().to_numpy()
    return np.asarray(np.array([*ops, NONE])[np.where(place < end_op[stream], place, -1)])


def bubbles_table(log: OpLog) -> pd.DataFrame:
    """Return a row for each time that a rank stood idle until another had got far enough."""
    import pandas as pd

    log.catch_up()
    steps_s = {job: sorted(starts_s) for job, starts_s in log.steps_s.items()}
    rows = [
        (actor.job, bisect_left(steps_s[actor.job], step_s), actor.rank, actor.gpu, actor.ranks, actor.stage, *wait)
        for actor, step_s, *wait in log.bubbles
    ]
    table = pd.DataFrame(rows, columns=list(_BUBBLE_COLUMNS)).astype(_BUBBLE_COLUMNS)
    lasts = table["end_s"] - table["start_s"] > _SAME_TIME * table["end_s"]
    return table[lasts].sort_values(["start_s", "job", "rank"], ignore_index=True)
