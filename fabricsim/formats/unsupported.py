"""Formats that people bring and `import` does not read, each with what to do instead."""

import re
from pathlib import Path

from fabricsim.errors import ScenarioError
from fabricsim.formats.profiler.stream import head_of, is_profiler_trace
from fabricsim.text.advice import IMPORT_PROFILE, REPLAY_JOBS, RUN_SCENARIO, USE_LOG

_HEAD_CHARACTERS = 2**16
_PROFILE = "Record with torch.profiler and record_shapes=True, and import the JSON that export_chrome_trace writes."
_WRITE_JOB = "Import the model's config.json instead, and give the layout with --set jobs.0.tp=8 and the like."
_LIST_FABRIC = "Import the output of `ibnetdiscover` instead."
_LIST_NODE = "Import the output of `nvidia-smi topo -m` instead, or choose a node with --node."
_UNPACK = "Unpack it, and import the files in it."

_EXECUTION_TRACE = r'"schema"\s*:\s*"[^"]*chakra|"ctrl_deps"|"rf_id"'

# Each is a pattern that a file's start matches, what the file is, and what to do.
_BINARY = (
    (rb"NVIDIA Tegra Profiler", "an Nsight Systems report", _PROFILE),
    (rb"SQLite format 3", "an SQLite database, such as Nsight Systems exports", _PROFILE),
    (rb"PK\x03\x04", "a zip archive, a spreadsheet or a PyTorch checkpoint", "Unpack an archive first."),
    (rb"(?s).{257}ustar|\xfd7zXZ|BZh[1-9]1AY|\x28\xb5\x2f\xfd", "a tar, xz, bzip2 or zstd archive", _UNPACK),
    (rb'(?s)GGUF|.{4}\0{4}\{"', "a model's weights", "Import its config.json instead."),
    (rb"\x80[\x02-\x05][\x95}\]]", "a Python pickle, such as a flight recorder's dump", _PROFILE),
    (rb"\x89PNG|\xff\xd8\xff|%PDF-", "a picture or a PDF", "Save the command's output as text, and import that."),
)
_TEXT = (
    (r'"traceEvents"', "a profiler trace as pasted text", f"{IMPORT_PROFILE}."),
    (_EXECUTION_TRACE, "a PyTorch execution trace, which has no times", _PROFILE),
    (r"busbw|nThread \d+ nGpus", "an nccl-tests log", f"{USE_LOG}."),
    (r"NCCL INFO", "NCCL's debug log", "Import the file that NCCL_TOPO_DUMP_FILE writes instead."),
    (r'"zero_optimization"|"train_micro_batch_size_per_gpu"', "a DeepSpeed config", _WRITE_JOB),
    (r'^[ \t]*"?(?:tensor_model_parallel_size|pipe.parallel.size)"?\s*:', "a NeMo or GPT-NeoX config", _WRITE_JOB),
    (
        r"^[ \t]*(?:distributed_type|fsdp_config|base_model|model_name_or_path)\s*:",
        "a trainer's YAML config",
        _WRITE_JOB,
    ),
    (r"^(?:from|import) (?:torch|megatron|nemo|transformers)", "a Python program, which is never run", _WRITE_JOB),
    (r"^kind:\s*\w*(?:Job|JobSet|Pod)\b", "a Kubernetes manifest", "Save its command as a script, and import that."),
    (r"^(?:cluster|jobs|extends)\s*:", "a scenario already", f"{RUN_SCENARIO}."),
    (r"(?i)(?:^|[|,;\t])submit\w*[|,;\t]", "a scheduler's record of jobs", f"{REPLAY_JOBS}."),
    (r'ContextTokens|"input_length"', "a trace of requests", "Name it as a serving job's `requests.trace`."),
    (r"^HYBRID_TRANSFORMER|^(?:DATA|MODEL|MICRO)\n\d+\n", "an ASTRA-sim or SimAI workload", "Import a Chakra trace."),
    (
        r"^[ \t]*\"?npus.count",
        "an ASTRA-sim network",
        "Write the scenario's `cluster` and `fabric`, or import GraphML.",
    ),
    (r"^CA '|^Infiniband device|^hca_id:", "the output of `ibstat` or `ibv_devinfo`, without cables", _LIST_FABRIC),
    (r"^(?:Switch|Ca)\s*: 0x\w+ ports", "the output of `ibswitches` or `ibhosts`, without cables", _LIST_FABRIC),
    (r"START_NODES|ibdiagnet|^\{ (?:SW|CA)\b", "a file of `ibdiagnet` or OpenSM", _LIST_FABRIC),
    (r"^[ \t]*(?:strict )?(?:di)?graph\b.*\{", "a Graphviz graph", "Convert it to GraphML, as networkx can."),
    (r"^(?:NodeName|PartitionName|ClusterName)=", "slurm.conf", "Import topology.conf or topology.yaml instead."),
    (r"NVIDIA-SMI|^GPU \d+: ", "a list of GPUs from `nvidia-smi`, without their links", _LIST_NODE),
    (r"hwloc2?\.dtd|^Machine \(|ROCm System Management", "the output of `lstopo` or `rocm-smi`", _LIST_NODE),
    (
        r"^#!.*sh\b|^#SBATCH|\btorchrun\b",
        "a shell script without Megatron-LM's flags, or cut short before them",
        "Import the file that holds the flags, torchtitan's TOML, a profiler trace or the model's config.json.",
    ),
)


def refuse_known_file(path: Path) -> None:
    """Raise an error that names the file's format, if it is a binary one that cannot be imported."""
    head = head_of(path)
    if head.startswith(b"{") and not is_profiler_trace(path) and re.search(_EXECUTION_TRACE.encode(), head):
        refuse_known_text(head.decode(errors="replace"), str(path))  # gzipped, it would pass for Chakra's
    for pattern, what, advice in _BINARY:
        if re.match(pattern, head):
            raise ScenarioError(f"this is {what}. It cannot be imported. {advice}", origin=str(path))


def refuse_known_text(text: str, name: str) -> None:
    """Raise an error that names the text's format, if it is a known one that cannot be imported."""
    for pattern, what, advice in _TEXT:
        if re.search(pattern, text[:_HEAD_CHARACTERS], re.MULTILINE):
            raise ScenarioError(f"this is {what}. It cannot be imported. {advice}", origin=name)
