"""Reassigns a job's GPUs after failures: idle GPUs stand in for dead ones, and what damage is left is packed.

What changes places is a *piece*: a whole TP or EP group or, where a group is wider than an NVLink domain, its members
in one domain.

If the unused GPUs are too few for all the damaged domains, they are shared out a group at a time. That can slow
collectives, since one with few members in some domain uses as few HCAs in all. A replica's damaged domains are spread
over its groups.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Ints


class Assignment(NamedTuple):
    """The GPUs of each replica after failures, and how much each replica lacks."""

    gpus: Ints  # by replica, group, member and GPU of the member; the members with a dead GPU come last
    lost: Ints  # by replica: the most members that any of its groups has lost


class GpuAssigner:
    """Swaps spare GPUs in for dead ones, and gathers the remaining damage into as few replicas as it can."""

    def __init__(self, gpus: Ints, unused_gpus: Ints, idle_gpus: Ints, domain_size: int, node_size: int = 1) -> None:
        """Start from `gpus`, shaped like an Assignment's. `unused_gpus` fill whole NVLink domains of their own.

        One of `idle_gpus` can only stand in within its domain.
        """
        self._shape = gpus.shape
        self._unit_size = max(domain_size, node_size)
        self._unused = frozenset(unused_gpus.tolist())
        piece_shape = (_piece_members(gpus, self._unit_size), gpus.shape[3])
        self.piece_size = math.prod(piece_shape)
        self.spares = _whole_pieces(unused_gpus, self.piece_size, domain_size)
        self._pieces = np.concatenate([gpus.ravel(), self.spares]).reshape(-1, *piece_shape)
        self._slots = gpus.size // self.piece_size
        self._per_replica, self._per_group = self._slots // len(gpus), gpus.shape[2] // piece_shape[0]
        self._domain_size = domain_size
        self._idle_in: defaultdict[int, list[int]] = defaultdict(list)
        for gpu in idle_gpus.tolist():
            self._idle_in[gpu // domain_size].append(gpu)
        piece_and_member = np.indices(self._pieces.shape)[:2].reshape(2, -1).T.tolist()
        self._place = dict(zip(self._pieces.ravel().tolist(), piece_and_member, strict=True))
        self.gpus = np.concatenate([self._pieces.ravel(), idle_gpus])

    def losses(self, dead: Collection[int]) -> list[int]:
        """Return the members that each damaged replica lacks after packing, the worst first."""
        lost = self._lost_members(dead, self._stand_ins(dead))
        spare_pieces, count = len(self._pieces) - self._slots, self._per_replica
        left = sorted(map(len, lost.values()), reverse=True)[spare_pieces:]
        if self._per_group == 1:
            return left[::count]
        by_replica = (left[first : first + count] for first in range(0, len(left), count))
        return sorted((max(self._dealt(losses)[1]) for losses in by_replica), reverse=True)

    def assign(self, dead: Collection[int]) -> Assignment:
        """Return the job's GPUs by replica while these are dead."""
        stand_ins = self._stand_ins(dead)
        pieces = self._pieces.copy()
        for gpu, stand_in in stand_ins.items():
            pieces[pieces == gpu] = stand_in
        if (moved := self._on_spare_domains(pieces, dead)) is not None:
            return Assignment(moved, np.zeros(len(moved), np.int64))
        is_lost = np.zeros(pieces.shape[:2], bool)
        for piece, members in self._lost_members(dead, stand_ins).items():
            is_lost[piece, list(members)] = True
        counts = is_lost.sum(axis=1)
        chosen = _packed(self._with_spares(counts).reshape(-1, self._per_replica), counts)
        if self._per_group > 1:
            chosen = np.array([self._levelled(replica, counts) for replica in chosen])
        gpus, is_lost = pieces[chosen].reshape(self._shape), is_lost[chosen].reshape(self._shape[:3])
        for group in zip(*np.nonzero(is_lost.any(axis=2)), strict=True):
            gpus[group] = gpus[group][_live_members_first(self._shape[2], set(np.flatnonzero(is_lost[group]).tolist()))]
        return Assignment(gpus, is_lost.sum(axis=2).max(axis=1))

    def _on_spare_domains(self, pieces: Ints, dead: Collection[int]) -> Ints | None:
        """Return the job with each damaged domain, or node, swapped for a healthy one; None if there are too few.

        Moving less would leave a collective with few members in a domain, and so with few HCAs in every domain.
        """
        gpus, size = pieces[: self._slots].reshape(self._shape).copy(), self._unit_size
        healthy = self._unused.difference(dead)
        free = sorted({gpu // size for gpu in healthy})
        for unit in np.unique(gpus[np.isin(gpus, list(dead))] // size).tolist():
            inside = gpus // size == unit
            offsets = gpus[inside] % size
            spare = next((one for one in free if healthy.issuperset((one * size + offsets).tolist())), None)
            if spare is None:
                return None
            free.remove(spare)
            gpus[inside] = spare * size + offsets
        return gpus

    def _dealt(self, losses: list[int]) -> tuple[list[int], list[int]]:
        """Deal damaged pieces among a replica's groups: each, worst first, joins the least damaged with room.

        A replica goes at the pace of its worst group. Returns the group of each piece, and the members that each group
        then lacks.
        """
        groups: list[int] = []
        totals, room = [0] * self._shape[1], [self._per_group] * self._shape[1]
        for lost in losses:
            group = min((group for group, free in enumerate(room) if free), key=lambda group: totals[group])
            groups.append(group)
            totals[group] += lost
            room[group] -= 1
        return groups, totals

    def _levelled(self, replica: Ints, lost: Ints) -> Ints:
        """Return one replica's pieces, with the damaged ones dealt among its groups."""
        if np.count_nonzero(lost[replica]) < 2:
            return replica
        damaged = sorted(replica[lost[replica] > 0].tolist(), key=lambda piece: -lost[piece])
        groups = np.array(self._dealt(lost[damaged].tolist())[0])
        slots = groups * self._per_group + [
            np.count_nonzero(groups[:index] == group) for index, group in enumerate(groups)
        ]
        levelled = np.empty_like(replica)
        levelled[slots] = damaged
        levelled[np.setdiff1d(np.arange(len(replica)), slots)] = replica[lost[replica] == 0]
        return levelled

    def _stand_ins(self, dead: Collection[int]) -> dict[int, int]:
        needy = defaultdict(list)
        for gpu in sorted(dead) if self._idle_in else ():
            if gpu in self._place:
                needy[gpu // self._domain_size].append(gpu)
        return {
            gpu: stand_in
            for domain, gpus in needy.items()
            for gpu, stand_in in zip(gpus, (g for g in self._idle_in.get(domain, ()) if g not in dead), strict=False)
        }

    def _lost_members(self, dead: Collection[int], stand_ins: dict[int, int]) -> dict[int, set[int]]:
        lost = defaultdict(set)
        for gpu in dead:
            if gpu in self._place and gpu not in stand_ins:
                piece, member = self._place[gpu]
                lost[piece].add(member)
        return lost

    def _with_spares(self, lost: Ints) -> Ints:
        """Return the piece in each slot, once the best spares have replaced the worst pieces."""
        chosen = np.arange(self._slots)
        worst_first = np.argsort(-lost[: self._slots], kind="stable")
        best_spares = self._slots + np.argsort(lost[self._slots :], kind="stable")
        for slot, spare in zip(worst_first, best_spares, strict=False):
            if lost[spare] < lost[slot]:
                chosen[slot] = spare
        return chosen


def _piece_members(gpus: Ints, domain_size: int) -> int:
    """Count the members in a piece. Those that NVLink or a node joins stay together; the fabric joins the rest."""
    members, places = gpus.shape[2:]
    if members * places <= domain_size:
        return int(members)

    def keep_to_domains(count: int) -> bool:
        domains = gpus.reshape(-1, count * places) // domain_size
        return bool((domains == domains[:, :1]).all())

    return next((count for count in range(members, 1, -1) if members % count == 0 and keep_to_domains(count)), 1)


def _whole_pieces(gpus: Ints, piece_size: int, domain_size: int) -> Ints:
    """Return as many GPUs of whole domains as make up pieces, none straddling domains that would fit one."""
    usable = gpus[gpus % domain_size < domain_size // piece_size * piece_size] if piece_size <= domain_size else gpus
    return usable[: len(usable) // piece_size * piece_size]


def _live_members_first(members: int, lost: set[int]) -> list[int]:
    """Order the members so that the last live ones fill the holes, and all others stay on their rails."""
    order, left = list(range(members)), members - len(lost)
    holes = sorted(member for member in lost if member < left)
    for hole, filler in zip(holes, (member for member in range(left, members) if member not in lost), strict=True):
        order[hole], order[filler] = filler, hole
    return order


def _packed(pieces: Ints, lost: Ints) -> Ints:
    """Swap pieces, given by replica and slot, until the worst fill one replica, the next worst another, and so on."""
    damaged = sorted(pieces[lost[pieces] > 0].tolist(), key=lambda piece: -lost[piece])
    per_replica = pieces.shape[1]
    for first in range(0, len(damaged), per_replica):
        wanted = np.isin(pieces, damaged[first : first + per_replica])
        replicas, slots = np.nonzero(wanted)
        host = Counter(replicas.tolist()).most_common(1)[0][0]
        free = np.flatnonzero(~wanted[host]).tolist()
        for replica, slot in zip(replicas[replicas != host], slots[replicas != host], strict=True):
            target = free.pop(free.index(slot) if slot in free else 0)
            pieces[host, target], pieces[replica, slot] = pieces[replica, slot], pieces[host, target]
    return pieces
