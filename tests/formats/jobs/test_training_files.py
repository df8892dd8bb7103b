"""Launch scripts, torchtitan files and model configs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import fabricsim
from fabricsim import ScenarioError
from fabricsim.cli.main import app
from fabricsim.formats.jobs.megatron import megatron_command
from fabricsim.llm.training import plan_training
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.text.source import Source
from tests.builders import model, scenario, summary, training
from tests.formats.files import LAUNCH_SCRIPT, MODEL_CONFIG, SLURM, TEXTS, TORCHTITAN, imported, said

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
FLAGS = "--num-layers 8 --hidden-size 1024 --num-attention-heads 16 --seq-length 1024 --bf16"
TRAIN = f"torchrun --nproc_per_node 8 pretrain_gpt.py {FLAGS}"
TP = "--tensor-model-parallel-size"


def read(texts, **options):
    report = fabricsim.import_text(texts, **options)
    return report, load_scenario(Source("scenario.yaml", report["scenario"]))


def job_of(texts, **options):
    return read(texts, **options)[1].jobs[0]


def test_a_script_gives_its_cluster_job_and_nccl_settings():
    report, loaded = read(LAUNCH_SCRIPT)
    job = loaded.jobs[0]
    assert (loaded.cluster.node, report["gpus"], loaded.nccl.ib_qps_per_connection) == ("dgx-h200", 32, 2)
    assert (job.tp, job.pp, job.micro_batch, job.global_batch, job.zero, job.overlap_reduce) == (2, 4, 2, 64, 0, False)
    # Megatron's SwiGLU is 2/3 of 4 × hidden, rounded down to 64. It pads the vocabulary to 128 × tp.
    assert (job.model.hidden, job.model.ffn_hidden, job.model.vocab) == (1024, 2688, 32000)
    assert report["warnings"] == []
    assert job_of(LAUNCH_SCRIPT, environment={"TP": "4"}).model.vocab == 32256


@pytest.mark.parametrize(
    "script",
    [
        f"T=2; T=$(( T > 1 ? T * 2 : 1 )); {TRAIN} {TP}=$T",
        f"T=`expr 9 / 2`\n{TRAIN} {TP} $T 2>&1 | tee log",
        f'let "T = 1"; ((T++)); T=$(echo "$T^2" | bc); {TRAIN} > log {TP} $T',
        f"NAME=tp4_pp1; T=${{NAME%%_*}}; {TRAIN} {TP} ${{T#tp}}",
        f"SIZE=7B; case $SIZE in 1B) T=1;; 7B|8B) T=4;; *) T=8;; esac; {TRAIN} {TP} $T",
        f'A=1; if [ $A = 2 -o -z "$A" ]; then T=1; elif [[ $A == 1* && ! $A -gt 3 ]]; then T=4; fi; {TRAIN} {TP} $T',
        f'go() {{ local t=$1; shift; {TRAIN} {TP} "$t" "$@"; }}; go 4 --swiglu',
        f"declare -A T=([small]=1 [big]=4); K=big; {TRAIN} {TP} ${{T[$K]}}",
        f'A=("{TP} 2"); A+=("{TP} 4"); cd /x && {TRAIN} ${{A[@]}}',
        f'CMD="{TRAIN} {TP} \\$T"; T=4; echo $CMD; eval $CMD',
        f'T=4; srun --container-image x bash -c "cd /x; {TRAIN} {TP} $T"',
        f"read -r -d '' A <<EOF\n{TP} 4\nEOF\n{TRAIN} $A",
        f"T=4\nsbatch <<EOF\n#!/bin/bash\n{TRAIN} \\\\\n {TP} $T\nEOF",
        f'A="{TP} 4"; if [ -d ckpt ]; then A="$A --load ckpt"; fi; {TRAIN} $A',
        f"{TRAIN} \\  \n  {TP} 4",
        f"me@login:~$ {TRAIN} \\\n  {TP} 4",
        f"{FLAGS}\n{TP} 4",
        f': "${{T:=4}}"\nDATA=<Specify path>\n{TRAIN} {TP} $T --data-path $DATA',
    ],
)
def test_scripts_as_people_write_them(script):
    assert job_of(script + "\n").tp == 4


def test_megatron_deepspeeds_experts_are_in_every_other_layer():
    shape = job_of(f"{TRAIN} --deepspeed --num-experts 8 --moe-expert-parallel-size 8\n").model
    assert (shape.top_k, shape.dense_layers) == (1, (0, 2, 4, 6))


def test_a_scripts_own_options_are_followed():
    script = (
        f'T=1; while [[ $# -gt 0 ]]; do case "$1" in --tp) T=$2; shift 2;; *) shift;; esac; done; {TRAIN} {TP} $T\n'
    )
    assert job_of(script, script_arguments=["-v", "--tp", "4"]).tp == 4


@pytest.mark.parametrize(
    ("launcher", "gpus"),
    [
        ("#SBATCH -N 3\n#SBATCH --ntasks-per-node=4\n##SBATCH -N 9\nsrun python", 12),
        ("#SBATCH --nodes=9\nsrun -N2 --ntasks-per-node 8 python", 16),
        ("mpirun -np 24 python", 24),
        ("deepspeed --num_nodes 2 --num_gpus 8", 16),
        ("python -m torch.distributed.run --nnodes=2:4 --nproc-per-node=gpu", 32),
    ],
)
def test_the_count_of_gpus(launcher, gpus):
    assert read(f"{launcher} pretrain_gpt.py {FLAGS}\n")[0]["gpus"] == gpus


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"{TRAIN} {TP} $T", rf"{TP} is \$T.*--env"),
        (f"{TRAIN} {TP} $(cat tp.txt)", r"\$\(cat tp.txt\)"),
        (f"if [ -f big ]; then T=8; else T=2; fi; {TRAIN} {TP} $T", r"outcome of `if \[ -f big"),
        (f"{TRAIN} {TP} 3", "not divisible by tp 3"),
        (f"{TRAIN} --num-experts 4 --moe-layer-freq '__import__(1)'", "should be a number, or a list"),
        (f"A=x; {'A=$A$A; ' * 40}{TRAIN}", "past the limit"),
        (f"f() {{ f; }}; f; {TRAIN}", "nest too deeply"),
        (f"{'for i in {1..200}; do ' * 4}:{'; done' * 4}; {TRAIN}", "more statements than the limit"),
    ],
    ids=range(8),
)
def test_what_cannot_be_known_is_named(script, words):
    with pytest.raises(ScenarioError, match=words):
        read(script + "\n")


@pytest.mark.parametrize(
    ("typed", "meant"), [("--tensor-model-paralel-size 2", TP), ("--global-batch-sizes 64", "--global-batch-size")]
)
def test_a_misspelt_flag_is_not_taken_as_harmless(typed, meant):
    report, _ = read(f"{TRAIN} {typed}")
    assert f"Did you mean {meant}?" in said(report)
    assert "leave time as it is" not in said(report, "assumed")


def test_a_real_flag_is_not_taken_for_a_misspelling():
    assert "Did you mean" not in said(read(f"{TRAIN} --decoder-seq-length 128 --no-sequence-parallel")[0])


def test_doubts_are_listed():
    report, _ = read(f"{TRAIN} --optimizer-cpu-offload --novel --save $OUT $EXTRA \\\n# --swiglu \\\n {TP} 4\n")
    assert "not modelled: --optimizer-cpu-offload." in said(report)
    assert "$EXTRA after --save" in said(report) and "line 3 reach no command" in said(report)
    assert "--novel" in said(report, "assumed") and "values of --save" in said(report, "assumed")


def test_nothing_is_run_and_text_in_memory_opens_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sizes.sh").write_text("T=4\n")
    (tmp_path / "config.json").write_text(MODEL_CONFIG)
    script = f'touch ran; X=$(touch ran); source "$(dirname "$0")/sizes.sh"; {TRAIN} {TP} ${{T:-1}}\n'
    assert load_scenario(imported(tmp_path, script)[1]).jobs[0].tp == 4
    report, loaded = read(script)
    assert loaded.jobs[0].tp == 1 and "sizes.sh, which was not read" in said(report)
    with pytest.raises(ScenarioError, match="cannot name a file"):
        read(script, overrides={"jobs.0.model": "config.json"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["megatron", "torchtitan", "hugging-face", "iblinkinfo"])
@SEEDED
@given(share=st.floats(0.01, 0.999))
def test_a_file_cut_within_a_line_is_never_read_as_whole(name, share):
    text = TEXTS[name]
    part = text[: int(len(text) * share)]
    try:
        report = fabricsim.import_text(part)
    except ScenarioError as error:
        assert "cut short" in str(error)
    else:
        whole = fabricsim.import_text(text)
        assert "cut short" in said(report) or (report["scenario"], report["graph"]) == (
            whole["scenario"],
            whole["graph"],
        )


EXPERTS = {"experts": 8, "top_k": 2, "shared_experts": 1, "dense_layers": 1, "dense_ffn_hidden": 2048}


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ({}, {"tp": 2, "pp": 2, "virtual_stages": 2, "recompute": "full", "precision": "fp8"}),
        ({"layers": 7}, {"pp": 4, "zero": 0, "rank_order": "tp-cp-ep-pp-dp", "gradient_precision": "bf16"}),
        ({}, {"cp": 2, "zero": 3, "shard_group": 8, "micro_batch": 2}),
        (EXPERTS, {"tp": 2, "ep": 4, "expert_tp": 1, "mtp_layers": 1, "bucket_size": "4 MB", "dispatcher_sms": 16}),
    ],
)
def test_a_plans_command_imports_back_as_the_same_step(shape, keys):
    def step_of(loaded):
        return plan_training(loaded.jobs[0], loaded.cluster.hardware.gpu, loaded.cluster.hardware.gpus)

    first = load_scenario(scenario(2, 8, training(model(**shape), 32, 256, **keys)))
    before = step_of(first)
    after = step_of(read(megatron_command(first.jobs[0], before, 8) + "\n")[1])
    for part in ("layout", "chunks", "parameters", "memory", "micro_batches"):
        assert repr(getattr(after, part)) == repr(getattr(before, part))
    assert after.data_parallel.buckets == before.data_parallel.buckets


def test_all_that_plan_prints_imports(tmp_path):
    (tmp_path / "job.yaml").write_text(read(LAUNCH_SCRIPT)[0]["scenario"])
    printed = CliRunner().invoke(app, ["plan", str(tmp_path / "job.yaml"), "--engine", "analytic", "--workers", "1"])
    report, loaded = read(printed.stdout)
    assert report["gpus"] == 32 and f"Best: tp {loaded.jobs[0].tp}, " in printed.stdout


@pytest.mark.parametrize("key", ["overlap_reduce", "overlap_gather", "overlap_tp", "overlap_pipeline"])
def test_an_overlap_that_a_script_leaves_off_costs_time(key):
    def time_s(**keys):
        job = training("llama3-8b", 16, 4096, tp=2, pp=4, virtual_stages=2, **keys)
        return summary(scenario(4, 8, job), "analytic")["time_s"]

    assert time_s(**{key: False}) > time_s(**{key: True}) == time_s()


def test_torchtitan():
    report, loaded = read(TORCHTITAN)
    job = loaded.jobs[0]
    assert (report["gpus"], job.tp, job.zero, job.shard_group, job.global_batch, job.micro_batch) == (
        16,
        2,
        3,
        4,
        16,
        2,
    )
    assert (job.model.layers, job.recompute, job.gradient_precision) == (32, "full", "fp32")
    piped = 'pipeline_parallel_degree = 2\npipeline_parallel_schedule = "Interleaved1F1B"\n[act'
    job = job_of(TORCHTITAN.replace("= 4\n", "= -1\n").replace("[act", piped), overrides={"cluster.nodes": 4})
    assert (job.pp, job.virtual_stages, job.micro_batch, job.global_batch, job.shard_group) == (2, 2, 1, 16, 4)


def test_a_node_a_fabric_a_model_and_a_job_combine():
    job = TORCHTITAN.replace('"8B"', '"mine"').replace("= 4\n", "= -1\n")
    with pytest.raises(ScenarioError, match=r"'mine', is not known.*config.json"):
        read(job)
    report = fabricsim.import_text({"a": TEXTS["nvidia-smi"], "b": SLURM, "c": MODEL_CONFIG, "d": job})
    assert report["format"] == "nvidia-smi+slurm+hugging-face+torchtitan" and "<graphml" in report["graph"]
    assert f"Training on {report['gpus']} GPUs" in said(report, "found") and "4 layers" in said(report, "found")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"zero_optimization": {"stage": 3}}', "a DeepSpeed config.*config.json instead"),
        ("model:\n  tensor_model_parallel_size: 2\n", "NeMo"),
        ("JobID|Submit|Elapsed|NNodes\n1|2026-03-13T08:00:00|10:00|1\n", "record of jobs.*fleet"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,374,44\n", "requests.trace"),
        ("CA 'mlx5_0'\n\tCA type: MT4129\n", "ibstat.*ibnetdiscover"),
        (b"SQLite format 3\0\x10\0", "Nsight Systems.*torch.profiler"),
    ],
)
def test_a_known_format_that_is_not_read_is_named(tmp_path, content, words):
    with pytest.raises(ScenarioError, match=words):
        imported(tmp_path, content)
