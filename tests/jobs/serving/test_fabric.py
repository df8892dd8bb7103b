import pytest
from pytest import approx

import fabricsim
from fabricsim.jobs.serving import handover, workload
from tests.builders import HCA_BYTES_PER_S, IDEAL, first_job, flows, model, scenario, serving, summary

SHAPE = model(4, 4096, 32, ffn_hidden=1024, experts=16, top_k=4)
TOKEN_BYTES = 4 * 2 * 4096 * 2
SLOW_SPELL = {
    "kind": "link-slow",
    "link": ["node3.hca0", "leaf0"],
    "speed_factor": 0.02,
    "at": "50 ms",
    "until": "0.1 s",
}


def split(*others, fabric=IDEAL, faults=(), **keys):
    """Two GPUs prefill, and four share the experts and decode. Each has a node to itself."""
    keys = {"gpus": 6, "ep": 4, "prefill": {"gpus": 2, "ep": 1}, "requests": {"rate": 150, "count": 16}} | keys
    return scenario(8, 1, serving(SHAPE, 4096, 20, **keys), *others, fabric=fabric, faults=list(faults))


def test_a_cache_takes_the_time_of_its_bytes_on_the_link():
    result = fabricsim.run(
        scenario(2, 1, serving(SHAPE, 4096, 4, {"concurrency": 1, "count": 3}, prefill={"gpus": 1})), "flow"
    )
    assert result.requests.transfer_s.to_numpy() == approx(4096 * TOKEN_BYTES / HCA_BYTES_PER_S, rel=0.01)
    assert result.flows.bytes.tolist() == [4096 * TOKEN_BYTES] * 3
    assert result.summary["jobs"][0]["bytes"]["kv"] == result.summary["network"]["bytes"]["nic"]


@pytest.mark.parametrize("prefill", [{"tp": 1, "pp": 1}, {"tp": 4, "pp": 1}, {"tp": 1, "pp": 4}], ids=str)
def test_each_decoding_gpu_gets_its_own_part_whatever_the_prefill_layout(prefill):
    job = serving(SHAPE, 1000, 2, {"concurrency": 1, "count": 1}, tp=2, pp=2, prefill={"gpus": 4, **prefill})
    sent = fabricsim.run(scenario(2, 4, job), "flow").flows.query("traffic == 'kv'")
    assert sent.groupby("dst_gpu").bytes.sum().to_dict() == dict.fromkeys(range(4, 8), 1000 * TOKEN_BYTES / 4)


@pytest.mark.parametrize("engine", ["flow", "chunk"])
def test_caches_prepared_for_many_receivers_arrive_as_those_prepared_apart(engine, monkeypatch):
    spec = split(requests={"rate": 400, "count": 24, "prompt_len": {"mean": 500}, "output_len": 3})
    apart = summary(spec, engine, trace="summary")
    monkeypatch.setattr(handover, "_MOST_PREPARED_APART", 0)
    together = summary(spec, engine, trace="summary")
    assert together["jobs"][0]["request_parts_s"] == approx(apart["jobs"][0]["request_parts_s"], rel=0.01)
    assert together["network"]["bytes"] == approx(apart["network"]["bytes"])


@pytest.mark.parametrize("keys", [{}, {"faults": [SLOW_SPELL]}, {"ep": 1, "pp": 2}], ids=["plain", "fault", "pipeline"])
def test_reused_and_sampled_exchanges_stand_for_them_all(keys, monkeypatch):
    exact, reused = summary(split(**keys), exact=True, trace="summary"), summary(split(**keys), trace="summary")
    monkeypatch.setattr(workload, "_FLOW_BUDGET", 2500)
    sampled = summary(split(**keys), trace="summary")
    assert "simulated every" in sampled["shortcuts"][-1]
    for quick in (reused, sampled):
        for key in ("ttft_s", "tpot_s"):
            assert quick["jobs"][0][key]["mean"] == approx(exact["jobs"][0][key]["mean"], rel=0.03)
        assert quick["network"]["bytes"]["nic"] == approx(sum(quick["jobs"][0]["bytes"].values()), rel=0.005)
    assert (exact["jobs"][0]["tpot_s"]["mean"] > 1.05 * exact["jobs"][0]["analytic"]["tpot_s"]) == ("faults" in keys)


def test_caches_queue_ahead_of_exchanges_unless_those_have_priority():
    def delay(**keys):
        job = first_job(split(fabric={"transport": "roce"}, **keys), "chunk", trace="summary")
        return job["tpot_s"]["mean"] / job["analytic"]["tpot_s"] - 1

    assert delay() > 0.015
    assert delay(priority=1, prefill={"gpus": 2, "ep": 1, "priority": 0}) < 0.005


@pytest.mark.parametrize(("priority", "times_as_long"), [(1, 2), (2, 1)])
def test_a_cache_shares_its_link_with_another_job_by_priority(priority, times_as_long):
    rival = flows([(1, 0)], "1 GB", gpus=[1, 2], priority=1, share_gpus=True, repeat="until-others-finish")
    job = serving(SHAPE, 4096, 4, {"concurrency": 1, "count": 2}, gpus=2, prefill={"gpus": 1, "priority": priority})
    served = first_job(scenario(3, 1, job, rival))
    alone_s = 4096 * TOKEN_BYTES / HCA_BYTES_PER_S
    assert served["request_parts_s"]["transfer"] == approx(times_as_long * alone_s, rel=0.02)
    assert (served["slowdown"] - 1) * served["alone_latency_s"] == approx((times_as_long - 1) * alone_s, abs=1e-4)


def test_other_jobs_feel_the_exchanges_that_are_not_simulated(monkeypatch):
    rival = flows([(4, 0)], "20 MB", gpus=[0, 1, 2, 3, 4], share_gpus=True, repeat="until-others-finish")
    spec = scenario(5, 1, serving(SHAPE, 4096, 1, {"concurrency": 8, "count": 120}, gpus=4, ep=4), rival)
    exact = summary(spec, exact=True, trace="summary")["jobs"][1]["slowdown"]
    monkeypatch.setattr(workload, "_FLOW_BUDGET", 3000)
    sampled = summary(spec, trace="summary")
    assert any("even pace" in shortcut for shortcut in sampled["shortcuts"])
    assert exact > 1.1
    assert sampled["jobs"][1]["slowdown"] == approx(exact, rel=0.1)


def test_a_slow_gpu_slows_only_its_replica():
    slow = {"kind": "gpu-slow", "device": "node0.gpu0", "speed_factor": 0.5}
    job = serving(SHAPE, requests={"rate": 0.1, "count": 2}, router="round-robin")
    first, second = fabricsim.run(scenario(1, 2, job, faults=[slow]), "flow").requests.tpot_s
    assert first == approx(2 * second, rel=0.01)
