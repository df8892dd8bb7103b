"""The chunk kernel's fixed tables, filled from the fabric and the transport."""

import math

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.network.chunk.controls import CompiledControl
from fabricsim.network.chunk.records import LANES, NEXT_HOP, POOL, PORT, RUN
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.tables import Records, Table, new_records
from fabricsim.network.transport import buffers
from fabricsim.network.transport.codes import CREDITS, NO_RECOVERY, SELECTIVE_REPEAT
from fabricsim.topology.fabric import Kind
from fabricsim.topology.links import NONE, NextHops

_FIRST_QUEUE_INTERVAL_S = 2.0**-20
_CHUNKS_PER_WINDOW = 4


def run_table(link_resources: LinkResources, settings: EngineSettings, control: CompiledControl) -> Records:
    """Return the one row of the run's settings."""
    transport = link_resources.transport
    random_state, hash_salt = np.random.SeedSequence(settings.seed).generate_state(2, np.uint64)
    return new_records(
        RUN,
        1,
        stretch=1.0,
        largest_stretch=1.0,
        flow_control=transport.flow_control,
        recovery=_recovery(link_resources),
        spreading=transport.spreading,
        top_class=NONE,
        loses_on_cables=transport.loses_on_cables,
        has_datelines=link_resources.links.is_dateline.any(),
        marks_packets=transport.marking != "none",
        records_telemetry=transport.control.reads_telemetry,
        traces_chunks=settings.trace == "chunks",
        random_state=random_state,
        hash_salt=hash_salt,
        free_chunk=NONE,
        queue_interval_s=settings.queue_interval_s or _FIRST_QUEUE_INTERVAL_S,
        backlog_interval_s=_FIRST_QUEUE_INTERVAL_S,
        place_count=len(places(link_resources)[0]),
        jitter_s=transport.jitter_s,
        stack_tail_s=transport.stack_tail_s,
        loss_rate=transport.spec.loss_rate,
        timeout_s=transport.timeout_s,
        pause_alpha=transport.pfc.dynamic_alpha,
        trimmed_bytes=transport.kind.header_bytes,
        on_ack=control.on_ack,
        on_timer=control.on_timer,
        # Just past the packet before, since packets are seldom quite full.
        ack_every_bytes=(transport.control.packets_per_ack - 1) * (transport.mtu_bytes + 1),
        reaction_s=transport.control.reaction_s(transport.spec),
        chunks_per_window=_CHUNKS_PER_WINDOW,
        faulty_connection=NONE,
    )


def _recovery(link_resources: LinkResources) -> int:
    if link_resources.transport.can_lose_packets:
        return link_resources.transport.recovery
    # Even a lossless transport loses what is sent down a dead link.
    return SELECTIVE_REPEAT if link_resources.outages.timed_links(dead_only=True).any() else NO_RECOVERY


def places(link_resources: LinkResources) -> tuple[list[str], Ints]:
    """Return the names of the kinds of link, such as `leaf>spine`, and each link's place in that list."""
    kind, links = link_resources.fabric.kind.astype(np.int64), link_resources.links
    pairs, place = np.unique(kind[links.src] * len(Kind) + kind[links.dst], return_inverse=True)
    return [">".join(Kind(end).name.lower() for end in divmod(pair, len(Kind))) for pair in pairs.tolist()], place


def port_and_pool_tables(link_resources: LinkResources) -> tuple[Records, Records]:
    """Return a row for each link, to be completed by `set_speeds`, and one for each device's shared buffer."""
    links, transport = link_resources.links, link_resources.transport
    pausing = buffers.pausing(transport, link_resources.fabric)
    ports = new_records(
        PORT,
        link_resources.link_count,
        latency_s=links.latency_s,
        reply_s=links.latency_s,
        dies_s=math.inf,
        leaves_switch=link_resources.leaves_switch,
        enters_switch=link_resources.enters_switch,
        in_fabric=link_resources.in_fabric,
        is_dateline=links.is_dateline,
        dimension=links.dimension,
        place=places(link_resources)[1],
        src=links.src,
        dst=links.dst,
        resume_gap_bytes=pausing.resume_gap_bytes,
        headroom_bytes=transport.pfc.headroom_bytes or math.inf,
        pause_cost_bytes=pausing.typical_bytes,
        packets_before_chosen=NONE,
        sample=NONE,
    )
    if transport.chosen_drop:
        ports.packets_before_chosen[transport.chosen_drop.link] = transport.chosen_drop.packet - 1
    return ports, new_records(POOL, len(pausing.pool_bytes), free_bytes=pausing.pool_bytes)


def set_speeds(link_resources: LinkResources, run: Records, ports: Records, passing_factors: Floats) -> None:
    """Set each port's speed, and the thresholds that shrink with it. A dead link keeps its usual ones."""
    links, transport = link_resources.links, link_resources.transport
    passing_factors = np.where(passing_factors > 0, passing_factors, 1.0)
    factors = link_resources.outages.lasting_factors() * passing_factors
    ports["s_per_byte"] = 1 / (link_resources.link_bytes_per_s * passing_factors)
    ports["extra_s_per_byte"] = ports["s_per_byte"] * (1 - factors)
    ports["limit_bytes"] = buffers.queue_limit_bytes(transport, links, factors)
    ports["kmin_bytes"], ports["kmax_bytes"], pmax = buffers.mark_thresholds(transport, links, factors)
    run["max_mark_probability"], run["has_slow_links"] = pmax, (factors < 1).any()


def add_classes(link_resources: LinkResources, run: Records, queues: Table, top_class: int) -> None:
    """Give every link its queues for the classes up to this one, where it has none yet."""
    count = link_resources.link_count
    needs_credit = link_resources.enters_switch & (link_resources.transport.flow_control == CREDITS)
    credit_bytes = np.where(needs_credit, link_resources.links.buffer_bytes, np.inf)
    xoff_bytes = buffers.pausing(link_resources.transport, link_resources.fabric).xoff_bytes
    buffer = {"credit_bytes": credit_bytes, "xoff_bytes": xoff_bytes, "pool": link_resources.links.dst}
    queues.reserve((top_class + 1) * LANES * count)
    for place in range((int(run["top_class"][0]) + 1) * LANES, (top_class + 1) * LANES):
        queues.append(count, first=NONE, link=np.arange(count), bit=1 << place, **buffer)
        run["top_class"] = top_class


def next_hop_table(next_hops: NextHops, items: Table) -> Records:
    """Return each switch's choices toward each leaf. Their links are added to `items`."""
    firsts = items.append(len(next_hops.link), id=next_hops.link) + next_hops.choice_start
    counts = np.append(np.diff(next_hops.choice_start), 0)
    minimal, detour = next_hops.minimal.ravel(), next_hops.detour.ravel()
    return new_records(
        NEXT_HOP,
        len(minimal),
        first=firsts[minimal],
        count=counts[minimal],
        first_detour=firsts[detour],
        detour_count=counts[detour],
    )
