"""The `cluster` section: which nodes, and how many."""

import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from fabricsim.errors import ScenarioError, under_key
from fabricsim.scenario.base import Section, Text, in_catalog
from fabricsim.scenario.hardware.gpu import Efficiency, Gpu, GpuOverrides, resolve_gpu
from fabricsim.scenario.hardware.nccl_costs import NcclCosts
from fabricsim.scenario.hardware.node import Node, catalog_node
from fabricsim.scenario.units import Bandwidth, Count, format_bandwidth
from fabricsim.text.hostlist import expand_hostlist
from fabricsim.text.names import quoted

MAX_GPUS = 2**20
MAX_PER_NODE = 1024


class Cluster(Section):
    """The `cluster` section of a scenario: a node of the catalog, how many there are, and what differs from it."""

    expected_keys = dict.fromkeys(("gpus", "numgpus"), "Give `nodes`, and `gpus_per_node` if it is not the node's own.")

    node: Annotated[str, in_catalog("nodes")]
    """A node of the catalog, such as dgx-h100."""
    nodes: Count | None = None
    """How many nodes."""
    racks: Count | None = None
    """How many NVLink domains of a rack-scale system, instead of `nodes`."""
    hostnames: Text | None = None
    """The nodes' names as a Slurm host list, such as gpu[001-032]; by default node0, node1 and so on."""
    gpu: Annotated[str, in_catalog("gpus")] | GpuOverrides | None = None
    """Replaces the node's GPU: a catalog name, or a mapping of its figures."""
    gpus_per_node: Count | None = None
    """Replaces the node's count of GPUs."""
    nics_per_node: Count | None = None
    """Follows `gpus_per_node` when only that is given; if fewer, neighbours share."""
    cpus_per_node: Count | None = None
    """The CPUs among which a node's GPUs are divided; by default the node's."""
    hca_names: tuple[Text, ...] | None = None
    """The HCAs' device names by rail, for `NCCL_IB_HCA`; by default mlx5_0, mlx5_1 and so on."""
    nic_bandwidth_bytes_per_s: Bandwidth | None = Field(None, alias="nic_bandwidth")
    """Of each HCA; fabric links follow it."""
    nvlink_bandwidth_bytes_per_s: Bandwidth | None = Field(None, alias="nvlink_bandwidth")
    """Nominal, per GPU and direction."""
    pcie_bandwidth_bytes_per_s: Bandwidth | None = Field(None, alias="pcie_bandwidth")
    """Nominal, per GPU or HCA; by default the node's, or a later generation's if the HCAs need it."""
    nvlink_domain: Count | None = None
    """GPUs that NVLink joins; follows `gpus_per_node`, except in rack-scale systems. 1 leaves only PCIe."""
    nvlink_efficiency: Efficiency | None = None
    """The share of `nvlink_bandwidth` that copies achieve; by default the node's."""
    nccl_costs: NcclCosts = NcclCosts()
    """What NCCL's software takes here, as `fabricsim calibrate` fits it."""

    @property
    def hardware(self) -> "Hardware":
        """The cluster with every figure filled in."""
        return _resolve(self)

    @model_validator(mode="after")
    def _resolves(self) -> Self:
        _resolve(self)
        return self


