"""The kinds of job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fabricsim.registry.table import Entry, Table


@dataclass(frozen=True, kw_only=True, eq=False)
class JobKind(Entry):
    """A kind of job: its keys, the class that simulates it, and the traits that the rest of a run asks about.

    Classes that simulate are named as "module:Class", so that a run imports only the kinds that it uses.
    """

    section: type[Any]  # the subclass of `BaseJob` that holds its keys
    model: str  # its subclass of `JobModel`
    recovering_model: str | None = None  # replaces `model` if one of the job's GPUs dies
    default_gpus: Callable[[Any], int] | None = None  # counts the GPUs from the section, in place of all free ones
    claims_gpus: bool = True  # other jobs keep off its GPUs
    computes: bool = True  # otherwise its traffic is all its work, and a slow GPU does not slow it
    uses_nccl: bool = True
    runs_llm: bool = False  # it fills its GPUs' compute and memory with a model
    has_steps: bool = False  # it trains in steps, and its section has the keys of a `TrainingJob`
    serves_requests: bool = False  # it is judged by their latencies, and its section is a `ServingJob`
    reports_each_transfer: bool = False  # its result has the time of each flow or request, not only of them all
    runs_alone: bool = True  # false for traffic that exists only to disturb other jobs
    survives_gpu_loss: bool = False
    holds_code: bool = False  # it runs a Python function, which no file can give and which may wait for other jobs


JOB_KINDS: Table[JobKind] = Table("kind of job", "fabricsim.scenario.jobs", takes_plugins=False)
