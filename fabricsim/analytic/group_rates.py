"""The rates and latencies between a group's GPUs, worked out from the scenario without building the fabric."""

import functools
import math
from dataclasses import dataclass

from fabricsim.analytic.hca_sharing import ALONE, HcaSharing
from fabricsim.collectives.nccl.group import Group
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.nccl import GDR_LEVELS


@dataclass(frozen=True)
class GroupRates:
    """The bandwidths and latencies between the GPUs of a group, within a domain and across the network."""

    nvlink_bytes_per_s: float  # where there is no NVLink, that of PCIe or of the link between the CPUs
    hca_bytes_per_s: float  # payload; one group's share
    channel_bytes_per_s: float  # the most that one channel's connection carries over the network
    local_s: float  # from GPU to GPU, over NVSwitch
    network_s: float  # from GPU to GPU, over one leaf
    return_s: float  # for the word that frees a slot, which does not wait for the hosts' stacks


def payload_share(fabric: FabricSpec) -> float:
    """Return the share of a link's rate that is left for payload after headers and the link's own overhead."""
    return fabric.payload_share * fabric.utilization


@functools.lru_cache(maxsize=1024)
def group_rates_of(group: Group, sharing: HcaSharing = ALONE, busy_hcas: int | None = None) -> GroupRates:
    """Return a group's rates while other groups share its HCAs as `sharing` says.

    Each of the groups keeps `busy_hcas` of a node busy at once, by default all that it has.
    """
    platform = group.platform
    hardware, fabric = platform.hardware, platform.fabric
    host_bytes_per_s = _host_bytes_per_s(group, (busy_hcas or group.hcas) * sharing.per_node)
    hca_bytes_per_s = min(hardware.nic_bytes_per_s * payload_share(fabric), host_bytes_per_s) / sharing.per_hca
    local_s = 2 * (hardware.node.nvlink_latency_s if platform.has_nvlink else hardware.node.pcie_latency_s)
    return GroupRates(
        _local_bytes_per_s(group),
        hca_bytes_per_s,
        platform.connection_bytes_per_s,
        local_s,
        platform.network_latency_s,
        platform.wire_latency_s,
    )


def _local_bytes_per_s(group: Group) -> float:
    """Return the rate between members of a domain. Without NVLink, more GPUs than one CPU has must cross to another."""
    platform, hardware = group.platform, group.platform.hardware
    gpus_per_cpu = math.ceil(hardware.gpus_per_node / hardware.cpus)
    if platform.has_nvlink or group.widest <= gpus_per_cpu:
        return platform.local_bytes_per_s
    return min(platform.local_bytes_per_s, hardware.node.socket_bytes_per_s)


def _host_bytes_per_s(group: Group, busy_hcas: int) -> float:
    """Return what PCIe leaves each HCA. Without GPUDirect, bytes sent and received both go up to memory and back."""
    hardware = group.platform.hardware
    if group.gpudirect:
        return hardware.pcie_bytes_per_s
    node, hcas = hardware.node, min(max(busy_hcas, 1), hardware.nics_per_node)
    to_cpu_bytes_per_s = max(hardware.pcie_bytes_per_s, (node.cpu_bytes_per_s or 0) * node.pcie_efficiency)
    per_switch = min(hcas, math.ceil(node.gpus_per_pcie_switch * hardware.nics_per_node / hardware.gpus_per_node))
    per_cpu = min(hcas, math.ceil(hardware.nics_per_node / hardware.cpus))
    staged_bytes_per_s = min(to_cpu_bytes_per_s / (2 * per_switch), node.memory_bytes_per_s / (2 * per_cpu))
    if group.hca_distance == GDR_LEVELS.index("SYS"):
        return min(staged_bytes_per_s, node.socket_bytes_per_s / per_cpu)
    return staged_bytes_per_s
