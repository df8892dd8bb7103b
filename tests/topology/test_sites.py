from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from pytest import approx

import fabricsim
from fabricsim.errors import ScenarioError
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.leaves import leaves_of
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.studies.common.places import levels_of
from fabricsim.studies.fleet.allocation import Allocator
from fabricsim.topology.build import build_fabric
from fabricsim.topology.routing.router import Router
from tests.topology.fabrics import all_pairs, connections, link_lists
from tests.topology.test_shapes import lane_dependencies

SITES = {"count": 2, "distance": "80 km", "bandwidth": "800 Gb/s"}
ONE_WAY_S, BYTES_PER_S = 80 * 5e-6, 100e9
ENGINES = ["analytic", "flow", "chunk"]


def scenario(nodes, gpus_per_node, *jobs, sites=None, nccl=None, **fabric):
    return {
        "cluster": {"node": "dgx-h100", "nodes": nodes, "gpus_per_node": gpus_per_node},
        "fabric": {"transport": "ideal", "routing": "spray", "sites": SITES | (sites or {}), **fabric},
        "nccl": nccl or {},
        "jobs": list(jobs),
    }


def flows(pairs, size):
    return {"kind": "flows", "flows": [{"src": src, "dst": dst, "size": size} for src, dst in pairs]}


def collective(op, size, algorithm="auto", **keys):
    return {"kind": "collective", "op": op, "size": size, "algorithm": algorithm, **keys}


def summary(spec, engine="flow"):
    return fabricsim.run(spec, engine=engine).summary


@pytest.mark.parametrize("engine", ENGINES)
def test_flows_share_the_bandwidth_and_wait_for_light(engine):
    job = flows([(gpu, 8 + gpu) for gpu in range(8)], "10 MB")
    assert summary(scenario(16, 1, job), engine)["time_s"] == approx(80e6 / BYTES_PER_S + ONE_WAY_S, rel=0.01)


@pytest.mark.parametrize("engine", ["analytic", "flow"])
def test_each_pair_of_sites_has_its_own_bandwidth(engine):
    def time_s(destinations):
        return summary(scenario(12, 1, flows(enumerate(destinations), "1 GB"), sites={"count": 3}), engine)["time_s"]

    assert time_s([4, 5, 6, 7]) == approx(4e9 / BYTES_PER_S + ONE_WAY_S, rel=0.01)
    assert time_s([4, 5, 8, 9]) == approx(2e9 / BYTES_PER_S + ONE_WAY_S, rel=0.01)


@pytest.mark.parametrize("routing", ["static", "adaptive"])
def test_every_long_link_is_used_above_three_tiers(routing):
    found = summary(scenario(64, 2, collective("all-to-all", "64 MiB"), switch_radix=8, routing=routing))
    # Each of a site's 64 GPUs sends half of its buffer to the other.
    assert found["time_s"] == approx(64 * 2**25 / BYTES_PER_S + ONE_WAY_S, rel=0.02)


