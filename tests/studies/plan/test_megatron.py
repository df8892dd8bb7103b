"""The flags that a plan prints, judged from their own text by the conditions in Megatron-LM's source."""

import random
import re
import shlex

import pytest

import fabricsim
from fabricsim.formats.jobs.megatron import megatron_environment, megatron_flags
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.studies.plan.layouts import Choice, Layouts
from tests.builders import model, scenario, summary, training

ONE_CONNECTION = "export CUDA_DEVICE_MAX_CONNECTIONS=1"
ONE_LAYOUT = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "micro_batch": 1, "virtual_stages": 1, "recompute": "none"}
EXPERTS = {"experts": 8, "top_k": 2}


def plan(shape, global_batch=8, seq_len=128, node="dgx-h100", **keys):
    spec = scenario(1, 8, training(shape, global_batch, seq_len, **keys), cluster={"node": node})
    return fabricsim.plan(spec, engine="analytic", workers=1)


def parse(text):
    pieces = [shlex.split(piece) for piece in text.removeprefix("--").split(" --")]
    return {name: int(rest[0]) if rest and rest[0].isdigit() else "".join(rest) for name, *rest in pieces}


def check_pipeline(flags, layers, micro_batches):
    pp = flags["pipeline-model-parallel-size"]
    virtual = flags.get("num-virtual-stages-per-pipeline-rank", 1)
    if layout := flags.get("pipeline-model-parallel-layout"):
        for repeated in (r"(t)\*(\d+)", r"\((.*?)\)\*(\d+)"):
            layout = re.sub(repeated, lambda match: match[1] * int(match[2]), layout)
        assert (virtual, layout.replace("|", "")) == (1, f"E{'t' * layers}L")
        virtual, rest = divmod(layout.count("|") + 1, pp)
        assert not rest
    else:
        assert layers % (pp * virtual) == 0
    if virtual > 1:
        assert pp > (2 if "no-overlap-p2p-communication" in flags else 1)
        group = flags.get("microbatch-group-size-per-virtual-pipeline-stage", pp)
        assert pp <= group <= micro_batches
        assert not 0 < micro_batches % group < pp


