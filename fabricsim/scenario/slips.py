"""Doubts about values that are allowed, but look as if they were written in another unit."""

import math
from collections.abc import Iterator

from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.schema import Scenario
from fabricsim.scenario.units import format_bandwidth

# 400 GB/s, which is twice the fastest port that is sold.
_DOUBTFUL_PORT_BYTES_PER_S = 400e9
# A batch of this many sequences, and of so many for each GPU, is far more likely one of tokens.
_DOUBTFUL_BATCH, _DOUBTFUL_BATCH_PER_GPU = 250_000, 64
_DOUBTFUL_BUCKET_BYTES = 10_000


def slip_warnings(scenario: Scenario) -> list[str]:
    """Return a warning for each value that looks like a slip of its unit. The run takes it as it is written."""
    return [*price_warnings(scenario), *_port_warnings(scenario), *_nvlink_warnings(scenario), *_job_warnings(scenario)]


def price_warnings(scenario: Scenario) -> list[str]:
    """Return a warning for each price that is far from the usual one."""
    fabric = scenario.fabric
    return fabric.prices.warnings(scenario.cluster.hardware.nic_bytes_per_s, fabric.switch_at("leaf"))


def _port_warnings(scenario: Scenario) -> Iterator[str]:
    for key, bytes_per_s in (
        ("cluster.nic_bandwidth", scenario.cluster.nic_bandwidth_bytes_per_s),
        ("fabric.uplink_bandwidth", scenario.fabric.uplink_bandwidth_bytes_per_s),
    ):
        if bytes_per_s and bytes_per_s >= _DOUBTFUL_PORT_BYTES_PER_S:
            yield (
                f"{key} is {format_bandwidth(bytes_per_s)}, more than any port that is sold. It is the rate of one "
                "port, not of a node or a switch; Gb/s is bits and GB/s bytes."
            )


def _nvlink_warnings(scenario: Scenario) -> Iterator[str]:
    """Yield a warning for the node's own figure, if it is written for both directions or in bits."""
    cluster = scenario.cluster
    given, own = cluster.nvlink_bandwidth_bytes_per_s, cluster.hardware.node.nvlink_bytes_per_s
    both_ways = f"Data sheets give {2 * own / 1e9:g} GB/s for both directions together"
    for factor, doubt in ((2, both_ways), (2 / 8, both_ways), (1 / 8, "Gb/s is bits")):
        if given and math.isclose(given, factor * own):
            yield (
                f"cluster.nvlink_bandwidth is {given / 1e9:g} GB/s each way, where a {cluster.node} has "
                f"{own / 1e9:g} GB/s. {doubt}; leave the key out for the node's own."
            )


def _job_warnings(scenario: Scenario) -> Iterator[str]:
    most_sequences = max(_DOUBTFUL_BATCH, _DOUBTFUL_BATCH_PER_GPU * scenario.cluster.hardware.gpus)
    for name, job in zip(scenario.job_names, scenario.jobs, strict=True):
        if not isinstance(job, TrainingJob):
            continue
        if job.global_batch > most_sequences:
            yield (
                f"Job {name!r}: global_batch counts sequences, so a step has {job.global_batch * job.seq_len:,} "
                f"tokens. For {job.global_batch:,} tokens, set it to {math.ceil(job.global_batch / job.seq_len):,}."
            )
        if job.bucket_size_bytes and job.bucket_size_bytes < _DOUBTFUL_BUCKET_BYTES:
            yield f"Job {name!r}: bucket_size is {job.bucket_size_bytes:,} bytes. Add a unit, as in 25 MiB."
