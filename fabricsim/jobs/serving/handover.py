"""Sends each request's KV cache from its prefill group to its decoding group, as RDMA writes on the fabric."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import simpy

from fabricsim.arrays import Ints
from fabricsim.collectives.sends import paced, point_to_point
from fabricsim.jobs.serving.exchanges import KV_LABEL
from fabricsim.llm.serving import Deployment
from fabricsim.network.runtime.transfer import Transfer
from fabricsim.network.streams import Streams
from fabricsim.ranks.base import Cost, Process, Workload
from fabricsim.ranks.operation import Operation
from fabricsim.ranks.oplog import Activity, Actor

_SEND = Activity("send", "kv")
# Preparing a message costs far more than running it, so they come in few sizes. Unless the prompts have only a few
# lengths, a cache goes as a message for each binary digit of its count of pages, one after another.
_MOST_EXACT_LENGTHS = 16
_PAGE_TOKENS = 16
# Past so many pairs of groups and sizes, a sender's messages of one size are prepared for many receivers at once.
_MOST_PREPARED_APART = 1024
_RECEIVERS_AT_ONCE = 128


class FabricHandover:
    """Moves KV caches on the network. Those between one pair of groups take turns, as on a queue pair."""

    def __init__(self, workload: Workload, deployment: Deployment, prompt_len: Ints) -> None:
        """Prepare to send the caches of prompts of these lengths."""
        self.tokens = 0  # sent so far
        self.on_start: list[Callable[[], None]] = []
        self._workload, self._deployment = workload, deployment
        self._started = self._under_way = 0
        self._token_bytes = np.array([route.token_bytes for route in deployment.cache_routes])
        sent_tokens = np.array([deployment.sent_tokens(tokens) for tokens in prompt_len.tolist()], np.int64)
        lengths, counts = np.unique(sent_tokens, return_counts=True)
        is_exact = len(lengths) <= _MOST_EXACT_LENGTHS
        self._messages = {tokens: [tokens] if is_exact else _binary_pieces(tokens) for tokens in lengths.tolist()}
        self._expected_messages = int(counts @ np.array([len(each) for each in self._messages.values()], np.int64))
        self._expected_tokens = int(sent_tokens.sum())
        senders, self._receivers = (pool.count * pool.groups for pool in deployment.pools)
        kinds = senders * self._receivers * len({size for sizes in self._messages.values() for size in sizes})
        self._prepares_apart = min(kinds, self._expected_messages) <= _MOST_PREPARED_APART
        self._operations: dict[tuple[int, int, int], Operation] = {}
        self._transfers: dict[tuple[int, int, int], Transfer] = {}
        self._actors: dict[tuple[int, int], Actor] = {}
        self._latest: dict[tuple[int, int], simpy.Process] = {}

    def send(self, src_group: int, dst_group: int, tokens: int) -> simpy.Event:
        """Start to send a prompt's cache, and return the event of its arrival."""
        self._started += 1
        self._under_way += 1
        for notify in self.on_start:
            notify()
        pair = src_group, dst_group
        self._latest[pair] = self._workload.env.process(self._deliver(pair, tokens, self._latest.get(pair)))
        return self._latest[pair]

    def disturbances(self) -> int | None:
        """Return None while a cache is on its way, and otherwise how many have been sent."""
        return None if self._under_way else self._started

    def cost(self) -> Cost:
        """Estimate the work of simulating all the caches."""
        if not self._expected_messages:
            return Cost()
        largest = max(max(sizes) for sizes in self._messages.values())
        once = self._operation(0, self._receivers - 1, largest).cost()
        chunk_hops = once.chunk_hops * self._expected_tokens / largest
        return Cost(2 * self._expected_messages, once.flows * self._expected_messages, chunk_hops)

    def _deliver(self, pair: tuple[int, int], tokens: int, before: simpy.Process | None) -> Process:
        if before is not None and before.is_alive:
            yield before
        log, (src, dst) = self._workload.context.log, pair
        if self._prepares_apart:
            for size in self._messages[tokens]:
                yield self._operation(src, dst, size).join(0, self._actor(pair))
        else:
            row = None if log is None else log.open(self._actor(pair), _SEND, self._actor(pair).last_op)
            block, member = divmod(dst, _RECEIVERS_AT_ONCE)
            for size in self._messages[tokens]:
                yield self._transfer(src, block, size).join_alone(member)
            if log is not None and row is not None:
                log.close(row)
        self.tokens += sum(self._messages[tokens])
        self._under_way -= 1

    def _actor(self, pair: tuple[int, int]) -> Actor:
        if pair not in self._actors:
            job, rank = self._workload.job, int(self._deployment.cache_ends(*pair)[0].min())
            self._actors[pair] = Actor(job.name, rank, int(job.gpus[rank]), self._deployment.prefill.stage_layout.tp)
        return self._actors[pair]

    def _operation(self, src: int, dst: int, tokens: int) -> Operation:
        if (src, dst, tokens) not in self._operations:
            streams = self._streams(src, range(dst, dst + 1), tokens)
            operation = Operation(self._workload, streams, np.zeros(2 * len(streams), np.int64), _SEND)
            operation.transfer.priority = self._deployment.job.priorities[-1]
            self._operations[src, dst, tokens] = operation
        return self._operations[src, dst, tokens]

    def _transfer(self, src: int, block: int, tokens: int) -> Transfer:
        if (src, block, tokens) not in self._transfers:
            receivers = range(self._receivers)[block * _RECEIVERS_AT_ONCE : (block + 1) * _RECEIVERS_AT_ONCE]
            member_of_rank = np.tile(np.repeat(np.arange(len(receivers)), len(self._token_bytes)), 2)
            name, priority = self._workload.job.name, self._deployment.job.priorities[-1]
            self._transfers[src, block, tokens] = self._workload.context.network.prepare(
                self._streams(src, receivers, tokens), member_of_rank, name, _SEND.traffic, priority, len(receivers)
            )
        return self._transfers[src, block, tokens]

    def _streams(self, src: int, receivers: range, tokens: int) -> Streams:
        """Return writes that take the paths of NCCL's sends, each on one queue pair and at the rate of its links."""
        job, fabric = self._workload.job, self._workload.context.fabric
        src_ranks, dst_ranks = self._deployment.cache_ends(src, np.array(receivers))
        size_bytes = np.tile(np.ceil(tokens * self._token_bytes).astype(np.int64), len(receivers))
        ends = job.gpus[src_ranks], job.gpus[dst_ranks]
        sends = point_to_point(fabric, job.platform, *ends, size_bytes, job.first_label + KV_LABEL)
        writes = paced(sends, size_bytes, np.full(len(sends), np.inf))
        return replace(writes, connections=replace(writes.connections, queue_pairs=np.ones_like(size_bytes)))


def _binary_pieces(tokens: int) -> list[int]:
    pages = math.ceil(tokens / _PAGE_TOKENS)
    return [_PAGE_TOKENS << digit for digit in reversed(range(pages.bit_length())) if pages >> digit & 1]
