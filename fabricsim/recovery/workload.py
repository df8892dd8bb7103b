"""A training job whose GPUs die: it loses the step in progress, restarts, and goes on with the GPUs that are left."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from fabricsim.errors import SimulationError
from fabricsim.jobs.training.steps import outcome_of_steps
from fabricsim.ranks.base import Cost, Outcome, Process, RunContext, Surroundings, Workload
from fabricsim.ranks.gpu_faults import Death
from fabricsim.ranks.placed import PlacedJob
from fabricsim.recovery.degraded_layout import DegradedLayout, DegradedRun
from fabricsim.scenario.jobs.training import FAILURE_POLICIES, TrainingJob

Dead = frozenset[int]


@dataclass(frozen=True)
class History:
    """What became of a job that lost GPUs: those that it ended without, its tokens and its restarts."""

    dead: Dead  # at its last start
    tokens: int
    restarts: int = 0
    context: RunContext | None = None  # on which it was simulated


def dead_at(deaths: list[Death], time_s: float) -> Dead:
    """Return the GPUs that are dead at a time."""
    return frozenset(death.gpu for death in deaths if death.at_s <= time_s < death.end_s)


def cannot_go_on(job: PlacedJob[TrainingJob], deaths: list[Death]) -> SimulationError:
    """Return the error for a job that these deaths leave with nothing to train on."""
    causes = "; ".join(map(str, deaths[:3]))
    if len(deaths) > 3:
        causes += f"; and {len(deaths) - 3} more"
    if FAILURE_POLICIES[job.spec.on_failure].needs_spares:
        advice = "there is no spare to restart on. Leave nodes idle, or set `on_failure` to drop-replica or ntp"
    else:
        advice = f"`on_failure: {job.spec.on_failure}` leaves no replica to train. Leave nodes idle as spares"
    return SimulationError(f"job {job.name!r} cannot finish: {causes}, and {advice}.")


class RecoveringWorkload(Workload):
    """Runs a training job's steps, restarting on the remaining GPUs whenever a working one dies."""

    def __init__(
        self, job: PlacedJob[TrainingJob], context: RunContext, lay_out: Callable[[Dead], DegradedLayout | None]
    ) -> None:
        """Start the run. `lay_out` gives the layout that trains while some GPUs are dead, or None if none can."""
        super().__init__(job, context)
        self._lay_out = lay_out
        self._deaths = context.gpu_faults.deaths()
        self._restart_s = job.scenario.reliability.restart_time_s
        self._surroundings: Surroundings | None = None
        self._steps: list[Outcome] = []
        self._tokens = self._restarts = 0
        self._dead = dead_at(self._deaths, job.spec.start_s)
        # A job that must wait for its GPUs is costed as it will be once they are back.
        self._is_waiting = lay_out(self._dead) is None
        self._run = DegradedRun(job, context, cast(DegradedLayout, lay_out(self._dead) or lay_out(frozenset())))

    def run_once(self) -> Process:
        """Run until the job's number of steps have ended without a death."""
        wanted = len(self._steps) + self.job.spec.steps
        if self._is_waiting:
            self._is_waiting = False
            yield from self._restart(self.env.now)
        while len(self._steps) < wanted:
            start_s = self.env.now
            # The step is played to its end even if it is doomed, for its traffic cannot be called back.
            step = yield from self._run.run_step()
            working = self.context.gpu_faults.deaths(self._run.degraded.gpus)
            fatal_s = [death.at_s for death in working if start_s <= death.at_s < self.env.now]
            if fatal_s:
                yield from self._restart(fatal_s[0])
            else:
                self._steps.append(step)
                self._tokens += self._run.degraded.tokens

    def cost(self) -> Cost:
        """Estimate the work of simulating the job's steps in its first layout."""
        return self._run.cost()

    def take_shortcuts(self, surroundings: Surroundings) -> list[str]:
        """Choose shortcuts now, and remember the surroundings for each restart."""
        self._surroundings = surroundings
        return self._run.take_shortcuts(surroundings)

    def shares_processes(self) -> bool:
        """Return whether GPUs in lock step share a SimPy process."""
        return self._run.shares_processes()

    def waiting(self) -> list[str]:
        """Describe what each unfinished rank waits for."""
        return self._run.waiting()

    def is_stopped_by(self, death: Death) -> bool:
        """Return False, since the job restarts."""
        return False

    def outcome(self, time_s: float, repeats: int) -> Outcome:
        """Return the times of the steps that count, with the job's history."""
        history = History(self._dead, self._tokens, self._restarts, self.context)
        return replace(outcome_of_steps(self._steps, time_s, repeats), details={"history": history})

    def _restart(self, failed_s: float) -> Process:
        """Wait out a restart. It begins once enough GPUs are alive, and again if one that it takes dies meanwhile."""
        begin_s = failed_s
        while True:
            self._dead = dead_at(self._deaths, begin_s)
            degraded = self._lay_out(self._dead)
            if degraded is None:
                begin_s = self._next_repair_s(begin_s)
                continue
            self._restarts += 1
            end_s = max(self.env.now, begin_s + self._restart_s)
            again_s = [d.at_s for d in self.context.gpu_faults.deaths(degraded.gpus) if begin_s < d.at_s <= end_s]
            if not again_s:
                break
            begin_s = again_s[0]
        yield self.env.timeout(end_s - self.env.now)
        self._run = DegradedRun(self.job, self.context, degraded)
        if self._surroundings:
            self._run.take_shortcuts(self._surroundings)

    def _next_repair_s(self, time_s: float) -> float:
        present = [death for death in self._deaths if death.at_s <= time_s < death.end_s]
        repair_s = min(death.end_s for death in present)
        if repair_s == math.inf:
            raise cannot_go_on(self.job, present)
        return repair_s
