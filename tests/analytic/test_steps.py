import numpy as np
import pytest
from pytest import approx

from fabricsim.analytic.data_parallel import BucketTimes, gather_stall_s, reduction_tail_s, sharded_pass_s
from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.inference import estimate_inference
from fabricsim.analytic.training import estimate_training
from fabricsim.collectives.nccl.platform import platform_of
from fabricsim.jobs.dispatchers import equipment_of
from fabricsim.jobs.placing import place_jobs
from fabricsim.llm.inference import plan_inference
from fabricsim.llm.training import plan_training
from fabricsim.scenario.loading.load import load_scenario
from tests.builders import HCA_BYTES_PER_S, LAYER_TIME, first_job, inference, model, scenario, training


def estimate(spec):
    loaded = load_scenario(spec)
    job, hardware = loaded.jobs[0], loaded.cluster.hardware
    cost = ExchangeCost(platform_of(loaded), np.arange(hardware.gpus))
    if job.kind == "training":
        return estimate_training(plan_training(job, hardware.gpu, hardware.gpus), cost)
    return estimate_inference(plan_inference(job, equipment_of(place_jobs(loaded)[0])), cost)


@pytest.mark.parametrize(
    ("keys", "idle_s"),
    [
        ({}, 0.180),
        ({"schedule": "gpipe"}, 0.180),
        ({"virtual_stages": 2}, 0.090),
        ({"schedule": "zero-bubble"}, 0.060),
        ({"schedule": "dualpipe"}, 0.040),
    ],
)
def test_a_step_is_its_work_and_its_bubble(keys, idle_s):
    step = estimate(scenario(4, 1, training(model(8), 8, pp=4, layer_time=LAYER_TIME, **keys)))
    assert step.step_time_s == approx(0.480 + idle_s, rel=0.005)
    assert step.bubble_fraction == approx(idle_s / (0.480 + idle_s), abs=0.005)
    assert sum(step.breakdown_s.values()) == approx(step.step_time_s)
    assert step.bytes["pp"] == 8 * 2 * (4 * keys.get("virtual_stages", 1) - 1) * 128 * 256 * 2


def test_the_slowest_stage_sets_the_pace():
    # Stages of 1, 2, 2 and 1 layers: one micro-batch through all, and seven more through a middle stage.
    step = estimate(scenario(4, 1, training(model(6), 8, pp=4, layer_time=LAYER_TIME)))
    assert step.step_time_s == approx((6 + 7 * 2) * 0.030, rel=0.005)


@pytest.mark.parametrize("hcas", [8, 4])
def test_groups_that_share_an_hca_share_its_bandwidth(hcas):
    work = training(model(8, 8192, 64), 2, tp=8, zero=0, software="megatron-2022")
    step = estimate(scenario(2, 8, work, cluster={"nics_per_node": hcas}))
    gradient_bytes = 2 * 8 * 12 * 8192**2
    assert step.breakdown_s["dp"] == approx(gradient_bytes / hcas / HCA_BYTES_PER_S, rel=0.1)


def test_only_the_last_reduction_is_exposed_behind_enough_compute():
    assert reduction_tail_s([BucketTimes(0, 5, 2, 0)] * 4) == 2
    assert reduction_tail_s([BucketTimes(0, 1, 2, 0)] * 4) == 1 + 4 * 2 - 4 * 1


def test_only_the_first_gather_is_exposed_behind_enough_compute():
    assert gather_stall_s([BucketTimes(5, 0, 0, 2)] * 4) == 2
    assert gather_stall_s([BucketTimes(1, 0, 0, 2)] * 4) == 4 * 2 - 3 * 1


def test_prefetch_hides_all_but_the_first_gather():
    layers = [BucketTimes(5, 10, 3, 2)] * 4
    assert sharded_pass_s(layers, prefetch=1, backward=False) == (2, 0)
    assert sharded_pass_s(layers, prefetch=0, backward=False) == (4 * 2, 0)
    assert sharded_pass_s(layers, prefetch=1, backward=True) == (2, 3)


def test_the_cache_crosses_the_network_before_the_first_token():
    def first_token_s(nodes, **keys):
        return estimate(scenario(nodes, 8, inference("llama3-70b", 32768, tp=8, batch=4, **keys))).time_to_first_token_s

    cache_bytes = 4 * 32768 * 80 * 2 * 8 * 128 * 2
    added_s = first_token_s(2, prefill={"gpus": 8}) - first_token_s(1)
    assert added_s == approx(cache_bytes / 8 / HCA_BYTES_PER_S, rel=0.1)


DENSE, MIXTURE = model(8, 4096, 32), model(8, 2048, 16, experts=8, top_k=2)


@pytest.mark.parametrize(
    "work",
    [
        training(DENSE, 16, 4096, tp=4, pp=2, cp=2),
        training(DENSE, 16, 4096, tp=2, pp=4, virtual_stages=2),
        training(DENSE, 16, 4096, tp=4, pp=2, zero=0, sequence_parallel=False, software="megatron-2021"),
        training(DENSE, 32, 4096, zero=2),
        training(DENSE, 32, 4096, zero=3, shard_group=8),
        training(DENSE, 16, 4096, cp=4, cp_kind="all-to-all", pp=4, schedule="zero-bubble"),
        training(MIXTURE, 64, 4096, ep=4, pp=4, schedule="dualpipe"),
        training(MIXTURE, 16, 4096, tp=2, ep=8, expert_skew=0.5),
        inference(MIXTURE, 4096, tp=2, ep=8, batch=8, prefill={"gpus": 8}),
    ],
)
def test_the_closed_form_agrees_with_the_simulation(work):
    spec = scenario(4, 4, work, nccl={"NCCL_ALGO": "Ring"})
    simulated = first_job(spec)
    assert simulated["analytic_time_s"] == approx(simulated["time_s"], rel=0.1)
    assert estimate(spec).bytes == approx(simulated["bytes"], rel=0.01)
