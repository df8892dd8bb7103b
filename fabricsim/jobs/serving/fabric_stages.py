"""Stages on a network, whose *live* exchanges take the time that the network gives them.

A minute of decoding has some hundred thousand exchanges, each of up to a flow for every pair of GPUs. So most take
their closed-form time, multiplied by the slowdown that a simulated one met. The classes differ in which they simulate.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable
from dataclasses import replace
from typing import Any

import simpy

from fabricsim.analytic.serving_steps import Layers, Step, Work
from fabricsim.jobs.serving.exchanges import StageExchanges, family_of
from fabricsim.jobs.serving.stage import Alarm, Stage
from fabricsim.llm.work import Exchange
from fabricsim.ranks.base import Process, RunContext
from fabricsim.ranks.oplog import Activity, ReusedCollectives
from fabricsim.topology.links import NONE

_PREFILL, _DECODE = Activity("prefill"), Activity("decode")
_CHECKS_IN_A_PERIOD = 8


class FabricStage(Stage):
    """A stage that has no live exchanges. It follows its GPUs' speed, and keeps its rows of the ops table."""

    def __init__(self, context: RunContext, exchanges: StageExchanges) -> None:
        super().__init__(context.env, exchanges.timer)
        self.exchanges = exchanges
        self._log = context.log
        self._gpu_speed = context.gpu_faults.speed(exchanges.gpus)
        self.is_predictable = self._gpu_speed is None
        self._op = NONE
        self._simulated: defaultdict[Layers, int] = defaultdict(int)  # in this step

    def begin(self, work: Work) -> None:
        """Note the start of a step, or of several alike."""
        super().begin(work)
        if self._log is not None:
            actor = self.exchanges.actor
            actor.last_op = self._op = self._log.open(actor, _PREFILL if work.prompt_tokens else _DECODE, actor.last_op)

    def end(self, work: Work, step: Step, steps: int) -> None:
        """Note the end of so many steps, and the time that they waited for exchanges which were not simulated."""
        super().end(work, step, steps)
        if self._log is not None:
            self._log.close(self._op)
            self._log.add_reused(self._op, self._reused(step), steps)
            self._simulated.clear()

    def _pass(self, step: Step) -> Process:
        yield self.env.timeout(step.time_s if self.is_predictable else self._time_s(step, self._speed(step)))

    def _slowdown(self, exchange: Exchange) -> float:
        """Return how many times as long as its closed form an exchange takes."""
        return 1.0

    def _speed(self, step: Step) -> float:
        return step.time_s / self._gpu_speed.duration_s(self.env.now, step.time_s) if self._gpu_speed else 1.0

    def _layer_s(self, step: Step, layers: Layers, speed: float) -> float:
        return step.stretch * layers.each_s(step.attention_s[layers.window], speed, self._slowdown)

    def _time_s(self, step: Step, speed: float) -> float:
        layers_s = sum(layers.repeats * self._layer_s(step, layers, speed) for layers in step.shape.layers)
        return layers_s + step.rest_s / speed

    def _reused(self, step: Step) -> list[ReusedCollectives]:
        exposed_s: defaultdict[Exchange, float] = defaultdict(float)
        for layers in step.shape.layers:
            count = layers.repeats - (self._simulated[layers] if self._simulated else 0)
            for fixed_s, share, exchange_s, exchange in layers.phases:
                if exchange:
                    hidden_s = fixed_s + share * step.attention_s[layers.window]
                    exposed_s[exchange] += (
                        count * step.stretch * max(exchange_s * self._slowdown(exchange) - hidden_s, 0)
                    )
        rows = []
        for exchange, time_s in exposed_s.items():
            typical, operation = self.exchanges.sample(exchange)
            alone_s = self.timer.exchange_s(typical) * self._slowdown(exchange)
            job = self.exchanges.actor.job
            rows.append(ReusedCollectives(job, exchange.traffic, time_s, operation.transfer.routed, alone_s))
        return rows


class _LiveStage(FabricStage):
    """A stage whose exchanges are live in these kinds of group. What it has measured lapses when a link changes."""

    def __init__(
        self, context: RunContext, exchanges: StageExchanges, groups: frozenset[str], changes_s: list[float]
    ) -> None:
        super().__init__(context, exchanges)
        self.is_predictable = False
        self._groups, self._changes_s = groups, changes_s
        self._slowdowns: dict[Hashable, float] = {}
        self._lapse_s = 0.0
        self._exchanger = replace(exchanges.actor)

    def _forget_if_lapsed(self) -> None:
        if self.env.now >= self._lapse_s:
            self._slowdowns.clear()
            passed = bisect_right(self._changes_s, self.env.now)
            self._lapse_s = self._changes_s[passed] if passed < len(self._changes_s) else math.inf

    def _measure(self, exchange: Exchange, hidden_s: float, part_of: int) -> Generator[simpy.Event, Any, float]:
        """Run an exchange on the network, and return its slowdown."""
        start_s = self.env.now
        done = self.exchanges.run(exchange, self._exchanger, part_of)
        if self._log is not None:
            self._log.awaited_s[self._exchanger.last_op] = start_s + hidden_s
        yield done
        return (self.env.now - start_s) / self.timer.exchange_s(exchange)


