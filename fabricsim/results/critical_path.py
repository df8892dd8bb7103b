"""The chain of operations that decided a run's time, found by walking back from its end.

A transfer is on the path only for as long as a rank waited for it: the part that compute hid costs nothing.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fabricsim.ranks.oplog import OpLog
from fabricsim.results.bottlenecks import Bottleneck, Bottlenecks
from fabricsim.topology.links import NONE

if TYPE_CHECKING:
    import pandas as pd

_NO_LINK = Bottleneck()
_OP_COLUMNS = {"job": "", "rank": NONE, "gpu": NONE, "stage": NONE, "kind": "idle"}


class _Stretch(NamedTuple):
    start_s: float
    end_s: float
    op: int
    cause: str
    bottleneck: Bottleneck = _NO_LINK


def critical_path(log: OpLog, ops: pd.DataFrame, job: str, time_s: float) -> pd.DataFrame:
    """Return the table of the critical path through `job`, which is the one that ended last.

    The rows cover 0 to `time_s` without gaps.
    """
    import pandas as pd

    own = ops[(ops["job"] == job) & ops["end_s"].notna()]
    # The rows of compiled ranks may end a rounding error after the run.
    own = own.assign(end_s=own["end_s"].mask(np.isclose(own["end_s"], time_s, rtol=1e-12, atol=0), time_s))
    stretches = list(_with_bubble(_Walk(log, own).back_from(time_s)[::-1], own))
    rows = [(*stretch[:-1], *stretch.bottleneck) for stretch in stretches if stretch.end_s > stretch.start_s]
    path = pd.DataFrame(rows, columns=[*_Stretch._fields[:-1], *Bottleneck._fields])
    for position, (column, absent) in enumerate(_OP_COLUMNS.items(), 2):
        path.insert(position, column, own[column].reindex(path["op"], fill_value=absent).to_numpy())
    return path


class _Walk:
    """Walks back through a job's operations from the end of the run.

    Each step explains the time just before `_now_s`, moves that back, and returns the operation to go on with.
    """

    def __init__(self, log: OpLog, ops: pd.DataFrame) -> None:
        self._log = log
        self._bottlenecks = Bottlenecks(log)
        self._ops: dict[int, Any] = {op.op: op for op in ops.itertuples(index=False)}
        self._by_end = sorted((op for op in self._ops.values() if op.end_s > op.start_s), key=lambda op: op.end_s)
        self._computing: defaultdict[int, list[Any]] = defaultdict(list)
        self._waits: defaultdict[int, list[Any]] = defaultdict(list)
        self._waited_s: defaultdict[int, float] = defaultdict(float)
        for op in self._ops.values():
            if op.traffic == "compute":
                self._computing[op.rank].append(op)
            elif op.part_of != NONE and op.end_s > self._awaited_s(op):
                self._waits[op.part_of].append(op)
                self._waited_s[op.part_of] += op.end_s - self._awaited_s(op)
        self._now_s = 0.0
        # What the waiting rank last computed, and since when it has waited.
        self._waiter: tuple[Any, float] = (None, -math.inf)
        self._stretches: list[_Stretch] = []

    def back_from(self, end_s: float) -> list[_Stretch]:
        self._now_s, op = end_s, None
        while self._now_s > 0:
            if op is None:
                op = self._idle()
            elif op.traffic == "compute":
                op = self._compute(op)
            else:
                op = self._communicate(op)
        return self._stretches

    def _idle(self) -> Any:
        """Count the gap as idle, since nothing is known to have enabled what follows, and return what ended last."""
        ended = bisect_right(self._by_end, self._now_s, key=lambda op: op.end_s)
        op = self._by_end[ended - 1] if ended else None
        self._add(op.end_s if op else 0.0, NONE, "idle")
        if op:
            self._wait_from_last_compute(op.rank)
        return op

    def _compute(self, op: Any) -> Any:
        waits = self._waits[op.op]
        begun = bisect_left(waits, self._now_s, key=self._awaited_s)
        wait = waits[begun - 1] if begun else None
        start_s = min(wait.end_s, self._now_s) if wait else op.start_s
        # Where in the stretch the reused collectives fell is not known, so they come last.
        share = (self._now_s - start_s) / (op.end_s - op.start_s - self._waited_s[op.op] or 1.0)
        exposed_s: defaultdict[tuple[str, Bottleneck], float] = defaultdict(float)
        for reused in self._log.reused.get(op.op, ()):
            exposed_s[reused.traffic, self._bottlenecks.of_reused(reused)] += share * reused.exposed_s
        for (traffic, bottleneck), length_s in exposed_s.items():
            self._add(max(start_s, self._now_s - length_s), op.op, traffic, bottleneck)
        self._add(start_s, op.op, "compute")
        if wait:
            self._waiter = (op, self._awaited_s(wait))
            return wait
        self._wait_from_last_compute(op.rank)
        return self._before(op)

    def _communicate(self, op: Any) -> Any:
        if op.op not in self._log.transfers:
            awaited = self._ops.get(op.enabled_by)
            if awaited and awaited.op in self._log.transfers and awaited.end_s == self._now_s:
                return awaited
            self._add(op.start_s, op.op, op.traffic)
            return self._before(op)
        last = self._last_to_join(op)
        waiter, since_s = self._waiter
        start_s = min(max(since_s, last.start_s), self._now_s)
        bottleneck = self._bottlenecks.of_op(op.op, last.start_s, op.end_s, self._log.link_of(op.op))
        self._add(start_s, op.op, op.traffic, bottleneck.of_last((self._now_s - start_s) / (op.end_s - last.start_s)))
        return waiter if since_s >= last.start_s and waiter.start_s < start_s else self._before(last)

    def _wait_from_last_compute(self, rank: int) -> None:
        latest = self._latest_compute(rank)
        self._waiter = (latest, latest.end_s if latest else -math.inf)

    def _latest_compute(self, rank: int) -> Any:
        computing = self._computing[rank]
        begun = bisect_left(computing, self._now_s, key=lambda op: op.start_s)
        return computing[begun - 1] if begun else None

    def _last_to_join(self, op: Any) -> Any:
        other, transfers = self._ops.get(op.enabled_by), self._log.transfers
        is_member = other and transfers.get(other.op) == transfers[op.op] and other.start_s < self._now_s
        return other if is_member else op

    def _before(self, op: Any) -> Any:
        if op.part_of != NONE and self._ops[op.part_of].start_s < self._now_s:
            return self._ops[op.part_of]
        enabler = self._ops.get(op.enabled_by if op.part_of == NONE else self._ops[op.part_of].enabled_by)
        if enabler and enabler.start_s < self._now_s == enabler.end_s:
            return enabler
        # A transfer can be issued from the middle of a pass.
        latest = self._latest_compute(op.rank)
        return latest if latest and latest.end_s >= self._now_s else None

    def _awaited_s(self, op: Any) -> float:
        return float(self._log.awaited_s.get(op.op, op.start_s))

    def _add(self, start_s: float, op: int, cause: str, bottleneck: Bottleneck = _NO_LINK) -> None:
        self._stretches.append(_Stretch(start_s, self._now_s, op, cause, bottleneck))
        self._now_s = start_s


def _with_bubble(stretches: list[_Stretch], ops: pd.DataFrame) -> Iterator[_Stretch]:
    """Relabel as bubble the path's passes on other stages while the busiest stage has none to run.

    A critical path never waits, so the bubble would not otherwise show.
    """
    import pandas as pd

    passes = ops[(ops["traffic"] == "compute") & (ops["micro_batch"] != NONE)]
    in_passes = pd.concat([passes, ops[ops["part_of"].isin(passes["op"])]])
    on_path = in_passes[in_passes["op"].isin([stretch.op for stretch in stretches])]
    if on_path["stage"].nunique() < 2:
        yield from stretches
        return
    candidates = passes[passes["rank"].isin(on_path["rank"])]
    busiest = (candidates["end_s"] - candidates["start_s"]).groupby(candidates["rank"]).sum().idxmax()
    busy = passes[passes["rank"] == busiest]
    elsewhere = set(on_path["op"][on_path["stage"] != busy["stage"].iloc[0]])
    edges_s = np.column_stack([busy["start_s"], busy["end_s"]]).ravel().tolist()
    for stretch in stretches:
        yield from _split_by_idleness(stretch, edges_s) if stretch.op in elsewhere else [stretch]


def _split_by_idleness(stretch: _Stretch, edges_s: list[float]) -> Iterator[_Stretch]:
    """Cut a stretch into bubble and the rest.

    `edges_s` alternates between the starts and the ends of the busiest stage's passes.
    """
    start_s = stretch.start_s
    while start_s < stretch.end_s:
        passed = bisect_right(edges_s, start_s)
        end_s = min(stretch.end_s, edges_s[passed]) if passed < len(edges_s) else stretch.end_s
        is_busy = passed % 2 == 1
        if is_busy:
            yield stretch._replace(start_s=start_s, end_s=end_s)
        else:
            yield _Stretch(start_s, end_s, stretch.op, "bubble")
        start_s = end_s
