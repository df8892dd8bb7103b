"""The ways to deploy a serving job on its GPUs, ranked in closed form by what each serves within the promise."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.serving import Curve, mean_request, pool_curve
from fabricsim.analytic.serving_steps import timers_of
from fabricsim.errors import ScenarioError
from fabricsim.jobs.dispatchers import equipment_of
from fabricsim.jobs.serving.arrivals import draw_arrivals
from fabricsim.llm.pools import Degrees, pool_of
from fabricsim.llm.serving import Replicas, has_fp8_cache, server_of
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.jobs.serving import ServingJob
from fabricsim.scenario.models.model import resolve_model

KEYS = ("tp", "pp", "ep", "prefill")
_TP_DEGREES, _PP_DEGREES = (1, 2, 4, 8, 16), (1, 2, 4, 8)
_WIDEST_EP = 320
# A promise is about the slow requests, which take about so many times the mean.
_TTFT_TAIL, _TPOT_TAIL = 1.6, 1.1
_WORTH_A_TRIAL = 0.7  # of the best estimate


class Cut(NamedTuple):
    """How one replica divides the model."""

    tp: int
    pp: int
    ep: int


class Choice(NamedTuple):
    """One deployment: how the decoding replicas are cut, and how many GPUs prefill apart and how theirs are."""

    decode: Cut
    prefill_gpus: int = 0
    prefill: Cut | None = None

    def columns(self) -> dict[str, int]:
        """Return its columns in the plan's table. Those of a prefill pool are 0 without one."""
        of_prefill = {f"prefill_{key}": value for key, value in (self.prefill or Cut(0, 0, 0))._asdict().items()}
        return {**self.decode._asdict(), "prefill_gpus": self.prefill_gpus, **of_prefill}

    def keys(self, spec: ServingJob) -> dict[str, Any]:
        """Return the job's keys that it sets."""
        priority = {"priority": spec.prefill.priority} if spec.prefill and spec.prefill.priority is not None else {}
        prefill = self.prefill and {"gpus": self.prefill_gpus, **self.prefill._asdict(), **priority}
        return {**self.decode._asdict(), "prefill": prefill}


class Estimate(NamedTuple):
    """What some replicas are expected to serve."""

    requests_per_s: float  # within the promise
    capacity_per_s: float
    lateness: float  # of a lone request: its latency over the promise
    latency_s: float  # at that rate

    @property
    def merit(self) -> tuple[float, float]:
        """A key by which better estimates are larger."""
        return self.requests_per_s, -self.lateness

    def times(self, replicas: int) -> "Estimate":
        """Return the estimate of so many times the replicas."""
        return self._replace(
            requests_per_s=replicas * self.requests_per_s, capacity_per_s=replicas * self.capacity_per_s
        )


class Candidate(NamedTuple):
    """A deployment with its estimate."""

    choice: Choice
    estimate: Estimate