@pytest.mark.parametrize(
    "fabric",
    [
        {},
        {"switch_radix": 8, "planes": 2},
        {"switch_radix": 4, "topology": "rail-only"},
        {"switch_radix": 8, "topology": "non-rail", "pod_gpus": 8},
    ],
)
def test_only_traffic_between_sites_takes_a_long_link(fabric):
    loaded = load_scenario(scenario(30, 2, sites={"count": 3}, **fabric))
    built = build_fabric(loaded)
    src, dst = all_pairs(range(0, 60, 2))
    paths = link_lists(Router(built, "ecmp", 0).paths(connections(built, src, dst)))
    expected = (src // 20 != dst // 20).repeat(built.planes)
    assert [built.joins_sites[path].sum() for path in paths] == expected.tolist()
    assert built.links.rate_bytes_per_s[built.joins_sites].sum() == approx(6 * BYTES_PER_S)
    assert nx.is_directed_acyclic_graph(lane_dependencies(built))
    planned = leaves_of(loaded.cluster.hardware, loaded.fabric).leaf_of(np.arange(60))
    assert planned.tolist() == built.devices.number[built.leaf[built.gpu_hca]].tolist()


@pytest.mark.parametrize("engine", ENGINES)
def test_credits_carry_one_buffer_in_a_round_trip(engine):
    job = flows([(gpu, 8 + gpu) for gpu in range(8)], "20 MB")
    found = summary(scenario(16, 1, job, transport="infiniband", sites={"buffer": "4 MB"}), engine)
    assert found["time_s"] == approx(160e6 / (2 * 4e6) * 2 * ONE_WAY_S + ONE_WAY_S, rel=0.02)
    assert any("fabric.sites.buffer" in warning for warning in found["warnings"])


@pytest.mark.parametrize("engine", ["analytic", "flow"])
def test_pauses_need_a_round_trip_of_headroom(engine):
    def warnings(**sites):
        spec = scenario(16, 1, flows([(0, 8)], 64), transport="roce", sites=sites)
        return " ".join(summary(spec, engine)["warnings"])

    assert "headroom" not in warnings()
    assert "Give fabric.sites a larger buffer" in warnings(buffer="1 MB")


def test_a_far_site_does_not_change_the_congestion_control_of_near_traffic():
    incast = flows([(gpu, 0) for gpu in range(1, 5)], "1 MB")
    alone = scenario(8, 1, incast, transport="uec")
    del alone["fabric"]["sites"]
    beside = summary(scenario(16, 1, incast, transport="uec"), "chunk")
    assert beside["time_s"] == approx(summary(alone, "chunk")["time_s"], rel=0.01)


def test_auto_keeps_lossy_transports_between_sites_off_the_chunk_engine():
    job = flows([(gpu, 8 + gpu) for gpu in range(8)], "100 MB")
    assert summary(scenario(16, 1, job, transport="uec"), "auto")["engine"] == "flow"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_send_moves_one_window_in_a_round_trip(engine):
    def time_s(**nccl):
        spec = scenario(2, 1, collective("send-recv", "16 MiB"), nccl={"NCCL_MAX_NCHANNELS": 2, **nccl})
        return summary(spec, engine)["time_s"]

    # Two channels have 8 slots of 128 KiB each, so there are 8 windows. The last need not be acknowledged.
    assert time_s() == approx(7 * 2 * ONE_WAY_S + ONE_WAY_S, rel=0.1)
    assert time_s(NCCL_P2P_NET_CHUNKSIZE="1 MiB", NCCL_BUFFSIZE="8 MiB") < 3 * ONE_WAY_S


@pytest.mark.parametrize("placement", ["packed", "random"])
@pytest.mark.parametrize(("algorithm", "buffers"), [("ring", 2 * 63 / 64), ("tree", 1), ("nvls-tree", 1)])
def test_rings_and_trees_cross_once_however_the_ranks_lie(placement, algorithm, buffers):
    job = collective("all-reduce", "4 GiB", algorithm, placement=placement)
    found = summary(scenario(8, 8, job, sites={"bandwidth": "100 Gb/s"}, nccl={"NCCL_PROTO": "Simple"}))
    assert found["network"]["bytes"]["sites"] == approx(2 * buffers * 2**32)
    least_s = buffers * 2**32 / 12.5e9
    assert found["jobs"][0]["analytic"]["bound_s"] == approx(least_s)
    assert [found["time_s"], found["jobs"][0]["analytic"]["expected_s"]] == approx([least_s] * 2, rel=0.02)


def test_the_tuner_prefers_a_tree_across_sites():
    job = collective("all-reduce", "4 GiB")
    assert summary(scenario(16, 1, job))["jobs"][0]["algorithm"] == "tree"
    assert summary(scenario(16, 1, job | {"gpus": 8}))["jobs"][0]["algorithm"] == "ring"


def test_sharp_does_not_cross():
    with pytest.raises(ScenarioError, match="within one site"):
        summary(scenario(4, 8, collective("all-reduce", "1 MiB", "sharp"), transport="infiniband"))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([2, 3], [[0, 1], [4, 5, 6]]),
        ([6], [[0, 1, 2, 4, 5, 6]]),
        ([3, 8], [[0, 1, 2], list(range(4, 12))]),
        ([5], [[0, 1, 2, 3, 4]]),
    ],
)
def test_a_job_takes_the_fewest_sites_and_equal_parts_of_them(counts, expected):
    jobs = [collective("all-reduce", "1 MiB", gpus=count) for count in counts]
    placed = place_jobs(load_scenario(scenario(12, 1, *jobs, sites={"count": 3})))
    assert [job.gpus.tolist() for job in placed] == expected


def test_a_fleet_keeps_a_job_of_several_pods_in_one_site():
    loaded = load_scenario(scenario(16, 1, pod_gpus=4) | {"arrivals": {"policy": "by-topology"}})
    is_free = np.arange(16)[:, None] >= 4
    allocator = Allocator(loaded, levels_of(build_fabric(loaded)))
    assert allocator.choose(SimpleNamespace(gpus=8, profile=None), is_free).gpus.tolist() == list(range(8, 16))


def test_groups_within_layers_that_span_sites_warn():
    job = {"kind": "training", "model": "llama3-8b", "seq_len": 8192, "global_batch": 2, "tp": 8}
    warnings = [" ".join(summary(scenario(2, 8, job | {"cp": cp}), "analytic")["warnings"]) for cp in (1, 2)]
    assert ["CP groups span sites" in text for text in warnings] == [False, True]


@pytest.mark.parametrize(("distance", "part"), [("80 km", "coherent"), ("500 m", "transceiver")])
def test_the_bill_has_each_site_its_border_and_the_long_links(distance, part):
    prices = {"switch": 10_000, "transceiver": 100, "coherent": 3000, "cable": 10, "nic": 0}
    bill = fabricsim.bom(scenario(16, 1, sites={"distance": distance}, prices=prices))
    # A site is a leaf with 8 HCAs and 4 cables to its border. Two links of 400 Gb/s join the borders.
    assert bill["switches_by_tier"] == {"leaf": 2, "spine": 0, "core": 0, "border": 2}
    assert bill["cost_usd"] == 4 * 10_000 + 24 * (10 + 2 * 100) + 4 * prices[part]
    assert bill["bisection_bytes_per_s"] == BYTES_PER_S


@pytest.mark.parametrize(("text", "metres"), [("80km", 80e3), ("500 M", 500), ("10 miles", 16093.44), (0, 0)])
def test_a_distance_survives_saving(text, metres):
    loaded = load_scenario(scenario(2, 1, sites={"distance": text}))
    again = load_scenario(loaded.model_dump(by_alias=True, exclude_unset=True))
    assert [each.fabric.sites.distance_m for each in (loaded, again)] == approx([metres] * 2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sites": {"count": 3}}, "the cluster has 8.*multiple of 3"),
        ({"sites": {"distance": 80}}, "unit of length"),
        ({"sites": {"distance": "5 ms"}}, "unit of length"),
        ({"sites": {"distance": "-1 km"}}, "outside the limits"),
        ({"topology": "torus"}, "which torus lacks"),
    ],
)
def test_sites_that_cannot_be_built_name_the_cause(keys, words):
    with pytest.raises(ScenarioError, match=words):
        load_scenario(scenario(8, 1, **keys))
