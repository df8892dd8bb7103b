"""The flow solver's shortcuts, against runs that take none."""

import math
import tracemalloc
from pathlib import Path

import pytest
from pytest import approx

from fabricsim.network.flow import engine, promptness
from fabricsim.network.paths import routed
from fabricsim.simulation.steady_state import SteadyState
from fabricsim.topology.links import Tier
from tests.builders import collective, flows, leaf_spine, model, scenario, summary, training
from tests.network.rig import LINE_BYTES_PER_S, Rig

LEARNS_LATE = "flows learnt of changes"


@pytest.fixture(params=["with slack", "batched", "sampled"])
def relaxed_at_once(monkeypatch, request):
    """A run relaxes its solver only once it has proved costly, which no small one does."""
    monkeypatch.setitem(promptness._PROMPT, "credit", -1)
    monkeypatch.setitem(promptness._BATCHED, "credit", -1 if request.param == "sampled" else math.inf)
    if request.param != "with slack":  # a small run always has some, and its flows would then never wait
        monkeypatch.setitem(promptness._BATCHED, "slack_per_edge", 0)


@pytest.mark.usefixtures("relaxed_at_once")
@pytest.mark.parametrize("short_flows", [1, 40])
def test_a_long_flow_is_charged_for_short_ones_that_it_learnt_of_late(short_flows):
    rig = Rig("flow", 3, link_latency="0 s")
    long_flow = rig.start(rig.streams([(0, 2)], 1e9))
    short_ones = rig.start(rig.streams([(1, 2)], 5e6), at_s=1e-3, runs=short_flows)
    rig.finish(long_flow, short_ones)
    assert LEARNS_LATE in rig.network.shortcuts[0]
    # The receiver's link is never idle, and must carry both.
    assert rig.time_s == approx((1e9 + short_flows * 5e6) / LINE_BYTES_PER_S, rel=1e-3)


@pytest.mark.usefixtures("relaxed_at_once")
def test_a_congested_step_is_within_half_a_percent_of_exact():
    job = training(model(16, 8192, 64), 64, 4096, tp=4, pp=4, virtual_stages=2, zero=2, placement="random")
    spec = scenario(32, 4, job, fabric=leaf_spine(16, 4), simulation={"trace": "summary"})
    relaxed, exact = ([summary(spec, seed=seed, exact=exact) for seed in range(1)] for exact in (False, True))
    assert LEARNS_LATE in str(relaxed[0]["shortcuts"])
    for quick, slow in zip(relaxed, exact, strict=True):
        assert quick["jobs"][0]["time_s"] == approx(slow["jobs"][0]["time_s"], rel=5e-3)


@pytest.mark.parametrize(("jobs", "credits"), [(1, 1), (2, 2), (6, 4)])
def test_each_of_the_first_four_jobs_lets_the_solver_stay_prompt_for_longer(monkeypatch, jobs, credits):
    seen = []
    monkeypatch.setattr(promptness, "relax_if_costly", lambda solver: seen.append(solver.credit[0]))
    summary(scenario(12, 1, *(flows([(0, 1)], "1 MB", gpus=2, name=f"job{job}") for job in range(jobs))))
    assert max(seen) == approx(credits * promptness._PROMPT["credit"], rel=1e-3)


@pytest.mark.parametrize("spines", [16, 2], ids=["quiet", "congested"])
def test_flows_that_move_as_a_pack_take_the_time_of_separate_ones(monkeypatch, spines):
    job = training(model(2, 2048, 16, experts=32, top_k=2), 64, 2048, ep=32)
    spec = scenario(4, 8, job, fabric=leaf_spine(16, spines), simulation={"trace": "summary"})
    found, find_packs = [], engine.find_packs
    monkeypatch.setattr(engine, "find_packs", lambda *given: found.append(find_packs(*given)) or found[-1])
    packed_s = summary(spec)["jobs"][0]["time_s"]
    monkeypatch.setattr(engine, "find_packs", lambda *given: None)
    assert any(found)
    assert packed_s == approx(summary(spec)["jobs"][0]["time_s"], rel=1e-3)


@pytest.mark.parametrize("starts_at_s", [0.0, 1e-3])
def test_a_flow_that_only_crosses_pcie_shares_it_with_one_whose_cable_was_its_bottleneck(starts_at_s):
    rig = Rig("flow", 2, gpus_per_node=2, link_latency="0 s")
    links, hca = rig.fabric.links, rig.fabric.gpu_hca[0]
    pcie_bytes_per_s = links.rate_bytes_per_s[(links.src == 0) & (links.tier == Tier.PCIE)].item()
    assert LINE_BYTES_PER_S < pcie_bytes_per_s < 2 * LINE_BYTES_PER_S
    outward, looped = rig.start(rig.streams([(0, 2)], 1e9)), rig.streams([(0, 1)], 1e8)
    looped.connections.dst_hca[:] = hca  # out to the HCA and straight back
    rig.finish(outward, rig.start(looped, at_s=starts_at_s))
    # Each has half of the PCIe link until the short one ends, by when the long one has sent as much.
    assert rig.time_s == approx(2e8 / pcie_bytes_per_s + 9e8 / LINE_BYTES_PER_S, rel=1e-3)


def test_looking_ahead_changes_no_result(monkeypatch):
    job = training(model(8, 2048, 16, experts=8, top_k=2), 32, 2048, pp=4, ep=8, placement="random")
    spec = scenario(16, 4, job, fabric=leaf_spine(16, 4), simulation={"trace": "summary"})
    plain = summary(spec)
    monkeypatch.setattr(engine, "_MOST_EDGES_IN_CACHE", 0)
    assert summary(spec) == plain


@pytest.mark.parametrize(
    "job",
    [training(model(4, 1024, 8), 8, 512, pp=4), collective("all-to-all", "1 MiB")],
    ids=["training", "collective"],
)
def test_finished_transfers_take_no_memory(job):
    def peak_bytes(repeat):
        spec = scenario(8, 1, job | {"repeat": repeat}, simulation={"trace": "summary", "exact": True})
        tracemalloc.start()
        summary(spec)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(1)  # loads the kernels
    assert peak_bytes(100) - peak_bytes(10) < 90 * 3000  # a run keeps its figures and nothing else


def test_streams_laid_a_few_at_a_time_give_the_same_run(monkeypatch):
    spec = scenario(8, 2, collective("all-to-all", "8 MiB"), fabric=leaf_spine(4, 2))
    whole = summary(spec)
    monkeypatch.setattr(routed, "_STREAMS_AT_ONCE", 7)
    assert summary(spec) == whole


def test_a_step_whose_sends_meet_expert_exchanges_is_extrapolated_from_its_settled_periods(monkeypatch):
    path = Path(__file__).parents[2] / "benchmarks" / "experts_256.yaml"
    extrapolated = summary(path)
    monkeypatch.setattr(SteadyState, "of", lambda execution: None)
    assert "extrapolated" in str(extrapolated["shortcuts"])
    assert extrapolated["time_s"] == approx(summary(path)["time_s"], rel=1e-3)
