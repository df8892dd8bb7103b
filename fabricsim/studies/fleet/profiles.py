"""The kinds of job in a fleet: each of the scenario's jobs, at its own size or at the sizes that a trace asks for."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from fabricsim.errors import ScenarioError, under_key
from fabricsim.jobs.base import JobModel, model_of
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.moments import Tenant
from fabricsim.scenario.schema import Scenario
from fabricsim.text.names import find
from fabricsim.text.quantities import listed

# The scheduler decides these, or they describe the mix.
_RESET = ("start_s", "repeat", "placement", "share_gpus", "hash_id")
_OF_THE_MIX = ("weight", "duration_s")


@dataclass(frozen=True, eq=False)
class Profile:
    """What a job does on its GPUs."""

    template: str  # the name of the scenario's job that it comes from
    spec: BaseJob
    packed_gpus: tuple[int, ...]  # where it would run in an empty cluster
    repeat_s: float  # in closed form there, or 0 if it has none

    @property
    def gpus(self) -> int:
        """The number of GPUs that it works on."""
        return len(self.packed_gpus)

    @property
    def key(self) -> str:
        """A name that is the same in every process."""
        return f"{self.template}@{self.gpus}"

    def packed(self) -> Tenant:
        """Return the job as it would run in an empty cluster."""
        return Tenant(0, self.spec, self.packed_gpus, self.repeat_s)


class Profiles:
    """Checks that a scenario's jobs can be those of a fleet, and makes their profiles."""

    def __init__(self, scenario: Scenario) -> None:
        if not scenario.jobs:
            raise ScenarioError(
                "a fleet needs at least one job, which says what the arriving jobs do on their GPUs.", ("jobs",)
            )
        self.warnings: list[str] = []
        self._scenario = scenario
        self._resized: dict[tuple[Profile, int], Profile | None] = {}
        self.templates = []
        for index, (name, job) in enumerate(zip(scenario.job_names, scenario.jobs, strict=True)):
            try:
                self._check(name, job)
                model = self._model(_plain(job))
            except ScenarioError as error:
                own_key = error.key[2:] if error.key[:1] == ("jobs",) else error.key
                with under_key("jobs", index):
                    raise ScenarioError(error.message, own_key) from None
            self.warnings += [f"Job {name!r}: {warning}" for warning in model.warnings]
            self.templates.append(_profile(name, model))

    def nearest(self, name: str, gpus: int) -> Profile | None:
        """Return the profile for a job of a trace, or None if no layout fits so many GPUs.

        It is the scenario's job of the same name, or else of the nearest size, with as many replicas as fit.
        """
        named = find(name, (template.template for template in self.templates))
        ranked = sorted(self.templates, key=lambda each: (each.template != named, abs(math.log(each.gpus / gpus))))
        fitting = [(template, gpus - gpus % _replica_gpus(template.spec)) for template in ranked]
        fitting.sort(key=lambda pair: (pair[0].template != named, pair[1] != gpus))
        return next((profile for template, size in fitting if size and (profile := self._resize(template, size))), None)

    def _check(self, name: str, job: BaseJob) -> None:
        traits, cluster_gpus = job.traits, self._scenario.cluster.hardware.gpus
        if not (traits.claims_gpus and traits.runs_alone) or traits.holds_code:
            raise ScenarioError(f"a {job.kind} job cannot queue for GPUs in a fleet. Remove it.", ("kind",))
        if job.hosts or isinstance(job.gpus, tuple):
            key = "hosts" if job.hosts else "gpus"
            raise ScenarioError("a fleet's scheduler chooses the GPUs. Give only their count, as `gpus`.", (key,))
        if job.gpus and job.gpus > cluster_gpus:
            raise ScenarioError(
                f"job {name!r} needs {job.gpus:,} GPUs and the cluster has {cluster_gpus:,}, so it could never start.",
                ("gpus",),
            )
        fields = type(job).model_fields
        if idle := [f"`{fields[key].alias or key}`" for key in _RESET if getattr(job, key) != fields[key].default]:
            self.warnings.append(f"A job's {listed(idle, conjunction='or')} has no effect in a fleet: see `arrivals`.")

    def _resize(self, template: Profile, gpus: int) -> Profile | None:
        if gpus == template.gpus:
            return template
        if (template, gpus) not in self._resized:
            self._resized[template, gpus], keys = None, {"gpus": gpus}
            if template.spec.traits.has_steps:  # each replica keeps its batch
                keys["global_batch"] = cast(TrainingJob, template.spec).global_batch * gpus // template.gpus
            with suppress(ScenarioError):
                model = self._model(template.spec.model_copy(update=keys))
                self._resized[template, gpus] = _profile(template.template, model)
        return self._resized[template, gpus]

    def _model(self, job: BaseJob) -> JobModel[Any]:
        return model_of(place_jobs(self._scenario.model_copy(update={"jobs": (job,)}))[0])


def _plain(job: BaseJob) -> BaseJob:
    fields = type(job).model_fields
    return job.model_copy(update={key: fields[key].default for key in (*_RESET, *_OF_THE_MIX)})


def _profile(template: str, model: JobModel[Any]) -> Profile:
    job = model.job
    return Profile(template, job.spec, tuple(job.gpus.tolist()), model.estimate.time_s if model.estimate else 0.0)


def _replica_gpus(job: BaseJob) -> int:
    """Return the number of GPUs of which a job's size must be a multiple."""
    if not job.traits.has_steps:
        return int(getattr(job, "tp", 1) * getattr(job, "pp", 1))
    training = cast(TrainingJob, job)
    return math.lcm(training.tp * training.cp, (training.expert_tp or training.tp) * training.ep) * training.pp