def check_as_megatron_would(text, environment, shape, gpus):
    flags = parse(text)
    tp, pp = flags["tensor-model-parallel-size"], flags["pipeline-model-parallel-size"]
    cp, length = flags.get("context-parallel-size", 1), flags["seq-length"]
    micro_batches, rest = divmod(flags["global-batch-size"] * tp * pp * cp, gpus * flags["micro-batch-size"])
    assert gpus % (tp * pp * cp) == rest == shape["heads"] % tp == 0
    check_pipeline(flags, shape["layers"], micro_batches)
    if "use-megatron-fsdp" in flags:
        assert (pp, flags["ckpt-format"], environment) == (1, "fsdp_dtensor", "unset CUDA_DEVICE_MAX_CONNECTIONS")
    elif tp * cp > 1:
        assert environment == ONE_CONNECTION
    if cp > 1:
        assert length % (2 * cp) == 0
        assert "attention-backend" not in flags
        if flags["cp-comm-type"] == "a2a":
            assert max(1, shape["kv_heads"] // tp) % cp == 0
        else:
            assert "sliding_window" not in shape
    assert "sequence-parallel" in flags or "tp-comm-overlap" not in flags
    assert "overlap-param-gather" not in flags or {"overlap-grad-reduce", "use-distributed-optimizer"} <= set(flags)
    own_tokens, rest = divmod(length, cp * tp if "sequence-parallel" in flags else cp)
    mlp_tp = flags.get("expert-tensor-parallel-size", tp)
    assert rest == shape["ffn_hidden"] % mlp_tp == 0
    if "fp8-format" in flags:
        assert own_tokens * flags["micro-batch-size"] % 8 == shape["ffn_hidden"] // mlp_tp % 16 == 0
    if "experts" in shape:
        expert_dp, rest = divmod(gpus, mlp_tp * flags["expert-model-parallel-size"] * pp)
        assert rest == expert_dp % flags.get("num-distributed-optimizer-instances", 1) == 0
        assert tp == 1 or "sequence-parallel" in flags
        assert mlp_tp == 1 or "disable-bias-linear" in flags
        assert "use-tp-pp-dp-mapping" not in flags or expert_dp == gpus // (tp * pp * cp)


def random_job(seed):
    draw = random.Random(seed).choice
    shape = model(draw([4, 6, 7, 12]), kv_heads=draw([1, 2, 4]), ffn_hidden=draw([1024, 1056, 1026]))
    shape |= draw([{}, EXPERTS]) | draw([{}, {}, {"sliding_window": 64}])
    keys = {
        "zero": draw([0, 1, 1, 2, 3]),
        "cp_kind": draw(["ring", "all-to-all"]),
        "software": draw(["megatron-core", "megatron-2022"]),
        "precision": draw(["bf16", "fp16", "fp8"]),
        "shard_group": draw([None, None, 2]),
        "sequence_parallel": draw([True, True, False]),
        "flash_attention": draw([True, True, False]),
        "virtual_stages": draw([None, None, 2]),
        "rank_order": draw([None, "tp-cp-ep-pp-dp"]),
    }
    return training(shape, draw([8, 24, 40]), draw([2048, 1026, 1028]), **keys)


@pytest.mark.parametrize("seed", range(40))
def test_megatron_accepts_every_layout_that_a_plan_can_offer(seed, monkeypatch):
    monkeypatch.setattr("fabricsim.studies.plan.layouts._MARGIN", 100)  # so that slow layouts are judged too
    job = random_job(seed)
    free = [key for key in Choice._fields if job.get(key) is None]
    layouts = Layouts(place_jobs(load_scenario(scenario(1, 8, job)))[0], free)
    offers = [(layouts.spec(each.choice), layouts.step(each.choice)) for each in layouts.ranked()]
    launches = [(megatron_flags(*offer), megatron_environment(*offer)) for offer in offers]
    if set(launches) == {("", "")}:  # only the job's own keys can rule out plain data parallelism
        assert job["virtual_stages"] or job["precision"] == "fp8"
        return
    for text, environment in launches:
        check_as_megatron_would(text, environment, job["model"], 8)


@pytest.mark.parametrize(
    ("shape", "keys", "words"),
    [
        (model(8), {"pp": 2, "virtual_stages": 2, "software": "megatron-2022"}, "pp 3 or more"),
        (model(8), {"pp": 4, "virtual_stages": 2, "global_batch": 26}, "whole rounds"),  # of 5, 5 and 3
        (model(8), {"pp": 4, "virtual_stages": 2, "global_batch": 4}, "whole rounds"),
        (model(8), {"pp": 2, "zero": 3}, "needs pp 1"),
        (model(sliding_window=64), {"cp": 2}, "sliding window"),
        (model(kv_heads=2), {"tp": 2, "cp": 2, "cp_kind": "all-to-all"}, "kv_heads"),
        (model(), {"cp": 2, "cp_kind": "all-to-all", "seq_len": 130}, "2 × cp"),
        (model(), {"cp": 2, "flash_attention": False}, "flash_attention"),
        (model(), {"tp": 4, "seq_len": 130}, "sequence parallelism"),
        (model(ffn_hidden=1026), {"tp": 4}, "divide the width"),
        (model(ffn_hidden=1056), {"tp": 4, "precision": "fp8"}, "multiple of 16"),
        (model(), {"seq_len": 130, "precision": "fp8"}, "multiple of 8"),
        (model(**EXPERTS), {"ep": 4, "shard_group": 2}, "shard_group"),
        (model(**EXPERTS), {"tp": 2, "sequence_parallel": False}, "sequence_parallel"),
    ],
)
def test_a_refused_layout_runs_with_a_warning_and_gets_no_flags(shape, keys, words):
    keys = {"global_batch": 8} | ONE_LAYOUT | keys
    warnings = summary(scenario(1, 8, training(shape, **keys)), "analytic")["warnings"]
    assert any("Megatron-LM would refuse" in warning and words in warning for warning in warnings)
    (row,) = plan(shape, **keys).itertuples()
    assert (row.megatron_refuses, row.megatron_flags, row.megatron_environment, row.on_front) == (True, "", "", False)
    assert words in row.warnings
    assert row.warnings.count("would refuse") == 1


def test_other_software_is_not_held_to_megatrons_rules():
    job = training(model(sliding_window=64), 8, cp=2, software="fsdp")
    assert "Megatron" not in str(summary(scenario(1, 8, job), "analytic")["warnings"])


def test_a_plan_says_which_rules_left_layouts_out():
    table = plan(model(), zero=3)
    assert (set(table.pp), table.attrs["left_out"]) == ({1}, ["its FSDP (zero 3) needs pp 1"])


@pytest.mark.parametrize(
    ("keys", "environment"),
    [
        ({"tp": 2}, ONE_CONNECTION),
        ({"cp": 2}, ONE_CONNECTION),
        ({}, ""),
        ({"tp": 2, "node": "dgx-b200"}, ""),
        ({"tp": 2, "zero": 2}, "unset CUDA_DEVICE_MAX_CONNECTIONS"),
        ({"tp": 2, "zero": 2, "pp": 2}, ONE_CONNECTION),
    ],
)
def test_the_environment(keys, environment):
    assert plan(model(), **ONE_LAYOUT | keys).megatron_environment.item() == environment


def test_nine_micro_batches_go_through_four_stages_in_rounds_of_five_and_four():
    flags = parse(plan(model(8), 18, **ONE_LAYOUT | {"pp": 4, "virtual_stages": 2}).megatron_flags.item())
    assert flags["microbatch-group-size-per-virtual-pipeline-stage"] == 5


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "fp32"), ("bf16", None)])
def test_fsdp_has_its_own_flag_for_gradients(precision, dtype):
    flags = parse(plan(model(), **ONE_LAYOUT, zero=3, gradient_precision=precision).megatron_flags.item())
    assert flags.get("megatron-fsdp-main-grads-dtype") == dtype
    assert "grad-reduce-in-bf16" not in flags


def test_the_default_bucket_grows_with_dp_and_cp():
    """A layer has 12 × 2048² = 50M parameters, so 64M fill two and 40M one."""
    job = place_jobs(load_scenario(scenario(8, 8, training(model(8, 2048), 32, cp=2))))[0]
    buckets = job.training_step(job.spec).data_parallel.buckets[0]
    assert buckets[1].end_block - buckets[1].first_block == 2
