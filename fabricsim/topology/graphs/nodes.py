"""Works out the inside of the nodes from a graph: NVLink domains, and who is nearest to whom on PCIe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fabricsim.arrays import Bools, Ints
from fabricsim.scenario.hardware.cluster import nearest_rail
from fabricsim.topology.links import NONE, Tier
from fabricsim.topology.parts import Devices, Hosts, Kind


def components(devices: int, a: Ints, b: Ints, chosen: Bools) -> Ints:
    """Number the sets of devices that the chosen cables join, in the order of their first devices."""
    joins = coo_array((np.ones(np.count_nonzero(chosen)), (a[chosen], b[chosen])), shape=(devices, devices))
    return np.asarray(connected_components(joins, directed=False)[1], np.int64)


def hosts_of(devices: Devices, a: Ints, b: Ints, tier: Ints) -> Hosts:
    """Work out the NVLink domains and each device's nearest neighbours from the cables between `a` and `b`."""
    kind = devices.kind
    gpus, ends = int(np.count_nonzero(kind == Kind.GPU)), int(np.count_nonzero(kind <= Kind.HCA))
    domain = components(len(kind), a, b, tier == Tier.NVLINK)
    domain_nvswitch = np.full(domain[:gpus].max() + 1, NONE)
    nvswitches = np.flatnonzero((kind == Kind.NVSWITCH) & (domain < len(domain_nvswitch)))
    domain_nvswitch[domain[nvswitches]] = nvswitches
    on_pcie = (tier == Tier.PCIE) | (tier == Tier.HOST)
    is_passed_over = _passed_over(devices, a[tier == Tier.ACCESS])
    hca_end = np.where(kind[a] == Kind.HCA, a, b)
    on_pcie &= ~is_passed_over[hca_end]
    pcie = _Pcie(kind, a[on_pcie], b[on_pcie])
    gpu_hca, hca_gpu = _pair_up(pcie, gpus, ends)
    return Hosts(
        gpu_domain=domain[:gpus],
        domain_nvswitch=domain_nvswitch,
        gpu_hca=gpu_hca,
        hca_gpu=hca_gpu,
        pcie_switch=np.array([pcie.switch_of(end) for end in range(ends)]),
        pcie_tree=components(len(kind), a, b, on_pcie & (kind[a] != Kind.CPU) & (kind[b] != Kind.CPU)),
        cpu=np.array([min(pcie.nearest(end, Kind.CPU), default=NONE) for end in range(ends)]),
    )


def _passed_over(devices: Devices, cabled: Ints) -> Bools:
    """Return whether each device is an HCA with no cable in a node where others have one, which NCCL skips."""
    passed_over: Bools = (devices.kind == Kind.HCA) & np.isin(devices.node, devices.node[cabled])
    passed_over[cabled] = False
    return passed_over


def _pair_up(pcie: "_Pcie", gpus: int, ends: int) -> tuple[Ints, Ints]:
    """Return each GPU's HCA and each HCA's GPU. Equally near devices pair off in order, as in catalog nodes."""
    gpu_hca, hca_gpu = np.full(gpus, NONE), np.full(ends, NONE)
    for (nearest, _), alike in pcie.by_nearest(range(gpus, ends), Kind.GPU).items():
        hca_gpu[alike] = [nearest[i * len(nearest) // len(alike)] for i in range(len(alike))]
    for (nearest, _), alike in pcie.by_nearest(range(gpus), Kind.HCA).items():
        gpu_hca[alike] = [nearest[nearest_rail(i, len(alike), len(nearest))] for i in range(len(alike))]
    for gpu in reversed(range(gpus)):
        if gpu_hca[gpu] != NONE and gpu in pcie.nearest(int(gpu_hca[gpu]), Kind.GPU):
            hca_gpu[gpu_hca[gpu]] = gpu
    return gpu_hca, hca_gpu


class _Nearest(NamedTuple):
    devices: tuple[int, ...]
    hops: int


class _Pcie:
    """The PCIe links of all nodes, searched for each device's nearest neighbours."""

    def __init__(self, kind: Ints, a: Ints, b: Ints) -> None:
        self._kind: list[int] = kind.tolist()
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for one, other in zip(a.tolist(), b.tolist(), strict=True):
            self._neighbours[one].append(other)
            self._neighbours[other].append(one)

    def switch_of(self, device: int) -> int:
        """Return the PCIe switch that a device is plugged into, or NONE."""
        return min((peer for peer in self._neighbours[device] if self._kind[peer] == Kind.PCIE), default=NONE)

    def nearest(self, device: int, kind: Kind) -> list[int]:
        """Return the devices of a kind that are the fewest hops away."""
        return list(self._find(device, kind).devices)

    def _find(self, device: int, kind: Kind) -> _Nearest:
        for hops, ring in enumerate(self._rings_around(device), 1):
            if found := sorted(peer for peer in ring if self._kind[peer] == kind):
                return _Nearest(tuple(found), hops)
        return _Nearest((), 0)

    def by_nearest(self, devices: Iterable[int], kind: Kind) -> dict[_Nearest, list[int]]:
        """Groups the devices by their nearest ones of a kind, leaving out those that reach none."""
        groups: dict[_Nearest, list[int]] = defaultdict(list)
        for device in devices:
            groups[self._find(device, kind)].append(device)
        groups.pop(_Nearest((), 0), None)
        return groups

    def _rings_around(self, device: int) -> Iterator[set[int]]:
        """List the devices one hop away, then two, and so on. Only PCIe switches and CPUs forward."""
        seen, forwarding = {device}, [device]
        while forwarding:
            ring = {peer for hub in forwarding for peer in self._neighbours[hub]} - seen
            yield ring
            seen |= ring
            forwarding = [peer for peer in ring if self._kind[peer] in (Kind.PCIE, Kind.CPU)]
