"""Builds an operation once for groups of GPUs that sit alike in their nodes, and moves it to each of them.

What NCCL does depends on which ranks share a node, a domain or a site, and on their places there, but not on which
nodes those are. A large job has thousands of such groups.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.nccl.group import first_rank_alike
from fabricsim.collectives.nccl.platform import Platform
from fabricsim.network.streams import Streams, repeated
from fabricsim.topology.fabric import Fabric
from fabricsim.topology.links import NONE
from fabricsim.topology.parts import Kind


def alike_rows(fabric: Fabric, platform: Platform, gpus: Ints) -> list[Ints]:
    """Sort the rows of a table of GPUs into sets that sit alike, and return each set's row numbers."""
    node, domain = fabric.gpu_node[gpus], fabric.gpu_domain[gpus]
    node_pattern, domain_pattern = first_rank_alike(node), first_rank_alike(domain)
    order_in_domain = np.argsort(domain_pattern * fabric.gpus + gpus, axis=1)
    place_in_node = gpus - np.searchsorted(fabric.gpu_node, node)
    # Sends choose among a GPU's HCAs by the number of its node.
    traits = [place_in_node, node_pattern, domain_pattern, order_in_domain, node % platform.hcas_per_gpu]
    if platform.fabric.site_count > 1:
        traits.append(first_rank_alike(platform.site_of(gpus)))
    if platform.fabric.graph is not None:  # its nodes may differ in their HCAs
        uses_hcas = node_pattern.any(axis=1) & domain_pattern.any(axis=1)
        traits.append(np.where(uses_hcas, np.arange(len(gpus)), NONE)[:, None])
    rows_by_traits = defaultdict(list)
    for row, own in enumerate(np.hstack(traits)):
        rows_by_traits[own.tobytes()].append(row)
    return [np.array(rows) for rows in rows_by_traits.values()]


def moved_to_each(fabric: Fabric, streams: Streams, own_gpus: Ints, gpus: Ints) -> Streams | None:
    """Return an operation built for `own_gpus` as it runs on each row of `gpus`, side by side.

    Return None if it involves fabric switches, which need not sit alike.
    """
    ends: dict[str, Any] = {}
    for name in ("src", "dst", "src_hca", "dst_hca"):
        devices = getattr(streams.connections, name)
        if (devices >= fabric.first_switch).any():
            return None
        ends[name] = _counterparts(fabric, devices, own_gpus, gpus).ravel()
    together = repeated(streams, len(own_gpus), len(gpus))
    return replace(together, connections=replace(together.connections, **ends))


def _counterparts(fabric: Fabric, devices: Ints, own_gpus: Ints, gpus: Ints) -> Ints:
    """Return, for each row of `gpus`, the devices that stand to it as these do to `own_gpus`."""
    kind = np.where(devices == NONE, NONE, fabric.kind[devices])
    counterparts = np.tile(devices, (len(gpus), 1))
    for of_kind, device_of_gpu in ((Kind.GPU, np.arange(fabric.gpus)), (Kind.HCA, fabric.gpu_hca)):
        columns = np.flatnonzero(kind == of_kind)
        neighbour = _column_with(fabric.node[devices[columns]], fabric.gpu_node[own_gpus])
        counterparts[:, columns] += device_of_gpu[gpus[:, neighbour]] - device_of_gpu[own_gpus[neighbour]]
    columns = np.flatnonzero(kind == Kind.NVSWITCH)
    member = _column_with(devices[columns], fabric.domain_nvswitch[fabric.gpu_domain[own_gpus]])
    counterparts[:, columns] = fabric.domain_nvswitch[fabric.gpu_domain[gpus[:, member]]]
    return counterparts


def _column_with(wanted: Ints, values: Ints) -> Ints:
    """Return, for each wanted value, a position at which `values` holds it."""
    order = np.argsort(values)
    return order[np.searchsorted(values, wanted, sorter=order)]
