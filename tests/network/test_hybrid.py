"""The hybrid engine, held to derived times and to the chunk engine."""

import numpy as np
import pytest
from pytest import approx

import fabricsim
from fabricsim.network.chunk import samples
from fabricsim.network.hybrid import engine, folding
from tests.builders import HCA_BYTES_PER_S, collective, flows, leaf_spine, scenario, summary

ENGINES = ("hybrid", "chunk")
PFC = {"transport": "roce", "congestion_control": "none"}
INCAST = flows([(source, 0) for source in (1, 2, 3, 4, 5, 6, 7, 32)], "1 GB", name="incast")
BLOCKED = scenario(64, 1, INCAST, flows([(33, 31)], "500 MB", name="victim"), fabric=leaf_spine(32, 1, **PFC))


@pytest.fixture(autouse=True)
def stretch_small_runs_too(monkeypatch):
    monkeypatch.setattr(engine, "_CHEAP_CHUNKS", 2e3)


def rings(size, fabric, **keys):
    work = collective("all-reduce", size, "ring", groups="per-rail", placement="random", **keys)
    return scenario(8, 2, work, fabric=leaf_spine(4, 2, **fabric))


def carried_share(result):
    return result.summary["network"]["carried_forward"]["share_of_bytes"]


def assert_answers_as_chunk(spec, least_carried):
    hybrid, chunk = fabricsim.run(spec, "hybrid"), fabricsim.run(spec, "chunk")
    assert carried_share(hybrid) > least_carried
    for ours, theirs in zip(hybrid.summary["jobs"], chunk.summary["jobs"], strict=True):
        assert ours["time_s"] == approx(theirs["time_s"], rel=0.03)
    ours, theirs = hybrid.summary["network"], chunk.summary["network"]
    assert ours["bytes"] == theirs["bytes"]
    for figure in ("mean", "p99"):
        assert 1 / 1.5 < ours["queue_wait_s"][figure] / theirs["queue_wait_s"][figure] < 1.5
    return hybrid, chunk


def test_a_lone_flow_takes_its_bytes_over_the_rate_and_its_links_count_them_all():
    result = fabricsim.run(scenario(2, 1, flows([(0, 1)], "100 GB")), "hybrid")
    assert result.summary["time_s"] == approx(100e9 / HCA_BYTES_PER_S, rel=2e-3)
    assert carried_share(result) > 0.9
    assert result.links.bytes[result.links.bytes > 0].tolist() == approx([100e9] * (result.links.bytes > 0).sum())


def test_a_flow_speeds_up_when_its_rival_ends():
    rivals = flows([(1, 0)], "10 GB"), flows([(2, 0)], "30 GB")
    jobs = summary(scenario(3, 1, *rivals, fabric=leaf_spine(4, 1, transport="infiniband")), "hybrid")["jobs"]
    alone_s = jobs[0]["alone_time_s"]
    assert [job["time_s"] for job in jobs] == approx([2 * alone_s, 4 * alone_s], rel=0.01)


def test_a_queue_that_keeps_growing_is_simulated_in_full():
    spec = scenario(5, 1, flows([(source, 0) for source in range(1, 5)], "2 GB"))
    hybrid, chunk = summary(spec, "hybrid"), summary(spec, "chunk")
    assert hybrid["network"]["queue_wait_s"] == approx(chunk["network"]["queue_wait_s"], rel=0.01)
    assert hybrid["time_s"] == approx(chunk["time_s"], rel=1e-3)


@pytest.mark.parametrize("simulation", [{"exact": True}, {"trace": "chunks"}])
def test_it_is_the_chunk_engine_when_asked_for_everything(simulation):
    spec = rings("8 MiB", {"transport": "roce"})
    hybrid, chunk = summary(spec, "hybrid", **simulation), summary(spec, "chunk", **simulation)
    assert hybrid["network"].pop("carried_forward") == {"share_of_bytes": 0, "time_s": 0}
    assert chunk["network"].pop("carried_forward") is None
    assert (hybrid["time_s"], hybrid["network"]) == (chunk["time_s"], chunk["network"])


def test_a_victim_of_pauses_is_held_up_as_on_the_chunk_engine():
    hybrid, chunk = assert_answers_as_chunk(BLOCKED, least_carried=0.5)
    assert hybrid.summary["network"]["pause_s"] == approx(chunk.summary["network"]["pause_s"], rel=0.1)


