import pytest

from fabricsim.studies.measured.packet_runs import VICTIM, packet_runs, simulated_times_s
from tests.builders import collective, flows, leaf_spine, scenario, summary

VICTIM_CASES = [case for case in packet_runs() if case.control == "dcqcn" and VICTIM in case.times_s]
ROCE = leaf_spine(8, 1, transport="roce")


def warns(spec, chunk_size, engine="chunk"):
    return any("marked chunks" in warning for warning in summary(spec, engine, chunk_size=chunk_size)["warnings"])


@pytest.mark.parametrize("chunk_size", ["auto", "16 KiB", "64 KiB", "1 MiB"])
@pytest.mark.parametrize("case", VICTIM_CASES, ids=lambda case: case.name)
def test_a_victim_is_near_its_packet_level_time_or_the_run_warns(case, chunk_size):
    if chunk_size in ("auto", "16 KiB"):
        time_s = simulated_times_s(case, {"simulation.chunk_size": chunk_size})[VICTIM]
        assert time_s == pytest.approx(case.times_s[VICTIM], rel=0.2)
    assert warns(case.scenario, chunk_size) == (chunk_size in ("64 KiB", "1 MiB"))


def test_without_marks_or_bystanders_large_chunks_draw_no_warning():
    assert not warns(scenario(16, 1, flows([(0, 8)], "32 MiB"), fabric=ROCE), "128 KiB")
    alone = scenario(16, 1, collective("all-to-all", "32 MiB"), fabric=ROCE)
    assert summary(alone, "chunk", chunk_size="128 KiB")["network"]["ecn_marks"]
    assert not warns(alone, "128 KiB")
