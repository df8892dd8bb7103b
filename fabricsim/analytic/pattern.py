"""Which members of a group send to which across the network, and how much, under one of NCCL's algorithms.

Patterns are written apart from the streams that the engines run, so that each checks the other.
"""

from typing import NamedTuple

from fabricsim.arrays import Floats, Ints


class Pattern(NamedTuple):
    """A group's flows between domains, a row each. The ends are seats, and a flow uses the HCAs of those seats."""

    src_seat: Ints
    dst_seat: Ints
    port: Ints  # which HCA, where a GPU has several
    size_bytes: Floats
    channels: Ints
