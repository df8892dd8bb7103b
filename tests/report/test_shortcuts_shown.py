"""Reports say what a run left out, and what that does to its queues and pauses."""

import html

import pytest

import fabricsim
from fabricsim.network.hybrid import engine
from fabricsim.report.comparison import comparison_report
from fabricsim.report.explanation import explanation_report
from fabricsim.report.page import render
from fabricsim.report.run import run_report
from fabricsim.web.side_by_side import Column, Side, side_by_side
from tests.builders import LAYER_TIME, flows, leaf_spine, model, scenario, training

INCAST = scenario(
    4,
    1,
    flows([(1, 0)], "500 MB", name="near"),
    flows([(2, 0), (3, 0)], "500 MB", name="far"),
    fabric=leaf_spine(2, 1, transport="roce", congestion_control="none"),
)
OVER_TIME = ["Queues over time", "Queues: who fills them", "Queues: where they build", "Pauses"]
STRETCHED, UNSURE = "k times as long and a k-th as often", "pause time is less sure than the waits"


@pytest.fixture(autouse=True)
def stretch_small_runs_too(monkeypatch):
    monkeypatch.setattr(engine, "_CHEAP_CHUNKS", 2e3)


def captioned(report, words):
    return {section.title for section in report.sections if words in section.lead}


def test_every_plot_of_a_stretched_run_over_time_says_so():
    result = fabricsim.run(INCAST, "hybrid")
    report = run_report(result)
    assert captioned(report, STRETCHED) == set(OVER_TIME)
    assert captioned(report, UNSURE) == {"Pauses"}
    for figure in (result.plot.queues(), result.plot.backlog(), result.plot.pauses()):
        assert "stretched and sampled" in figure.layout.xaxis.title.text
    for page in (render(report), result._repr_html_()):
        for words in ("a rough figure", "less sure than waits", "of the bytes were carried forward"):
            assert words in page


@pytest.mark.parametrize("name", ["chunk", "hybrid"])
def test_a_run_that_left_nothing_out_has_no_such_words(name):
    report = run_report(fabricsim.run(INCAST, name, overrides={"simulation.exact": True}))
    assert set(OVER_TIME) <= {section.title for section in report.sections}
    page = render(report).partition("</main>")[0]
    assert [words for words in ("stretched", "less sure", "a rough figure", "Shortcuts") if words in page] == []


def test_a_comparison_on_the_hybrid_engine_has_the_same_captions():
    table = fabricsim.compare(INCAST, {"fabric.uplink_bandwidth": ["400 Gb/s"]}, 1, engine="hybrid", workers=1)
    report = comparison_report(table, True, None)
    assert captioned(report, STRETCHED) == set(OVER_TIME)
    assert captioned(report, UNSURE) == {"Pauses", "All figures"}
    assert report.sections[-2].title == "Shortcuts"


@pytest.mark.parametrize(("name", "pause_s", "notes"), [("hybrid", 1.0, 1), ("hybrid", 0.0, 0), ("chunk", 1.0, 0)])
def test_runs_side_by_side_doubt_only_the_pauses_of_the_hybrid_engine(name, pause_s, notes):
    side = Side("run", "name: run", [Column(title="", engine=name, seeds=1, figures={"pause_s": pause_s})])
    assert sum(UNSURE in note for note in side_by_side(side, side)["notes"]) == notes


def test_each_shortcut_is_in_the_report_and_the_notebook():
    spec = scenario(4, 1, training(model(), global_batch=6, pp=4, layer_time=LAYER_TIME, steps=50))
    result = fabricsim.run(spec, "flow", overrides={"simulation.trace": "summary"})
    assert any("one step stands for all 50" in sentence for sentence in result.summary["shortcuts"])
    for page in (render(run_report(result)), result._repr_html_()):
        assert all(html.escape(sentence) in page for sentence in result.summary["shortcuts"])


def test_an_explanation_shows_the_shortcuts_of_its_run():
    found = fabricsim.explain(scenario(2, 1, flows([(0, 1)], "1 MB")), "flow", seeds=1, workers=1)
    found.result.summary["shortcuts"].append("<one> stands for all")
    assert "&lt;one&gt; stands for all" in render(explanation_report(found))
