"""The public functions that act on one scenario or result. Each imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabricsim.errors import ScenarioError
from fabricsim.progress import Progress
from fabricsim.results.plain import plain
from fabricsim.results.result import Result
from fabricsim.scenario.loading.load import ScenarioLike, load_scenario, run_overrides
from fabricsim.scenario.slips import price_warnings

if TYPE_CHECKING:
    from networkx import MultiDiGraph

    from fabricsim.results.fleet import Fleet
    from fabricsim.results.goodput import Goodput


def run(
    scenario: ScenarioLike,
    engine: str | None = None,
    seed: int | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Progress | None = None,
) -> Result:
    """Simulate a scenario, given as the path of a YAML or JSON file, a dict or a Scenario.

    `engine` and `seed` replace the scenario's own, and `overrides` any other keys, as in {"jobs.0.tp": 4}.
    `on_progress` is told the estimated fraction done.
    """
    checked = load_scenario(scenario, run_overrides(overrides, engine, seed))
    with checked.locating_errors():
        if not checked.jobs:
            raise ScenarioError(
                "nothing to run. Add a job such as {kind: collective, op: all-reduce, size: 1 GiB}.", ("jobs",)
            )
        from fabricsim.simulation.run import simulate

        return simulate(checked, on_progress=on_progress)


def load(folder: str | os.PathLike[str]) -> Result | Goodput | Fleet:
    """Open what `save` or `--out` wrote for a run, a goodput study or a fleet. Name the file if there are several."""
    from fabricsim.results import fleet, goodput, saving
    from fabricsim.results.folder import recover
    from fabricsim.results.result import Result

    path = Path(folder).expanduser()
    studies: dict[str, Callable[[Path], Goodput | Fleet]] = {
        goodput.RECORD: goodput.load_goodput,
        fleet.RECORD: fleet.load_fleet,
    }
    recover(path.parent if path.name in studies else path)
    if path.name in studies and path.is_file():
        return studies[path.name](path.parent)
    for record, load_study in studies.items():
        if (path / record).is_file() and not (path / "result.json").exists():
            return load_study(path)
    return Result(*saving.load(path))


def build_graph(scenario: ScenarioLike) -> MultiDiGraph:
    """Return the graph of a scenario's devices and links. It needs no jobs.

    It is valid as `fabric.graph`, as is any networkx graph or GraphML file with these attributes. Others are ignored.

    - Node `kind` (required): `gpu`, `hca`, `nvswitch`, `pcie`, `cpu`, `leaf`, `spine`, `core` or `border`. HCAs plug
      into leaves.
    - Node `node`: A GPU's or HCA's node, counted from 0; by default from a name that starts like `node3.`.
    - Node `rail`: An HCA's rail; by default the number that ends its name, or else its place in the node. GPUs are
      ordered likewise.
    - Node `latency` or `latency_s`, and `port_buffer_bytes`: The time to cross a switch, and each port's share of its
      buffer.
    - Edge `bandwidth` or `bandwidth_bytes_per_s`: Text with a unit, which wins, or a number. Inside a node it is the
      achievable rate.
    - Edge `latency` or `latency_s`: The cable's.
    - Edge `dimension`, `dateline`: Lower dimensions are routed first, and a dateline moves traffic to the second lane.
    - Edge `extra`: The last of parallel cables, which is taken upward only if the switch above has as many onward.

    An undirected edge is a whole cable, and a directed graph needs a matching edge each way. Parallel links inside a
    node add up, and a domain's NVSwitches become one. GPUs may be joined directly as an NVLink mesh, which needs
    `NCCL_NVLS_ENABLE: 0`. An HCA with several cables stripes over them, and one with none is passed over for its node's
    others. A GPU that a CPU parts from its HCA relays over NVLink through a GPU next to that HCA.
    """
    from fabricsim.topology.build import build_fabric

    checked = load_scenario(scenario)
    with checked.locating_errors():
        return build_fabric(checked).graph


def bom(scenario: ScenarioLike, *, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the network's bill of materials: its parts, power and cost. It needs no jobs.

    - `gpus`, `nics`, `switches`, `switches_by_tier`, `cables`: Counts, over all planes. NVSwitches belong to the node.
    - `cabling`: `even`, or `uneven` where that saves switches.
    - `transceivers`, `cpo_ports`: One at each end of a cable. With `optics: cpo`, the switches' ends are co-packaged.
    - `bisection_bytes_per_s`: The maximum flow one way between two halves of the HCAs, over the best possible routes.
      It is that of the narrowest split found, and so an upper bound. Where only NVLink joins the rails, nodes stay
      whole.
    - `diameter`: The most cables on a shortest path between two HCAs that the fabric joins.
    - `power_w`: The sum of `switch_power_w`, `optics_power_w` and `nic_power_w`.
    - `cost_usd`, `prices_are_assumed`: The total, and whether any price in it is a default.
    - `items`, `warnings`: Each part and rate with its count, unit power and unit price; and doubts of wiring or price.
    """
    from fabricsim.topology.bom import bom as bill_of_materials

    checked = load_scenario(scenario, overrides)
    with checked.locating_errors():
        bill = dict(plain(bill_of_materials(checked)))
    bill["warnings"] += price_warnings(checked)
    return bill
