"""Warnings of keys that ask for something which the rest of the scenario, or the command, gives no occasion for.

Keys of one job's layout are checked in `llm.checks`, and those of a transport or topology where it is built.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from fabricsim.jobs.base import loses_gpus
from fabricsim.network.transport.named import without_idle_transport_settings
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.base import Section
from fabricsim.scenario.faults import DeviceDown, LinkDown, LinkFlap
from fabricsim.scenario.jobs.training import FAILURE_POLICIES, Ntp
from fabricsim.scenario.nccl import Nccl
from fabricsim.scenario.reliability import Reliability
from fabricsim.scenario.schema import Scenario
from fabricsim.text.quantities import listed


def idle_key_warnings(scenario: Scenario, jobs: Sequence[PlacedJob[Any]], engine: str) -> list[str]:
    """Return a warning for each group of keys that a single run on an engine does not read."""
    of_jobs = [f"Job {job.name!r}: {warning}" for job in jobs for warning in _of_job(job)]
    of_long_runs = [*_of_reliability(scenario, jobs), *_of_arrivals(scenario)]
    return [*of_jobs, *of_long_runs, *_of_network(scenario, engine), *_of_simulation(scenario)]


def idle_goodput_warnings(scenario: Scenario, ntp: Ntp, policies: Collection[str]) -> list[str]:
    """Return a warning for each group of keys that a goodput study of these policies does not read."""
    reliability = scenario.reliability
    warnings = [*_of_ntp(ntp, policies), *untraced_warnings(scenario, "goodput")]
    repaired = [component for component in reliability.failing if component.takes_down != "nothing"]
    if "repair_time" in _changed(reliability) and all(each.repair_time_s is not None for each in repaired):
        warnings += _no_effect(["reliability.repair_time"], "no component is repaired in that time")
    never_repaired = [
        f"reliability.components.{index}.repair_time"
        for index, component in enumerate(reliability.failing)
        if component.takes_down == "nothing" and component.repair_time_s is not None
    ]
    return warnings + _no_effect(never_repaired, "the failure takes nothing down")


def untraced_warnings(scenario: Scenario, command: str) -> list[str]:
    """Return a warning if a scenario asks for tables, for a command that keeps none."""
    if scenario.simulation.trace in ("auto", "summary"):
        return []
    return _no_effect(["simulation.trace"], f"`{command}` keeps no tables of its runs")


def without_failure_keys(scenario: Scenario) -> Scenario:
    """Return the scenario with the keys about failures at their defaults, for a study that reads them itself."""
    healthy = {"on_failure": "restart", "ntp": Ntp()}
    jobs = tuple(job.model_copy(update=healthy) if job.traits.has_steps else job for job in scenario.jobs)
    return scenario.model_copy(update={"jobs": jobs, "reliability": Reliability()})


def _of_job(job: PlacedJob[Any]) -> list[str]:
    spec = job.spec
    if spec.share_gpus and not spec.traits.claims_gpus:
        return _no_effect(["share_gpus"], f"a {spec.kind} job claims no GPUs")
    if not spec.traits.has_steps:
        return []
    if loses_gpus(job):
        return list(_of_ntp(spec.ntp, [spec.on_failure]))
    keys = [] if spec.on_failure == "restart" else ["on_failure"]
    keys += [f"ntp.{key}" for key in _changed(spec.ntp)]
    return _no_effect(keys, "none of the job's GPUs dies. Add a gpu-down fault, or use `goodput`")


def _of_ntp(ntp: Ntp, policies: Collection[str]) -> Iterator[str]:
    for key in _changed(ntp):
        is_of_power = key != "most_lost"
        readers = [
            name for name, policy in FAILURE_POLICIES.items() if (policy.boosts if is_of_power else policy.shrinks)
        ]
        if not set(readers) & set(policies):
            yield from _no_effect([f"ntp.{key}"], f"it needs the policy {listed(readers, conjunction='or')}")


def _of_reliability(scenario: Scenario, jobs: Sequence[PlacedJob[Any]]) -> list[str]:
    read = ["restart_time"] if any(loses_gpus(job) for job in jobs) else []
    keys = [f"reliability.{key}" for key in _changed(scenario.reliability) if key not in read]
    return _no_effect(keys, "only `goodput` draws failures and plays them out")


def _of_arrivals(scenario: Scenario) -> list[str]:
    keys = ["arrivals"] if scenario.arrivals else []
    keys += dict.fromkeys(key for job in scenario.jobs for key in _changed(job, ["weight", "duration_s"]))
    return _no_effect(keys, "only `fleet`, and `design` with `arrivals`, let jobs come and go")


def _of_network(scenario: Scenario, engine: str) -> Iterator[str]:
    loses_links = any(isinstance(fault, LinkDown | LinkFlap | DeviceDown) for fault in scenario.faults)
    if _changed(scenario.fabric, ["reroute_delay_s"]) and not loses_links:
        yield from _no_effect(["fabric.reroute_delay"], "no fault takes a link down")
    if engine == "flow":
        fabric = without_idle_transport_settings(scenario.fabric)[0]  # which warns of the rest
        keys = [f"fabric.{key}" for key in _changed(fabric, ["recovery", "retransmit_timeout_s"])]
        yield from _no_effect(keys, "`flow` loses no packets, so none is resent")
    if scenario.nccl != Nccl() and not any(job.traits.uses_nccl for job in scenario.jobs):
        yield from _no_effect(["nccl"], "no job's traffic goes through NCCL")


def _of_simulation(scenario: Scenario) -> Iterator[str]:
    simulation = scenario.simulation
    if not simulation.simulates:
        keys = [f"simulation.{key}" for key in _changed(simulation, ["exact", "max_run_time_s"])]
        keys += ["simulation.trace"] if simulation.trace in ("ops", "flows") else []
        yield from _no_effect(keys, "the analytic engine simulates nothing")


def _changed(section: Section, names: Iterable[str] = ()) -> list[str]:
    """Return the section's keys that differ from their defaults, among the named fields or else all.

    Being given is not enough, since a saved scenario gives every key.
    """
    fields = type(section).model_fields
    return [fields[name].alias or name for name in names or fields if getattr(section, name) != fields[name].default]


def _no_effect(keys: Sequence[str], reason: str) -> list[str]:
    if not keys:
        return []
    named = listed((f"`{key}`" for key in keys), most=None, conjunction="and")
    return [f"{named} {'has' if len(keys) == 1 else 'have'} no effect: {reason}."]
