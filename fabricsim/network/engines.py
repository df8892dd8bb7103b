"""Opens an engine by name."""

from fabricsim.errors import ScenarioError
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.runtime.base import Network
from fabricsim.network.runtime.compiled import CompiledNetwork
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.transport.named import transport_for
from fabricsim.scenario.schema import Scenario
from fabricsim.topology.outages import Outages
from fabricsim.topology.routing.router import Router


def open_network(
    engine: str, routes: Router, scenario: Scenario, seed: int, trace: str, counts_collisions: bool = True
) -> Network:
    """Return an idle engine on the scenario's fabric, with its timed faults waiting to happen."""
    simulation = scenario.simulation
    transport = transport_for(scenario.fabric, routes.fabric, simulation.chunk_size_bytes)
    link_resources = LinkResources(routes, transport, Outages(scenario, routes.fabric))
    if engine == "reference":
        _check_reference_can_run(link_resources)
    priorities = tuple(sorted({0, *(priority for job in scenario.jobs for priority in job.priorities)}))
    settings = EngineSettings(seed, trace, simulation.exact, simulation.queue_interval_s, counts_collisions, priorities)
    network = _engine_class(engine)(link_resources, settings)
    if isinstance(network, CompiledNetwork) and link_resources.outages.change_times_s():
        network.env.process(network.play_outages())
    return network


def _engine_class(engine: str) -> type[Network]:
    """Import an engine only when it is opened, since declaring its kernels takes time."""
    if engine == "flow":
        from fabricsim.network.flow.engine import FlowNetwork

        return FlowNetwork
    from fabricsim.network.chunk.engine import ChunkNetwork
    from fabricsim.network.hybrid.engine import HybridNetwork
    from fabricsim.network.reference import ReferenceNetwork

    engines: dict[str, type[Network]] = {"reference": ReferenceNetwork, "chunk": ChunkNetwork, "hybrid": HybridNetwork}
    return engines[engine]


def _check_reference_can_run(link_resources: LinkResources) -> None:
    if link_resources.outages.change_times_s():
        raise ScenarioError("the reference engine takes only faults that last the whole run. Use chunk.", ("faults",))
    for key, needed, is_met in (
        ("transport", "transport: ideal", not link_resources.transport.kind.has_finite_buffers),
        ("routing", "ecmp or static routing", not link_resources.spreads_traffic),
        ("jitter", "no jitter", link_resources.transport.jitter_s == 0),
    ):
        if not is_met:
            raise ScenarioError(
                f"the reference engine needs {needed}. Change this, or use the chunk engine.", ("fabric", key)
            )
