"""Turns an engine's report into the summary's `network` part and the columns of its tables."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.network.paths.fluid import lone_times_s
from fabricsim.network.paths.routed import Routed
from fabricsim.network.runtime.report import BacklogTrace, ChunkTrace, Counters, FlowTrace, QueueTrace, Report
from fabricsim.network.runtime.wait_bins import WAIT_BINS_PER_OCTAVE, WAIT_RESOLUTION_S
from fabricsim.ranks.oplog import OpLog
from fabricsim.results.joins import op_of_each_flow
from fabricsim.results.result import TableColumns
from fabricsim.topology.fabric import Fabric, Kind, Names
from fabricsim.topology.links import NONE, SPREAD, Tier

_TIER_NAMES = np.array([tier.name.lower() for tier in Tier])
_PICOSECOND_DIGITS = 12  # A sum of differences between times is rounding noise below this.


def network_summary(report: Report, fabric: Fabric) -> dict[str, Any]:
    """Return the `network` part of a run's summary, from an engine's report."""
    counters, links = report.counters, fabric.links
    leaves_leaf = (fabric.kind[links.src] == Kind.LEAF) & (links.tier > Tier.ACCESS)
    leaves_gpu = (fabric.kind[links.src] == Kind.GPU) & (links.tier == Tier.NVLINK)
    payload = {"nvlink": leaves_gpu, "nic": links.leaves_hca, "spine": leaves_leaf}
    if fabric.joins_sites.any():
        payload["sites"] = fabric.joins_sites
    return {
        "bytes": {name: round(counters.delivered_bytes[chosen].sum()) for name, chosen in payload.items()}
        | {"cross_rail": round(counters.cross_rail_bytes)},
        "collisions": round(counters.collisions),
        "cross_rail_collisions": round(counters.cross_rail_collisions),
        "collision_delay_s": round(float(counters.collision_delay_s), _PICOSECOND_DIGITS),
        "queue_wait_s": _wait_statistics(report),
        "queue_wait_by_tier_s": _wait_by_tier(report),
        "pause_s": None if counters.pause_s is None else float(counters.pause_s.sum()),
        "ecn_marks": None if counters.ecn_marks is None else round(counters.ecn_marks.sum()),
        "drops": None if counters.drops is None else round(counters.drops.sum()),
        "carried_forward": _carried_forward(report.counters),
    }


def network_tables(
    report: Report, fabric: Fabric, time_s: float, log: OpLog | None = None
) -> dict[str, Callable[[], TableColumns]]:
    """Return, by name, a function that builds the columns of each network table that was recorded."""
    tables: dict[str, Callable[[], TableColumns]] = {"links": partial(_links, report, fabric, time_s)}
    if report.flows is not None:
        tables["flows"] = partial(_flows, report.flows, fabric, log)
        tables["collisions"] = partial(_collisions, report.flows, fabric)
    if report.queues is not None:
        tables["queues"] = partial(_queues, report.queues, fabric)
    if report.backlog is not None:
        tables["backlog"] = partial(_backlog, report.backlog)
    if report.chunks is not None:
        tables["chunks"] = partial(_chunks, report.chunks, fabric)
    return tables


def _carried_forward(counters: Counters) -> dict[str, float] | None:
    """Return the share of the bytes for which the hybrid engine moved no chunks, and the time that this skipped."""
    if counters.simulated_bytes is None or counters.carried_forward_bytes is None or counters.carried_forward_s is None:
        return None
    all_bytes = max(counters.simulated_bytes + counters.carried_forward_bytes, 1.0)
    return {"share_of_bytes": counters.carried_forward_bytes / all_bytes, "time_s": counters.carried_forward_s}


def _wait_statistics(report: Report) -> dict[str, float] | None:
    histogram, wait_s = report.counters.wait_histogram, report.counters.wait_s
    if histogram is None or wait_s is None or report.longest_wait_s is None:
        return None
    p99_bin = int(np.searchsorted(np.cumsum(histogram), 0.99 * histogram.sum()))
    p99_s = WAIT_RESOLUTION_S * 2 ** (p99_bin / WAIT_BINS_PER_OCTAVE) if p99_bin else 0.0
    mean_s = float(wait_s.sum() / max(histogram.sum(), 1))
    return {"mean": mean_s, "p99": min(p99_s, report.longest_wait_s), "max": report.longest_wait_s}


def _wait_by_tier(report: Report) -> dict[str, float] | None:
    """Return the chunks' total wait in queues, for each tier of the fabric."""
    if report.counters.wait_s is None:
        return None
    tier = _tier_names(report.link_resources.fabric)
    at_switches = np.flatnonzero(report.link_resources.leaves_switch)
    lowest_first = at_switches[np.argsort(report.link_resources.links.tier[at_switches])]
    present = dict.fromkeys(tier[lowest_first].tolist())
    return {str(each): float(report.counters.wait_s[tier == each].sum()) for each in present}


def _tier_names(fabric: Fabric) -> Names:
    return np.where(fabric.joins_sites, "site", _TIER_NAMES[fabric.links.tier])


def _links(report: Report, fabric: Fabric, time_s: float) -> TableColumns:
    counters, links = report.counters, fabric.links

    def measured(values: Floats | None) -> Floats:
        return np.full(len(links.src), np.nan) if values is None else values

    return {
        "link": fabric.link_names(np.arange(len(links.src))),
        "src": fabric.names[links.src],
        "dst": fabric.names[links.dst],
        "tier": _tier_names(fabric),
        "bandwidth_bytes_per_s": links.rate_bytes_per_s,
        "bytes": counters.carried_bytes.round().astype(np.int64),
        "utilization": counters.busy_s / time_s if time_s else np.zeros(len(links.src)),
        "collisions": measured(counters.link_collisions).round().astype(np.int64),
        "queue_wait_s": measured(counters.wait_s),
        "pause_s": measured(counters.pause_s),
        "ecn_marks": measured(counters.ecn_marks).round(),
        "drops": measured(counters.drops).round(),
    }


