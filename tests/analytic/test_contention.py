"""The model of contention, against derivations and against the flow engine. HCAs and uplinks carry 50 GB/s."""

import itertools
from statistics import fmean

import pytest
from pytest import approx

import fabricsim
from fabricsim.analytic.contention import traffic
from fabricsim.jobs import forecast
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.studies.plan.layouts import Layouts
from tests.builders import LAYER_TIME, collective, first_job, flows, leaf_spine, model, scenario, training

RINGS = collective("all-reduce", "256 MiB", "ring", groups="per-rail", placement="random")
THIN = {"topology": "non-rail", "switch_radix": 16, "oversubscription": 3}


def across(count, **keys):
    """Flows of 1 GB, 20 ms each, from the first of two leaves of eight hosts to the second."""
    return flows([(host, 8 + host) for host in range(count)], "1 GB", **keys)


def expected(spec):
    return fabricsim.run(spec, "analytic").checks.set_index("statistic").expected


def test_sprayed_flows_share_the_uplinks_evenly():
    job = first_job(scenario(16, 1, across(8), fabric=leaf_spine(8, 2, routing="spray")), "analytic")
    assert job["analytic_time_s"] == approx(0.02, rel=1e-3)
    assert [job["time_s"], job["analytic"]["expected_s"], job["analytic"]["bound_s"]] == approx([0.08] * 3, rel=1e-3)


def test_hashed_flows_are_balls_in_bins():
    hashes = list(itertools.product(range(3), repeat=5))
    spec = scenario(16, 1, across(5), fabric=leaf_spine(8, 3))
    prediction = expected(spec)
    assert prediction.time_s == approx(0.02 * fmean(max(map(each.count, each)) for each in hashes), rel=1e-3)
    assert prediction.collisions == approx(fmean(5 - len(set(each)) for each in hashes))
    assert (prediction.spine_bytes, prediction.cross_rail_collisions) == (5e9, 0)
    assert first_job(spec, "analytic")["analytic"]["bound_s"] == approx(5 / 3 * 0.02)


@pytest.mark.parametrize(
    ("keys", "times_s"), [({}, [0.04, 0.04]), ({"start": "1 s"}, [0.02, 0.02]), ({"priority": 1}, [0.04, 0.02])]
)
def test_jobs_share_an_uplink_while_both_run(keys, times_s):
    spec = scenario(16, 1, across(1), flows([(1, 9)], "1 GB", **keys), fabric=leaf_spine(8, 1))
    jobs = fabricsim.run(spec, "analytic").summary["jobs"]
    assert [job["analytic"]["expected_s"] for job in jobs] == approx(times_s, rel=0.02)


@pytest.mark.parametrize(
    "job",
    [
        RINGS,
        collective("all-reduce", "256 MiB", "tree", placement="random"),
        collective("all-to-all", "64 MiB", placement="random"),
        training(model(4, 4096, 16), 8, 2048, tp=8, pp=2, placement="random"),
        training(model(2, 1024, 16, experts=64, top_k=4), 64, 4096, ep=32, placement="random"),
    ],
    ids=["rings", "trees", "all-to-all", "pipeline", "experts"],
)
def test_the_expected_time_is_the_mean_over_seeds_and_no_seed_beats_the_bound(job):
    runs = [first_job(scenario(8, 8, job, fabric=THIN), seed=seed, trace="summary") for seed in range(8)]
    mean_s = fmean(run["time_s"] for run in runs)
    assert mean_s > 1.2 * runs[0]["analytic_time_s"]
    assert fmean(run["analytic"]["expected_s"] for run in runs) == approx(mean_s, rel=0.10)
    assert all(0 < run["analytic"]["bound_s"] <= run["time_s"] for run in runs)


def test_some_leaves_may_stand_for_all_in_the_count_of_collisions(monkeypatch):
    spec = scenario(256, 8, RINGS, fabric={"topology": "non-rail"})
    exact = expected(spec)
    monkeypatch.setattr(traffic, "_MOST_ROWS", 512)
    monkeypatch.setattr(traffic, "_SAMPLED_ROWS", 512)
    sampled = expected(spec)
    assert sampled.collisions != exact.collisions
    assert list(sampled) == approx(list(exact), rel=0.05)


def test_past_its_size_the_model_says_so(monkeypatch):
    monkeypatch.setattr(forecast, "MOST_SENDERS", 1)
    result = fabricsim.run(scenario(16, 1, across(1), across(1)), "analytic")
    assert result.summary["jobs"][0]["analytic"]["expected_s"] is None
    assert "the model takes 1" in result.summary["warnings"][0]


def test_the_analytic_engine_tells_rail_from_non_rail():
    """Each rail's ring stays in its leaf of 16 ports. Without rails, a leaf holds two of the eight nodes."""
    spec = scenario(8, 8, RINGS, fabric={"leaf_ports": 16})
    table = fabricsim.compare(spec, {"fabric.topology": ["rail-optimized", "non-rail"]}, 1, engine="analytic")
    rails, no_rails = table.time_s
    assert rails == approx(table.analytic_time_s[0]) and no_rails > 1.3 * rails


def test_a_plan_ranks_layouts_by_what_the_fabric_does_to_them():
    job = training(model(8, 2048, 16), 64, 2048, tp=8, cp=1, micro_batch=1, virtual_stages=1, placement="random")

    def favourite(fabric):
        return Layouts(place_jobs(load_scenario(scenario(8, 8, job, fabric=fabric)))[0], ["pp"]).ranked()[0].choice.pp

    thin = {"topology": "non-rail", "leaf_ports": 8, "spines": 1}
    times_s = {pp: first_job(scenario(8, 8, job | {"pp": pp}, fabric=thin))["time_s"] for pp in (1, 2, 4, 8)}
    assert favourite({}) < favourite(thin) == min(times_s, key=times_s.get)


def test_uneven_cabling_is_fewer_bins_and_not_slower_ones():
    spec = scenario(40, 8, RINGS, fabric={"topology": "non-rail", "switch_radix": 32, "cabling": "uneven"})
    runs = [first_job(spec, seed=seed, trace="summary") for seed in range(8)]
    assert fmean(run["analytic"]["expected_s"] / run["time_s"] for run in runs) == approx(1, rel=0.12)


def test_a_burst_stalls_traffic_that_the_mean_load_would_leave_hidden():
    """A flow of higher priority takes the only uplink for 0.2 s of a step whose gathers have time to spare."""
    shape = model(layers=32, hidden=2048, heads=16)
    sharded = training(shape, 2, zero=3, layer_time=LAYER_TIME, gpus=[0, 2])
    burst = flows([(0, 1)], "10 GB", gpus=[1, 3], start="0.1 s", priority=1)
    spec = scenario(4, 1, sharded, burst, fabric=leaf_spine(2, 1))
    simulated, estimated = first_job(spec, "flow"), first_job(spec, "analytic")
    # Only the layer that was already gathered runs during the burst.
    assert simulated["time_s"] - simulated["alone_time_s"] == approx(0.2, abs=0.02)
    assert estimated["time_s"] - estimated["alone_time_s"] == approx(0.2, abs=0.04)
    assert sum(estimated["breakdown_s"].values()) == approx(estimated["time_s"])
