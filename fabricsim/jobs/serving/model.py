"""What a run needs of a `serving` job, whatever the engine."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.transfers import Demand, Drain, Timetable
from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.serving import capacity_per_s, mean_request
from fabricsim.analytic.serving_steps import handover_timer, timers_of
from fabricsim.arrays import Ints
from fabricsim.jobs.base import Figures, JobModel
from fabricsim.jobs.dispatchers import dispatcher_warnings, equipment_of
from fabricsim.jobs.likenesses import serving_likeness
from fabricsim.jobs.serving.arrivals import Arrivals, check_requests_fit, draw_arrivals
from fabricsim.jobs.serving.load_curve import load_curve_table
from fabricsim.jobs.serving.records import Records, requests_table, spread_of
from fabricsim.jobs.serving.rehearsal import Rehearsal, rehearse
from fabricsim.jobs.serving.workload import Served, ServingWorkload
from fabricsim.llm.counts import parameter_count
from fabricsim.llm.serving import plan_serving
from fabricsim.ranks.base import Outcome, RunContext, Workload
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.straddling import straddle_warnings
from fabricsim.scenario.jobs.serving import ServingJob
from fabricsim.scenario.models.server import Server

if TYPE_CHECKING:
    import pandas as pd

# The closed form of the capacity is good to about this factor.
_CAPACITY_MARGIN = 1.15


class ServingModel(JobModel[ServingJob]):
    """A serving job with its replicas and requests. Its estimate is a run in which nothing meets on the fabric."""

    def __init__(self, job: PlacedJob[ServingJob], server: Server | None = None) -> None:
        """Model a job. For fitting, `server` stands in for the job's engine."""
        super().__init__(job)
        self._deployment = deployment = plan_serving(job.spec, equipment_of(job), server)
        self._arrivals = arrivals = draw_arrivals(job.spec.requests, job.random())
        check_requests_fit(arrivals, deployment)
        cost = ExchangeCost(job.platform, job.gpus)
        self._timers = [timers_of(pool, cost, job.scenario.simulation.exact) for pool in deployment.pools]
        self._handover_s = handover_timer(deployment, cost) if deployment.disaggregated else None
        self.rehearsal = rehearsal = self._rehearse(arrivals)
        self.estimate = Served(rehearsal.time_s, bytes=rehearsal.bytes, records=rehearsal.records)
        self.closed_forms["ttft_s"] = float(rehearsal.records.ttft_s.mean())
        if (tpot_s := spread_of(rehearsal.records.tpot_s)["mean"]) is not None:
            self.closed_forms["tpot_s"] = tpot_s

        gpu = job.platform.hardware.gpu
        self.likeness = serving_likeness(job.spec, gpu, self._uses_fabric, float(arrivals.prompt_len.mean()))
        self.warnings += [*deployment.warnings, *arrivals.warnings]
        for replicas in deployment.pools:
            self.warnings += straddle_warnings(job, replicas.pool.layout, replicas.pool.first_rank)
            self.warnings += dispatcher_warnings(job, replicas.pool.batch.routing)

    @functools.cached_property
    def capacity_per_s(self) -> float:
        """The closed form of the most requests a second that the job can serve."""
        request = mean_request(self._arrivals.prompt_len, self._arrivals.output_len, self.job.spec.prefix_hit_rate)
        return capacity_per_s(self._deployment, self._timers, request, self._handover_s)

    def workload(self, context: RunContext) -> Workload:
        """Prepare the job to run on one network."""
        return ServingWorkload(self.job, context, self._deployment, self._arrivals, self.rehearsal)

    def demand(self, cuts: Cuts) -> Demand:
        """Describe the job to the model of contention, which can time it only if it keeps off the fabric."""
        unknown = "its traffic follows its requests" if self._uses_fabric else None
        last_arrival_s = 0.0 if self._arrivals.arrival_s is None else float(self._arrivals.arrival_s[-1])
        return _OffFabric(self.rehearsal.time_s, last_arrival_s, unknown)

    def figures(self, outcome: Outcome) -> Figures:
        """Return the latencies, the throughput, the share within the promise, the memory and the bytes sent."""
        records, deployment, promise = _records(outcome), self._deployment, self.job.spec.promise
        count, span_s, gpus = len(records.end_s), records.span_s, len(self.job.gpus)
        kept = float(records.keep(promise).mean()) if promise else None
        memory = max((pool.memory for pool in deployment.pools), key=lambda memory: memory.total_bytes)
        return {
            "requests": count,
            "ttft_s": spread_of(records.ttft_s),
            "tpot_s": spread_of(records.tpot_s),
            "latency_s": spread_of(records.end_s - records.arrival_s),
            "alone_latency_s": _mean_latency_s(self.alone or outcome),
            "request_parts_s": {part: float(times_s.mean()) for part, times_s in records.parts_s().items()},
            "offered_requests_per_s": self._arrivals.rate_per_s,
            "requests_per_s": count / span_s,
            "capacity_requests_per_s": self.capacity_per_s,
            "overloaded": self._is_overloaded(records),
            "tokens_per_s": records.output_len.sum() / span_s,
            "tokens_per_s_per_gpu": records.output_len.sum() / span_s / gpus,
            "steady_tokens_per_s_per_gpu": records.steady_tokens_per_s() / gpus,
            "prompt_tokens_per_s_per_gpu": records.prompt_len.sum() / span_s / gpus,
            "promise": promise and dict(promise),
            "within_promise": kept,
            "promise_kept": None if promise is None or kept is None else kept >= promise.share,
            "evictions": int(records.evictions.sum()),
            "replicas": deployment.decode.count,
            "prefill_replicas": deployment.prefill.count if deployment.disaggregated else 0,
            "kv_cache_tokens": deployment.decode.cache_tokens,
            "kv_precision": "fp8" if deployment.decode.pool.cache_value_bytes == 1 else "bf16",
            "parameters": parameter_count(deployment.decode.pool.batch.shape),
            **memory.figures(),
            "bytes": outcome.bytes,
        }

    def outcome_warnings(self, outcome: Outcome) -> list[str]:
        """Warn of a queue that never settled. No time is quoted, so that a study warns once and not for each seed."""
        if not self._is_overloaded(_records(outcome)):
            return []
        return [
            "the queue never settled: requests came faster than they were served, so the latencies grow with their "
            "number. Lower the rate, or add GPUs."
        ]

    def tables(self, outcome: Outcome) -> dict[str, Callable[[], "pd.DataFrame"]]:
        """Return the makers of the job's requests and of its curve of latency against load."""
        requests = functools.partial(requests_table, self.job.name, self._deployment, _records(outcome))
        return {"requests": requests, "load_curve": self._curve_table}

    def tp_groups(self) -> Ints:
        """Return the ranks of each tensor-parallel group that decodes, as a row."""
        pool = self._deployment.decode.pool
        return pool.first_rank + pool.layout.groups("tp")

    @property
    def _uses_fabric(self) -> bool:
        domains = self.job.domain_of_rank
        spans = [domains] if self._deployment.disaggregated else domains[self._deployment.decode.ranks]
        return any(np.ptp(span) for span in spans)

    def _is_overloaded(self, records: Records) -> bool:
        """Return whether a queue grows, or the cache is still filling with requests that it cannot keep up with."""
        if self._arrivals.arrival_s is None:
            return False
        once = Records._make(column[: len(self._arrivals.arrival_s)] for column in records)
        is_past_capacity = (self._arrivals.rate_per_s or 0.0) > _CAPACITY_MARGIN * self.capacity_per_s
        return once.wait_keeps_growing() or (is_past_capacity and once.are_enough_to_judge)

    def _rehearse(self, arrivals: Arrivals) -> Rehearsal:
        return rehearse(self._deployment, self._timers, self._handover_s, arrivals, self.job.random())

    def _curve_table(self) -> "pd.DataFrame":
        def serve(arrivals: Arrivals) -> Records:
            return self._rehearse(arrivals).records

        job = self.job
        return load_curve_table(job.name, self._arrivals, self.capacity_per_s, job.spec.promise, serve, job.random())


class _OffFabric(Demand):
    """A job that puts nothing on the fabric, unless `unknown` says otherwise."""

    def __init__(self, time_s: float, least_s: float, unknown: str | None) -> None:
        super().__init__(unknown=unknown)
        self._time_s, self._least_s = time_s, least_s

    def timetable(self, drains: Sequence[Drain]) -> Timetable:
        return Timetable(self._time_s, [])

    def bound_s(self, cuts: Cuts) -> float:
        return self._least_s


def _mean_latency_s(outcome: Outcome) -> float:
    records = _records(outcome)
    return float((records.end_s - records.arrival_s).mean())


def _records(outcome: Outcome) -> Records:
    assert isinstance(outcome, Served)
    return outcome.records
