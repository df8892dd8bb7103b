"""One run as tables for people."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fabricsim.registry.engines import simulates
from fabricsim.text.advice import JSON_HAS
from fabricsim.text.quantities import count, difference, duration, percent, rate, size
from fabricsim.views.checks import checks_tables
from fabricsim.views.likely import likely_span
from fabricsim.views.serving_tables import is_serving, serving_tables
from fabricsim.views.shortcuts import is_carried_forward
from fabricsim.views.source import Figures, Run
from fabricsim.views.table import Table

_JOB_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "time_s": ("time", duration),
    "recorded_s": ("  as recorded", duration),
    "step_time_s": ("step time", duration),
    "time_to_first_token_s": ("time to first token", duration),
    "time_per_token_s": ("time per token", duration),
    "slowdown": ("against running alone", lambda factor: f"{factor:.3f}x"),
    "algorithm": ("algorithm", str),
    "protocol": ("protocol", str),
    "channels": ("channels", count),
    "algbw_bytes_per_s": ("algorithm bandwidth", rate),
    "busbw_bytes_per_s": ("bus bandwidth", rate),
    "mfu": ("MFU", percent),
    "peak_flops_per_s": ("  of a peak of", lambda flops_per_s: f"{flops_per_s / 1e12:,.0f} TFLOP/s"),
    "precision": ("  at precision", str),
    "tokens_per_s": ("tokens/s", count),
    "bubble_fraction": ("pipeline bubble", percent),
    "bottleneck": ("bottleneck", str),
    "parameters": ("parameters", lambda number: f"{number / 1e9:,.4g} billion"),
    "memory_bytes": ("memory of the fullest GPU", size),
    "fits": ("fits in memory", lambda fits: "yes" if fits else "NO"),
}
_NETWORK_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "collisions": ("collisions", count),
    "cross_rail_collisions": ("  of them cross-rail", count),
    "collision_delay_s": ("delay by collisions, all flows", duration),
    "pause_s": ("paused, all ports", duration),
    "ecn_marks": ("ECN marks", count),
    "drops": ("drops", count),
}
_COLLECTIVES_SHOWN = 20
_BYTES = {
    "nvlink": "over NVLink",
    "nic": "out of HCAs",
    "spine": "up to the spines",
    "sites": "between sites",
    "cross_rail": "across rails",
}


def run_tables(run: Run) -> Iterator[Table]:
    """Yield the tables that describe a run: its jobs, its network and its busiest links."""
    summary = run.summary
    if len(summary["jobs"]) > 1:
        yield jobs_table(summary["jobs"])
    for job in summary["jobs"]:
        yield from _job_tables(job, simulated=simulates(summary["engine"]))
    network = list(_network_rows(summary["network"] or {}))
    if network:
        yield Table(["", ""], network, "Network")
    yield from checks_tables(run)
    if "links" in run.recorded and (links := run.columns("links"))["bytes"].any():
        yield _link_table(links)


def jobs_table(jobs: Sequence[Figures]) -> Table:
    """Return a table with a row for each job: its time beside its time alone on the same fabric."""
    rows = [
        [
            *(job["name"], job["kind"], count(job["gpus"]), count(job["repeats"])),
            *(duration(job["time_s"]), duration(job.get("alone_time_s"))),
            difference(job.get("slowdown"), 1.0) + (" latency" if is_serving(job) else ""),
        ]
        for job in jobs
    ]
    title = "Each job, beside its time alone on this fabric"
    return Table(["job", "kind", "GPUs", "repeats", "time", "alone", "difference"], rows, title, labels=2)


def _job_tables(job: Figures, simulated: bool) -> Iterator[Table]:
    title = job["name"] if job["name"] == job["kind"] else f"{job['name']} ({job['kind']})"
    headers = ["", "simulated", "no contention", "difference"] if simulated else ["", "analytical"]
    yield Table(headers, [row[: len(headers)] for row in _job_rows(job)], title)
    if is_serving(job):
        yield from serving_tables(job, simulated)
    elif forms := list(_closed_form_rows(job.get("analytic") or {})):
        yield Table(["", ""], forms, "Closed forms")
    if job.get("breakdown_s"):
        yield _breakdown_table(job, simulated)
    if job.get("collectives"):
        yield _collectives_table(job["collectives"])
    if job.get("recovery"):
        yield Table(["", ""], list(_recovery_rows(job["recovery"])), "After the failures")


def _collectives_table(collectives: Sequence[Figures]) -> Table:
    rows = [
        [
            *(row["op"], row["group"], size(row["size_bytes"]), count(row["ranks"]), count(row["calls"])),
            *(duration(row[key]) for key in ("measured_s", "longest_measured_s", "simulated_s")),
            f"SLOW in {row['slow_calls']:,}" if row["slow_calls"] else "",
        ]
        for row in collectives[:_COLLECTIVES_SHOWN]
    ]
    hidden = len(collectives) - len(rows)
    title = "Collectives as measured and as simulated, by time lost" + (
        f"; {JSON_HAS} {hidden:,} more" if hidden else ""
    )
    headers = ["collective", "group", "size", "ranks", "calls", "measured", "longest", "simulated", ""]
    return Table(headers, rows, title, labels=2)


def _recovery_rows(recovery: Figures) -> Iterator[list[str]]:
    yield ["policy", recovery["policy"]]
    yield ["restarts", f"{recovery['restarts']}, which cost {duration(recovery['lost_s'])}"]
    yield ["working GPUs", f"{recovery['working_gpus']:,}, of them {recovery['spare_gpus_used']:,} spares"]
    yield ["dropped replicas", count(recovery["dropped_replicas"])]
    yield ["batch that is left", percent(recovery["batch_share"])]
    for kind in recovery["replicas"]:
        load = f"{kind['replicas']:,}, with {kind['micro_batches']:,} micro-batches at {kind['power']:.2f}x power"
        yield [f"replicas at tp {kind['tp']}, ep {kind['ep']}", load]
    if (cost := recovery["resharding"])["bytes"]:
        yield ["resharding", f"{size(cost['bytes'])}, adding {duration(cost['time_s'])} ({cost['share']:.2%}) a step"]


def _job_rows(job: Figures) -> Iterator[list[str]]:
    for key, (label, show) in _JOB_FIGURES.items():
        if job.get(key) is None or (key == "step_time_s" and job[key] == job["time_s"]):
            continue
        estimate = job.get(f"analytic_{key}")
        beside = ["", ""] if estimate is None else [show(estimate), _difference(key, job[key], estimate)]
        is_one_step = key == "time_s" and job.get("step_time_s") == job[key]
        yield ["step time" if is_one_step else label, show(job[key]), *beside]
        if key in ("time_s", "step_time_s") and not is_serving(job) and (span := likely_span(job, job[key])):
            yield ["  likely", span, "", ""]
    spread = job.get("step_time_percentiles_s") or {}
    if len(set(spread.values())) > 1:
        yield from ([f"step time, {name}", duration(time_s), "", ""] for name, time_s in spread.items())


def _difference(key: str, value: float, estimate: float) -> str:
    return f"{100 * (value - estimate):+z.1f} points" if key.endswith("_fraction") else difference(value, estimate)


def _closed_form_rows(forms: Figures) -> Iterator[list[str]]:
    for key, value in forms.items():
        if key in ("bound_s", "expected_s") and not value:
            continue
        label = key.removeprefix("analytic_").removesuffix("_s").replace("_", " ")
        yield [label, duration(value) if key.endswith("_s") else f"{value:,.4g}"]


def _breakdown_table(job: Figures, simulated: bool) -> Table:
    parts, estimates, sent = job["breakdown_s"], job.get("analytic_breakdown_s") or {}, job.get("bytes") or {}
    total_s = sum(parts.values()) or 1.0
    rows = [
        [
            part,
            duration(time_s),
            percent(time_s / total_s),
            *([duration(estimates.get(part))] if simulated else []),
            size(sent[part]) if part in sent else "",
        ]
        for part, time_s in parts.items()
        if time_s or sent.get(part)
    ]
    headers = ["", "exposed", "share", *(["no contention"] if simulated else []), "sent"]
    return Table(headers, rows, "Where the time goes (mean over GPUs)")


def _network_rows(network: Figures) -> Iterator[list[str]]:
    sent = network.get("bytes") or {}
    yield from ([f"sent {label}", size(sent[key])] for key, label in _BYTES.items() if sent.get(key) is not None)
    for key, (label, show) in _NETWORK_FIGURES.items():
        if network.get(key) is not None:
            is_unsure = key == "pause_s" and network[key] and is_carried_forward(network)
            yield [f"{label} (less sure than waits)" if is_unsure else label, show(network[key])]
    yield from (
        [f"queue wait, {name}", duration(wait_s)] for name, wait_s in (network.get("queue_wait_s") or {}).items()
    )
    if carried := network.get("carried_forward"):
        yield ["bytes simulated as chunks", percent(1 - carried["share_of_bytes"])]
        yield ["time carried forward", duration(carried["time_s"])]


def _link_table(links: dict[str, Any]) -> Table:
    import numpy as np  # `--help` imports this file

    is_used = links["bytes"] > 0
    queued = "queue_wait_s" in links and not np.isnan(links["queue_wait_s"][is_used]).all()
    rows = []
    for tier in sorted(set(links["tier"][is_used].tolist())):
        used = np.flatnonzero(is_used & (links["tier"] == tier))
        loads = links["utilization"][used]
        row = [tier, links["link"][used[loads.argmax()]], percent(loads.max()), percent(loads.mean()), len(used)]
        rows.append([*row, *([duration(np.nansum(links["queue_wait_s"][used]))] if queued else [])])
    headers = ["tier", "busiest link", "its load", "mean load", "in use", *(["queueing, all chunks"] if queued else [])]
    return Table(headers, rows, "Links", labels=2)
