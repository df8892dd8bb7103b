"""The top level of a scenario."""

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from fabricsim.errors import ScenarioError, under_key
from fabricsim.registry.engines import simulates
from fabricsim.registry.job_kinds import JOB_KINDS
from fabricsim.scenario.arrivals import Arrivals
from fabricsim.scenario.base import Section, Text
from fabricsim.scenario.faults import Fault
from fabricsim.scenario.hardware.cluster import Cluster
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.kinds import by_kind
from fabricsim.scenario.limits import check_job
from fabricsim.scenario.nccl import Nccl
from fabricsim.scenario.reliability import Reliability
from fabricsim.scenario.sites import check_sites
from fabricsim.scenario.units import Count, Size, Time
from fabricsim.text.numbers import parse_whole
from fabricsim.text.source import Source

VERSION = 1
MAX_JOBS = 10_000
MAX_FAULTS = 100_000

Seed = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(parse_whole)]

if TYPE_CHECKING:
    Job = BaseJob
else:
    _ANY_JOB = functools.reduce(operator.or_, (kind.section for kind in JOB_KINDS))
    Job = Annotated[_ANY_JOB, by_kind(_ANY_JOB, "job")]


def default_job_names(names_and_kinds: Sequence[tuple[str | None, str]]) -> tuple[str, ...]:
    """Return every job's name. One without a name goes by its kind, with its index if that is not enough."""
    uses = Counter(name or kind for name, kind in names_and_kinds)
    return tuple(
        name or (kind if uses[kind] == 1 else f"{kind}{index}") for index, (name, kind) in enumerate(names_and_kinds)
    )


class Simulation(Section):
    """The `simulation` section, which chooses the engine and seed, and how much a run records."""

    engine: Literal["auto", "chunk", "hybrid", "flow", "analytic", "reference"] = "auto"
    """`auto` takes `chunk` when its estimated cost is small, `hybrid` when traffic contends and that is affordable, and
    otherwise `flow`."""
    seed: Seed = 0
    """Decides everything random: ECMP hashes, placement, jitter and loss."""
    chunk_size_bytes: Size | None = Field(None, alias="chunk_size")
    """The piece in which the chunk engine moves bytes; by default `auto`."""
    trace: Literal["auto", "summary", "ops", "flows", "chunks"] = "auto"
    """Which tables are recorded. `ops` keeps most shortcuts. `chunks` implies the chunk engine."""
    queue_interval_s: Time | None = Field(None, alias="queue_interval")
    """How often queue depths are sampled; by default `auto`. With a time, every port that queues is kept."""
    exact: bool = False
    """Turns every shortcut off."""
    max_run_time_s: Time = Field(300.0, alias="max_run_time")
    """A `chunk`, `hybrid` or `reference` run that is estimated to take longer than this to simulate is refused. So
    is a `flow` run that is also past two hours."""

    @property
    def simulates(self) -> bool:
        """Return whether the engine runs events on a fabric, or else only works out the analytical model."""
        return simulates(self.engine)

    @property
    def engine_or_flow(self) -> str:
        """Return the engine, with `flow` in place of `auto`, for studies whose runs must share one engine."""
        return "flow" if self.engine == "auto" else self.engine

    @field_validator("chunk_size_bytes", "queue_interval_s", mode="before")
    @classmethod
    def _auto_is_none(cls, value: object) -> object:
        return None if isinstance(value, str) and value.strip().lower() == "auto" else value

    @field_validator("queue_interval_s")
    @classmethod
    def _positive(cls, interval_s: float | None) -> float | None:
        if interval_s == 0:
            raise ScenarioError("must be longer than 0 s, or auto.")
        return interval_s


class Scenario(Section):
    """A cluster, its fabric and the jobs that run on it."""

    version: Count = VERSION
    """The version of the scenario format."""
    name: Text = "scenario"
    """Names the run in results; by default the file's name."""
    extends: Text | None = None
    """A scenario file to start from. Mappings merge key by key; lists and other values are replaced."""
    cluster: Cluster
    """The nodes."""
    fabric: FabricSpec = FabricSpec()
    """The network between them."""
    nccl: Nccl = Nccl()
    """NCCL's settings, for every job."""
    jobs: tuple[Job, ...] = Field((), max_length=MAX_JOBS)
    """What runs, all at once on the one fabric."""
    arrivals: Arrivals | None = None
    """Makes the jobs a mix that arrives over days, for `fleet` and `design`."""
    faults: tuple[Fault, ...] = Field((), max_length=MAX_FAULTS)
    """What breaks, and when."""
    reliability: Reliability = Reliability()
    """Failures, repairs and checkpoints over a long run, for `goodput`."""
    simulation: Simulation = Simulation()
    """How it is simulated."""

    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def job_names(self) -> tuple[str, ...]:
        """Return the jobs' names in order, with defaults for those that have none."""
        return default_job_names([(job.name, job.kind) for job in self.jobs])

    @property
    def files(self) -> list[str]:
        """Return the file that the scenario was read from, and those that it extends."""
        return [source.file for source in (self._source, *self._source.bases) if source.file]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add the file and line to any ScenarioError that is raised inside this block."""
        try:
            yield
        except ScenarioError as error:
            self._source.locate(error)
            raise

    @field_validator("extends")
    @classmethod
    def _merged_on_loading(cls, name: str) -> str:
        raise ScenarioError("works only in a scenario's own file or dict, not as an override.")

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ScenarioError(f"this fabricsim reads version {VERSION}, not {version}. Upgrade it.")
        return version

    @model_validator(mode="after")
    def _jobs_within_limits(self) -> Self:
        for index, job in enumerate(self.jobs):
            with under_key("jobs", index):
                check_job(job, self.simulation.simulates)
        return self

    @model_validator(mode="after")
    def _sites_fit(self) -> Self:
        if self.fabric.sites:
            check_sites(self.cluster.hardware, self.fabric)
        return self

    @model_validator(mode="after")
    def _distinct_job_names(self) -> Self:
        names = self.job_names
        for index, name in enumerate(names):
            if names.index(name) != index:
                raise ScenarioError(f"two jobs are named {name!r}. Rename one.", ("jobs", index, "name"))
        return self
