"""Joins a node, a fabric, a model and a job, any of which may be missing, into one scenario."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fabricsim.errors import ScenarioError
from fabricsim.formats.common.parts import (
    DEFAULT_NODE,
    MAX_CABLES,
    Cabling,
    Device,
    NodeLayout,
    Request,
    Work,
    check_limit,
    commonest,
)
from fabricsim.formats.common.switches import RATE, of_kind
from fabricsim.formats.detection import InputFile
from fabricsim.formats.fabrics.graphml import plain_graph
from fabricsim.formats.jobs.training import check_imported_training, example_training
from fabricsim.formats.nodes.node_choice import ImportedNode, hcas_for, nearest_nics, settle_node
from fabricsim.formats.nodes.node_graph import add_insides
from fabricsim.registry.file_formats import Role
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.loading.overrides import override
from fabricsim.scenario.models.model import ResolvedModel
from fabricsim.scenario.schema import Scenario
from fabricsim.scenario.units import format_bandwidth
from fabricsim.text.advice import OTHER_CLUSTER, SET_CANNOT_CHANGE
from fabricsim.text.hostlist import hostlist_of
from fabricsim.text.names import find
from fabricsim.text.quantities import counted
from fabricsim.topology.build import WIRING_SETTINGS, build_fabric
from fabricsim.topology.parts import Kind

# As Linux names RDMA devices, unlike the NIC0 or the PCI address that stands in where a file has no name.
_DEVICE_NAME = re.compile(r"(?!net\d)[a-z]\w*\d\w*")
_EXAMPLE_JOB = {"kind": "collective", "op": "all-reduce", "size": "1 GiB"}


@dataclass(frozen=True)
class Assembly:
    """An imported scenario with its graph, and the counts that the import reports."""

    data: dict[str, Any]  # the scenario, without `fabric.graph`
    graph: Any  # None for a built-in topology
    nodes: int
    gpus: int
    switches: int


def assemble(files: Mapping[Role, InputFile], request: Request) -> Assembly:
    """Read the files, join them into one scenario with the user's overrides, and check that its fabric builds."""
    node, cabling, work = _read(files, request)
    cluster, fabric = _first_sections(node, cabling, work)
    hcas: list[Device] = []
    if node:
        hcas = hcas_for(node, request, cluster.get("nics_per_node"), cabling.rail_devices if cabling else ())
        cluster = _with_node(cluster, node, hcas, request)
    cluster |= _hca_names([hca.name for hca in hcas], cabling.rail_devices if cabling else ())
    if not cabling:
        request.node_keys = cluster
        per_node = request.hardware().gpus_per_node
        cluster["nodes"] = math.ceil(work.gpus / per_node) if work else 2
    data: dict[str, Any] = {"cluster": cluster, "fabric": fabric, "jobs": [_job(work, cabling)], **_nccl(node, work)}
    if work and work.scales:
        _fit_job(data, work, cabling, request)
    for path, value in request.overrides.items():
        data, _ = override(data, path, value)
    scenario = load_scenario(data)
    _check_room(scenario, work, cabling)
    if work and scenario.jobs and scenario.jobs[0].traits.has_steps:
        check_imported_training(scenario, work.gpus, request.notes)
    _note_defaults(scenario, node, cabling, work, request)
    graph = cabling.graph if cabling else None
    if node:
        graph = _with_insides(graph, node, hcas, scenario)
    elif cabling and cabling.odd_nvlink_bytes_per_s:
        graph = _with_odd_nvlinks(cabling, data)
    if graph is not None and (not cabling or files["fabric"].format.applies_wiring_settings):
        data["fabric"] = _without_wiring(data["fabric"])
    built = build_fabric(load_scenario(data, {} if graph is None else {"fabric.graph": graph}))
    request.notes.warnings += built.warnings
    nodes = built.nodes - (cabling.vacancies if cabling else 0)
    return Assembly(data, graph, nodes, built.gpus * nodes // built.nodes, int((built.kind >= Kind.LEAF).sum()))


def _read(files: Mapping[Role, InputFile], request: Request) -> tuple[ImportedNode | None, Cabling | None, Work | None]:
    """Return the node, fabric and job that the files describe, with None for each that has no file.

    The node comes first, because a fabric file that shows no HCAs takes their number from it.
    """
    node = None
    if "node" in files and isinstance(layout := files["node"].read(request), NodeLayout):
        node = settle_node(layout, request)
        request.node_keys = {**node.cluster, "nics_per_node": len(nearest_nics(node.layout, request.hcas)) or 1}
    cabling = None
    if "fabric" in files and isinstance(found := files["fabric"].read(request), Cabling):
        cabling = found
        keys = {key: found.cluster[key] for key in ("node", "gpus_per_node") if key in found.cluster}
        request.node_keys = keys | request.node_keys
        hosts = len(found.job_hosts) or found.cluster["nodes"]
        request.fabric_gpus = hosts * request.hardware().gpus_per_node
    if "model" in files and isinstance(model := files["model"].read(request), ResolvedModel):
        request.model = model
    if "job" not in files:
        return node, cabling, example_training(request) if request.model else None
    work = files["job"].read(request)
    return node, cabling, work if isinstance(work, Work) else None


def _first_sections(
    node: ImportedNode | None, cabling: Cabling | None, work: Work | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `cluster` and `fabric` sections of the fabric's file or, without one, those that the job suggests."""
    cluster: dict[str, Any] = {"node": DEFAULT_NODE}
    if cabling:
        cluster |= cabling.cluster
    elif work and not node:
        cluster |= work.cluster
    # A fabric's file only guesses at the node, unless it shows the GPUs or their NVLink domains.
    if work and work.node and not (cabling and cabling.cluster.keys() & {"gpus_per_node", "nvlink_domain"}):
        cluster["node"] = work.node
    if cabling:
        return cluster, dict(cabling.fabric)
    return cluster, dict(work.fabric) if work else {}


def _with_node(cluster: dict[str, Any], node: ImportedNode, hcas: list[Device], request: Request) -> dict[str, Any]:
    """Return the `cluster` section with the node file's keys added.

    The fabric's file still gives the rate of its links, and any NVLink domain beyond one node.
    """
    gpus = len(node.layout.gpus)
    if cluster.get("gpus_per_node", gpus) != gpus:
        raise ScenarioError(
            f"the node file has {gpus} GPUs, but the fabric's has {cluster['gpus_per_node']} to a node."
        )
    rate = commonest(hca.nic_bytes_per_s or 0.0 for hca in hcas)
    is_known = rate or "nic_bandwidth" in cluster or "cluster.nic_bandwidth" in map(str.lower, request.overrides)
    if len(hcas) > gpus and not is_known:
        # Several to a GPU are ports of one card, or slower cards: its PCIe link could not feed more.
        rate = request.hardware().nic_bytes_per_s * gpus / len(hcas)
        request.notes.assumed.append(
            f"HCAs run at {format_bandwidth(rate)}, so that a GPU's add up to the catalog's one "
            "(cluster.nic_bandwidth)."
        )
    own = {"nic_bandwidth": format_bandwidth(rate)} if rate and "nic_bandwidth" not in cluster else {}
    return cluster | node.cluster | own | {"nics_per_node": len(hcas)}


def _hca_names(*candidates: Sequence[str]) -> dict[str, Any]:
    """Return the `cluster` key for the first list that holds devices' real names, unless those are the default."""
    for names in candidates:
        if names and all(_DEVICE_NAME.fullmatch(name) for name in names):
            is_default = list(names) == [f"mlx5_{rail}" for rail in range(len(names))]
            return {} if is_default else {"hca_names": list(names)}
    return {}


def _job(work: Work | None, cabling: Cabling | None) -> dict[str, Any]:
    job = work.job if work else _EXAMPLE_JOB
    return {**job, "hosts": hostlist_of(cabling.job_hosts)} if cabling and cabling.job_hosts else dict(job)


def _nccl(node: ImportedNode | None, work: Work | None) -> dict[str, Any]:
    variables = dict(work.nccl) if work else {}
    if node and node.layout.nvlinks and not node.layout.switched_nvlinks:
        variables["NCCL_NVLS_ENABLE"] = 0  # there is no NVSwitch to reduce in
    return {"nccl": variables} if variables else {}


def _fit_job(data: dict[str, Any], work: Work, cabling: Cabling | None, request: Request) -> None:
    """Give the job a count of GPUs unless it fills the cluster, where `cluster.nodes` alone then scales it."""
    request.node_keys = {key: data["cluster"][key] for key in ("node", "gpus_per_node") if key in data["cluster"]}
    hardware, job = request.hardware(), data["jobs"][0]
    used = work.cluster.get("gpus_per_node", hardware.gpus_per_node)
    if used < hardware.gpus_per_node and not hardware.node.rack_gpus and work.gpus > used:
        job["gpus_per_domain"] = used
    elif used != hardware.gpus_per_node and work.gpus > used:
        request.notes.warnings.append(
            f"The job was written for {used} GPUs a node, and is packed onto nodes of {hardware.gpus_per_node}."
        )
    if cabling or work.gpus % hardware.gpus_per_node or "gpus_per_domain" in job:
        job["gpus"] = work.gpus
    if not cabling and "gpus_per_domain" in job:
        data["cluster"]["nodes"] = math.ceil(work.gpus / used)


def _check_room(scenario: Scenario, work: Work | None, cabling: Cabling | None) -> None:
    hardware = scenario.cluster.hardware
    usable = (len(cabling.job_hosts) if cabling else 0) * hardware.gpus_per_node or hardware.gpus
    needed = work.gpus if work else 0
    if scenario.jobs and scenario.jobs[0].traits.default_gpus and isinstance(scenario.jobs[0].gpus, int):
        needed = scenario.jobs[0].gpus
    if needed > usable:
        raise ScenarioError(f"the job needs {needed:,} GPUs, but the cluster has {usable:,} that it can use.")


def _with_insides(graph: Any, node: ImportedNode, hcas: list[Device], scenario: Scenario) -> Any:
    hardware = scenario.cluster.hardware
    if (hardware.gpus_per_node, hardware.nics_per_node) != (len(node.layout.gpus), len(hcas)):
        raise ScenarioError(
            f"the node file has {len(node.layout.gpus)} GPUs and {len(hcas)} HCAs, {SET_CANNOT_CHANGE}. "
            "Choose HCAs with --hcas, and GPUs with a job's `gpus`."
        )
    check_limit(hardware.nodes * 2 * (hardware.gpus_per_node + len(hcas)), MAX_CABLES, "links in and from the nodes")
    if graph is None:
        graph = plain_graph(build_fabric(scenario).graph)
        _leave_to_scenario(graph, keep_uplinks=scenario.fabric.planes > 1)
    graph.remove_nodes_from(of_kind(graph, "gpu", "nvswitch", "pcie", "cpu"))
    add_insides(graph, node, hcas, hardware)
    return graph


def _with_odd_nvlinks(cabling: Cabling, data: dict[str, Any]) -> Any:
    """Return the graph with the inside of its nodes spelled out, so that a GPU can have a rate of its own."""
    graph = plain_graph(build_fabric(load_scenario(data, {"fabric.graph": cabling.graph})).graph)
    gpus = of_kind(graph, "gpu")
    for gpu, bytes_per_s in cabling.odd_nvlink_bytes_per_s.items():
        for _, peer, link in graph.edges(gpus[gpu : gpu + 1], data=True):
            if graph.nodes[peer]["kind"] == "nvswitch":
                link[RATE] = bytes_per_s
    return graph


def _leave_to_scenario(graph: Any, keep_uplinks: bool) -> None:
    """Remove a built-in fabric's figures from its graph, so that it follows the scenario's rates and latencies."""
    for _, data in graph.nodes(data=True):
        data.pop("latency_s", None)
        data.pop("port_buffer_bytes", None)
    for *ends, data in graph.edges(data=True):
        data.pop("latency_s", None)
        if not keep_uplinks or any(graph.nodes[end]["kind"] == "hca" for end in ends):
            data.pop(RATE, None)


def _without_wiring(fabric: dict[str, Any]) -> dict[str, Any]:
    """Return the `fabric` section without the keys that went into the graph, which would only draw a warning."""
    return {key: value for key, value in fabric.items() if not find(key, WIRING_SETTINGS)}


def _note_defaults(
    scenario: Scenario, node: ImportedNode | None, cabling: Cabling | None, work: Work | None, request: Request
) -> None:
    cluster, fabric, assumed = scenario.cluster, scenario.fabric, request.notes.assumed
    hardware, given = cluster.hardware, {path.lower() for path in request.overrides}
    if work and work.node and work.node != cluster.node and "cluster.node" not in given:
        request.notes.warnings.append(f"The job's file suggests a {work.node}, but the others a {cluster.node}.")
    if not node and "cluster.node" not in given and not (work and work.node == cluster.node):
        assumed.append(
            f"Nodes are {cluster.node} with {hardware.gpus_per_node} GPUs, wherever the files are silent. Choose "
            "others with --node, or add the output of `nvidia-smi topo -m`."
        )
    if hardware.node.rack_gpus and cluster.nvlink_domain is None:
        assumed.append(
            f"Each run of {hardware.node.rack_gpus} GPUs, in the nodes' order, is one NVLink domain "
            "(cluster.nvlink_domain)."
        )
    is_guess = work and "nic_bandwidth" in work.cluster and not (node or cabling or "cluster.nic_bandwidth" in given)
    if cluster.nic_bandwidth_bytes_per_s is None or is_guess:
        assumed.append(f"HCAs run at {format_bandwidth(hardware.nic_bytes_per_s)} (cluster.nic_bandwidth).")
    if not cabling:
        assumed.append(
            f"The cluster is {counted(hardware.nodes, 'node')} on a {fabric.topology} fabric. "
            f"{OTHER_CLUSTER}, or add a fabric's file."
        )
    if "transport" not in fabric.model_fields_set:
        assumed.append(f"The transport is {fabric.transport}, with {fabric.routing_scheme} routing (fabric.transport).")
    if not work:
        assumed.append("The job is an example: one all-reduce of 1 GiB.")
