"""The table of queue depths, which stays small by widening its interval and by keeping only the deepest queues."""

import numpy as np

from fabricsim.errors import ScenarioError
from fabricsim.network.chunk.records import SAMPLE
from fabricsim.network.runtime.report import QueueTrace
from fabricsim.network.runtime.tables import Records, Table
from fabricsim.topology.links import NONE

_AUTO_ROWS = 300_000
_MOST_INTERVALS = 512  # in a full table; with fewer, ports make way instead
_WIDE_INTERVAL_S = 2.0**-12
_MAX_ROWS = 50_000_000


class QueueSamples:
    """The depths of the switches' queues over time, as the kernel records them."""

    def __init__(self, run: Records, ports: Records, may_widen: bool) -> None:
        self.table = Table(SAMPLE, _AUTO_ROWS)  # pages that are never reached cost nothing
        self._run, self._ports, self._may_widen = run[0], ports, may_widen

    def start_wide(self) -> None:
        """Skip the finest intervals, which a long run would only merge again."""
        if self._may_widen:
            self._run["queue_interval_s"] = _WIDE_INTERVAL_S

    def make_room(self, margin: int) -> None:
        """Leave room for so many more samples, thinning those there are if they have grown too many."""
        if self._may_widen and self._count >= _AUTO_ROWS:
            while self._count > _AUTO_ROWS // 2:
                if self.table.column("interval", self._count).max() >= min(_MOST_INTERVALS, _AUTO_ROWS // 2):
                    self._widen()
                else:
                    self._keep_deepest(_AUTO_ROWS // 2)
        if self._count > _MAX_ROWS:
            message = f"the queue trace has passed {_MAX_ROWS:,} rows. Use a longer interval, or auto."
            raise ScenarioError(message, ("simulation", "queue_interval"))
        self.table.reserve(max(self._count, _AUTO_ROWS) + margin)

    def trace(self) -> QueueTrace:
        """Return the samples so far."""
        columns = (self.table.column(name, self._count).copy() for name in QueueTrace._fields[1:])
        return QueueTrace(float(self._run["queue_interval_s"]), *columns)

    @property
    def _count(self) -> int:
        return int(self._run["sample_count"])

    def _widen(self) -> None:
        """Merge each port's rows in pairs of intervals."""
        link = self.table.column("link", self._count).astype(np.min_scalar_type(len(self._ports)))  # sorts faster
        rows = self.table.rows.take(np.argsort(link, kind="stable"))
        rows.interval //= 2
        firsts = np.flatnonzero(np.append(True, (np.diff(rows.link) != 0) | (np.diff(rows.interval) != 0)))
        merged = rows.take(np.append(firsts[1:], len(rows)) - 1)
        merged.peak_bytes = np.maximum.reduceat(rows.peak_bytes, firsts)
        merged.was_paused = np.logical_or.reduceat(rows.was_paused, firsts)
        self._replace(merged)
        self._run["queue_interval_s"] *= 2

    def _keep_deepest(self, most_rows: int) -> None:
        """Forget the ports whose queues stayed shortest, until they grow deeper than any of those did."""
        rows = self.table.rows[: self._count]
        np.maximum.at(peak_bytes := np.zeros(len(self._ports)), rows.link, rows.peak_bytes)
        by_depth = np.argsort(-peak_bytes, kind="stable")
        forgotten = by_depth[np.cumsum(np.bincount(rows.link, minlength=len(by_depth))[by_depth]) > most_rows]
        self._run["queue_floor_bytes"] = max(self._run["queue_floor_bytes"], peak_bytes[forgotten[0]] + 1)
        self._replace(rows.take(np.flatnonzero(~np.isin(rows.link, forgotten))))

    def _replace(self, rows: Records) -> None:
        self.table.rows[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)  # far quicker than field by field
        np.maximum.at(newest := np.full(len(self._ports), NONE), rows.link, np.arange(len(rows)))
        self._ports.sample = newest
        self._run["sample_count"] = len(rows)
