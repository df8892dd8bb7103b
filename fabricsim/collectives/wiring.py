"""A group's place on the fabric, and the connections between its members."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Bools, Ints
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.network.streams import Streams
from fabricsim.topology.fabric import Fabric, PcieDistance
from fabricsim.topology.links import NONE, Connections, Tier

# A communicator's label is spread over this many, one for each ring or tree that may join the same two GPUs.
LANE_LABELS = 256
# Where each kind of connection begins among them; rings begin at 0.
TREE_LANES, SEND_LANE, PAT_LANE, NVLS_LANES = 64, 126, 127, 128


class Hops(NamedTuple):
    """The devices at the two ends of some streams, a row per stream.

    HCAs are NONE where a hop stays off the fabric, or at a switch.
    """

    src: Ints
    dst: Ints
    src_hca: Ints
    dst_hca: Ints

    @property
    def on_network(self) -> Bools:
        """Whether each hop crosses the fabric."""
        return np.asarray((self.src_hca != NONE) | (self.dst_hca != NONE))

    def reversed(self) -> "Hops":
        """Return the same hops in the other direction."""
        return Hops(self.dst, self.src, self.dst_hca, self.src_hca)


@dataclass(frozen=True)
class Wiring:
    """A communicator's members with the fabric that they sit on, from which algorithms build connections."""

    fabric: Fabric
    members: Members
    gpus: Ints  # by seat
    label: int

    @property
    def platform(self) -> Platform:
        """The hardware figures and NCCL settings of the group."""
        return self.members.group.platform

    @property
    def gpu_of_rank(self) -> Ints:
        """The members' GPU ids, in rank order."""
        gpus = np.empty_like(self.gpus)
        gpus[self.members.order] = self.gpus
        return gpus

    def hcas_of(self, gpus: Ints, port: Ints | int = 0) -> Ints:
        """Return the HCA that serves each of these GPUs. `port` picks among those of a GPU that has several."""
        return serving_hcas(self.fabric, self.platform, gpus, port)

    def hops(self, src: Ints, dst: Ints, port: Ints | int = 0) -> Hops:
        """Return hops between members: direct inside a domain or a node, and otherwise by the HCAs that serve them."""
        return gpu_hops(self.fabric, src, dst, port, self.platform)

    def connections(self, hops: Hops, lanes: Ints, channels: Ints) -> Connections:
        """Return this communicator's connections for these hops. Lanes tell apart those of one pair."""
        return connect(self.fabric, self.platform, hops, self.label * LANE_LABELS + lanes, channels, self.gpus)


class Built(NamedTuple):
    """The streams that an algorithm has built, and the part of the buffer that each carries."""

    streams: Streams
    # Where in the buffer each stream's part begins. A ring's blocks rotate through the part of its rate group.
    first_byte: Ints


def domains_of(fabric: Fabric) -> Ints:
    """Return each GPU's NVLink domain or, where there is no NVLink, its node."""
    return fabric.gpu_node if len(fabric.domain_nvswitch) == fabric.gpus else fabric.gpu_domain


def as_wired(fabric: Fabric, platform: Platform) -> Platform:
    """Return the platform with the hardware that NCCL would find in this fabric.

    In a user's own graph, that need not be the catalog's.
    """
    return platform if platform.fabric.graph is None else _found_in_graph(fabric, platform)


@functools.lru_cache(maxsize=4)
def _found_in_graph(fabric: Fabric, platform: Platform) -> Platform:
    links, hardware = fabric.links, platform.hardware

    def fastest_device(sends: Bools, otherwise: float) -> float:
        return float(np.bincount(links.src[sends], links.rate_bytes_per_s[sends]).max(initial=0)) or otherwise

    from_gpu = links.src < fabric.gpus
    hardware = replace(
        hardware,
        nic_bytes_per_s=fastest_device(links.leaves_hca, hardware.nic_bytes_per_s),
        nvlink_bytes_per_s=fastest_device(from_gpu & (links.tier == Tier.NVLINK), hardware.nvlink_bytes_per_s),
        pcie_bytes_per_s=fastest_device(from_gpu & (links.tier == Tier.PCIE), hardware.pcie_bytes_per_s),
    )
    has_nvswitch = bool((fabric.domain_nvswitch != NONE).all())
    return replace(platform, hardware=hardware, has_nvswitch=has_nvswitch, rails_joined=fabric.rails_joined)


def local_hops(src: Ints, dst: Ints) -> Hops:
    """Return hops between these devices that use no HCA."""
    nowhere = np.full(len(src), NONE)
    return Hops(src, dst, nowhere, nowhere)


def gpu_hops(fabric: Fabric, src: Ints, dst: Ints, port: Ints | int = 0, platform: Platform | None = None) -> Hops:
    """Return hops between GPUs: direct inside a domain or a node, and otherwise by each GPU's own HCA.

    `port` picks among the HCAs of a GPU that has several. With a platform, its NCCL_IB_HCA is obeyed.
    """
    domain, node = fabric.gpu_domain, fabric.gpu_node
    local = (domain[src] == domain[dst]) | (node[src] == node[dst]) | (fabric.gpu_hca[src] == NONE)
    return Hops(src, dst, *(np.where(local, NONE, serving_hcas(fabric, platform, gpus, port)) for gpus in (src, dst)))


