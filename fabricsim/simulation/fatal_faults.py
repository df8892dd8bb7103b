"""What GPU faults mean for a job that cannot recover from them, and which of them a run leaves out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fabricsim.errors import SimulationError
from fabricsim.ranks.base import Process, Workload
from fabricsim.ranks.gpu_faults import Death, GpuFaults
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.faults import GpuDown, GpuSlow, NetworkFault, Stragglers
from fabricsim.scenario.schema import Scenario


def stop_at_death(workload: Workload, has_ended: Callable[[], bool]) -> Process:
    """Watch a job from its start, and end the run if a GPU dies that the job still needs."""
    env = workload.env
    for death in workload.context.gpu_faults.deaths(workload.job.gpus):
        if death.end_s > env.now:
            yield env.timeout(max(0.0, death.at_s - env.now))
            if not has_ended() and workload.is_stopped_by(death):
                raise fatal(workload.job, death)


def fatal(job: PlacedJob[Any], death: Death) -> SimulationError:
    """Return the error for a job that cannot recover from a GPU's death."""
    return SimulationError(
        f"job {job.name!r} cannot finish: {death}, and a {job.spec.kind} job cannot recover. Give it other `gpus`."
    )


def check_estimate(job: PlacedJob[Any], end_s: float) -> None:
    """Refuse a closed form if a GPU that the job needs is dead at any time before the job ends."""
    if job.spec.traits.survives_gpu_loss:
        return
    ranks = job.spec.needed_ranks()
    needed = job.gpus if ranks is None else job.gpus[ranks]
    for death in GpuFaults(job.scenario).deaths(needed):
        if death.at_s < end_s and death.end_s > job.spec.start_s:
            raise fatal(job, death)


def fault_warnings(scenario: Scenario, jobs: Sequence[PlacedJob[Any]]) -> list[str]:
    """Return warnings of faults that the engine ignores or that touch nothing that a job does."""
    faults = GpuFaults(scenario)
    if not scenario.simulation.simulates:
        kinds = {fault.kind for fault in scenario.faults if isinstance(fault, NetworkFault | GpuSlow | Stragglers)}
        left_out: list[str] = sorted(kinds)
        timed = (f.at_s or f.end_s < math.inf for f in scenario.faults if isinstance(f, GpuDown))
        if any(timed) and any(job.spec.traits.has_steps for job in jobs):
            left_out.append("for training, gpu-down with `at` or `until`")
        if not left_out:
            return []
        return [f"The analytic engine ignores faults: {', '.join(left_out)}. Use `flow` or `chunk`."]
    slowed = [job for job in jobs if faults.speed(job.gpus)]
    if slowed and not any(job.spec.traits.computes for job in slowed):
        return ["Slow GPUs compute slowly, and no job on them computes. To slow their traffic, use link-slow."]
    return []