@pytest.mark.parametrize("fabric", [PFC, {"transport": "infiniband", "routing": "adaptive"}])
def test_long_rings_answer_as_on_the_chunk_engine(fabric):
    assert_answers_as_chunk(rings("4 GiB", fabric), least_carried=0.7)


def test_long_rings_under_dcqcn_do_so_over_several_seeds():
    spec = rings("16 GiB", {"transport": "roce"})
    hybrid, chunk = ([fabricsim.run(spec, name, seed=seed) for seed in range(3)] for name in ("hybrid", "chunk"))
    assert min(map(carried_share, hybrid)) > 0.9
    for figure, tolerance in (
        (lambda one: one["time_s"], 0.03),
        (lambda one: one["network"]["queue_wait_s"]["p99"], 0.3),
    ):
        ours, theirs = (sum(figure(run.summary) for run in runs) for runs in (hybrid, chunk))
        assert ours == approx(theirs, rel=tolerance)


@pytest.mark.parametrize(
    "fabric",
    [
        PFC,
        {"transport": "infiniband", "routing": "adaptive"},
        {"transport": "roce", "congestion_control": "hpcc"},
        {"transport": "uec"},
    ],
)
def test_folding_latency_keeps_the_time_of_short_messages_and_of_an_incast(fabric, monkeypatch):
    monkeypatch.setattr(engine, "_CHEAP_CHUNKS", 1e-3)
    folded = []
    monkeypatch.setattr(folding, "fold_ports", lambda *tables, fold=folding.fold_ports: folded.append(fold(*tables)))
    for work, tolerance in ((flows([(0, 7)], "4 KB"), 1e-6), (flows([(1, 0), (5, 0), (6, 0)], "5 MB"), 0.03)):
        spec = scenario(8, 1, work, fabric=leaf_spine(4, 2, **fabric))
        assert summary(spec, "hybrid")["time_s"] == approx(summary(spec, "chunk")["time_s"], rel=tolerance)
    assert len(folded) == 2


def test_a_series_speeds_up_when_its_rival_ends():
    series = collective("all-reduce", "64 MiB", "ring", groups="per-rail", repeat=60, gpus=[0, 1, 4, 5])
    rival = flows([(0, 2), (1, 3), (2, 0), (3, 1)], "3 GB", gpus=[2, 3, 6, 7])
    spec = scenario(8, 1, series, rival, fabric=leaf_spine(4, 1, transport="infiniband"))
    hybrid, _ = assert_answers_as_chunk(spec, least_carried=0.7)
    assert any("simulated samples" in sentence for sentence in hybrid.summary["shortcuts"])
    assert hybrid.summary["jobs"][0]["time_s"] > 1.1 * hybrid.summary["jobs"][0]["alone_time_s"]


def test_a_series_of_short_rings_is_replayed_and_only_its_own_flows_and_bytes_count():
    spec = rings("128 MiB", {"transport": "roce"}, repeat=40) | {"simulation": {"trace": "flows"}}
    hybrid, chunk = assert_answers_as_chunk(spec, least_carried=0.7)
    assert "39 runs of repeated operations took their time from simulated samples" in hybrid.summary["shortcuts"]
    assert len(hybrid.flows) == len(chunk.flows)
    assert hybrid.flows.end_s.notna().all()
    assert hybrid.links.bytes.tolist() == approx(chunk.links.bytes.tolist(), rel=1e-5)


def test_short_sends_that_collide_again_and_again_are_recalled():
    spec = scenario(3, 1, flows([(1, 0), (2, 0)], "4 MB", repeat=3000), simulation={"trace": "summary"})
    hybrid, chunk = assert_answers_as_chunk(spec, least_carried=0.7)
    assert any("short sends took the time" in sentence for sentence in hybrid.summary["shortcuts"])
    assert hybrid.links.bytes.tolist() == approx(chunk.links.bytes.tolist(), rel=1e-5)
    assert hybrid.links.queue_wait_s.sum() == approx(chunk.links.queue_wait_s.sum(), rel=0.25)


def test_recalled_sends_fill_the_backlog_evenly():
    spec = scenario(3, 1, flows([(1, 0), (2, 0)], "4 MB", repeat=3000), simulation={"trace": "summary"})
    hybrid, chunk = (fabricsim.run(spec, name).backlog.groupby("time_s").queued_bytes.sum() for name in ENGINES)
    assert hybrid.max() < 2.5 * chunk.max()
    assert len(hybrid) > 0.8 * len(chunk)


