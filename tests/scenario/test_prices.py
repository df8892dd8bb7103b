"""The assumed prices at 400 Gb/s are $30,080 for a switch of 64 ports, $600 for a transceiver and $35,000 for a GPU."""

import pytest

import fabricsim
from fabricsim.errors import ScenarioError
from fabricsim.scenario.units import parse_dollars
from tests.builders import flows, scenario, summary


def priced(**prices):
    return scenario(2, 1, flows([(0, 1)], "1 MB"), fabric={"prices": prices})


@pytest.mark.parametrize("text", [25000, "25,000", "$25,000", "25k", "$ 25K", "US$25000", "25000 USD", "0.025M"])
def test_dollars_as_people_write_them(text):
    assert parse_dollars(text) == 25_000
    assert fabricsim.bom(priced(switch=text))["items"][0]["unit_price_usd"] == 25_000


@pytest.mark.parametrize(
    ("text", "words"),
    [("$2.50/h", "purchase price"), ("3 per hour", "purchase price"), ("25.000", "25 or 25000"), ("25000 EUR", "US")],
)
def test_what_is_no_purchase_price_in_dollars_is_refused(text, words):
    with pytest.raises(ScenarioError, match=words):
        parse_dollars(text)


@pytest.mark.parametrize(
    ("prices", "words"),
    [
        ({"switch": 470}, "switch is $470, far below the usual $30,080"),
        ({"transceiver": 0.6}, "transceiver is $0.60, far below the usual $600"),
        ({"nic": "1.5M"}, "nic is $1.50M, far above the usual $1,500"),
    ],
)
def test_a_bill_and_a_run_doubt_a_price_that_is_far_off(prices, words):
    (warning,) = fabricsim.bom(priced(**prices))["warnings"]
    assert words in warning
    assert warning in summary(priced(**prices), "analytic")["warnings"]


def test_likely_and_free_parts_draw_no_doubt():
    assert not fabricsim.bom(priced(switch=80_000, transceiver=150, cable=30, nic=0))["warnings"]


@pytest.mark.parametrize(("price", "words"), [(30, "$30, far below"), ("300k", "$300,000, far above"), ("25k", None)])
def test_a_design_doubts_a_rent_or_a_nodes_price(price, words):
    table = fabricsim.design(priced(), gpu_price_usd=price, engine="analytic", max_runs=3, workers=1)
    doubts = [warning for warning in table.attrs["warnings"] if "price of a GPU" in warning]
    assert [words in doubt for doubt in doubts] == ([True] if words else [])
