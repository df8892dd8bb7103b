"""The streams of a dispatch or a combine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.collectives.communicator import Communicator
from fabricsim.collectives.experts.pacing import copies_of, copy_bytes, pace_of, queue_pairs_of, senders_through
from fabricsim.collectives.nccl.group import Members
from fabricsim.collectives.sends import all_pairs, plain_writes
from fabricsim.collectives.wiring import SEND_LANE, Wiring
from fabricsim.llm.routing import Routing
from fabricsim.llm.work import Exchange
from fabricsim.network.streams import Streams

_SLICE_BYTES = 128 * 2**10  # assumed: the kernels write a few tokens at a time


class _Pairs(NamedTuple):
    """The pairs of ranks that a dispatch joins, with the copies of each token between them."""

    src: Ints
    dst: Ints
    copies: Floats


def expert_exchange(communicator: Communicator, exchange: Exchange, routing: Routing) -> Streams:
    """Return the streams that take tokens to their experts or, reversed, bring them back."""
    if routing.dispatcher.uses_nccl or routing.members == 1:
        weights = np.array(routing.shares) if routing.shares else None
        return communicator.all_to_all(exchange.size_bytes, weights, exchange.reverse and weights is not None).streams
    communicator.check_size("expert exchange", routing.members * (routing.members - 1))
    return expert_streams(communicator.wiring, exchange, routing)


def expert_streams(wiring: Wiring, exchange: Exchange, routing: Routing) -> Streams:
    """Return the streams of an exchange. Alone they all drain together, since forwarding keeps pace with arrival."""
    members, dispatcher = wiring.members, routing.dispatcher
    src, dst, copies = _merged_pairs(members, routing) if dispatcher.merges_tokens else _direct_pairs(members, routing)
    if exchange.reverse:
        src, dst = dst, src
    size_bytes = np.maximum(np.rint(copies * copy_bytes(exchange, routing)), 1).astype(np.int64)
    count, gpus = len(src), wiring.gpu_of_rank
    queue_pairs = np.full(count, queue_pairs_of(routing))
    hops = wiring.hops(gpus[src], gpus[dst])
    connections = wiring.connections(hops, np.full(count, SEND_LANE), queue_pairs)
    connections = replace(connections, queue_pairs=queue_pairs)  # NCCL's settings do not apply
    pace = pace_of(members.group, exchange, routing, dispatcher)
    writes = plain_writes(connections, src, dst, size_bytes, size_bytes / pace.busy_s)
    return replace(writes, slices=np.ceil(size_bytes / _SLICE_BYTES).astype(np.int64), launch_s=pace.launch_s)


def _direct_pairs(members: Members, routing: Routing) -> _Pairs:
    """Return the pairs by which every member writes straight to every other."""
    src, dst = all_pairs(members.group.ranks)
    return _Pairs(src, dst, copies_of(routing, _domain_of_rank(members)).to_member[dst])


def _merged_pairs(members: Members, routing: Routing) -> _Pairs:
    """Return the pairs by which a member sends to its counterparts in other domains, and spreads tokens in its own."""
    order, first, widths, domain = members.order, members.start[:-1], members.widths, members.domain_of_seat
    to_member, to_domain = copies_of(routing, _domain_of_rank(members))
    position = np.arange(len(order)) - first[domain]

    sender, far = np.nonzero(domain[:, None] != np.arange(len(widths)))
    counterpart = first[far] + position[sender] % widths[far]

    near = np.arange(widths.max())
    spreader, neighbour = np.nonzero((near < widths[domain, None]) & (near != position[:, None]))
    receiver = first[domain[spreader]] + neighbour
    spread = senders_through(position, widths[domain], widths)[spreader] * to_member[order[receiver]]
    src, dst = np.append(sender, spreader), np.append(counterpart, receiver)
    return _Pairs(order[src], order[dst], np.append(to_domain[far], spread))


def _domain_of_rank(members: Members) -> Ints:
    return members.domain_of_seat[np.argsort(members.order)]