def serving_hcas(fabric: Fabric, platform: Platform | None, gpus: Ints, port: Ints | int = 0) -> Ints:
    """Return the HCA that each GPU uses: its own, unless the platform's NCCL_IB_HCA leaves it another."""
    if platform is None or platform.uses_all_hcas:
        return np.asarray(fabric.gpu_hca[gpus] + port)
    own, usable = fabric.gpu_hca[gpus], np.isin(fabric.rail[fabric.gpu_hca[gpus]], platform.hca_choice.rails)
    rails = platform.rails_of_gpu[gpus % platform.hardware.gpus_per_node, port]
    return np.where(usable & (np.asarray(port) == 0), own, _hca_on_rail(fabric, gpus, rails))


def hca_distances(fabric: Fabric, gpus: Ints, hcas: Ints) -> Ints:
    """Return the `PcieDistance` from each GPU to its HCA. A GPU without one counts as near."""
    return np.where(hcas == NONE, PcieDistance.PIX, fabric.pcie_distance(gpus, hcas))


def hca_on_rail_of(fabric: Fabric, gpus: Ints, far_hcas: Ints) -> Ints:
    """Return the HCA in each GPU's node that shares a rail with the far one, or the GPU's own if none does."""
    return _hca_on_rail(fabric, gpus, fabric.rail[far_hcas])


def _hca_on_rail(fabric: Fabric, gpus: Ints, rails: Ints) -> Ints:
    own = fabric.gpu_hca[gpus]
    wanted = np.minimum(own - fabric.rail[own] + rails, len(fabric.rail) - 1)
    exists = (own != NONE) & (fabric.rail[wanted] == rails) & (fabric.node[wanted] == fabric.node[gpus])
    return np.where(exists & (fabric.leaf[wanted] != NONE), wanted, own)


def connect(
    fabric: Fabric, platform: Platform, hops: Hops, labels: Ints, channels: Ints, members: Ints | None = None
) -> Connections:
    """Return the connections for these hops, with the queue pairs, relays and host copies that NCCL would use.

    `members` are the communicator's GPUs. Without them, each hop's two ends are a communicator of their own.
    """
    on_network, through_host = hops.on_network, np.zeros(len(labels), bool)
    queue_pairs = channels
    if on_network.any():
        relays = np.empty(0, np.int64) if members is None or not platform.uses_pxn else members
        if not fabric.rails_joined and platform.uses_pxn:
            kept = _kept_to_rails(fabric, hops)
            rail_relays = fabric.hca_gpu[kept.src_hca[kept.src_hca != hops.src_hca]]
            outside = rail_relays[~np.isin(fabric.gpu_hca[rail_relays], fabric.gpu_hca[relays])]
            platform.record.outside_relays.update(outside.tolist())
            hops, relays = kept, np.append(relays, rail_relays)
        queue_pairs = np.where(on_network, channels * (platform.nccl.ib_qps_per_connection or 1), channels)
        through_host = _lacks_gpudirect(fabric, platform, hops.src, hops.src_hca, relays)
        through_host |= _lacks_gpudirect(fabric, platform, hops.dst, hops.dst_hca, relays)
    return Connections(*hops, labels, queue_pairs, through_host, np.full(len(labels), NONE))


def _kept_to_rails(fabric: Fabric, hops: Hops) -> Hops:
    """Return the hops as a rail-only fabric needs them, with senders first crossing NVLink to the receiver's rail."""
    rows = np.flatnonzero((hops.src_hca != NONE) & (hops.dst_hca != NONE))
    rows = rows[fabric.rail[hops.src_hca[rows]] != fabric.rail[hops.dst_hca[rows]]]
    src_hca = hops.src_hca.copy()
    src_hca[rows] = hca_on_rail_of(fabric, hops.src[rows], hops.dst_hca[rows])
    return hops._replace(src_hca=src_hca)


def _lacks_gpudirect(fabric: Fabric, platform: Platform, gpus: Ints, hcas: Ints, relays: Ints) -> Bools:
    """Return whether each GPU is too far from its HCA for GPUDirect, unless one of `relays` is near enough (PXN)."""
    lacks: Bools = hcas != NONE
    lacks[lacks] = ~platform.allows_gpudirect(fabric.pcie_distance(gpus[lacks], hcas[lacks]))
    if lacks.any():
        relay = fabric.hca_gpu[hcas[lacks]]
        is_near = (relay != NONE) & platform.allows_gpudirect(fabric.pcie_distance(relay, hcas[lacks]))
        # Any member on the HCA's own PCIe switch can relay, whichever GPU the fabric gives it to.
        lacks[lacks] = ~(is_near & np.isin(fabric.hosts.pcie_tree[relay], fabric.hosts.pcie_tree[relays]))
    return lacks
