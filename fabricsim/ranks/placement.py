"""Chooses each job's GPUs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fabricsim.arrays import Ints
from fabricsim.errors import ScenarioError, under_key
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.placer import Placer
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.schema import Scenario
from fabricsim.text.quantities import duration

# Gives the expected time of one repeat of a job.
Estimator = Callable[[PlacedJob[Any]], float]


def choose_gpus(scenario: Scenario, repeat_s: Estimator) -> list[PlacedJob[Any]]:
    """Give each job its GPUs.

    Jobs that name their GPUs choose first, then those that give a count, then those that take the rest. If they do not
    all fit at once, they choose in the order of their starts, and may take the GPUs of jobs that have ended.
    """
    jobs = [_with_gpu_count(index, job) for index, job in enumerate(scenario.jobs)]
    try:
        return _place_at_once(scenario, jobs)
    except ScenarioError:
        if len({job.start_s for job in jobs if job.traits.claims_gpus}) < 2:
            raise
    return _Succession(scenario, jobs, repeat_s).place_all()


def check_handovers(jobs: Sequence[PlacedJob[Any]], times_s: Sequence[float]) -> None:
    """Raise an error if a job started on the GPUs of one that, as it turned out, had not ended."""
    for job in jobs:
        for earlier in (jobs[index] for index in job.follows):
            end_s = earlier.spec.start_s + times_s[earlier.index]
            if end_s > job.spec.start_s:
                raise ScenarioError(
                    f"at {duration(job.spec.start_s)} the GPUs that job {job.name!r} needs are already used by job "
                    f"{earlier.name!r}, which has not ended: with both running, it ends at {duration(end_s)}. Start "
                    "later, add nodes, or set `share_gpus: true`.",
                    ("jobs", job.index, "start"),
                )


def _place_at_once(scenario: Scenario, jobs: list[BaseJob]) -> list[PlacedJob[Any]]:
    placer, placed = Placer(scenario), {}
    for index in sorted(range(len(jobs)), key=lambda index: _vagueness(jobs[index])):
        job = jobs[index]
        with under_key("jobs", index):
            placed[index] = PlacedJob(scenario, index, scenario.job_names[index], job, placer.place(index, job))
    return [placed[index] for index in sorted(placed)]


def _vagueness(job: BaseJob) -> int:
    if job.hosts or isinstance(job.gpus, tuple):
        return 0
    return 1 if job.gpus else 2


def _with_gpu_count(index: int, job: BaseJob) -> BaseJob:
    """Fill in `gpus` for a kind that can count them itself, as a trace does from its files."""
    count_gpus = job.traits.default_gpus
    if count_gpus is None or job.gpus is not None:
        return job
    with under_key("jobs", index):
        return job.model_copy(update={"gpus": count_gpus(job)})


class _Succession:
    """Places jobs in the order of their starts, by when the closed forms expect the earlier ones to end."""

    def __init__(self, scenario: Scenario, jobs: list[BaseJob], repeat_s: Estimator) -> None:
        self._repeat_s = repeat_s
        self._scenario, self._jobs, self._placer = scenario, jobs, Placer(scenario)
        self._ends_s: dict[int, float] = {}
        self._named: dict[int, Ints] = {}  # the GPUs of the jobs that name theirs and are still to be placed
        for index, job in enumerate(jobs):
            if _vagueness(job) == 0 and job.traits.claims_gpus:
                with under_key("jobs", index):
                    self._named[index] = Placer(scenario).place(index, job)

    def place_all(self) -> list[PlacedJob[Any]]:
        """Return every job with its GPUs, and with the jobs that it follows on them."""
        jobs, placed = self._jobs, {}
        for index in sorted(range(len(jobs)), key=lambda index: (jobs[index].start_s, _vagueness(jobs[index]))):
            self._named.pop(index, None)
            with under_key("jobs", index):
                job = PlacedJob(
                    self._scenario, index, self._scenario.job_names[index], jobs[index], self._choose(index)
                )
                if job.spec.traits.claims_gpus:
                    job = replace(job, follows=self._placer.hand_over(index, job.spec, job.gpus))
                    if job.repeats:
                        self._ends_s[index] = job.spec.start_s + job.repeats * self._repeat_s(job)
            placed[index] = job
        return [placed[index] for index in sorted(placed)]

    def _choose(self, index: int) -> Ints:
        """Take the GPUs that have been free longest, first among those that no later job names."""
        job = self._jobs[index]
        earlier = [other for other in self._ends_s if self._jobs[other].start_s < job.start_s]
        earlier.sort(key=self._ends_s.__getitem__)
        ended = sum(self._ends_s[other] <= job.start_s for other in earlier)
        least = 0 if isinstance(job.gpus, int) else ended
        for count in range(least, ended + 1) if job.gpus else ():
            placer = self._placer.without(earlier[:count])
            for later, gpus in self._named.items():
                placer.reserve(later, gpus)
            with suppress(ScenarioError):
                return placer.place(index, job)
        # A closed form may be a little too long, so only the run can tell that a job has not ended.
        for count in range(least, len(earlier)):
            with suppress(ScenarioError):
                return self._placer.without(earlier[:count]).place(index, job)
        return self._placer.without(earlier).place(index, job)
