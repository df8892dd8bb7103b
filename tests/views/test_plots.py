import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fabricsim
from fabricsim.views.backlog import backlog_figure, pause_figure
from fabricsim.views.queues import queue_figure
from fabricsim.views.theme import HEAT, SERIES, UNUSED
from fabricsim.views.timeline import timeline_figure
from tests.builders import IDEAL, LAYER_TIME, MARKUP, collective, flows, leaf_spine, model, scenario, training


@pytest.fixture(scope="module")
def pipeline():
    job = training(model(layers=4), global_batch=6, pp=4, layer_time=LAYER_TIME)
    return fabricsim.run(scenario(4, 1, job), "flow")


@pytest.fixture(scope="module")
def collision():
    """Two flows share one of the two spines."""
    job = {"kind": "flows", "flows": [{"src": src, "dst": src + 2, "size": "10 MB", "spine": 1} for src in (0, 1)]}
    return fabricsim.run(scenario(4, 1, job, fabric=leaf_spine(2, 2)), "chunk")


def trace(figure, name):
    return next(each for each in figure.data if each.name == name)


def covered(bars):
    ends = np.reshape(bars.x, (-1, 3))
    return float((ends[:, 1] - ends[:, 0]).sum())


def lines_by_colour(figure):
    drawn = (each for each in figure.data if each.mode == "lines")
    return {each.line.color: int(np.isnan(each.x).sum()) for each in drawn}


def test_the_timeline_shows_every_pass_and_the_bubble(pipeline):
    figure = pipeline.plot.timeline()
    assert figure.layout.yaxis.ticktext == ("Stage 0", "Stage 1", "Stage 2", "Stage 3")
    assert covered(trace(figure, "Forward")) == approx(4 * 6 * 10, rel=1e-3)
    assert covered(trace(figure, "Backward")) == approx(4 * 6 * 20, rel=1e-3)
    assert covered(trace(figure, "Idle: bubble or waiting")) == approx(4 * (6 + 3) * 30, rel=0.01)


def test_a_long_timeline_is_thinned_and_keeps_its_shares():
    starts_s = np.arange(100_000) * 4.0
    passes = [("forward", starts_s, starts_s + 1), ("backward", starts_s + 1, starts_s + 3)]
    ops = pd.concat(pd.DataFrame({"kind": kind, "start_s": start, "end_s": end}) for kind, start, end in passes)
    figure = timeline_figure(ops.assign(job="j", rank=0, stage=0, traffic="compute", part_of=-1), "j")
    assert len(figure.to_json()) < 100_000
    assert [covered(trace(figure, name)) / 4e5 for name in ("Forward", "Backward")] == approx([0.25, 0.5], abs=0.04)


def test_the_budget_adds_up_to_the_step(pipeline):
    figure = pipeline.plot.budget()
    assert trace(figure, "Compute").x == approx((180, 180))
    assert sum(bar.x[0] for bar in figure.data) == approx(1e3 * pipeline.summary["time_s"])
    assert trace(pipeline.plot.analytical(), "Analytical").x[0] == approx(180)


def test_the_fabric_colours_only_the_links_that_were_used(collision):
    assert lines_by_colour(collision.plot.fabric("collisions")) == {HEAT[-1]: 2, UNUSED: 4}
    # The uplinks carry both flows, and each HCA's link one.
    assert lines_by_colour(collision.plot.fabric("load", ceiling=1.05)) == {HEAT[-1]: 2, HEAT[3]: 2, UNUSED: 2}
    cells = collision.plot.uplinks().data[0].z
    assert np.isnan(cells[0]).all()
    assert cells[1] == approx([1, 1], abs=0.03)


@pytest.mark.parametrize(("topology", "lines"), [("rail-optimized", 4), ("non-rail", 16)])
def test_a_leaf_meets_one_rail_or_all(topology, lines):
    fabric = IDEAL | {"topology": topology, "leaf_ports": 4, "spines": 1}
    result = fabricsim.run(scenario(4, 4, flows([(0, 15)], "1 MB"), fabric=fabric), "flow")
    assert sum(lines_by_colour(result.plot.fabric()).values()) == lines + 4


