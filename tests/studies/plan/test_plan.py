import shlex

import pytest
from pytest import approx

import fabricsim
from fabricsim import ScenarioError
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.studies.plan.layouts import Choice, Layouts
from tests.builders import LAYER_TIME, collective, first_job, leaf_spine, model, scenario, training

SHAPE = model(4, 2048, 4)
SMALL_GPU = {"gpu": {"memory": "4.5 GiB"}}


def plan(spec, *arguments, **options):
    return fabricsim.plan(spec, *arguments, workers=1, **options)


@pytest.mark.parametrize(
    "spec",
    [
        scenario(2, 2, training(SHAPE, 4, 1024), cluster=SMALL_GPU),
        # The closed form does not see this fabric's thin spine.
        scenario(
            4, 1, training(SHAPE, 4, 1024, placement="random"), fabric=leaf_spine(2, 1, uplink_bandwidth="20 Gb/s")
        ),
    ],
)
def test_the_winner_is_within_two_percent_of_simulating_every_candidate(spec):
    layouts, times_s = Layouts(place_jobs(load_scenario(spec))[0], Choice._fields), []
    for choice in layouts.every_choice():
        try:
            job = first_job(spec | {"jobs": [spec["jobs"][0] | choice._asdict()]}, trace="summary")
        except ScenarioError:
            continue
        times_s += [job["step_time_s"]] * job["fits"]
    table = plan(spec, finalists=4)
    assert len(times_s) > 4 * len(table)
    assert table.fits.all()
    assert table.step_time_s[0] == approx(min(times_s), rel=0.02)


def test_a_layout_whose_state_overflows_is_not_tried_with_recomputation(monkeypatch):
    spec = scenario(2, 2, training(SHAPE, 4, 1024), cluster={"gpu": {"memory": "3.5 GiB"}})
    layouts, planned = Layouts(place_jobs(load_scenario(spec))[0], Choice._fields), []
    step = layouts.step
    monkeypatch.setattr(layouts, "step", lambda choice: planned.append(choice) or step(choice))
    assert layouts.ranked()[0].fits
    assert len(planned) == len(set(planned))
    assert {choice.recompute for choice in planned if choice.degrees == (1, 1, 1, 1)} == {"none"}


def test_keys_that_the_job_sets_stay_fixed_unless_freed():
    spec = scenario(1, 4, training(SHAPE, 8, tp=1, recompute="full"))
    fixed = plan(spec, overrides={"jobs.0.micro_batch": 2})
    assert fixed[["tp", "recompute", "micro_batch"]].drop_duplicates().to_numpy().tolist() == [[1, "full", 2]]
    assert fixed.pp.nunique() > 1
    assert plan(spec, free=["recompute"], finalists=1).recompute[0] == "none"


def test_a_saved_scenario_says_that_nothing_was_searched(tmp_path):
    fabricsim.run(scenario(1, 2, training(SHAPE, 2)), "flow").save(tmp_path)
    assert "--free all" in plan(tmp_path / "scenario.json").warnings.item()
    assert len(plan(tmp_path / "scenario.json", free="all", finalists=2)) > 1


def test_measured_layer_times_are_not_stretched_over_other_layouts():
    table = plan(scenario(1, 4, training(SHAPE, 8, layer_time=LAYER_TIME)))
    assert set(table.tp) == set(table.micro_batch) == {1}


def test_experts_are_spread_when_they_do_not_fit():
    spec = scenario(1, 8, training(model(2, 2048, 4, experts=8, top_k=2), 8, tp=1, pp=1), cluster=SMALL_GPU)
    best = plan(spec, finalists=2).iloc[0]
    assert best.fits
    assert best.ep > 1
    assert f"--expert-model-parallel-size {best.ep} " in best.megatron_flags


def test_when_nothing_fits_the_smallest_is_shown():
    table = plan(scenario(1, 2, training("llama3-70b", 2, 1024)))
    assert (table.fits.tolist(), table.on_front.tolist()) == ([False], [False])


