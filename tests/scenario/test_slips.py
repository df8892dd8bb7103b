"""A dgx-h100 has 450 GB/s of NVLink each way, which its data sheet gives as 900 GB/s."""

import pytest

import fabricsim
from fabricsim.errors import ScenarioError
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.slips import slip_warnings
from tests.builders import scenario, summary, training

SPEC = scenario(2, 8, training("llama3-8b", 16, 8192, tp=2), fabric={})


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("cluster.nvlink_bandwidth", "900 GB/s", "both directions"),
        ("cluster.nvlink_bandwidth", "900 Gb/s", "is 112.5 GB/s each way"),
        ("cluster.nvlink_bandwidth", "450 Gb/s", "Gb/s is bits"),
        ("cluster.nic_bandwidth", "400 GB/s", "is 3200 Gb/s"),
        ("fabric.uplink_bandwidth", "800 GB/s", "is 6400 Gb/s"),
        ("jobs.0.global_batch", 2**22, "set it to 512"),
        ("jobs.0.bucket_size", 25, "25 bytes"),
    ],
)
def test_a_value_in_another_unit_is_doubted(key, value, words):
    changed = load_scenario(SPEC, {key: value})
    (warning,) = slip_warnings(changed)
    assert words in warning
    assert warning in summary(changed, "analytic")["warnings"]


def test_likely_values_are_not():
    keys = {"cluster.nvlink_bandwidth": "200 GB/s", "cluster.nic_bandwidth": "1.6 Tb/s", "jobs.0.global_batch": 16_384}
    assert not slip_warnings(load_scenario(SPEC, keys | {"jobs.0.bucket_size": "25 MiB"}))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("tp", 4, r"Did you mean jobs\.0\.tp\?"),
        ("jobs.TP", 4, r"Did you mean jobs\.0\.tp\?"),
        ("topology", "torus", r"Did you mean fabric\.topology\?"),
        ("engine", "flow", r"Did you mean simulation\.engine\?"),
        ("cluster.gpus", 64, "Give `nodes`"),
        ("jobs.0.dp", 8, "takes the GPUs that"),
        ("fabric.topology", "Fat Tree", "is non-rail or rail-optimized"),
        ("fabric.transport", "ethernet", "Ethernet carries"),
        ("jobs.0.model", "llama-2-7b", "config.json"),
    ],
)
def test_a_common_guess_is_led_to_the_right_key(key, value, words):
    with pytest.raises(ScenarioError, match=words):
        load_scenario(SPEC, {key: value})


def test_replacing_a_section_names_the_keys_that_it_drops(caplog):
    spec = SPEC | {"fabric": {"topology": "non-rail", "routing": "ecmp"}}
    load_scenario(spec, {"fabric.routing": "adaptive", "fabric": {"routing": "spray", "Topology": "torus"}})
    assert not caplog.text
    assert load_scenario(spec, {"fabric": {"routing": "adaptive"}}).fabric.topology == "rail-optimized"
    assert "drops its topology. To keep them, set single keys, as in fabric.routing." in caplog.text


def test_arguments_of_another_shape_are_shown_the_right_one():
    with pytest.raises(ScenarioError, match="overrides are a dict"):
        fabricsim.run(SPEC, overrides=["jobs.0.tp=4"])
    for study in (fabricsim.compare, fabricsim.sweep, fabricsim.plan, fabricsim.design):
        with pytest.raises(ScenarioError, match="vary is a dict"):
            study(SPEC, vary="other.yaml")
