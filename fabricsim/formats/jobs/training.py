"""What the readers of training jobs share: the model, the number of GPUs, and a check that the job can run."""

import math
from typing import Any

from pydantic import ValidationError

from fabricsim.errors import ScenarioError, under_key
from fabricsim.formats.common.parts import DEFAULT_NODE, Notes, Request, Work
from fabricsim.llm.counts import parameter_count
from fabricsim.llm.megatron_rules import megatron_warnings
from fabricsim.llm.training import plan_training
from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.models.model import ModelShape, ResolvedModel, resolve_model
from fabricsim.scenario.schema import Scenario
from fabricsim.text.advice import NAME_MODEL, OTHER_GPUS, PLAN_LAYOUT
from fabricsim.text.numbers import parse_whole
from fabricsim.text.quantities import counted

ADD_A_MODEL = f"Add the model's Hugging Face config.json {NAME_MODEL}."

_EXAMPLE_SEQ_LEN = 4096
_STATE_BYTES = 18  # for each parameter: its 16-bit copy, and in fp32 its gradient, master copy and Adam's two moments


def shape_of(figures: dict[str, Any]) -> ModelShape:
    """Return the shape with these keys, or raise an error that says why there can be none."""
    try:
        return ModelShape.model_validate(figures)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error") or first["msg"]
        raise ScenarioError(
            f"the model is impossible: {''.join(f'{part}: ' for part in first['loc'][:1])}{cause}"
        ) from None


def inline_model(model: ResolvedModel, notes: Notes) -> dict[str, Any]:
    """Return a model as a job's `model` key, which then needs no other file, and note its size and warnings."""
    shape = model.shape
    experts = f", {shape.experts} experts of which a token visits {shape.top_k}" if shape.experts else ""
    notes.found.append(
        f"A model of {parameter_count(shape) / 1e9:,.4g} billion parameters: {counted(shape.layers, 'layer')} of "
        f"width {shape.hidden:,}{experts}."
    )
    notes.warnings += model.warnings
    return shape.model_dump(mode="json", exclude_defaults=True)


def named_model(request: Request) -> ResolvedModel | None:
    """Return the model that the user's overrides give the job, if they give one."""
    given = request.job_key("model")
    if given is None:
        return None
    job = {"kind": "training", "model": given, "seq_len": 1, "global_batch": 1}
    checked = load_scenario({"cluster": {"node": DEFAULT_NODE, "nodes": 1}, "jobs": [job]}).jobs[0]
    assert isinstance(checked, TrainingJob)
    return resolve_model(checked.model)


def chosen_gpus(request: Request, per_node: int) -> int:
    """Return the number of GPUs that the user's overrides give the job, or 0 if they do not."""
    if (gpus := request.job_key("gpus")) is not None:
        return len(gpus) if isinstance(gpus, list | tuple) else max(0, parse_whole(gpus))
    given = {path.lower(): value for path, value in request.given("cluster").items()}
    if "cluster.nodes" not in given or request.fabric_gpus:
        return 0
    return max(0, parse_whole(given["cluster.nodes"]) * parse_whole(given.get("cluster.gpus_per_node", per_node)))


def assumed_gpus(request: Request, replica_gpus: int, least: int, most_replicas: int = 0) -> int:
    """Return a number of GPUs for a job whose file gives none: all that a fabric's file has, or else at least `least`.

    The number of replicas divides `most_replicas`, if that is given.
    """
    wanted = request.fabric_gpus // replica_gpus or math.ceil(least / replica_gpus)
    replicas = next(count for count in range(wanted, 0, -1) if most_replicas % count == 0)
    gpus = replicas * replica_gpus
    request.notes.assumed.append(
        f"The job has {counted(gpus, 'GPU')}, since no usable number is given. {OTHER_GPUS} for another."
    )
    return gpus


def gpus_to_hold(shape: ModelShape, request: Request) -> int:
    """Return the least power of two of GPUs, from one node's up, whose memory holds a model's state twice over."""
    hardware = request.hardware()
    needed = 2 * _STATE_BYTES * parameter_count(shape) / hardware.gpu.memory_bytes
    return int(hardware.gpus_per_node * 2 ** max(0, math.ceil(math.log2(needed / hardware.gpus_per_node))))


def example_training(request: Request) -> Work:
    """Return a job that trains the model of a config that came without a job."""
    assert request.model is not None
    model = inline_model(request.model, request.notes)
    per_node = request.hardware().gpus_per_node
    gpus = chosen_gpus(request, per_node) or assumed_gpus(request, 1, gpus_to_hold(request.model.shape, request))
    request.notes.assumed.append(
        f"The job is an example: fully sharded training on one sequence of {_EXAMPLE_SEQ_LEN:,} tokens a GPU."
        + PLAN_LAYOUT
    )
    job = {"kind": "training", "model": model, "seq_len": _EXAMPLE_SEQ_LEN, "global_batch": gpus, "zero": 3}
    return Work(job | {"recompute": "full"}, gpus, scales=True)


def check_imported_training(scenario: Scenario, gpus: int, notes: Notes) -> None:
    """Refuse an imported job that cannot be laid out on its GPUs, and note its layout and a run's warnings of it."""
    job = scenario.jobs[0]
    assert isinstance(job, TrainingJob)
    with under_key("jobs", 0):
        step = plan_training(job, scenario.cluster.hardware.gpu, gpus)
    degrees = {"tp": job.tp, "cp": job.cp, "pp": job.pp, "dp": step.layout.dp, "ep": job.ep}
    layout = ", ".join(f"{name} {degree}" for name, degree in degrees.items() if degree > 1 or name == "dp")
    notes.found.append(
        f"Training on {counted(gpus, 'GPU')} ({layout}) with {job.global_batch:,} sequences of {job.seq_len:,} tokens "
        f"a step, in {job.precision} at ZeRO level {job.zero}."
    )
    notes.warnings += [*step.warnings, *megatron_warnings(job, step)]
