"""SHARP, which NCCL calls CollNet: InfiniBand switches add up what the HCAs send, so each HCA sends its share once."""

import functools
import math

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.dataflow import UNREAD, Junctions, Stage, assemble
from fabricsim.collectives.nccl.channels import (
    collnet_channels,
    is_fed_by_nvls,
    nvls_channels,
    nvls_heads,
    search,
)
from fabricsim.collectives.nccl.estimates import US, Call, planned_hca_bytes_per_s
from fabricsim.collectives.nccl.group import Group
from fabricsim.collectives.nccl.pacing import (
    KIB,
    Slicing,
    copy_bytes_per_s,
    halved_slice_bytes,
    nvlink_share_bytes_per_s,
)
from fabricsim.collectives.nccl.protocols import Protocol
from fabricsim.collectives.nccl.tuner import Choice
from fabricsim.collectives.nvswitch import (
    NVLS_US,
    Shares,
    multicast_in_nvswitch,
    nvls_slicing,
    reduce_in_nvswitch,
    shares_of,
    through_nvswitch_s,
)
from fabricsim.collectives.wiring import NVLS_LANES, Built, Hops, Wiring, local_hops
from fabricsim.errors import ScenarioError
from fabricsim.registry.algorithms import ALGORITHMS, Algorithm
from fabricsim.topology.links import NONE
from fabricsim.topology.reduction import reduction_tree, tree_number


def build_sharp(wiring: Wiring, choice: Choice, slicing: Slicing) -> Built:
    """Build the streams that take each share to its head, through a tree of switches, and back to all GPUs."""
    shares = shares_of(wiring, choice, slicing, nvls_heads(choice.group), per_head=wiring.fabric.planes)
    junctions = Junctions()
    summed, finished = junctions.new(2, *shares.head_gpus.shape)
    in_fabric = [
        _through_switches(wiring, shares, share, junctions, (summed[:, share], finished[:, share]))
        for share in range(len(shares.column))
    ]
    if is_fed_by_nvls(choice.group):
        before = reduce_in_nvswitch(wiring, shares, junctions, summed)
        after = multicast_in_nvswitch(wiring, shares, junctions, finished)
    else:
        before, after = _scatter_and_gather(wiring, shares, summed, finished)
    return assemble(wiring, slicing, [*before, *(stage for stages in in_fabric for stage in stages), *after])


def _scatter_and_gather(
    wiring: Wiring, shares: Shares, summed: Ints, finished: Ints
) -> tuple[list[Stage], list[Stage]]:
    """Without NVLS, every GPU sends each share straight to its head, and gets the result back from there."""
    domain_of_seat = wiring.members.domain_of_seat
    seat, share = np.nonzero(shares.head_gpus[domain_of_seat] != wiring.gpus[:, None])
    domain, stage = domain_of_seat[seat], shares.stage(share)
    hops = local_hops(wiring.gpus[seat], shares.head_gpus[domain, share])
    return [stage(hops, UNREAD, summed[domain, share])], [stage(hops.reversed(), finished[domain, share], UNREAD)]


