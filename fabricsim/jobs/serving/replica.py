"""A replica's loop: form a batch, run it through the stages, and repeat."""

import math
from collections.abc import Generator
from typing import Any

import simpy

from fabricsim.analytic.serving_steps import Work
from fabricsim.jobs.serving.batcher import Batcher
from fabricsim.jobs.serving.stage import Alarm, Stage
from fabricsim.ranks.base import Process

# Over so few steps, a step's time is as good as linear in its context.
_LONGEST_LEAP = 256


class BatchLoop:
    """Runs one batch of a replica, step after step. Its groups step together, so the busiest sets the pace.

    Where steps are alike and need no network, it leaps over them to the next request's end or arrival.
    """

    def __init__(
        self, env: simpy.Environment, batchers: list[Batcher], stages: list[Stage], turns: list[simpy.Resource]
    ) -> None:
        """Start the replica. `turns` has a resource for each stage, by which a pipeline's batches take turns."""
        self.batchers = batchers
        self._env, self._stages, self._turns = env, stages, turns
        self._can_leap = len(stages) == 1 and stages[0].is_predictable
        self._alarm = Alarm(env)
        self._is_idle = False
        # The leap under way: its start, its steps, the first one's time, and what each adds to the last.
        self._leap_start_s, self._leap_steps, self._first_s, self._growth_s = 0.0, 0, 0.0, 0.0
        env.process(self._run())

    def wake(self) -> None:
        """Have the batch formed anew as soon as the present step has ended."""
        if self._is_idle:
            self._alarm.ring()
        elif self._leap_steps > 1:
            elapsed_s = self._env.now - self._leap_start_s
            steps = min(max(math.ceil(elapsed_s / self._first_s), 1), self._leap_steps)
            while steps > 1 and self._leap_s(steps - 1) >= elapsed_s:
                steps -= 1
            if steps < self._leap_steps:
                self._leap_steps = steps
                self._alarm.bring_forward(self._leap_s(steps) - elapsed_s)

    def _run(self) -> Process:
        env = self._env
        while True:
            now_s = env.now
            busy = [batcher for batcher in self.batchers if batcher.begin_step(now_s)]
            if not busy:
                self._is_idle = True
                yield self._alarm.set()
                self._is_idle = False
                continue
            work, steps = self._work_of(busy), 1
            if self._can_leap and not work.prompt_tokens:
                steps = yield from self._leap(work, min(_LONGEST_LEAP, *[batcher.steps_alike() for batcher in busy]))
            elif len(self._stages) == 1:
                yield from self._stages[0].run(work)
            else:
                for stage, turns in zip(self._stages, self._turns, strict=True):
                    with turns.request() as turn:
                        yield turn
                        yield from stage.run(work)
            now_s = env.now
            for batcher in busy:
                batcher.end_steps(steps, now_s)

    def _work_of(self, busy: list[Batcher]) -> Work:
        if len(self.batchers) == 1:
            (only,) = busy
            tokens = only.decodes + only.prompt_tokens
            return Work(tokens, only.decodes, only.context_tokens, only.prompt_tokens, only.prompt_pairs)
        sizes = [batcher.decodes + batcher.prompt_tokens for batcher in busy]
        return Work(
            max(sizes),
            max([batcher.decodes for batcher in busy]),
            max([batcher.context_tokens if batcher.decodes else 0 for batcher in busy]),
            max([batcher.prompt_tokens for batcher in busy]),
            max([batcher.prompt_pairs for batcher in busy]),
            load=sum(sizes) / len(self.batchers) / max(sizes),
        )

    def _leap(self, work: Work, steps: int) -> Generator[simpy.Event, Any, int]:
        """Run up to so many decoding steps at once, and return how many had run when it was woken."""
        (stage,) = self._stages
        step = stage.timer.step(work)
        self._leap_start_s, self._leap_steps, self._first_s, self._growth_s = self._env.now, steps, step.time_s, 0.0
        if steps > 1:
            last = work._replace(context_tokens=work.context_tokens + work.decodes * (steps - 1))
            self._growth_s = (stage.timer.step(last).time_s - step.time_s) / (steps - 1)
        stage.begin(work)
        yield self._alarm.set(self._leap_s(steps))
        steps, self._leap_steps = self._leap_steps, 0
        stage.end(work, step, steps)
        return steps

    def _leap_s(self, steps: int) -> float:
        return steps * (self._first_s + self._growth_s * (steps - 1) / 2)
