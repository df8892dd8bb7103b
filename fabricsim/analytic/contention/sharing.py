"""Finds the times at which all the jobs' transfers agree on how they share the links.

While one run of a transfer lasts, another passes the bytes that its rate and its presence allow, but no more for each
queue pair than the first sends, since links are shared fairly. Those bytes join the first one's own on its cuts and
set its time, which in turn sets its rate and presence. A few rounds settle them.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fabricsim.analytic.contention.bursts import Bursts
from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.fullest import CutLoads, fullest_link
from fabricsim.analytic.contention.loads import Loads
from fabricsim.analytic.contention.overlap import Spells, presence
from fabricsim.analytic.contention.transfers import Demand, Drain, Timetable
from fabricsim.arrays import Floats

MOST_SENDERS = 2000  # the model keeps tables with an entry for each pair of them
_MOST_ROUNDS = 16
_SETTLED = 0.02
_INSTANT_S = 1e-12


class Tenant(NamedTuple):
    """A job on the fabric."""

    demand: Demand
    start_s: float = 0.0
    repeats: int | None = 1  # None if it lasts as long as the others
    priority: int = 0


class Sharing:
    """The settled times of some jobs that share a fabric."""

    def __init__(self, cuts: Cuts, tenants: Sequence[Tenant]) -> None:
        self.cuts, self.tenants = cuts, tenants
        self.transfers = [transfer for tenant in tenants for transfer in tenant.demand.transfers]
        self._tenant_of_transfer = np.repeat(np.arange(len(tenants)), [len(t.demand.transfers) for t in tenants])
        self.drains = [Drain(np.zeros(1), np.ones(1))] * len(self.transfers)
        self._stalls_s = [0.0] * len(tenants)  # what the other jobs' bursts add to each cycle
        self.timetables: list[Timetable] = self._lay_out(self.drains)
        if self.transfers:
            self.loads = Loads(cuts, self.transfers)
            self.tenant_of_sender = self._tenant_of_transfer[self.loads.transfer_of_sender]
            stage = np.concatenate([np.arange(len(transfer.runs)) for transfer in self.transfers])
            queue = np.array([transfer.queue for transfer in self.transfers])[self.loads.transfer_of_sender]
            # By pair of senders: whether they are on the same GPUs, and whether they never run at once.
            self.same_stage = np.equal.outer(self.tenant_of_sender, self.tenant_of_sender) & (stage[:, None] == stage)
            self.take_turns = self.same_stage & (queue[:, None] == queue)
            follows_compute = np.array([transfer.follows_compute for transfer in self.transfers])
            self._follows_compute = follows_compute[self.loads.transfer_of_sender]
            self._last_seen: dict[int, CutLoads] = {}  # by transfer: the loads behind its drain
            self._settle()
            self._add_stalls()

    def cycles_at_quantile_s(self, share: float) -> list[float]:
        """Return each job's cycle if every transfer's hash is as good as the best `share` of hashes."""
        tables = self._lay_out([drain.at_quantile(share) for drain in self.drains])
        return [table.cycle_s + stall_s for table, stall_s in zip(tables, self._stalls_s, strict=True)]

    def spells(self) -> Spells:
        """Return when each sender is busy."""
        windows = [window for table in self.timetables for window in table.windows]
        cycles, columns = self.cycles(), []
        for index, (transfer, window) in enumerate(zip(self.transfers, windows, strict=True)):
            tenant = self._tenant_of_transfer[index]
            cycle_s, busy_s = self.timetables[tenant].cycle_s, transfer.busy_s(self.drains[index])
            length_s = np.clip(np.maximum(window.length_s, busy_s), _INSTANT_S, cycle_s)
            start_s = np.clip(window.start_s, 0, cycle_s - length_s)
            row = self.tenants[tenant].start_s, cycle_s, cycles[tenant], start_s, length_s, np.minimum(busy_s, length_s)
            columns.append(np.broadcast_arrays(*row))
        return Spells(*np.hstack(columns))

    def cycles(self) -> list[float]:
        """Return how many cycles each job runs in all."""
        counts, end_s = [], self._end_s()
        for tenant, table in self._with_timetables():
            repeat_s = max(tenant.demand.cycles * table.cycle_s, _INSTANT_S)
            to_outlast = max(1, math.ceil((end_s - tenant.start_s) / repeat_s))
            counts.append(float((tenant.repeats or to_outlast) * tenant.demand.cycles))
        return counts

    def cycles_by_transfer(self) -> Floats:
        """Return how many cycles each transfer runs in all. Paced traffic stops in the middle of one."""
        end_s = self._end_s()
        spans = [(end_s - one.start_s) / (table.cycle_s or 1.0) for one, table in self._with_timetables()]
        is_paced = np.array([transfer.backlog is not None for transfer in self.transfers])
        whole, exact = np.array([self.cycles(), spans])[:, self._tenant_of_transfer]
        return np.asarray(np.where(is_paced, np.maximum(exact, 0.0), whole))

    def _with_timetables(self) -> list[tuple[Tenant, Timetable]]:
        return list(zip(self.tenants, self.timetables, strict=True))

    def _end_s(self) -> float:
        """Return when the last job that ends by itself does."""
        finite = [(one, table) for one, table in self._with_timetables() if one.repeats]
        ends_s = (one.start_s + (one.repeats or 0) * one.demand.cycles * table.cycle_s for one, table in finite)
        return max(ends_s, default=0.0)

    def _settle(self) -> None:
        self.weights = np.eye(len(self.tenant_of_sender))
        step, change = np.ones_like(self.weights), np.zeros_like(self.weights)
        for round_number in range(_MOST_ROUNDS):
            before_s, earlier_drains, slack_s = self._run_times_s(), self.drains, self._slack_s()
            self.drains = [self._drain(index, slack_s) for index in range(len(self.transfers))]
            self.timetables = self._lay_out(self.drains, earlier_drains)
            if len(self.weights) == 1 or (round_number and np.allclose(self._run_times_s(), before_s, _SETTLED, 0)):
                return
            # Bursts drift in and out of step as cycles change, so a weight's steps halve each time that it turns back.
            last_change, change = change, self._weights() - self.weights
            step = np.where(change * last_change < 0, step / 2, step)
            self.weights = self.weights + step * change

    def _drain(self, index: int, slack_s: Floats) -> Drain:
        """Work out the time of a transfer's fullest link under the present weights, unless its loads have settled."""
        transfer, loads = self.transfers[index], self.loads
        if transfer.backlog:
            return self.drains[index]
        weights = self.weights[loads.senders_of(index)]
        seen = loads.seen_by(index, weights, slack_s)
        if index in self._last_seen and _are_alike(seen, self._last_seen[index]):
            return self.drains[index]
        self._last_seen[index], drain = seen, fullest_link(seen)
        stopped = self._follows_compute & (self.tenant_of_sender == self._tenant_of_transfer[index])
        if transfer.follows_compute or not stopped.any():
            return drain
        exposed = loads.seen_by(index, np.where(stopped, 0.0, weights), slack_s)
        return drain if _are_alike(exposed, seen) else drain._replace(exposed=fullest_link(exposed))

    def _weights(self) -> Floats:
        """Return how many runs' worth of sender j's bytes pass during one run of sender i, at row i and column j."""
        spells = self.spells()
        present = np.where(self.take_turns, 0.0, presence(spells, spells.start_s, spells.length_s))
        run_s = self._run_times_s()[self.loads.transfer_of_sender]
        weights = present * np.minimum(np.divide.outer(run_s, run_s), self._most_weights)
        np.fill_diagonal(weights, 1.0)
        return np.asarray(weights)

    @functools.cached_property
    def _most_weights(self) -> Floats:
        """The weights that fair sharing and priorities allow, however fast a sender would go."""
        transfer, unit_bytes = self.loads.transfer_of_sender, self.loads.queue_pair_bytes
        backlog = np.array([each.backlog or 1.0 for each in self.transfers])[transfer]
        fair = backlog * np.divide.outer(unit_bytes, unit_bytes)
        priority = np.array([tenant.priority for tenant in self.tenants])[self.tenant_of_sender]
        return np.select([priority[:, None] < priority, priority[:, None] > priority], [np.inf, 0.0], fair)

    def _add_stalls(self) -> None:
        """Lengthen the cycles of jobs whose hidden transfers fall behind during the other jobs' bursts."""
        is_hidden = np.array([transfer.is_hidden for transfer in self.transfers])
        if not is_hidden.any() or len(set(self._tenant_of_transfer)) == 1:
            return
        run_s, weights = self._run_times_s(), (self.weights, self._most_weights)
        bursts = Bursts(self.transfers, self.drains, run_s, self.loads, self.spells(), self._slack_s(), *weights)
        for index in np.unique(self._tenant_of_transfer[is_hidden]):
            demand, table = self.tenants[index].demand, self.timetables[index]
            self._stalls_s[index] = max(bursts.cycle_s(demand, self.tenant_of_sender == index) - table.cycle_s, 0.0)
            self.timetables[index] = demand.stalled(table, self._stalls_s[index])

    def _run_times_s(self) -> Floats:
        return np.array(
            [transfer.times_s(drain)[0] for transfer, drain in zip(self.transfers, self.drains, strict=True)]
        )

    def _slack_s(self) -> Floats:
        """Return each sender's slack for one run. One that never runs has no end of it."""
        windows = [window for table in self.timetables for window in table.windows]
        volumes = [transfer.volume for transfer in self.transfers]
        return np.concatenate(
            [window.slack_s / np.maximum(volume, 1e-9) for window, volume in zip(windows, volumes, strict=True)]
        )

    def _lay_out(self, drains: list[Drain], earlier: list[Drain] | None = None) -> list[Timetable]:
        """Return each job's timetable. A job whose drains are still the `earlier` ones keeps its present one."""
        timetables = []
        for index, tenant in enumerate(self.tenants):
            own = np.flatnonzero(self._tenant_of_transfer == index)
            if earlier and all(drains[transfer] is earlier[transfer] for transfer in own):
                timetables.append(self.timetables[index])
            else:
                timetables.append(tenant.demand.timetable([drains[transfer] for transfer in own]))
        return timetables


def _are_alike(loads: CutLoads, others: CutLoads) -> bool:
    change_s = np.abs(loads.mean_s - others.mean_s) + np.abs(loads.slack_s - others.slack_s)
    return bool(change_s.max(initial=0.0) <= _SETTLED * loads.mean_s.max(initial=0.0))