def test_sends_that_follow_closely_are_not_recalled_while_they_draw_marks():
    work = flows([(source, 0) for source in (1, 2, 3)], "4 MB", repeat=600)
    spec = scenario(4, 1, work, fabric=leaf_spine(4, 1, transport="roce"), simulation={"trace": "summary"})
    hybrid, chunk = assert_answers_as_chunk(spec, least_carried=-1)
    assert hybrid.summary["network"]["ecn_marks"] == approx(chunk.summary["network"]["ecn_marks"], rel=0.3)


def crowded(nodes, gpus_per_node, *jobs, **fabric):
    fabric = {"topology": "non-rail", "switch_radix": 16, "oversubscription": 3, "transport": "infiniband", **fabric}
    cluster = {"node": "dgx-h100", "nodes": nodes, "gpus_per_node": gpus_per_node}
    return {"cluster": cluster, "fabric": fabric, "jobs": [{"placement": "random", **job} for job in jobs]}


def test_a_stretched_tree_answers_as_on_the_chunk_engine():
    assert_answers_as_chunk(crowded(16, 2, collective("all-reduce", "1 GiB", "tree"), routing="ecmp"), least_carried=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_chunk_may_free_several_senders_where_switches_send_too(seed, monkeypatch):
    monkeypatch.setattr(engine, "_CHEAP_CHUNKS", 10)
    sharp = collective("all-reduce", "16 MiB", "sharp", repeat=6)
    spec = crowded(8, 8, sharp, collective("all-to-all", "16 MiB", repeat=3, share_gpus=True))
    hybrid, chunk = (fabricsim.run(spec, name, seed=seed).summary for name in ENGINES)
    assert hybrid["network"]["bytes"] == chunk["network"]["bytes"]
    assert hybrid["time_s"] == approx(chunk["time_s"], rel=0.1)


def test_repeated_rings_count_their_bytes_on_the_detours_that_they_take():
    work = collective("all-reduce", "32 MiB", "ring", groups="per-rail", repeat=20)
    spec = crowded(16, 2, work, topology="dragonfly-plus", switch_radix=8, oversubscription=1)
    hybrid, chunk = (fabricsim.run(spec, name).links for name in ENGINES)
    assert hybrid.utilization.max() <= 1
    assert hybrid.bytes[hybrid.tier == "direct"].sum() == approx(chunk.bytes[chunk.tier == "direct"].sum(), rel=0.05)


def test_a_link_that_slows_mid_run_acts_at_its_time():
    spec = scenario(2, 1, flows([(0, 1)], "100 GB"))
    links = fabricsim.run(spec, "flow").links
    link = links[(links.tier == "access") & (links.bytes > 0)].link.iloc[0]
    slowed = summary(
        spec | {"faults": [{"kind": "link-slow", "link": link, "speed_factor": 0.5, "at": "1 s"}]}, "hybrid"
    )
    assert slowed["time_s"] == approx(1 + 2 * 1, rel=5e-3)


@pytest.mark.parametrize("name", ["chunk", "hybrid"])
def test_the_backlog_names_who_queues_where_and_how_far_pauses_go(name):
    result = fabricsim.run(BLOCKED | {"simulation": {"trace": "summary"}}, name)
    backlog, network = result.backlog, result.summary["network"]
    interval_s = np.diff(backlog.time_s.unique())[0]
    assert backlog.paused_ports.sum() * interval_s == approx(network["pause_s"])
    assert backlog.groupby("job").queued_bytes.sum().idxmax() == "incast"
    # The receiver's leaf pauses the spine, which pauses the other leaf, which pauses its HCAs.
    assert backlog.groupby("place").pause_hops.max().to_dict().items() >= {("spine>leaf", 1), ("hca>leaf", 3)}
    assert result.queues.depth_bytes.max() > 100e3


def test_the_queue_table_keeps_the_deepest_ports_within_its_budget(monkeypatch):
    spec = rings("1 GiB", PFC)
    peaks = fabricsim.run(spec, "chunk").queues.groupby("link").depth_bytes.max()
    monkeypatch.setattr(samples, "_AUTO_ROWS", 2000)
    kept = fabricsim.run(spec, "chunk").queues
    assert len(kept) <= 2 * 2000
    assert 0 < kept.link.nunique() < len(peaks)
    assert kept.depth_bytes.max() == peaks.max()
