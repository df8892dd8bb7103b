"""Says when a run's chunks were too large to time the traffic that only passes a congested port."""

from fabricsim.network.runtime.report import Report
from fabricsim.scenario.schema import Scenario
from fabricsim.text.quantities import size

# Up to this size, victim flows under DCQCN are within 20% of a packet-level simulator's.
_TRUSTED_CHUNK_BYTES = 16 * 2**10


def coarse_chunk_warnings(scenario: Scenario, report: Report) -> list[str]:
    """Return a warning if queues marked large chunks in a run that reports the times of separate flows or jobs.

    Large chunks overshoot the marking thresholds, which harms bystanders. The last of the congested flows still ends
    on time, and so does a job that waits for them all.
    """
    counters, links = report.counters, report.link_resources
    if links.transport.marking != "thresholds" or counters.ecn_marks is None or counters.wait_histogram is None:
        return []
    times_parts = len(scenario.jobs) > 1 or any(job.traits.reports_each_transfer for job in scenario.jobs)
    if not (times_parts and counters.ecn_marks.any()):
        return []
    chunk_bytes = round(counters.carried_bytes[links.leaves_switch].sum() / max(counters.wait_histogram.sum(), 1))
    if chunk_bytes <= _TRUSTED_CHUNK_BYTES:
        return []
    return [
        f"Congested ports marked chunks of {size(chunk_bytes)} on average. With chunks this large, a flow or job that "
        "only shares a path with the congestion can come out over twice as slow as it would be; the congested traffic "
        "itself is timed well. To check, set simulation.chunk_size to 4 KiB."
    ]
