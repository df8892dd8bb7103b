"""The expected collisions and spine bytes of jobs that share a fabric.

A flow collides if it starts on a link between switches to which a running flow from another HCA is pinned. If its q
queue pairs and m such others are hashed over u links, they all miss with the chance (1 − 1/u)^(qm). The others are the
flows of its own transfer that started before it, and those of any transfer that is running then.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fabricsim.analytic.contention.cuts import Crossing
from fabricsim.analytic.contention.loads import sums_by_cut
from fabricsim.analytic.contention.overlap import presence
from fabricsim.analytic.contention.sharing import Sharing
from fabricsim.analytic.contention.transfers import Flows
from fabricsim.arrays import Floats, Ints, concatenated_ranges, starts_from_counts, take_rows

_CERTAIN = 1e-9  # the chance of missing another flow where there is one link
_ROUNDING = 1e-4
_MOST_ROWS = 2**17  # of a transfer, past which the flows from some leaves stand for all
_SAMPLED_ROWS = 2**14
_FEWEST_LEAVES = 4


class Count(NamedTuple):
    """An expected count, and its standard deviation between hashes."""

    mean: float
    deviation: float


class _Sample(NamedTuple):
    """Those flows of a transfer whose chances are worked out."""

    flows: Flows
    stands_for: float = 1.0
    lateness: Floats | None = None  # if some are left out: the share of its stage's flows that start before each


class _QueuePairs(NamedTuple):
    """Holds the queue pairs that each sender has on each cut from each rail, as a sparse table sorted by cut.

    SciPy's would take longer to import than a small run takes.
    """

    sums: Floats
    row: Ints  # there is one for each sender and rail
    cut_starts: Ints
    rows: int

    def on(self, cuts: Ints) -> Floats:
        """Return the dense table, with a column for each of these cuts."""
        counts = self.cut_starts[cuts + 1] - self.cut_starts[cuts]
        entries = concatenated_ranges(self.cut_starts[cuts], counts)
        table = np.zeros((self.rows, len(cuts)), self.sums.dtype, order="F")
        np.add.at(table, (self.row[entries], np.repeat(np.arange(len(cuts)), counts)), self.sums[entries])
        return table


class _Crowd(NamedTuple):
    """The queue pairs on the cuts that some flows of one transfer cross. The fields from `stage` on are by flow."""

    by_rail: Floats  # by sender, rail and column; each of those cuts has a column
    senders: slice  # the transfer's
    stage: Ints
    src_hca: Ints
    rail: Ints
    column: Ints
    queue_pairs: Floats

    def sums(self, label: Ints) -> Floats:
        """Return, for each flow, the queue pairs of those of these flows that have its cut and its label."""
        key = np.unique(label * self.by_rail.shape[2] + self.column, return_inverse=True)[1]
        return np.asarray(np.bincount(key, self.queue_pairs)[key])


def spine_bytes(sharing: Sharing) -> float:
    """Return the payload that leaves the leaves for the spines."""
    if len(sharing.cuts.tiers) == 1:
        return 0.0
    leaf, total_bytes = sharing.cuts.tiers[1].place_of_hca, 0.0
    for transfer, cycles in zip(sharing.transfers, sharing.cycles_by_transfer(), strict=True):
        flows = transfer.flows
        sent_bytes = flows.size_bytes * flows.count * transfer.volume[flows.stage] * cycles
        total_bytes += sent_bytes @ (leaf[flows.src_hca] != leaf[flows.dst_hca])
    return float(total_bytes)


class CollisionCounter:
    """Works out each flow's chance of colliding."""

    def __init__(self, sharing: Sharing) -> None:
        self._sharing, self._cuts = sharing, sharing.cuts

    def count(self, cross_rail: bool) -> Count:
        """Return how many flows are expected to collide with one from another HCA, or from another rail."""
        sharing, mean, variance = self._sharing, 0.0, 0.0
        if not (sharing.transfers and self._cuts.is_pinned and len(self._cuts.tiers) > 1):
            return Count(0.0, 0.0)
        for index, (transfer, cycles) in enumerate(zip(sharing.transfers, sharing.cycles_by_transfer(), strict=True)):
            flows, stands_for, _ = self._samples[index]
            chance, runs = self._chances(index, cross_rail), transfer.runs[flows.stage] * cycles
            mean += stands_for * float(np.sum(flows.count * runs * chance))
            # A connection keeps its paths, so all of its runs fare alike.
            variance += stands_for * float(np.sum(flows.count * runs**2 * chance * (1 - chance)))
        return Count(mean, variance**0.5)

    @cached_property
    def _samples(self) -> list[_Sample]:
        return [self._sample(transfer.flows) for transfer in self._sharing.transfers]

    @cached_property
    def _present(self) -> Floats:
        return _presence_at_starts(self._sharing)

    @cached_property
    def _queue_pairs(self) -> _QueuePairs:
        rails, first_sender = self._cuts.rails, self._sharing.loads.first_sender
        entries = [(np.zeros(0, np.float32), np.zeros(0, np.int64), np.zeros(0, np.int64))]
        for index, transfer in enumerate(self._sharing.transfers):
            flows = transfer.flows
            label, queue_pairs = flows.stage * rails + flows.src_hca % rails, flows.count * flows.queue_pairs
            for crossing in self._crossings(flows):
                (row, cut), (sums,) = sums_by_cut(crossing, label, queue_pairs)
                entries.append((sums.astype(np.float32), first_sender[index] * rails + row, cut))
        sums, row, cut = map(np.concatenate, zip(*entries, strict=True))
        order, starts = np.argsort(cut), starts_from_counts(np.bincount(cut, minlength=len(self._cuts)))
        return _QueuePairs(sums[order], row[order], starts, first_sender[-1] * rails)

    def _sample(self, flows: Flows) -> _Sample:
        """Return the flows or, of very many, all that leave some leaves."""
        if len(flows.stage) <= _MOST_ROWS:
            return _Sample(flows)
        leaf = self._cuts.tiers[1].place_of_hca[flows.src_hca]
        leaves = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(leaf)))
        taken = max(_FEWEST_LEAVES, len(leaves) * _SAMPLED_ROWS // len(leaf))
        rows = np.flatnonzero(np.isin(leaf, leaves[:taken], kind="table"))
        in_stage = _sum_before(flows.stage, np.ones(len(flows.stage)))[rows]
        sample = take_rows(flows, rows)
        lateness = (in_stage + 0.5) / np.bincount(flows.stage)[sample.stage]
        return _Sample(sample, float(flows.count.sum() / sample.count.sum()), lateness)

    def _chances(self, transfer: int, cross_rail: bool) -> Floats:
        """Return the chance that each flow of a transfer's sample collides."""
        cuts, (flows, _, lateness) = self._cuts, self._samples[transfer]
        own_hazard, others_hazard, is_met = np.zeros((3, len(flows.stage)))
        for crossing in self._crossings(flows):
            rows, bins = crossing.rows, cuts.bins[crossing.cut]
            hazard = -np.log(np.maximum(1 - 1 / bins, _CERTAIN)) * flows.queue_pairs[rows] * cuts.planes
            crowd = self._crowd(transfer, flows, crossing)
            earlier = self._earlier_strangers(flows, rows, crossing.cut, cross_rail)
            if crossing.is_down and bins[0] > 1:
                # Flows from the same place that take the same cable down have already met on the way up.
                tier = cuts.tiers[crossing.height]
                pair = crossing.cut * len(tier.place_of_hca) + tier.place_of_hca[flows.src_hca[rows]]
                earlier -= self._earlier_strangers(flows, rows, pair, cross_rail) / tier.parallel
            if lateness is not None:
                left_out = _left_out(crowd, cross_rail) / crowd.queue_pairs
                earlier += np.minimum(np.floor(lateness[rows] * (left_out + 1)), left_out) * crowd.queue_pairs
            own_hazard[rows] += hazard * earlier
            queue_pairs, any_running = self._others(crowd, cross_rail)
            others_hazard[rows] += hazard * queue_pairs
            is_met[rows] = np.maximum(is_met[rows], any_running)
        meets_others = is_met * -np.expm1(-others_hazard / np.maximum(is_met, _CERTAIN))
        return np.asarray(1 - np.exp(-own_hazard) * (1 - meets_others))

    def _crossings(self, flows: Flows) -> list[Crossing]:
        return [crossing for crossing in self._cuts.crossings(flows.src_hca, flows.dst_hca) if crossing.height]

    def _crowd(self, transfer: int, flows: Flows, crossing: Crossing) -> _Crowd:
        crossed, column = np.unique(crossing.cut, return_inverse=True)
        rails, src_hca = self._cuts.rails, crossing.of(flows.src_hca)
        by_rail = self._queue_pairs.on(crossed).reshape(-1, rails, len(crossed))
        senders, queue_pairs = self._sharing.loads.senders_of(transfer), crossing.of(flows.count * flows.queue_pairs)
        return _Crowd(by_rail, senders, crossing.of(flows.stage), src_hca, src_hca % rails, column, queue_pairs)

    def _earlier_strangers(self, flows: Flows, rows: Ints, place: Ints, cross_rail: bool) -> Floats:
        """Return the queue pairs of the stage's earlier flows in the same place, from other HCAs or rails."""
        queue_pairs = (flows.count * flows.queue_pairs)[rows]
        kin = flows.src_hca[rows] % self._cuts.rails if cross_rail else flows.src_hca[rows]
        key = np.unique(place * (flows.stage.max() + 1) + flows.stage[rows], return_inverse=True)[1]
        return np.maximum(_sum_before(key, queue_pairs) - _sum_before(key * (kin.max() + 1) + kin, queue_pairs), 0)

    def _others(self, crowd: _Crowd, cross_rail: bool) -> tuple[Floats, Floats]:
        """Return the mean queue pairs of other senders on each flow's cut, and the chance that any of them runs."""
        present, cells = self._present[crowd.senders].astype(np.float32), (crowd.stage, crowd.column)
        everyone = crowd.by_rail.sum(axis=1)
        queue_pairs = (present @ everyone)[cells]
        if cross_rail:
            kin = np.tensordot(present, crowd.by_rail, 1)[crowd.stage, crowd.rail, crowd.column]
        else:
            # The stage's other transfers leave by the same HCAs as this one, in about the same shares.
            own_share = crowd.sums(crowd.src_hca) / everyone[crowd.senders][cells]
            kin = np.minimum(own_share, 1) * ((present * self._sharing.same_stage[crowd.senders]) @ everyone)[cells]
        strangers = np.where(queue_pairs - kin > _ROUNDING * queue_pairs, queue_pairs - kin, 0.0)
        return strangers, np.minimum((present @ (everyone > 0))[cells], 1.0)


def _left_out(crowd: _Crowd, cross_rail: bool) -> Floats:
    """Return the queue pairs of each flow's stage on its cut that a sample lacks, from any rail or from others."""
    own = crowd.by_rail[crowd.senders]
    queue_pairs = own.sum(axis=1)[crowd.stage, crowd.column] - crowd.sums(crowd.stage)
    if cross_rail:
        on_rail = own[crowd.stage, crowd.rail, crowd.column]
        queue_pairs -= on_rail - crowd.sums(crowd.stage * own.shape[1] + crowd.rail)
    return np.asarray(np.where(queue_pairs > 0.5, queue_pairs, 0.0))


def _presence_at_starts(sharing: Sharing) -> Floats:
    """Return the chance that sender j is running when sender i starts. Those that start together do so in order."""
    spells = sharing.spells()
    runs = np.concatenate([transfer.runs for transfer in sharing.transfers])
    instant_s = 1e-9 * spells.cycle_s.max()
    spells = spells._replace(start_s=spells.start_s + instant_s * np.arange(len(runs)))
    until_last_start_s = np.maximum(spells.length_s * (1 - 1 / np.maximum(runs, 1)), instant_s)
    return np.where(sharing.take_turns, 0.0, presence(spells, spells.start_s, until_last_start_s))


def _sum_before(keys: Ints, values: Floats) -> Floats:
    """Return, for each row, the sum of the values in the earlier rows that have its key."""
    order = np.argsort(keys, kind="stable")
    before = np.cumsum(values[order]) - values[order]
    sums = np.empty(len(keys))
    sums[order] = before - before[np.searchsorted(keys[order], keys[order])]
    return sums
