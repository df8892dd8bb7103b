"""Limits on products of a job's counts, each of which may be within its own limit."""

from fabricsim.errors import ScenarioError
from fabricsim.scenario.jobs.base import BaseJob
from fabricsim.scenario.jobs.inference import InferenceJob
from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.models.model import resolve_model

MAX_SIMULATED_REPEATS = 10_000_000
# This keeps the bytes of any one message within 64 bits.
MAX_ACTIVATIONS = 2**50


def check_job(job: BaseJob, is_simulated: bool) -> None:
    """Refuse a job that repeats too often to be simulated, or whose activations are too large to be counted."""
    if is_simulated and not job.traits.has_steps and isinstance(job.repeat, int) and job.repeat > MAX_SIMULATED_REPEATS:
        raise ScenarioError(
            f"{job.repeat:,} is past the limit of {MAX_SIMULATED_REPEATS:,} simulated repeats. Use fewer, "
            "`until-others-finish` or `engine: analytic`.",
            ("repeat",),
        )
    if isinstance(job, TrainingJob):
        tokens, key = job.micro_batch * job.seq_len, "seq_len"
    elif isinstance(job, InferenceJob):
        tokens, key = job.batch * job.prompt_len, "prompt_len"
    else:
        return
    shape = resolve_model(job.model).shape
    width = max(shape.hidden * max(shape.top_k, 1), shape.attention_width)
    if tokens * width > MAX_ACTIVATIONS:
        raise ScenarioError(
            f"{tokens:,} tokens at once × {width:,} values each are past the limit of {MAX_ACTIVATIONS:.1e}. Use "
            "shorter sequences or fewer at once.",
            (key,),
        )
