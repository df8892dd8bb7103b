"""The flow engine on large and congested fabrics: against the release, against exact runs, and as clusters grow."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.release import released_source, time_run
from benchmarks.timing import ROOT, python_usage

# Each with the share of its GPUs on which `simulation.exact` is affordable.
_CASES = {"congested_2k": 1 / 4, "quiet_16k": 1 / 16, "experts_256": 1, "twelve_jobs_4k": 1 / 2}
_SMALL_RUN = ("-m", "fabricsim", "run", str(ROOT / "scenarios" / "rail_vs_nonrail.yaml"), "--engine", "flow")
_GROWTH_GPUS = (1280, 12_800)


def flow_against_release() -> Iterator[str]:
    """Time four large scenarios under the release and under this checkout, back to back."""
    with released_source() as release:
        for name in _CASES:
            yield f"{name}: {_side_by_side(_scenario(name), release)}"


def largest_against_release() -> Iterator[str]:
    """Time Llama 3 405B on 131,072 GPUs at radix 128, under the release and under this checkout."""
    scenario = _scenario("quiet_16k", share=8, switch_radix=128)
    with released_source() as release:
        yield _side_by_side(scenario, release)


def start_against_release() -> Iterator[str]:
    """Time a small run from the shell, at first and with its kernels cached, under the release and this checkout."""
    with released_source() as release:
        (old_first_s, old_s), (first_s, cached_s) = _first_and_cached_s(release), _first_and_cached_s(ROOT)
    yield f"first: {old_first_s:.1f} s, now {first_s:.1f} s: {old_first_s / first_s:.1f}×"
    yield f"cached: {old_s:.2f} s, now {cached_s:.2f} s: {old_s / cached_s:.1f}×"


def growth() -> Iterator[str]:
    """Time Llama 3 405B on 1,280 GPUs and on ten times as many, packed on a non-blocking fabric and at 3:1."""
    for oversubscription in (1, 3):
        scenarios = [_scenario("quiet_16k", gpus / 16_384, oversubscription=oversubscription) for gpus in _GROWTH_GPUS]
        # The small run is short enough for the machine's noise to show.
        small_s, large_s = (min(time_run(scenario).cpu_s for _ in range(3)) for scenario in scenarios)
        yield f"{oversubscription}:1: {small_s:.2f} s and {large_s:.2f} s: {large_s / small_s:.1f}×"


def shortcuts_against_exact() -> Iterator[str]:
    """Compare each job's time with that under `simulation.exact`, on the four scenarios at a size that it can run."""
    for name, share in _CASES.items():
        scenario = _scenario(name, share)
        quick = time_run(scenario)
        exact = time_run(scenario | {"simulation": scenario["simulation"] | {"exact": True}})
        errors = [one / other - 1 for one, other in zip(quick.job_times_s, exact.job_times_s, strict=True)]
        gpus = 8 * scenario["cluster"]["nodes"]
        yield f"{name} on {gpus:,} GPUs: at most {max(errors, key=abs):+.2%}; exact takes {exact.cpu_s:.0f} s"


def _scenario(name: str, share: float = 1, **fabric: Any) -> dict[str, Any]:
    """Read a scenario, with its nodes, its jobs' GPUs and their batches scaled by `share`."""
    scenario: dict[str, Any] = YAML(typ="safe").load((ROOT / "benchmarks" / f"{name}.yaml").read_text())
    scenario["cluster"]["nodes"] = round(share * scenario["cluster"]["nodes"])
    scenario["fabric"] |= fabric
    for job in scenario["jobs"]:
        job |= {key: round(share * job[key]) for key in ("gpus", "global_batch") if key in job}
    return scenario


def _side_by_side(scenario: dict[str, Any], release: Path) -> str:
    old, new = time_run(scenario, release), time_run(scenario)
    memory = f"{old.peak_bytes / 1e9:.2f} GB, now {new.peak_bytes / 1e9:.2f} GB"
    return f"{old.cpu_s:.1f} s, now {new.cpu_s:.2f} s: {old.cpu_s / new.cpu_s:.1f}×; {memory}"


def _first_and_cached_s(source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        # Both sides keep their bytecode, as an install does.
        caches = {"FABRICSIM_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        python_usage(*_SMALL_RUN, folder=source, **caches | {"FABRICSIM_CACHE_DIR": f"{cache}/bytecode-run"})
        times_s = [python_usage(*_SMALL_RUN, folder=source, **caches).cpu_s for _ in range(6)]
    return times_s[0], min(times_s[1:])
