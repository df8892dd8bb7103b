"""Folds the latency of a path's links into its end, so that a chunk crosses idle ports in one event.

Each link takes no time, and the receiver waits for the whole path's latency instead. That shifts a chunk's arrival at
each port by some microseconds, the same for all of its flow, and leaves every loop as long as it was: a pause or a
credit takes its link's latency twice, and an ACK that of the fabric once more.
"""

from typing import Any

import numpy as np

from fabricsim.network.paths.chunking import LEAST_PREFETCH_BYTES
from fabricsim.network.runtime.tables import Records

# Between sites, the bytes on a link outnumber those in its buffers, and the shift would be no small one.
_LONGEST_FOLDED_S = 5e-6


def may_fold(ports: Records) -> bool:
    """Return whether all the links are short."""
    return bool(ports.latency_s.max(initial=0.0) <= _LONGEST_FOLDED_S)


def fold_ports(run: Records, ports: Records) -> None:
    """Move each link's latency to the way back."""
    run.folds_latency = True
    ports.reply_s += ports.latency_s
    ports.latency_s = 0.0


def folded_senders(route: dict[str, Any]) -> dict[str, Any]:
    """Return the columns of senders whose chunks reach the first port, and the receiver's HCA, in no time."""
    zeros = np.zeros_like(route["fabric_s"])
    return route | {
        "ack_latency_s": route["ack_latency_s"] + route["fabric_s"],
        "fabric_s": zeros,
        "lead_s": zeros,
        "prefetch_bytes": zeros + LEAST_PREFETCH_BYTES,
    }
