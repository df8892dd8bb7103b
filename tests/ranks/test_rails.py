"""Beside other jobs, each rail of GPUs in lock step goes through its gradient buckets at its own pace."""

import numpy as np
import pytest
from pytest import approx

import fabricsim
from fabricsim.ranks import runner
from tests.builders import HCA_BYTES_PER_S, flows, model, scenario, training

# Two replicas of two GPUs. Compute takes no time to speak of, so all 16 buckets are issued at once.
JOB = training(model(16, 4096, 16), 2, 16, tp=2, zero=0, gpus=4, bucket_size="100 MB", name="training") | {
    "layer_time": {"forward": "1 us", "backward": "1 us"}
}
NEIGHBOUR = flows([(0, 1)], "1 MB", gpus=2)
SPEED_FACTOR, SPELL_S = 0.1, 0.02
LOST_S = (1 - SPEED_FACTOR) * SPELL_S
# Each rail is slow for one spell, and the spells do not overlap.
SPELLS = [
    {"kind": "link-slow", "link": [f"node0.hca{rail}", "leaf0"], "speed_factor": SPEED_FACTOR}
    | {"at": f"{at_s} s", "until": f"{at_s + SPELL_S} s"}
    for rail, at_s in enumerate([0.01, 0.07])
]


def run(faults=SPELLS, **simulation):
    fabric = {"transport": "ideal", "topology": "non-rail", "leaf_ports": 8, "spines": 1}
    spec = scenario(3, 2, JOB, NEIGHBOUR, fabric=fabric, faults=faults, nccl={"NCCL_ALGO": "ring"})
    return fabricsim.run(spec | {"simulation": {"trace": "ops"} | simulation}, "flow")


@pytest.fixture(params=["compiled", "plain"])
def result(request, monkeypatch):
    with monkeypatch.context() as patch:
        if request.param == "plain":
            patch.setattr(runner, "can_be_compiled", lambda processes: False)
        else:
            patch.setattr(runner, "PlainRanks", None)  # so that falling back to them fails
        return run()


def test_rails_that_are_slow_in_turn_cost_one_spell_and_not_two(result):
    job, healthy, exact = (one.summary["jobs"][0] for one in (result, run([]), run(exact=True)))
    assert "training: GPUs in lock step share a process" in result.summary["shortcuts"]
    assert job["time_s"] - healthy["time_s"] == approx(LOST_S, rel=0.02)
    assert job["time_s"] == approx(exact["time_s"], rel=1e-3)
    assert job["breakdown_s"] == approx(exact["breakdown_s"], abs=1e-3 * exact["time_s"])
    assert job["bytes"] == exact["bytes"]


def test_each_rail_has_its_rows_and_the_critical_path_follows_one_rail(result):
    def reductions(ops):
        return ops[(ops.traffic == "dp") & (ops.kind == "all-reduce")]

    own, exact = reductions(result.ops), reductions(run(exact=True).ops)
    assert np.sort(own.end_s) == approx(np.sort(exact.end_s), abs=1e-4)

    path, job = result.critical_path, result.summary["jobs"][0]
    by_cause_s = (path.end_s - path.start_s).groupby(path.cause).sum()
    assert by_cause_s.sum() == approx(job["time_s"]) and "idle" not in by_cause_s
    assert by_cause_s["dp"] == approx(job["breakdown_s"]["dp"], rel=0.01)
    # Each of two replicas sends its gradients once, and a GPU has half of them, in 4 bytes each.
    assert by_cause_s["dp"] == approx(2 * job["parameters"] / HCA_BYTES_PER_S + LOST_S, rel=0.05)
