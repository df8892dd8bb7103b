"""How long a chain of streams takes to fill."""

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.jit import kernel


def fill_times(upstream_start: Ints, upstream: Ints, in_ring: np.ndarray, delay_s: Floats, slice_s: Floats) -> Floats:
    """Return when each stream's first slice lands, less the slowest serialisation on its way, which draining counts."""
    landed_s, slowest_s = delay_s.copy(), slice_s.copy()
    _follow_chains(upstream_start, upstream, in_ring, slice_s, landed_s, slowest_s)
    return landed_s - slowest_s


@kernel
def _follow_chains(
    upstream_start: Ints, upstream: Ints, in_ring: np.ndarray, slice_s: Floats, landed_s: Floats, slowest_s: Floats
) -> None:
    """Extend each stream's own delay in `landed_s`, and its serialisation in `slowest_s`, over the streams upstream."""
    for stream in range(len(landed_s)):
        ready_s = 0.0
        if not in_ring[stream]:
            for edge in range(upstream_start[stream], upstream_start[stream + 1]):
                ready_s = max(ready_s, landed_s[upstream[edge]])
                slowest_s[stream] = max(slowest_s[stream], slowest_s[upstream[edge]])
        landed_s[stream] += ready_s + slice_s[stream]