def test_the_front_leaves_out_a_fabric_that_costs_more_for_nothing():
    job = training(SHAPE, 4, tp=1, pp=1, micro_batch=1, gpus=[0, 2, 1, 3])
    table = plan(scenario(4, 1, job, fabric=leaf_spine(2, 1, routing="static")), {"fabric.spines": [1, 2, 8]})
    assert dict(zip(table["fabric.spines"], table.on_front, strict=True)) == {1: True, 2: True, 8: False}


def flags(shape, **keys):
    layout = {"tp": 2, "pp": 2, "cp": 1, "micro_batch": 1, "virtual_stages": 2, "recompute": "full"} | keys
    return plan(scenario(1, 4, training(shape, 4, **layout)), engine="analytic").megatron_flags.item()


def test_megatron_flags():
    assert flags(model(8)) == (
        "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --sequence-parallel --tp-comm-overlap "
        "--num-virtual-stages-per-pipeline-rank 2 --micro-batch-size 1 --global-batch-size 4 --seq-length 128 "
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --bf16 "
        "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather"
    )


@pytest.mark.parametrize(
    ("keys", "flag"),
    [
        ({"precision": "fp16"}, "--accumulate-allreduce-grads-in-fp32"),
        ({"flash_attention": False}, "--attention-backend unfused"),
        ({"bucket_size": "100 MB", "tp": 1}, "--ddp-bucket-size 25000000"),  # of 4 bytes each
        ({"zero": 3, "pp": 1, "virtual_stages": 1}, "--ckpt-format fsdp_dtensor"),
        ({"rank_order": "pp-dp", "tp": 1}, "--use-tp-pp-dp-mapping"),
    ],
)
def test_the_flags_follow_what_was_simulated(keys, flag):
    assert flag in flags(model(8), **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"dispatcher": "all-to-all"}, "--moe-token-dispatcher-type alltoall"),
        ({"dispatcher_sms": 16}, "--moe-flex-dispatcher-backend deepep --moe-flex-dispatcher-num-sms 16"),
        ({"expert_overlap": True, "recompute": "none"}, "--overlap-moe-expert-parallel-comm"),
        ({"mtp_layers": 1}, "--mtp-num-layers 1 --pipeline-model-parallel-layout 'Ett|(ttt|)*2mL'"),
    ],
)
def test_the_flags_exchange_tokens_as_simulated(keys, words):
    assert words in flags(model(8) | {"experts": 4}, tp=1, ep=2, **keys)


@pytest.mark.parametrize(
    ("keys", "is_left_out"), [({"rank_order": "dp-pp"}, False), ({"zero": 2}, True), ({"schedule": "1f1b"}, False)]
)
def test_a_warning_names_what_the_flags_leave_out(keys, is_left_out):
    job = training(model(8), 4, tp=1, pp=2, cp=1, micro_batch=1, virtual_stages=2, **keys)
    assert ("flags do not cover" in plan(scenario(1, 4, job), engine="analytic").warnings.item()) == is_left_out


def test_uneven_layers_get_a_layout_string_and_no_count_of_virtual_stages():
    words = shlex.split(flags(model(14)))
    layout = words[words.index("--pipeline-model-parallel-layout") + 1]
    assert layout == "Ettt|(t*4|)*2tttL"
    assert "--num-virtual-stages-per-pipeline-rank" not in words


@pytest.mark.parametrize(
    ("jobs", "options", "words"),
    [
        ([collective("all-reduce", "1 MiB")], {}, "needs a training job"),
        ([training(SHAPE, 4, tp=3)], {}, "no layout is possible.*heads"),
        ([training(SHAPE, 4)], {"free": ["dp"]}, "micro_batch"),
        ([training(SHAPE, 4, gpus=2)] * 2, {}, "--job"),
    ],
)
def test_bad_plans(jobs, options, words):
    with pytest.raises(ScenarioError, match=words):
        plan(scenario(1, 4, *jobs), **options)
