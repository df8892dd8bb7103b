"""Finds the links that can never be full, so that the solver need not visit them.

A link lies in the *shadow* of another if every variable on it takes a larger share of that other's capacity. The other
is then always full first. The PCIe links between a GPU and its HCA usually lie in the shadow of the HCA's cable, and
make up a third of a route's links, or two thirds of a ring's. Each new variable is checked, since one that uses PCIe
for anything else ends the shadows.
"""

import numpy as np

from fabricsim.arrays import Bools, Ints, row_of_each_item
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.loads import Loads
from fabricsim.topology.links import NONE, Tier

_MARGIN = 1e-6  # a link that is as full as its cable may be named as the bottleneck


class Shadows:
    """The PCIe links that are faster than the cable that their traffic is expected to cross."""

    def __init__(self, link_resources: LinkResources) -> None:
        self._bytes_per_s = link_resources.bytes_per_s
        self._cable = _cable_beyond_each_link(link_resources)
        self._casts_shadow = np.zeros(len(self._cable), bool)
        self._casts_shadow[self._cable[self._cable != NONE]] = True

    def hidden_entries(self, loads: Loads) -> Bools | None:
        """Return which entries are on links in a shadow, or None if any of them steps out of it."""
        cable = self._cable[loads.resource]
        is_hidden: Bools = cable != NONE
        if not is_hidden.any():
            return is_hidden
        hidden, on_cables = np.flatnonzero(is_hidden), np.flatnonzero(self._casts_shadow[loads.resource])
        if not len(on_cables):
            return None
        row = row_of_each_item(loads.start)
        keys = row[on_cables] * len(self._cable) + loads.resource[on_cables]
        wanted, order = row[hidden] * len(self._cable) + cable[hidden], np.argsort(keys, kind="stable")
        found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        own_s, cable_s = (loads.amount[at] / self._bytes_per_s[loads.resource[at]] for at in (hidden, on_cables[found]))
        return is_hidden if ((keys[found] == wanted) & (own_s * (1 + _MARGIN) < cable_s)).all() else None


def _cable_beyond_each_link(link_resources: LinkResources) -> Ints:
    """Return, for each PCIe link of a GPU or HCA, one of the HCA's cables in the same direction, or else NONE."""
    links, fabric, bytes_per_s = link_resources.links, link_resources.fabric, link_resources.bytes_per_s
    uplinks = np.flatnonzero(links.leaves_hca & (bytes_per_s[: len(links.src)] > 0))
    uplink = np.full(len(fabric.kind), NONE)
    uplink[links.src[uplinks]] = uplinks
    uplink[: fabric.gpus] = uplink[fabric.gpu_hca]
    own = np.flatnonzero((links.tier == Tier.PCIE) & (uplink[links.src] != NONE))
    outward = np.where(links.src[own] < fabric.gpus, own, own ^ 1)
    cable = np.full(len(bytes_per_s), NONE)
    cable[outward], cable[outward ^ 1] = uplink[links.src[own]], uplink[links.src[own]] ^ 1
    cable[bytes_per_s <= bytes_per_s[cable] * (1 + _MARGIN)] = NONE
    return cable