def _through_switches(
    wiring: Wiring, shares: Shares, share: int, junctions: Junctions, at_heads: tuple[Ints, Ints]
) -> list[Stage]:
    """Return the stages of one share's way from its heads up to the root switch, and back."""
    fabric, gpus = wiring.fabric, shares.head_gpus[:, share]
    plane = share // nvls_heads(wiring.members.group)
    hcas = wiring.hcas_of(gpus, wiring.members.port_of(shares.column)[share])
    tree = wiring.label + tree_number(fabric, hcas)
    parent_of = reduction_tree(fabric, hcas, tree * fabric.planes + plane)
    if parent_of is None:
        raise ScenarioError(
            "sharp needs a tree of switches over the group's HCAs, and this fabric has none. Use another algorithm.",
            ("algorithm",),
        )
    switches = [child for child in parent_of if child >= fabric.first_switch]
    children = [*hcas.tolist(), *switches]
    root = parent_of[children[-1]]
    number = {switch: i for i, switch in enumerate([*switches, root])}
    parent = np.array([number[parent_of[child]] for child in children])
    summed, finished = junctions.new(2, len(number))
    finished[-1] = summed[-1]

    no_hca = np.full(len(children), NONE)
    senders = np.array([*gpus.tolist(), *switches])
    hops = Hops(senders, np.array(list(number))[parent], np.append(hcas, no_hca[len(hcas) :]), no_hca)
    stage, level = shares.stage(np.full(len(children), share)), np.arange(len(children))
    # Between switches the lane picks among parallel cables, so trees that must share a spine take different ones.
    spines = len(fabric.switches_above(parent_of[children[0]])) or 1
    stage = functools.partial(stage, lane=NVLS_LANES + tree // spines % NVLS_LANES)
    head_bytes_per_s = stage.keywords["max_bytes_per_s"]
    up_bytes_per_s = np.where(level < len(hcas), head_bytes_per_s, np.inf)
    return [
        stage(hops, np.append(at_heads[0], summed[:-1]), summed[parent], max_bytes_per_s=up_bytes_per_s),
        stage(
            hops.reversed(),
            finished[parent],
            np.append(at_heads[1], finished[:-1]),
            max_bytes_per_s=np.inf,
            level=-level,
        ),
    ]


def _slicing(choice: Choice, protocol: Protocol) -> Slicing:
    return nvls_slicing(choice, protocol) if is_fed_by_nvls(choice.group) else _direct_slicing(choice, protocol)


def _direct_slicing(choice: Choice, protocol: Protocol) -> Slicing:
    """Slice for thread blocks that scatter to the heads, sum and multicast their own share, and gather the others'."""
    group = choice.group
    head_bytes = choice.size_bytes / (choice.channels * nvls_heads(group))
    slice_bytes = halved_slice_bytes(protocol.slot_bytes, head_bytes, [(64, 128 * KIB), (8, 32 * KIB)])
    share = nvlink_share_bytes_per_s(choice, protocol, load=2 - 2 / group.widest)
    slices = math.ceil(head_bytes / slice_bytes)
    to_others, within_gpu = 2 - 2 / group.widest, 1 + 1 / group.widest  # buffers written
    copies = to_others + within_gpu / group.platform.costs.local_copy_speedup
    most_bytes_per_s = min(share, protocol.copy_bytes_per_s / copies)
    rate = copy_bytes_per_s(protocol, choice.size_bytes / choice.channels / slices, most_bytes_per_s)
    return Slicing(protocol, slices, rate, group.platform.costs.launch_s)


def _estimate_s(call: Call, _protocol: str) -> float:
    """NCCL rates a CollNet path by its NVLink part, which may be up to twice as fast as the HCA."""
    group, found = call.group, search(call.group)
    path_bytes_per_s = 2 * planned_hca_bytes_per_s(group)
    if group.widest > 1:
        path_bytes_per_s = min(path_bytes_per_s, group.platform.planned_local_bytes_per_s / found.hcas)
    direct_s = (38.4 + 0.8 * (group.widest - 1)) * US + 2 * call.size_bytes / (found.hcas * path_bytes_per_s)
    if not is_fed_by_nvls(group):
        return direct_s
    return min(direct_s, (NVLS_US + 18) * US + through_nvswitch_s(call, 2 * planned_hca_bytes_per_s(group)))


def _channels(call: Call, _protocol: str) -> int:
    group = call.group
    if is_fed_by_nvls(group):
        return min(nvls_channels(group), collnet_channels(group))
    return max(1, min(collnet_channels(group), call.size_bytes // (32 * KIB)))


def _obstacle(group: Group, _op: str, by_name: bool) -> str | None:
    platform, enabled = group.platform, group.platform.nccl.collnet_enable
    if not platform.fabric.transport_entry.has_infiniband_switches:
        return f"needs InfiniBand switches, and fabric.transport is {platform.fabric.transport}"
    if not platform.fabric.topology_entry.has_spines:
        return f"needs a tree of switches, which a {platform.fabric.topology} lacks"
    if group.domains == 1:
        return "reduces in the fabric, and this group lies in one NVLink domain"
    if group.site_domains:
        return "reduces within one site, and this group spans several"
    if enabled is False or (enabled is None and not by_name):
        return "needs NCCL_COLLNET_ENABLE=1"
    return None


def _also_allowed_by(group: Group) -> tuple[str, ...]:
    """CollNet is how NCCL's NVLS crosses domains, so allowing that allows this."""
    return ("NVLS",) if group.domains > 1 and group.platform.nccl.collnet_enable else ()


ALGORITHMS.add(
    Algorithm(
        name="sharp",
        operations=("all-reduce",),
        protocols=("Simple",),
        nccl_names=("CollNetDirect", "CollNetChain"),
        tie_order=5,
        build=build_sharp,
        slicing=_slicing,
        estimate_s=_estimate_s,
        channels=_channels,
        obstacle=_obstacle,
        also_allowed_by=_also_allowed_by,
    )
)
