"""Which keys of the `fabric` section a search may change, and the values that it tries for each."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fabricsim.catalog.loader import names
from fabricsim.errors import ScenarioError
from fabricsim.registry.topologies import TOPOLOGIES, Topology
from fabricsim.registry.transports import TRANSPORTS
from fabricsim.scenario.hardware.fabric import FabricSpec
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.schema import Scenario
from fabricsim.studies.common.variants import variants_of
from fabricsim.text.names import choose, find

WIRING_KEYS = ("topology", "switch", "oversubscription", "core_oversubscription", "planes", "pod_gpus")
SEARCHED_KEYS = (*WIRING_KEYS, "routing", "transport", "optics")
# These fix part of a searched key, so freeing that key drops them.
_PINS = {
    "topology": ("graph", "torus_shape", "torus_dimensions"),
    "switch": ("switch_radix",),
    "oversubscription": ("spines", "leaf_ports"),
}
_FIELD_OF_KEY = {field.alias or name: name for name, field in FabricSpec.model_fields.items()}


class Choice(NamedTuple):
    """One value of one key."""

    key: str
    label: Any  # as tables show it
    value: Any  # as a checked scenario holds it


class Choices:
    """The open keys of a scenario's fabric, each with the values to try."""

    def __init__(self, scenario: Scenario, free: Iterable[str], vary: Mapping[str, Iterable[Any]]) -> None:
        freed = _freed(free)
        dropped = [*freed, *(pin for key in freed for pin in _PINS.get(key, ()))]
        self.scenario = load_scenario(scenario, {f"fabric.{key}": None for key in dropped})
        self.varied = {_fabric_key(path): _read(self.scenario, path, values) for path, values in vary.items()}
        if len(self.varied) < len(vary):
            raise ScenarioError("one key is varied twice. Give all its values at once.")
        fabric = self.scenario.fabric
        given = {key for key, name in _FIELD_OF_KEY.items() if name in fabric.model_fields_set}
        closed = given - ({"routing"} if fabric.routing == "auto" else set())
        closed |= {"switch"} if "switch_radix" in {*given, *self.varied} else set()
        closed |= set(WIRING_KEYS) if fabric.graph is not None else set()
        self.by_key = {
            key: _usual(key, self.scenario, given) for key in SEARCHED_KEYS if key not in closed
        } | self.varied
        self.keys = sorted(self.by_key, key=[*SEARCHED_KEYS, *self.varied].index)
        self.other_keys = [key for key in self.keys if key not in SEARCHED_KEYS]

    def of(self, key: str) -> list[tuple[Choice, ...]]:
        """Return the ways to set a key. The only way for one that is not open is to leave it."""
        return [(choice,) for choice in self.by_key[key]] if key in self.by_key else [()]

    def is_usual(self, key: str) -> bool:
        """Return whether a key is open, with values that the user did not list."""
        return key in self.by_key and key not in self.varied

    def fabric_with(self, chosen: Iterable[Choice]) -> FabricSpec:
        """Return the scenario's `fabric` section with these choices made."""
        return self.scenario.fabric.model_copy(update={_FIELD_OF_KEY[each.key]: each.value for each in chosen})

    def protocols_for(self, wiring: tuple[Choice, ...]) -> list[tuple[Choice, ...]]:
        """Return the pairs of transport and routing that are sold for a wiring's switch.

        What the user asked for is tried even if nobody sells it.
        """
        pairs = [(*routing, *transport) for transport in self.of("transport") for routing in self.of("routing")]
        fabrics = {index: self.fabric_with((*wiring, *pair)) for index, pair in enumerate(pairs)}
        if self.is_usual("switch") or self.is_usual("transport"):
            fabrics = {index: fabric for index, fabric in fabrics.items() if _switch_suits(fabric)}
        if self.is_usual("routing") or self.is_usual("transport"):
            sold = {index: fabric for index, fabric in fabrics.items() if _is_routing_sold(fabric)}
            unsold = set() if self.is_usual("routing") else {f.routing for f in fabrics.values()} - _routings(sold)
            fabrics = sold | {index: fabric for index, fabric in fabrics.items() if fabric.routing in unsold}
        return [pairs[index] for index in sorted(fabrics)]


def _usual(key: str, scenario: Scenario, given: set[str]) -> list[Choice]:
    """Return the values that are tried unless the user lists others. Pod sizes follow from each wiring."""
    # A key such as `pfc` leaves only the transports that it acts on.
    needed = given & {name for kind in TRANSPORTS for name in kind.keys}
    transports = [kind.name for kind in TRANSPORTS if kind.sold_routings and needed <= set(kind.keys)]
    topologies = [kind for kind in TOPOLOGIES if kind.is_clos or scenario.simulation.simulates]
    usual: dict[str, Iterable[Any]] = {
        "topology": [kind.name for kind in sorted(topologies, key=_usualness, reverse=True)],
        "switch": names("switches"),
        "oversubscription": (1.0, 2.0, 3.0, 7.0),
        "core_oversubscription": (1.0, 3.0, 7.0),
        "planes": (1, 2, 4),
        "pod_gpus": (None,),
        "routing": dict.fromkeys(name for kind in TRANSPORTS for name in (*kind.sold_routings, kind.routing)),
        "transport": transports or [scenario.fabric.transport],
        "optics": ("pluggable", "cpo"),
    }
    return [Choice(key, value, value) for value in usual[key]]


def _usualness(topology: Topology) -> tuple[bool, bool, bool]:
    """Rank a topology, so that the most usual is recommended among fabrics that are equal in every figure."""
    return topology.is_clos, topology.joins_rails, topology.leaves_by_rail


def _switch_suits(fabric: FabricSpec) -> bool:
    link_layer = "infiniband" if fabric.transport_entry.has_infiniband_switches else "ethernet"
    return all(fabric.switch_given(tier).link_layer in (None, link_layer) for tier in ("leaf", "spine", "core"))


def _is_routing_sold(fabric: FabricSpec) -> bool:
    kind = fabric.transport_entry
    return fabric.routing_scheme in (kind.sold_routings or (kind.routing, "adaptive"))


def _routings(fabrics: Mapping[int, FabricSpec]) -> set[str]:
    return {fabric.routing for fabric in fabrics.values()}


def _freed(keys: Iterable[str]) -> list[str]:
    parts = [part.strip() for text in ([keys] if isinstance(keys, str) else keys) for part in text.split(",")]
    freed = [choose(part.removeprefix("fabric."), [*SEARCHED_KEYS, "all"], "key to free") for part in parts]
    return list(SEARCHED_KEYS) if "all" in freed else freed


def _fabric_key(path: str) -> str:
    section, _, key = str(path).rpartition(".")
    if section and not find(section, ["fabric"]):
        raise ScenarioError(
            f"design varies whole keys of `fabric`, not {path}. Run it once for each value, or use `fabricsim sweep`."
        )
    return choose(key, _FIELD_OF_KEY, "key of `fabric`")


def _read(scenario: Scenario, path: str, values: Iterable[Any]) -> list[Choice]:
    key = _fabric_key(path)
    variants = variants_of(scenario, {f"fabric.{key}": values}, {})
    read = [
        (variant.labels[f"fabric.{key}"], getattr(variant.scenario.fabric, _FIELD_OF_KEY[key])) for variant in variants
    ]
    is_plain = all(isinstance(value, str | int | float | None) for _, value in read) and key in SEARCHED_KEYS
    return [Choice(key, value if is_plain else label, value) for label, value in read]