class Deployments:
    """Lists the deployments of a job in which the `free` keys vary."""

    def __init__(self, job: PlacedJob[ServingJob], free: Collection[str]) -> None:
        self._job, self._spec, self._free = job, job.spec, free
        self._equipment, self._cost = equipment_of(job), ExchangeCost(job.platform, job.gpus)
        arrivals = draw_arrivals(job.spec.requests, job.random())
        self.requests = len(arrivals.prompt_len)
        self._request = mean_request(arrivals.prompt_len, arrivals.output_len, job.spec.prefix_hit_rate)
        self._longest_prompt = int(arrivals.prompt_len.max())
        self._longest_request = int((arrivals.prompt_len + arrivals.output_len).max())
        self._server = server_of(job.spec)
        self._estimate = functools.cache(self._estimate_replica)

    def ranked(self) -> list[Candidate]:
        """Return the deployments that fit in memory, the best first."""
        spec, gpus, candidates = self._spec, len(self._job.gpus), []
        cuts = self._cuts(Cut(spec.tp, spec.pp, spec.ep), self._free)
        if "prefill" in self._free or spec.prefill is None:
            for cut in cuts:
                if gpus % self._size(cut) == 0 and (estimate := self._estimate(cut, True, True)):
                    candidates.append(Candidate(Choice(cut), estimate.times(gpus // self._size(cut))))
        if "prefill" in self._free or spec.prefill:
            for prefill, decode in product(self._prefill_cuts(), cuts):
                candidates += self._splits(prefill, decode)
        return sorted(candidates, key=lambda candidate: candidate.estimate.merit, reverse=True)

    def _prefill_cuts(self) -> list[Cut]:
        spec, given = self._spec, self._spec.prefill
        if given is None or "prefill" in self._free:
            return self._cuts(Cut(spec.tp, spec.pp, spec.ep), Cut._fields)
        fixed = Cut(*(getattr(given, key) or getattr(spec, key) for key in Cut._fields))
        return self._cuts(fixed, [key for key in Cut._fields if key in self._free and not getattr(given, key)])

    def _cuts(self, given: Cut, free: Collection[str]) -> list[Cut]:
        """Return cuts with experts on one TP group, or else on whole nodes or a power of two of GPUs, in one stage."""
        hardware, gpus = self._job.scenario.cluster.hardware, len(self._job.gpus)
        experts, node = resolve_model(self._spec.model).shape.experts, hardware.gpus_per_node
        widths = {2**power for power in range(9)} | {node * count for count in (3, 6, 9, 12, 18, 24, 36, 40)}
        widths |= {gpus, gpus - (self._spec.prefill.gpus if self._spec.prefill else 0)}
        tps = [tp for tp in _TP_DEGREES if tp <= hardware.nvlink_domain] if "tp" in free else [given.tp]
        pps = _PP_DEGREES if "pp" in free else [given.pp]
        eps = sorted(width for width in widths if 0 < width <= min(_WIDEST_EP, max(2 * experts, 1)))

        def is_usual(tp: int, pp: int, ep: int) -> bool:
            return "ep" not in free or ep in (1, tp) or (ep % tp == 0 and (pp == 1 or "pp" not in free))

        cuts = (
            Cut(*degrees) for degrees in product(tps, pps, eps if "ep" in free else [given.ep]) if is_usual(*degrees)
        )
        return [cut for cut in cuts if self._size(cut) <= gpus]

    def _size(self, cut: Cut) -> int:
        """Return the GPUs of one replica."""
        return math.lcm(cut.tp, cut.ep * (self._spec.expert_tp or 1)) * cut.pp

    def _splits(self, prefill: Cut, decode: Cut) -> Iterator[Candidate]:
        """Yield the two best divisions of the GPUs between replicas of these cuts."""
        gpus, given = len(self._job.gpus), self._spec.prefill
        sizes = np.array([given.gpus]) if given and "prefill" not in self._free else np.arange(1, gpus)
        sizes = sizes[(sizes < gpus) & (sizes % self._size(prefill) == 0) & ((gpus - sizes) % self._size(decode) == 0)]
        # A replica that starts partway through its own width, or a node's, would straddle NVLink domains.
        node = self._job.scenario.cluster.hardware.gpus_per_node
        if "prefill" in self._free:
            sizes = sizes[sizes % math.gcd(self._size(decode), node) == 0]
        if not len(sizes):
            return
        first, second = self._estimate(prefill, True, False), self._estimate(decode, False, True)
        if not (first and second):
            return
        firsts, seconds = sizes // self._size(prefill), (gpus - sizes) // self._size(decode)
        rates = np.minimum(firsts * first.requests_per_s, seconds * second.requests_per_s)
        capacities = np.minimum(firsts * first.capacity_per_s, seconds * second.capacity_per_s)
        lateness, latency_s = max(first.lateness, second.lateness), first.latency_s + second.latency_s
        for index in np.lexsort((-capacities, -rates))[:2]:
            estimate = Estimate(float(rates[index]), float(capacities[index]), lateness, latency_s)
            yield Candidate(Choice(decode, int(sizes[index]), prefill), estimate)

    def _estimate_replica(self, cut: Cut, prefills: bool, decodes: bool) -> Estimate | None:
        """Return what one replica on the job's first GPUs serves in this role, or None if it cannot."""
        degrees = Degrees(self._size(cut), cut.tp, cut.ep, cut.pp)
        try:
            replicas = Replicas(
                pool_of(self._spec, self._server, self._equipment, degrees, 0, has_fp8_cache(self._spec))
            )
        except ScenarioError as error:
            if error.key == ("precision",):
                raise
            return None
        if not replicas.holds(np.array(self._longest_request if decodes else self._longest_prompt)):
            return None
        curve = pool_curve(timers_of(replicas, self._cost), self._request, prefills, decodes)
        return self._within_promise(curve, prefills, decodes)

    def _within_promise(self, curve: Curve, prefills: bool, decodes: bool) -> Estimate:
        promise, request = self._spec.promise, self._request
        lateness = np.zeros(len(curve.ttft_s))
        if promise and promise.ttft_s and prefills:
            front_s = self._server.request_overhead_s + request.prompt_tokens * self._server.tokenizing_s
            lateness = (front_s + _TTFT_TAIL * curve.ttft_s) / promise.ttft_s
        if promise and promise.tpot_s and decodes and request.decoded_tokens:
            lateness = np.maximum(lateness, _TPOT_TAIL * curve.tpot_s / promise.tpot_s)
        # The last point has no finite wait.
        rates, lateness = curve.requests_per_s[:-1], np.maximum.accumulate(lateness[:-1])
        rate = float(np.interp(1.0, lateness, rates, left=0.0))
        _, ttft_s, tpot_s = curve.at(np.array([min(rate, 0.9 * curve.capacity_per_s)]))
        latency_s = float(ttft_s[0] + (request.decoded_tokens * tpot_s[0] if decodes else 0.0))
        return Estimate(rate, curve.capacity_per_s, float(lateness[0]), latency_s)


def varied_best(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Return the best few, of which a third are of the other sort, with a prefill pool or without, if there are any.

    The closed form is least sure of prefill, so each way to cut that comes once before any comes twice.
    """
    seen: Counter[Cut | None] = Counter()
    turns = []
    for choice, estimate in candidates:
        is_near = estimate.requests_per_s >= _WORTH_A_TRIAL * candidates[0].estimate.requests_per_s
        turns.append((not is_near, seen[choice.prefill] if is_near else 0))
        seen[choice.prefill] += 1
    ordered = [candidates[index] for index in sorted(range(len(candidates)), key=turns.__getitem__)]
    is_apart = candidates[0].choice.prefill is not None
    others = [each for each in ordered if (each.choice.prefill is not None) != is_apart][: max(count // 3, count > 1)]
    alike = [each for each in ordered if (each.choice.prefill is not None) == is_apart]
    return alike[: count - len(others)] + others
