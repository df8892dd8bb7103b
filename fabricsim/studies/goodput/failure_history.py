"""One history of a long training run: failures, repairs, checkpoints and restarts, as SimPy processes.

A failure interrupts the job as often as a live GPU is one that works, and one during a restart begins that again. If
the policy leaves nothing to train, the job waits for a repair.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import simpy

from fabricsim.arrays import Ints
from fabricsim.ranks.base import Process
from fabricsim.scenario.reliability import Reliability

USES_OF_TIME = ("useful", "degraded", "checkpoints", "lost_work", "restarts", "waiting")


class OperatingPoint(NamedTuple):
    """The throughput, GPUs and power with which a job trains until its next restart."""

    throughput: float = 0.0  # over the healthy job's
    working_gpus: int = 0
    power: float = 0.0  # of those GPUs together, in rated powers of one


class Failure(NamedTuple):
    """One failure: when and where it strikes, what it takes down and for how long."""

    time_s: float
    component: str
    gpu: int  # where it strikes
    takes_down: tuple[int, ...]
    repair_s: float
    luck: float  # from 0 to 1; it misses the job if this is past the share of live GPUs that are working


def failures_per_gpu_s(reliability: Reliability, gpus_per_node: int) -> float:
    """Return the rate of failures per GPU and second."""
    return reliability.failures_per_1000_node_days / (1000 * 86400 * gpus_per_node)


def draw_failures(reliability: Reliability, gpus: Ints, gpus_per_node: int, seed: int) -> Iterator[Failure]:
    """Yield a run's failures in order, from a Poisson process that strikes all the GPUs alike.

    Every policy is given the same ones.
    """
    random, components, pool = np.random.default_rng(seed), reliability.failing, set(gpus.tolist())
    count = random.poisson(failures_per_gpu_s(reliability, gpus_per_node) * len(gpus) * reliability.duration_s)
    times_s = np.sort(random.uniform(0, reliability.duration_s, count)).tolist()
    weights = np.array([component.weight for component in components])
    kinds = random.choice(len(components), count, p=weights / weights.sum())
    for time_s, kind, gpu in zip(times_s, kinds, random.choice(gpus, count).tolist(), strict=True):
        component, first = components[kind], gpu - gpu % gpus_per_node
        victims = {"gpu": [gpu], "node": range(first, first + gpus_per_node), "nothing": []}[component.takes_down]
        repair_s = reliability.repair_time_s if component.repair_time_s is None else component.repair_time_s
        yield Failure(time_s, component.name, gpu, tuple(pool.intersection(victims)), repair_s, random.random())


class FailureHistory:
    """Simulates a training job through one series of failures, and accounts for its time and energy."""

    def __init__(
        self,
        reliability: Reliability,
        gpus: int,
        gpu_failures_per_s: float,
        plan: Callable[[Collection[int]], OperatingPoint],
    ) -> None:
        """Start a history. `gpus` counts spares too, and `plan` gives the operating point while some GPUs are dead."""
        self.time_s = dict.fromkeys(USES_OF_TIME, 0.0)
        self.failures: Counter[str] = Counter()
        self.interruptions = 0
        self.dead_gpu_s = 0.0
        self.timeline: list[tuple[float, str, float, int]] = []  # time, state, throughput and dead GPUs
        self._working_gpu_s = self._powered_gpu_s = 0.0  # while computing
        self._reliability = reliability
        self._gpus = gpus
        self._gpu_failures_per_s = gpu_failures_per_s
        self._plan = plan
        self._env = simpy.Environment()
        self._repair_due_s: dict[int, float] = {}  # by dead GPU
        self._repaired = self._env.event()
        self._point = plan(())
        self._state, self._since_s = "training", 0.0
        self._job = self._env.process(self._run_job())

    def run(self, failures: list[Failure]) -> "FailureHistory":
        """Play the failures over the whole duration, and return this history."""
        self._env.process(self._strike(failures))
        self._enter("training")
        self._env.run(self._reliability.duration_s)
        self._enter(self._state)
        return self

    @property
    def goodput(self) -> float:
        """Return the share of the duration that was useful training."""
        return self.time_s["useful"] / self._reliability.duration_s

    @property
    def interruptions_per_s(self) -> float:
        """Return the rate of interruptions that the job can expect while it computes."""
        computing_s = self.time_s["useful"] + self.time_s["degraded"] + self.time_s["lost_work"]
        return self._gpu_failures_per_s * self._working_gpu_s / computing_s

    @property
    def rated_gpu_s(self) -> float:
        """Return the energy used, in seconds of one GPU at its rated power."""
        idle_gpu_s = self._gpus * self._reliability.duration_s - self.dead_gpu_s - self._working_gpu_s
        return self._powered_gpu_s + self._reliability.idle_power * idle_gpu_s

    def _strike(self, failures: list[Failure]) -> Process:
        for failure in failures:
            yield self._env.timeout(max(0.0, failure.time_s - self._env.now))
            if failure.gpu in self._repair_due_s:
                continue
            self.failures[failure.component] += 1
            hits_job = failure.luck * (self._gpus - len(self._repair_due_s)) < self._point.working_gpus
            if failure.repair_s and failure.takes_down:
                self._take_down(failure.takes_down, self._env.now + failure.repair_s)
            if hits_job:
                self.interruptions += 1
                self._job.interrupt()

    def _take_down(self, gpus: tuple[int, ...], due_s: float) -> None:
        now_s, end_s = self._env.now, self._reliability.duration_s
        for gpu in gpus:
            before_s = self._repair_due_s.get(gpu, now_s)
            self._repair_due_s[gpu] = max(before_s, due_s)
            self.dead_gpu_s += max(0.0, min(due_s, end_s) - before_s)
        self._env.process(self._repair(gpus, due_s))
        self._record()

    def _repair(self, gpus: tuple[int, ...], due_s: float) -> Process:
        yield self._env.timeout(due_s - self._env.now)
        for gpu in gpus:
            if self._repair_due_s.get(gpu) == due_s:
                del self._repair_due_s[gpu]
        self._record()
        self._repaired.succeed()
        self._repaired = self._env.event()

    def _run_job(self) -> Process:
        while True:
            try:
                if self._state != "training":
                    yield from self._restart()
                yield from self._train_until_repairs_pay()
                self._enter("restarts")
            except simpy.Interrupt:
                self._enter("restarts", has_failed=True)

    def _restart(self) -> Process:
        while not (point := self._plan(self._repair_due_s)).throughput:
            self._enter("waiting")
            self._point = point
            yield self._repaired
        self._enter("restarts")
        self._point = point
        yield self._env.timeout(self._reliability.restart_time_s)
        self._enter("training")

    def _train_until_repairs_pay(self) -> Process:
        """Train until a restart with the repaired GPUs is worth its cost.

        Repaired GPUs rejoin at the next failure, or at the next checkpoint if that is worth a restart.
        """
        reliability, rate_per_s = self._reliability, self._gpu_failures_per_s * self._point.working_gpus
        while True:
            if self._point.throughput < 1:
                possible = self._plan(self._repair_due_s).throughput
                horizon_s = min(reliability.duration_s - self._env.now, 1 / rate_per_s if rate_per_s else math.inf)
                if (possible - self._point.throughput) * horizon_s > possible * reliability.restart_time_s:
                    break
            yield self._repaired
        cycle_s = reliability.checkpoint.interval_s + reliability.checkpoint.write_time_s
        yield self._env.timeout(-(self._env.now - self._since_s) % cycle_s)

    def _enter(self, state: str, has_failed: bool = False) -> None:
        now_s = self._env.now
        if self._state == "training":
            self._count_training(now_s - self._since_s, has_failed)
        else:
            self.time_s[self._state] += now_s - self._since_s
        self._state, self._since_s = state, now_s
        self._record()

    def _record(self) -> None:
        now_s, state = self._env.now, self._state
        if self.timeline and self.timeline[-1][0] == now_s:
            self.timeline.pop()
        throughput = self._point.throughput if state == "training" else 0.0
        self.timeline.append((now_s, state, throughput, len(self._repair_due_s)))

    def _count_training(self, elapsed_s: float, has_failed: bool) -> None:
        """Divide a stretch of training among the uses of time.

        Training and checkpoints alternate. A failure loses all since the last checkpoint that was finished.
        """
        checkpoint, point = self._reliability.checkpoint, self._point
        cycles, rest_s = divmod(elapsed_s, checkpoint.interval_s + checkpoint.write_time_s)
        unsaved_s = min(rest_s, checkpoint.interval_s)
        computing_s, lost_s = cycles * checkpoint.interval_s + unsaved_s, unsaved_s if has_failed else 0.0
        self.time_s["useful"] += (computing_s - lost_s) * point.throughput
        self.time_s["degraded"] += (computing_s - lost_s) * (1 - point.throughput)
        self.time_s["lost_work"] += lost_s
        self.time_s["checkpoints"] += elapsed_s - computing_s
        self._working_gpu_s += computing_s * point.working_gpus
        self._powered_gpu_s += computing_s * point.power