def _flows(trace: FlowTrace, fabric: Fabric, log: OpLog | None) -> TableColumns:
    streams = [operation.routed.streams for operation in trace.operations]
    operation = trace.by_flow([np.full(len(each), index) for index, each in enumerate(streams)])
    src, dst = trace.by_flow([s.connections.src for s in streams]), trace.by_flow([s.connections.dst for s in streams])
    return {
        "flow": np.arange(len(operation)),
        "op": np.full(len(operation), NONE) if log is None else op_of_each_flow(trace, log),
        "job": _texts([each.transfer.job for each in trace.operations], operation),
        "traffic": _texts([each.transfer.traffic for each in trace.operations], operation),
        "src_gpu": np.where(src < fabric.gpus, src, NONE),
        "dst_gpu": np.where(dst < fabric.gpus, dst, NONE),
        "bytes": trace.by_flow([each.payload_bytes for each in streams]),
        "start_s": trace.start_s,
        "end_s": trace.end_s,
        "ideal_s": trace.by_flow([lone_times_s(each.routed) for each in trace.operations]).astype(float),
        "route": _texts([r for each in trace.operations for r in _routes(each.routed, fabric)], trace.stream),
    }


def _texts(choices: list[str], chosen: Ints) -> Any:
    import pandas as pd

    return pd.array(choices, dtype="str").take(chosen)


def _routes(routed: Routed, fabric: Fabric) -> list[str]:
    """Return each stream's distinct paths as one text, with a vertical bar between them.

    A * stands for switches that spread traffic picks on the way.
    """
    paths, links = routed.paths(), fabric.links
    entered = np.where(paths.link == SPREAD, links.src[np.roll(paths.link, -1)], links.dst[paths.link])
    words = [
        f"*>{name}" if is_open else name
        for name, is_open in zip(fabric.names[entered], paths.link == SPREAD, strict=True)
    ]
    hops, sources = paths.hop_start.tolist(), fabric.names[links.src[paths.link[paths.hop_start[:-1]]]]
    texts = [">".join([source, *words[start:end]]) for source, start, end in zip(sources, hops, hops[1:], strict=False)]
    firsts = paths.path_start.tolist()
    return [" | ".join(dict.fromkeys(texts[start:end])) for start, end in pairwise(firsts)]


def _collisions(trace: FlowTrace, fabric: Fabric) -> TableColumns:
    link, flow, other, cross_rail = np.array(list(trace.collisions()), np.int64).reshape(-1, 4).T
    return {
        "link": _link_names(fabric, link),
        "flow": flow,
        "other_flow": other,
        "start_s": trace.start_s[flow],
        "end_s": np.fmin(trace.end_s[flow], trace.end_s[other]),
        "cross_rail": cross_rail.astype(bool),
    }


def _queues(trace: QueueTrace, fabric: Fabric) -> TableColumns:
    """Build the table of queue depths.

    Where a port falls quiet, one more row holds what it was left with, so each row lasts until the next.
    """
    order = np.lexsort((trace.interval, trace.link))
    link, interval = trace.link[order], trace.interval[order]
    is_followed = np.append((link[1:] == link[:-1]) & (interval[1:] == interval[:-1] + 1), False)[: len(link)]
    changes = (trace.left_bytes != trace.peak_bytes) | (trace.left_paused != trace.was_paused)
    quiet = order[~is_followed & changes[order]]
    link, interval = np.append(link, trace.link[quiet]), np.append(interval, trace.interval[quiet] + 1)
    depth_bytes = np.append(trace.peak_bytes[order], trace.left_bytes[quiet])
    paused = np.append(trace.was_paused[order], trace.left_paused[quiet])
    by_time = np.lexsort((link, interval))
    return {
        "link": _link_names(fabric, link[by_time]),
        "time_s": interval[by_time] * trace.interval_s,
        "depth_bytes": depth_bytes[by_time].round().astype(np.int64),
        "paused": paused[by_time],
    }


def _backlog(trace: BacklogTrace) -> TableColumns:
    """Build the table of all queues and pauses, with every interval up to the last that had any."""
    is_used = (trace.byte_seconds > 0) | (trace.pause_s > 0)
    is_reached = np.logical_or.accumulate(np.flip(is_used.any(axis=(0, 1))))[::-1]
    interval, job, place = np.nonzero(is_reached[:, None, None] & is_used.any(axis=2))
    cells = job, place, interval
    return {
        "time_s": interval * trace.interval_s,
        "job": _texts(trace.jobs, job),
        "place": _texts(trace.places, place),
        "queued_bytes": trace.byte_seconds[cells] / trace.interval_s,
        "paused_ports": trace.pause_s[cells] / trace.interval_s,
        "pause_hops": trace.pause_hops[cells],
    }


def _chunks(trace: ChunkTrace, fabric: Fabric) -> TableColumns:
    columns = trace._asdict() | {"link": _link_names(fabric, trace.link)}
    renamed = {"bytes" if name == "wire_bytes" else name: column for name, column in columns.items()}
    return renamed | {"wait_s": trace.start_s - trace.arrival_s}


def _link_names(fabric: Fabric, links: Ints) -> Any:
    distinct, chosen = np.unique(links, return_inverse=True)
    return _texts(list(fabric.link_names(distinct.astype(np.int64))), chosen)