class WatchedStage(_LiveStage):
    """Simulates every layer while something may disturb it. Undisturbed, it simulates each shape of layer once."""

    def __init__(
        self,
        context: RunContext,
        exchanges: StageExchanges,
        groups: frozenset[str],
        changes_s: list[float],
        disturbances: Callable[[], int | None],
    ) -> None:
        """Watch `disturbances`, which gives None during one, and otherwise how many there have been."""
        super().__init__(context, exchanges, groups, changes_s)
        self._disturbances = disturbances
        self.alarm = Alarm(context.env)  # to be rung when a disturbance begins

    def _slowdown(self, exchange: Exchange) -> float:
        return self._slowdowns.get(exchange, 1.0)

    def _pass(self, step: Step) -> Process:
        env, speed = self.env, self._speed(step)
        for layers in step.shape.layers:
            live = [
                phase.exchange for phase in layers.phases if phase.exchange and phase.exchange.group in self._groups
            ]
            left = layers.repeats
            while left:
                self._forget_if_lapsed()
                if live and (self._disturbances() is None or not all(map(self._slowdowns.__contains__, live))):
                    yield from self._simulate(step, layers, speed)
                    left -= 1
                    continue
                start_s, each_s = env.now, self._layer_s(step, layers, speed)
                if not live:
                    yield env.timeout(left * each_s)
                    break
                yield self.alarm.set(min(left * each_s, self._lapse_s - start_s))
                passed = min(left, max(math.ceil((env.now - start_s) / each_s - 1e-6), 1))
                if (rest_s := start_s + passed * each_s - env.now) > 0:
                    yield env.timeout(rest_s)
                left -= passed
        yield env.timeout(step.rest_s / speed)

    def _simulate(self, step: Step, layers: Layers, speed: float) -> Process:
        """Run one layer's live exchanges at their times. They are a shape's, so the step's stretch lengthens them."""
        env, due_s, before, measured = self.env, self.env.now, self._disturbances(), {}
        for fixed_s, share, exchange_s, exchange in layers.phases:
            compute_s = (fixed_s + share * step.attention_s[layers.window]) / speed
            if exchange and exchange.group in self._groups:
                if due_s > env.now:
                    yield env.timeout(due_s - env.now)
                measured[exchange] = yield from self._measure(exchange, step.stretch * compute_s, self._op)
                exchange_s *= measured[exchange]
            due_s += step.stretch * max(compute_s, exchange_s)
        if before is not None and before == self._disturbances():
            self._slowdowns.update(measured.items())
        if self._log is not None:
            self._simulated[layers] += 1
        if due_s > env.now:
            yield env.timeout(due_s - env.now)


class SampledStage(_LiveStage):
    """Simulates each exchange once in a period. In between, the bytes of the others cross the links at an even pace."""

    def __init__(
        self,
        context: RunContext,
        exchanges: StageExchanges,
        groups: frozenset[str],
        changes_s: list[float],
        period_s: float,
    ) -> None:
        super().__init__(context, exchanges, groups, changes_s)
        self._period_s = period_s
        self._period_end_s = 0.0
        self._loads: list[simpy.Event] = []

    def _slowdown(self, exchange: Exchange) -> float:
        return self._slowdowns.get(family_of(exchange), 1.0)

    def _pass(self, step: Step) -> Process:
        env, speed, left = self.env, self._speed(step), 1.0
        live = [exchange for exchange in step.shape.exchanges if exchange.group in self._groups]
        while left > 1e-9:
            start_s = env.now
            self._forget_if_lapsed()
            # The samples wait for the last period's load, so as not to meet what stands for themselves.
            is_due = start_s >= self._period_end_s and all(load.processed for load in self._loads)
            for exchange in live:
                if is_due or family_of(exchange) not in self._slowdowns:
                    self._slowdowns[family_of(exchange)] = yield from self._measure(exchange, 0.0, NONE)
            if env.now >= self._lapse_s:
                continue  # a link changed meanwhile, and may have stalled the step
            if is_due:
                self._loads = self.exchanges.spread(self.exchange_volumes(), self._groups, self._period_s)
                self._period_end_s = env.now + self._period_s
            time_s = self._time_s(step, speed)
            check_s = max(self._period_end_s, env.now + self._period_s / _CHECKS_IN_A_PERIOD)
            until_s = max(min(start_s + left * time_s, check_s, self._lapse_s), env.now)
            yield env.timeout(until_s - env.now)
            left = 0.0 if until_s >= start_s + left * time_s else left - (until_s - start_s) / time_s