@pytest.mark.parametrize("topology", ["rail-only", "torus", "dragonfly-plus"])
def test_every_device_of_other_topologies_is_in_the_drawing(topology):
    job = collective("all-reduce", "1 MiB", "ring")
    result = fabricsim.run(scenario(16, 2, job, fabric=IDEAL | {"topology": topology, "switch_radix": 16}), "flow")
    leaves = sum(kind == "leaf" for _, kind in result.graph.nodes(data="kind"))
    titles = result.plot.fabric().layout.yaxis.ticktext
    assert [title.partition("<")[0] for title in titles[:2]] == ["HCAs: 32", f"Leaves: {leaves}"]


def test_the_queue_peaks_at_one_whole_flow(collision):
    assert max(collision.plot.queues().data[0].y) == approx(10, rel=0.05)


def test_a_short_burst_survives_binning_and_a_depth_holds_until_the_next():
    port = pd.DataFrame({"link": "a", "time_s": [1, 1.000001, 5], "depth_bytes": [9000, 2000, 0], "paused": False})
    line = queue_figure(port, 10).data[0]
    assert max(line.y) == 9
    assert np.interp([0.5, 3, 7], line.x, line.y).tolist() == [0, 2, 0]


def test_a_figure_that_cannot_be_drawn_says_why(pipeline, collision):
    with pytest.raises(LookupError, match="chunk engine"):
        pipeline.plot.queues()
    with pytest.raises(LookupError, match="flows job has no step-time budget"):
        collision.plot.budget()
    with pytest.raises(fabricsim.ScenarioError, match="collisions"):
        collision.plot.fabric("colisions")


def test_jupyter_gets_the_verdict_and_names_as_text():
    job = training(model(), global_batch=2, layer_time=LAYER_TIME, name=MARKUP)
    shown = fabricsim.run(scenario(1, 1, job, name=MARKUP), "analytic")._repr_html_()
    assert "A training step takes 240 ms on 1 GPU" in shown
    assert "&lt;img" in shown
    assert "<img" not in shown


def fills(figure):
    return {each.name: (each.fillcolor, each.fillpattern.shape) for each in figure.data if each.stackgroup}


def backlog_of(by, amounts):
    sizes = list(amounts.values())
    return pd.DataFrame({"time_s": 0, by: list(amounts), "queued_bytes": sizes, "paused_ports": sizes, "pause_hops": 1})


@pytest.mark.parametrize("sizes", [("20 MB", "5 MB"), ("5 MB", "20 MB")])
def test_a_job_is_coloured_by_its_place_in_the_scenario_whichever_queues_more(sizes):
    jobs = flows([(1, 0)], sizes[0], name="z"), flows([(2, 0)], sizes[1], name="a")
    figure = fabricsim.run(scenario(3, 1, *jobs), "chunk").plot.backlog("job")
    assert [(each.name, each.fillcolor) for each in figure.data] == [("z", SERIES[0]), ("a", SERIES[1])]


def test_among_many_jobs_the_largest_keep_their_own_looks_and_the_rest_are_summed():
    jobs = list("abcdefghi")
    amounts = dict(zip(jobs, [9e3, 0, 8e3, 1e3, 2e3, 1e3, 7e3, 6e3, 5e3], strict=True))
    figure = backlog_figure(backlog_of("job", amounts), "job", jobs)
    looks = fills(figure)
    assert list(looks) == ["a", "c", "g", "h", "i", "3 others"]
    assert len(set(looks.values())) == 6
    assert trace(figure, "3 others").y == approx([4])
    for job in "cg":
        assert fills(backlog_figure(backlog_of("job", {job: 1}), "job", jobs)) == {job: looks[job]}


def test_a_kind_of_link_has_one_colour_in_queues_and_pauses():
    queued = backlog_figure(backlog_of("place", {"leaf>hca": 9, "leaf>spine": 2, "spine>leaf": 1}), "place", [])
    paused = pause_figure(backlog_of("place", {"spine>leaf": 9, "leaf>spine": 1}))
    assert len(fills(paused)) == 2
    assert fills(paused).items() <= fills(queued).items()
