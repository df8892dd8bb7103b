"""The depths at which switches mark, drop, trim and pause. Arrays are by link unless they say otherwise."""

import math
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats
from fabricsim.network.transport.codes import CREDITS, PFC, TAIL_DROP, TRIMMING
from fabricsim.network.transport.mechanisms import Transport
from fabricsim.scenario.hardware.fabric import SwitchTier
from fabricsim.text.quantities import size
from fabricsim.topology.fabric import Fabric
from fabricsim.topology.links import Links
from fabricsim.topology.parts import Kind

_TIERS: dict[Kind, SwitchTier] = {Kind.LEAF: "leaf", Kind.SPINE: "spine", Kind.CORE: "core"}
_XOFF_SHARE_OF_BUFFER = 0.75
_XON_SHARE_OF_XOFF = 0.8
# Without PFC, one congested output may fill this many ports' shares of a shared buffer.
_BORROWED_BUFFERS = 8
_LEAST_POOL_SHARE = 0.1


class Pausing(NamedTuple):
    """When the switch at the far end of each link pauses it."""

    xoff_bytes: Floats  # infinite if the threshold is dynamic
    pool_bytes: Floats  # by device; infinite if the threshold is fixed
    typical_bytes: Floats  # the threshold, or a low estimate of a dynamic one
    resume_gap_bytes: Floats


def mark_thresholds(transport: Transport, links: Links, speed_factors: Floats) -> tuple[Floats, Floats, float]:
    """Return Kmin and Kmax in bytes, and the chance of a mark just below Kmax. Defaults shrink with a link's speed."""
    if transport.marking == "bdp":
        queue_bytes = _bdp_queue_bytes(transport, links, speed_factors)
        return 0.2 * queue_bytes, 0.8 * queue_bytes, 1.0
    dcqcn = transport.spec.dcqcn
    kmin_s, kmax_s = dcqcn.marking_range_s
    kmin_bytes = np.minimum(links.rate_bytes_per_s * speed_factors * kmin_s, (dcqcn.kmax_bytes or math.inf) / 2)
    kmin_bytes = _given_or(dcqcn.kmin_bytes, kmin_bytes)
    return kmin_bytes, _given_or(dcqcn.kmax_bytes, kmin_bytes * kmax_s / kmin_s), dcqcn.pmax


def queue_limit_bytes(transport: Transport, links: Links, speed_factors: Floats) -> Floats:
    """Return how much may wait to cross each link before a switch drops or trims."""
    if transport.flow_control == TRIMMING:
        return _bdp_queue_bytes(transport, links, speed_factors)
    return _borrowed_bytes(links) if transport.flow_control == TAIL_DROP else np.full(len(links.src), math.inf)


def pausing(transport: Transport, fabric: Fabric) -> Pausing:
    """Return PFC's thresholds: fixed ones if `xoff` or `xon` is given, and otherwise shares of what is free."""
    links, pfc = fabric.links, transport.pfc
    share_bytes = links.buffer_bytes * _XOFF_SHARE_OF_BUFFER
    if pfc.is_fixed or transport.flow_control != PFC:
        xoff_bytes = _given_or(pfc.xoff_bytes, np.maximum(share_bytes, (pfc.xon_bytes or 0) / _XON_SHARE_OF_XOFF))
        xon_bytes = _given_or(pfc.xon_bytes, xoff_bytes * _XON_SHARE_OF_XOFF)
        return Pausing(xoff_bytes, np.full(len(fabric.kind), math.inf), xoff_bytes, xoff_bytes - xon_bytes)
    buffer_bytes = _switch_buffer_bytes(transport, fabric)
    pool_bytes = np.maximum(buffer_bytes - _headroom_bytes(transport, fabric), buffer_bytes * _LEAST_POOL_SHARE)
    # With n ports congested, each settles at α × pool ÷ (1 + nα).
    ports = np.bincount(links.dst, minlength=len(fabric.kind))
    crowded_bytes = pfc.dynamic_alpha * pool_bytes / (1 + ports * pfc.dynamic_alpha)
    typical_bytes = np.minimum(share_bytes, crowded_bytes[links.dst])
    return Pausing(
        np.full(len(links.src), math.inf), pool_bytes, typical_bytes, typical_bytes * (1 - _XON_SHARE_OF_XOFF)
    )


