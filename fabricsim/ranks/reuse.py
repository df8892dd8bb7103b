"""Decides which in-layer collectives nothing can noticeably disturb, and times each of those once.

A collective is not reused on a pinned link between switches, on links that several groups would overfill or that
another job may use, or where meeting pipeline sends or data-parallel traffic is expected to cost it over 0.2%.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fabricsim.arrays import Bools, Floats, row_of_each_item
from fabricsim.errors import SimulationError
from fabricsim.network.programs.state import SIMULATED
from fabricsim.network.runtime.base import Network
from fabricsim.ranks.base import RunContext, Surroundings
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.layout_processes import LayoutProcesses
from fabricsim.ranks.rounds import prepare_transfer
from fabricsim.topology.links import Tier

# The share of a run's time that an ignored meeting of two kinds of traffic may be expected to cost.
_NEGLIGIBLE = 0.002


def reuse_timings(
    context: RunContext,
    layouts: Sequence[LayoutProcesses],
    surroundings: Surroundings,
    sends: Iterable[Batch] = (),
    data_parallel: Iterable[Batch] = (),
) -> list[str]:
    """Give the undisturbed parts of in-layer batches their times. Return the summary's sentence, if there are any."""
    run_s = max(layout.compute_s for layout in layouts)
    in_layer = [batch for layout in layouts for batch in layout.in_layer]
    if not run_s or not in_layer:
        return []
    # Two kinds of traffic that each fill a link for a share of the time delay each other by the product of the shares.
    harm_per_s = 2 * _busy_s(context, in_layer) / run_s**2
    meets_sends = harm_per_s * _busy_s(context, sends) > _NEGLIGIBLE
    crowded = harm_per_s * _busy_s(context, data_parallel) > _NEGLIGIBLE
    disturbed = _never_reused(context, surroundings) | _wanted_by_several(context, in_layer) | meets_sends

    timer, reused = _Timer(context), set()
    for layout in layouts:
        if not layout.is_in_lock_step:
            continue  # its GPUs meet only in their exchanges
        shares_gpus = np.zeros(layout.process_of_rank.max() + 1, bool)
        shares_gpus[layout.process_of_rank[np.isin(layout.gpus, surroundings.busy_gpus)]] = True
        for batch in layout.in_layer:
            batch.quiet_s = timer.times_s(batch, ~batch.parts_touching(disturbed) & ~shares_gpus[batch.first_process])
            batch.crowded_s = np.where(batch.parts_touching(crowded), SIMULATED, batch.quiet_s)
            if (batch.quiet_s != SIMULATED).any():
                reused.add(batch.activity.traffic)
    if not reused:
        return []
    return [f"{', '.join(sorted(reused))} collectives that nothing else disturbs were timed once, and that time reused"]


def _resource_count(context: RunContext) -> int:
    return len(context.network.link_resources.bytes_per_s)


def _busy_s(context: RunContext, batches: Iterable[Batch]) -> Floats:
    busy_s = np.zeros(_resource_count(context))
    for batch in batches:
        start, resource, once_s = batch.transfer.footprint.busy_s
        np.add.at(busy_s, resource, once_s * batch.runs[row_of_each_item(start)])
    return busy_s


def _never_reused(context: RunContext, surroundings: Surroundings) -> Bools:
    """Return the resources that bar reuse. Pinned links between switches do, so that no collision goes unseen."""
    tier = context.fabric.links.tier
    barred = np.full(_resource_count(context), not surroundings.fabric_is_quiet)
    if surroundings.has_neighbours:
        barred[: len(tier)] = tier != Tier.NVLINK
    else:
        barred[: len(tier)] = tier > Tier.ACCESS if surroundings.fabric_is_quiet else tier >= Tier.ACCESS
    return np.asarray(barred | context.network.link_resources.unsteady())


def _wanted_by_several(context: RunContext, in_layer: Sequence[Batch]) -> Bools:
    """Return the links that would be overfull if every lockstep group ran its heaviest exchange on them at once."""
    count, users, shares = _resource_count(context), [], []
    for batch in in_layer:
        start, resource, busy_s = batch.transfer.footprint.busy_s
        part = row_of_each_item(start)
        users.append(batch.first_process[part] * count + resource)
        shares.append(busy_s / np.maximum.reduceat(busy_s, start[:-1])[part])
    group_and_resource, which = np.unique(np.concatenate(users), return_inverse=True)
    heaviest = np.zeros(len(group_and_resource))
    np.maximum.at(heaviest, which, np.concatenate(shares))
    return np.greater(np.bincount(group_and_resource % count, heaviest, count), 1 + _NEGLIGIBLE)


class _Timer:
    """Times operations alone on an idle fabric."""

    def __init__(self, context: RunContext) -> None:
        self._context = context

    @cached_property
    def _idle(self) -> Network:
        return self._context.network.idle_copy()

    def times_s(self, batch: Batch, is_wanted: Bools) -> Floats:
        times_s, time_by_shape_s = np.full(batch.parts, SIMULATED), {}
        for part in np.flatnonzero(is_wanted).tolist():
            shape = batch.transfer.footprint.shape(part)
            if shape not in time_by_shape_s:
                time_by_shape_s[shape] = self._time_s(batch, part)
            times_s[part] = time_by_shape_s[shape]
        return times_s

    def _time_s(self, batch: Batch, part: int) -> float:
        one_member, start_s = np.zeros_like(batch.part_members(part).of_rank), self._idle.env.now
        _, join = prepare_transfer(self._idle, batch.part_streams(part), one_member, "", "")
        if not self._idle.run(join(0)):
            raise SimulationError(
                f"a {batch.activity.traffic} {batch.activity.kind} cannot finish, even on an idle fabric."
            )
        return float(self._idle.env.now - start_s)