@dataclass(frozen=True)
class Hardware:
    """The catalog's node with the cluster's overrides applied. NVLink and PCIe rates are the achievable ones."""

    node: Node
    gpu: Gpu
    nodes: int
    gpus_per_node: int
    nics_per_node: int
    nvlink_domain: int  # GPU g is in domain g // nvlink_domain; the last may be partly filled
    nic_bytes_per_s: float
    nvlink_bytes_per_s: float
    pcie_bytes_per_s: float
    hostlist: str | None
    hca_names: tuple[str, ...] | None  # by rail, where the scenario gives them
    warnings: tuple[str, ...]

    @property
    def gpus(self) -> int:
        """The number of GPUs in the cluster."""
        return self.nodes * self.gpus_per_node

    @property
    def sets_per_pcie_switch(self) -> int:
        """The sets on one PCIe switch. A set is an HCA with the GPUs that share it, or a GPU with its HCAs."""
        sets = min(self.gpus_per_node, self.nics_per_node)
        return max(1, self.node.gpus_per_pcie_switch * sets // self.gpus_per_node)

    @property
    def pcie_switches(self) -> int:
        """The number of PCIe switches in a node."""
        return math.ceil(min(self.gpus_per_node, self.nics_per_node) / self.sets_per_pcie_switch)

    @property
    def cpus(self) -> int:
        """The number of a node's CPUs that have GPUs below them."""
        return min(self.node.cpus, self.pcie_switches)

    @functools.cached_property
    def hostnames(self) -> tuple[str, ...]:
        """The name of each node."""
        return tuple(expand_hostlist(self.hostlist or f"node[0-{self.nodes - 1}]"))

    def rail_of(self, local_index: int) -> int:
        """Return the rail of the HCA that is nearest to a node's GPU."""
        return nearest_rail(local_index, self.gpus_per_node, self.nics_per_node)


def nearest_rail(index: int, gpus: int, hcas: int) -> int:
    """Return the rail of the HCA that serves GPU `index` in a node with so many GPUs and HCAs.

    Neighbouring GPUs share an HCA if there are fewer HCAs; if there are more, each takes the first of its own.
    """
    return math.ceil(index * hcas / gpus) if hcas > gpus else index * hcas // gpus


@functools.lru_cache(maxsize=256)
def _resolve(cluster: Cluster) -> Hardware:
    node = catalog_node(cluster.node)
    own = {"nvlink_efficiency": cluster.nvlink_efficiency, "cpus": cluster.cpus_per_node}
    node = node.model_copy(update={name: value for name, value in own.items() if value})
    gpus_per_node = cluster.gpus_per_node or node.gpus_per_node
    nics_per_node = cluster.nics_per_node or gpus_per_node
    domain = cluster.nvlink_domain or node.rack_gpus or gpus_per_node
    _check_node(gpus_per_node, nics_per_node, domain)
    nodes = _node_count(cluster, gpus_per_node, domain)
    _check_size(cluster, nodes, max(gpus_per_node, nics_per_node))
    _check_hostnames(cluster, nodes)
    nic_bytes_per_s = cluster.nic_bandwidth_bytes_per_s or node.nic_bytes_per_s
    pcie_bytes_per_s, warnings = _pcie(cluster, node, nic_bytes_per_s * math.ceil(nics_per_node / gpus_per_node))
    return Hardware(
        node=node,
        gpu=resolve_gpu(cluster.gpu, node.gpu),
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        nics_per_node=nics_per_node,
        nvlink_domain=domain,
        nic_bytes_per_s=nic_bytes_per_s,
        nvlink_bytes_per_s=(cluster.nvlink_bandwidth_bytes_per_s or node.nvlink_bytes_per_s) * node.nvlink_efficiency,
        pcie_bytes_per_s=pcie_bytes_per_s,
        hostlist=cluster.hostnames,
        hca_names=cluster.hca_names if len(cluster.hca_names or ()) == nics_per_node else None,
        warnings=warnings + _hca_name_warnings(cluster, nics_per_node),
    )


def _check_node(gpus_per_node: int, nics_per_node: int, domain: int) -> None:
    for key, count in (("gpus_per_node", gpus_per_node), ("nics_per_node", nics_per_node)):
        if count > MAX_PER_NODE:
            raise ScenarioError(f"{count:,} is past the limit of {MAX_PER_NODE:,} in a node.", (key,))
    if domain % gpus_per_node and gpus_per_node % domain:
        raise ScenarioError(
            f"a domain of {domain} GPUs is neither whole nodes of {gpus_per_node} nor an equal part of one. "
            f"Use a multiple or a divisor of {gpus_per_node}.",
            ("nvlink_domain",),
        )


def _node_count(cluster: Cluster, gpus_per_node: int, domain: int) -> int:
    if cluster.racks is None:
        if cluster.nodes is None:
            raise ScenarioError("is required: say how many nodes there are (or racks, for an NVL72).", ("nodes",))
        return cluster.nodes
    if cluster.nodes is not None:
        raise ScenarioError("give either nodes or racks, not both.", ("racks",))
    if domain <= gpus_per_node:
        raise ScenarioError(
            f"counts NVLink domains of several nodes, but this {cluster.node} has {domain} GPUs to a domain and "
            f"{gpus_per_node} to a node. Give nodes instead.",
            ("racks",),
        )
    return cluster.racks * domain // gpus_per_node


def _check_size(cluster: Cluster, nodes: int, per_node: int) -> None:
    if nodes * per_node > MAX_GPUS:
        raise ScenarioError(
            f"{nodes:,} nodes × {per_node} = {nodes * per_node:,} GPUs or HCAs is past the limit of {MAX_GPUS:,}.",
            ("nodes" if cluster.racks is None else "racks",),
        )


def _check_hostnames(cluster: Cluster, nodes: int) -> None:
    if cluster.hostnames is None:
        return
    with under_key("hostnames"):
        names = expand_hostlist(cluster.hostnames)
    if len(names) != nodes:
        raise ScenarioError(f"names {len(names):,} hosts, but the cluster has {nodes:,} nodes.", ("hostnames",))
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ScenarioError(f"the host {quoted(repeated[0])} is listed more than once.", ("hostnames",))


def _hca_name_warnings(cluster: Cluster, hcas: int) -> tuple[str, ...]:
    if cluster.hca_names is None or len(cluster.hca_names) == hcas:
        return ()
    return (f"cluster.hca_names is not used: it names {len(cluster.hca_names)} HCAs, and a node has {hcas}.",)


def _pcie(cluster: Cluster, node: Node, needed_bytes_per_s: float) -> tuple[float, tuple[str, ...]]:
    """Return PCIe's achievable rate, and a warning if the HCAs of one GPU outrun the PCIe that was given."""
    rate = (cluster.pcie_bandwidth_bytes_per_s or node.pcie_bytes_per_s) * node.pcie_efficiency
    if rate >= needed_bytes_per_s:
        return rate, ()
    short = (
        f"PCIe carries {rate * 8 / 1e9:.0f} Gb/s, less than the {format_bandwidth(needed_bytes_per_s)} of a GPU's HCAs"
    )
    if cluster.pcie_bandwidth_bytes_per_s is not None:
        return rate, (f"{short}, so it is the bottleneck.",)
    factor = 2 ** math.ceil(math.log2(needed_bytes_per_s / rate))
    return rate * factor, (
        f"In a {cluster.node}, {short}. A later generation, {factor} times as fast, is assumed; "
        f"set cluster.pcie_bandwidth to {node.pcie_bytes_per_s / 1e9:g} GB/s to keep the node's own.",
    )
