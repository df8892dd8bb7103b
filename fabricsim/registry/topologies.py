"""The choices of `fabric.topology`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fabricsim.registry.table import Entry, Table

LEAF_SETTINGS = ("oversubscription", "leaf_ports")
POD_SETTINGS = ("pod_gpus", "core_oversubscription")
CLOS_SETTINGS = ("spines", "cabling")
TORUS_SETTINGS = ("torus_dimensions", "torus_shape")
# The keys of `fabric` that only some topologies act on.
SHAPE_SETTINGS = (*POD_SETTINGS, *TORUS_SETTINGS, *CLOS_SETTINGS, *LEAF_SETTINGS)


@dataclass(frozen=True, kw_only=True, eq=False)
class Topology(Entry):
    """A way to wire the switches, with what the rest of the simulator needs to know about it."""

    # Adds one plane's switches and cables to a `topology.site.Site`. A Clos returns the top switches of its trees.
    wire: Callable[[Any], Any]
    settings: tuple[str, ...] = ()  # those of SHAPE_SETTINGS that it acts on
    fills_leaves: bool = False  # HCAs sit where `scenario.leaves` puts them, so closed forms know their leaves
    leaves_by_rail: bool = False  # each rail has leaves of its own
    joins_rails: bool = True  # switches lead from any rail to any other
    is_clos: bool = False  # a folded Clos tree, which is a single switch if the HCAs fit one
    has_spines: bool = True  # leaves may have switches above them, as SHARP and the odds of ECMP assume
    form_by_rail: str | None = None  # the topology that `explain` tries in order to wire the same fabric by rail


TOPOLOGIES: Table[Topology] = Table(
    "topology",
    "fabricsim.topology.shapes",
    hints=dict.fromkeys(
        ("fattree", "clos", "leafspine", "spineleaf"), "A fat tree, or Clos, is non-rail or rail-optimized."
    ),
)
