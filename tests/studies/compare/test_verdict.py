import pandas as pd
import pytest

from fabricsim.studies.common.ranking import rank
from fabricsim.studies.common.variant_runs import contenders_by_setting, margin
from fabricsim.studies.compare.verdict import verdict


def runs(topology, times_s, **figures):
    return pd.DataFrame({"fabric.topology": topology, "engine": "flow", "time_s": times_s} | figures)


def verdicts(*parts, keys=("fabric.topology",)):
    table = pd.concat(parts, ignore_index=True)
    table.attrs["keys"] = list(keys)
    return [verdict(contenders) for contenders in contenders_by_setting(table)]


def test_the_interval_is_students():
    # The standard deviation is 1, and t(0.975, 2) is 4.303.
    assert margin(pd.Series([1.0, 2.0, 3.0])) == pytest.approx(4.303 / 3**0.5, rel=1e-3)
    assert margin(pd.Series([1.0])) is None


def test_a_winner_with_its_margin_cause_and_price():
    rail = runs("rail", [1.0] * 3, exposed_dp_s=0.1, exposed_tp_s=0.2, collisions=0, cost_usd=2e6)
    plain = runs("plain", [1.19, 1.2, 1.21], exposed_dp_s=0.3, exposed_tp_s=0.2, collisions=40, cost_usd=1e6)
    assert verdicts(plain, rail) == [
        "rail wins: plain takes 20.0% ± 2.5% longer (95% confidence, 3 seeds). Why: plain loses most to exposed "
        "data-parallel traffic (+200 ms) and has 40 collisions against 0. At the assumed prices plain costs least, "
        "$1.00M against $2.00M."
    ]


@pytest.mark.parametrize(
    ("times_s", "opening"),
    [
        ([1.0, 1.24, 1.48], "Not enough seeds: 3 cannot tell a and b apart, although on average b takes 24.0% ± 59.6%"),
        ([0.999, 1.001, 1.003], "No winner: a and b are within 1% of each other (0.10% ± 0.50%)"),
        ([1.0001] * 3, "No winner"),
        ([1.0] * 3, "No difference"),
    ],
)
def test_too_few_seeds_are_told_from_a_tie(times_s, opening):
    assert verdicts(runs("a", [1.0] * 3), runs("b", times_s))[0].startswith(opening)


@pytest.mark.parametrize(("looks", "contenders", "t"), [(1, 2, 4.303), (5, 2, 9.925), (1, 6, 9.925)])
def test_repeated_looks_and_more_contenders_widen_the_interval(looks, contenders, t):
    # With two degrees of freedom, t(0.975) is 4.303 and t(0.995) is 9.925.
    table = pd.concat([runs("best", [1.0] * 3), *(runs(f"v{n}", [2.0, 3.0, 4.0]) for n in range(contenders - 1))])
    table.attrs = {"keys": ["fabric.topology"], "looks": looks}
    (setting,) = contenders_by_setting(table)
    assert rank(setting).gaps[0].margin == pytest.approx(t / 3**0.5, rel=1e-3)


def test_noise_that_both_share_does_not_hide_a_difference():
    assert verdicts(runs("a", [1.0, 2.0, 3.0]), runs("b", [1.2, 2.2, 3.2]))[0].startswith(
        "a wins: b takes 10.0% longer"
    )


def test_two_may_tie_ahead_of_a_third():
    (sentence,) = verdicts(runs("a", [1.0] * 2), runs("b", [1.0] * 2), runs("c", [2.0] * 2))
    assert sentence.startswith("a and b give exactly the same result on every seed; c takes 100.0% longer.")


@pytest.mark.parametrize("spine_bytes", [0, 1e9])
def test_a_tie_says_so_if_no_traffic_reached_a_spine(spine_bytes):
    (sentence,) = verdicts(runs("a", [1.0] * 2, spine_bytes=0), runs("b", [1.0] * 2, spine_bytes=spine_bytes))
    assert ("No traffic reached a spine" in sentence) == (spine_bytes == 0)


def test_a_verdict_for_each_setting_of_the_other_keys():
    parts = [runs(name, [time_s], tp=tp) for name, time_s, tp in [("a", 1, 4), ("b", 2, 4), ("a", 2, 8), ("b", 1, 8)]]
    first, second = verdicts(*parts, keys=("tp", "fabric.topology"))
    assert first.startswith("With tp=4, a leads on one seed")
    assert second.startswith("With tp=8, b leads on one seed")
    assert "One seed" in first


def test_unequal_work_is_pointed_out():
    (sentence,) = verdicts(runs("small", [1.0] * 2, tokens_per_s=100), runs("large", [2.0] * 2, tokens_per_s=150))
    assert "large has the most tokens/s" in sentence


def test_a_short_job_is_not_hidden_by_a_long_one():
    (sentence,) = verdicts(*(runs(name, [1.0] * 2, **{"job.sync.time_s": s}) for name, s in [("a", 0.2), ("b", 0.1)]))
    assert "The shorter job sync takes 100 ms with b and 200 ms with a." in sentence
    assert "exactly the same" not in sentence