def headroom_warnings(transport: Transport, fabric: Fabric) -> list[str]:
    """Return a warning if some switch has too small a buffer to pause its ports as the run assumes."""
    if transport.flow_control != PFC:
        return []
    threshold_bytes = np.zeros(len(fabric.kind))
    np.maximum.at(threshold_bytes, fabric.links.dst, pausing(transport, fabric).typical_bytes)
    buffer_bytes, headroom_bytes = _switch_buffer_bytes(transport, fabric), _headroom_bytes(transport, fabric)
    lacking_bytes = np.where(buffer_bytes > 0, headroom_bytes + threshold_bytes - buffer_bytes, 0.0)
    worst = int(lacking_bytes.argmax())
    if lacking_bytes[worst] <= 0:
        return []
    key = "fabric.sites" if fabric.kind[worst] == Kind.BORDER else "fabric.switch"
    return [
        f"PFC on {fabric.names[worst]} needs {size(headroom_bytes[worst])} of headroom for what is still on its cables "
        f"after a pause, above a threshold of {size(threshold_bytes[worst])}, but its buffer holds "
        f"{size(buffer_bytes[worst])}. The run assumes the room; a real switch would drop packets when congested. "
        f"Give {key} a larger buffer, or use roce-lossy."
    ]


def credit_shares(transport: Transport, fabric: Fabric) -> Floats:
    """Return the share of each link's rate that credits allow between sites: one buffer in each round trip."""
    links, shares = fabric.links, np.ones(len(fabric.links.src))
    if transport.flow_control == CREDITS:
        long = np.flatnonzero(fabric.joins_sites & (links.latency_s > 0))
        in_flight_bytes = 2 * links.latency_s[long] * links.rate_bytes_per_s[long] * transport.efficiency
        shares[long] = np.minimum(links.buffer_bytes[long] / in_flight_bytes, 1.0)
    return shares


def credit_warnings(transport: Transport, fabric: Fabric) -> list[str]:
    """Return a warning if the borders' buffers are too small for credits to keep the long links full."""
    shares = credit_shares(transport, fabric)
    if shares.min(initial=1.0) == 1:
        return []
    buffer_bytes = fabric.links.buffer_bytes[shares.argmin()]
    return [
        f"Credits for {size(buffer_bytes)} keep the links between sites only {shares.min():.1%} full. A round trip "
        f"takes a fabric.sites.buffer of {size(buffer_bytes / shares.min())}."
    ]


def _bdp_queue_bytes(transport: Transport, links: Links, speed_factors: Floats) -> Floats:
    bdp_bytes = np.minimum(transport.queue_round_trip_s * links.rate_bytes_per_s, _borrowed_bytes(links))
    return np.maximum(bdp_bytes * speed_factors * transport.efficiency, 2 * transport.mtu_bytes)


def _borrowed_bytes(links: Links) -> Floats:
    """Return what each link may borrow from its own switch, which the link the other way enters."""
    return np.asarray(links.buffer_bytes[np.arange(len(links.src)) ^ 1] * _BORROWED_BUFFERS)


def _switch_buffer_bytes(transport: Transport, fabric: Fabric) -> Floats:
    """Return each device's buffer. The ports that no cable uses leave their shares to the others."""
    links, count = fabric.links, len(fabric.kind)
    buffer_bytes, fastest_bytes_per_s = np.zeros((2, count))
    np.maximum.at(fastest_bytes_per_s, links.dst, links.rate_bytes_per_s)
    cables = np.bincount(links.dst, minlength=count)
    for kind, tier in _TIERS.items():
        switches = np.flatnonzero((fabric.kind == kind) & (cables > 0))
        if not len(switches):
            continue
        model = transport.spec.switch_at(tier)
        ports = np.minimum(model.max_ports, np.floor(model.capacity_bytes_per_s / fastest_bytes_per_s[switches]))
        shares_bytes = fabric.devices.port_buffer_bytes[switches] * np.maximum(ports, cables[switches])
        buffer_bytes[switches] = model.buffer_bytes or shares_bytes
    borders = fabric.kind == Kind.BORDER
    buffer_bytes[borders] = (fabric.devices.port_buffer_bytes * cables)[borders]
    return np.asarray(buffer_bytes)


def _headroom_bytes(transport: Transport, fabric: Fabric) -> Floats:
    """Return what all of each device's ports set aside for the round trip that a pause takes to act."""
    links = fabric.links
    needed_bytes = 2 * (links.latency_s * links.rate_bytes_per_s + transport.mtu_bytes)
    by_link = _given_or(transport.pfc.headroom_bytes, needed_bytes) * (links.buffer_bytes > 0)
    return np.asarray(np.bincount(links.dst, by_link, len(fabric.kind)), float)


def _given_or(given: int | None, default: Floats) -> Floats:
    return default if given is None else np.full(len(default), float(given))
