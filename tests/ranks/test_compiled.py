"""Ranks advanced by the flow kernel, against the plain SimPy ranks that run the same programs."""

import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import fabricsim
from fabricsim.ranks import runner
from tests.builders import inference, leaf_spine, model, scenario, training

DENSE = model(8, 2048, 16)
PIPELINE = training(DENSE, 16, 2048, tp=2, pp=4)
JOBS = {
    "1f1b": PIPELINE,
    "interleaved": PIPELINE | {"virtual_stages": 2, "zero": 2},
    "sharded": training(DENSE, 32, 1024, zero=3),
    "context": training(DENSE, 8, 4096, cp=4, pp=2),
    "experts": training(DENSE | {"experts": 16, "top_k": 2}, 32, 1024, pp=2, ep=8),
    "three steps": PIPELINE | {"steps": 3},
    "inference": inference(DENSE, tp=8),
}
FAULTS = {
    "slow gpu": {"kind": "gpu-slow", "device": "node1.gpu0", "speed_factor": 0.5, "at": "3 ms", "until": "15 ms"},
    "stragglers": {"kind": "stragglers", "probability": 0.3, "speed_factor": 0.6},
    "passing stragglers": {"kind": "stragglers", "probability": 0.3, "speed_factor": 0.6, "period": "4 ms"},
    "slow link": {"kind": "link-slow", "link": ["leaf0", "spine0"], "speed_factor": 0.1, "at": "5 ms"},
    "dead link": {"kind": "link-down", "link": ["leaf0", "spine0"], "at": "5 ms"},
}


def crowded(*jobs, trace="summary", faults=()):
    fabric = leaf_spine(8, 2, reroute_delay="1 ms")
    jobs = [job | {"placement": "random"} for job in jobs]
    return scenario(8, 4, *jobs, fabric=fabric, faults=list(faults), simulation={"trace": trace})


@pytest.fixture
def both_ways(monkeypatch):
    def run(spec):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "PlainRanks", None)  # so that falling back to them fails
            compiled = fabricsim.run(spec, "flow")
        with monkeypatch.context() as patch:
            patch.setattr(runner, "can_be_compiled", lambda processes: False)
            return compiled, fabricsim.run(spec, "flow")

    return run


def times_s(result):
    return [job["time_s"] for job in result.summary["jobs"]]


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_takes_the_same_time_and_sends_the_same_bytes(both_ways, job):
    compiled, plain = both_ways(crowded(job))
    assert times_s(compiled) == approx(times_s(plain), rel=1e-3)
    assert compiled.links.bytes.to_numpy() == approx(plain.links.bytes.to_numpy())
    assert compiled.summary["network"]["collisions"] == approx(plain.summary["network"]["collisions"], rel=0.05)


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_costs_the_same(both_ways, fault):
    compiled, plain = both_ways(crowded(PIPELINE, faults=[fault]))
    assert times_s(compiled) == approx(times_s(plain), rel=1e-3)
    assert times_s(compiled)[0] > 1.01 * times_s(fabricsim.run(crowded(PIPELINE), "flow"))[0]


def test_the_operations_and_the_critical_path_are_the_same(both_ways):
    compiled, plain = both_ways(crowded(JOBS["interleaved"], trace="ops"))

    def in_order(ops):
        """Rows of one instant may be numbered in any order."""
        columns = ["rank", "kind", "traffic", "chunk", "micro_batch", "start_s", "end_s"]
        return ops[ops.end_s > ops.start_s + 1e-6][columns].sort_values(columns, ignore_index=True)

    assert_frame_equal(in_order(compiled.ops), in_order(plain.ops), check_categorical=False, rtol=1e-3, atol=1e-5)
    assert len(compiled.critical_path) == approx(len(plain.critical_path), rel=0.1)
    assert compiled.critical_path.end_s.max() == approx(plain.critical_path.end_s.max(), rel=1e-3)


def test_a_users_process_shares_the_fabric_with_compiled_ranks(both_ways):
    def all_to_all(rank):
        for _ in range(4):
            yield rank.collective("all-to-all", 200e6)

    job = PIPELINE | {"gpus": 16, "name": "training"}
    compiled, plain = both_ways(crowded(job, {"kind": "process", "process": all_to_all, "gpus": 16, "name": "own"}))
    assert times_s(compiled) == approx(times_s(plain), rel=2e-3)
    assert compiled.summary["jobs"][0]["slowdown"] > 1.01


ON_RAILS = {
    "pipeline": PIPELINE | {"pp": 2, "steps": 2},
    "sharded": training(DENSE, 8, 1024, tp=2, zero=3),
    "experts": training(DENSE | {"experts": 16, "top_k": 2}, 16, 1024, tp=2, ep=4),
    "dualpipe": PIPELINE | {"pp": 2, "schedule": "dualpipe"},
}


@pytest.mark.parametrize("fault", [None, "stragglers", "slow gpu", "dead link"])
@pytest.mark.parametrize("job", ON_RAILS.values(), ids=ON_RAILS)
def test_neighbours_whose_rails_go_apart_take_the_same_time(both_ways, job, fault):
    faults = [FAULTS[fault]] if fault else []
    compiled, plain = both_ways(
        crowded(*(job | {"gpus": 16, "name": name} for name in "ab"), trace="ops", faults=faults)
    )
    assert times_s(compiled) == approx(times_s(plain), rel=2e-3)
    for own, other in zip(compiled.summary["jobs"], plain.summary["jobs"], strict=True):
        assert own["breakdown_s"] == approx(other["breakdown_s"], abs=2e-3 * other["time_s"])
    assert compiled.links.bytes.to_numpy() == approx(plain.links.bytes.to_numpy())
    assert compiled.ops.groupby("job").end_s.max().tolist() == approx(times_s(compiled))
    assert (compiled.ops.kind != "wait").sum() == (plain.ops.kind != "wait").sum()
