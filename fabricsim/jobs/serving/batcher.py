"""Continuous batching on one tensor-parallel group: which requests run in each step, and the cache that they hold."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from typing import Protocol

from fabricsim.llm.kv_cache import CacheLayers
from fabricsim.scenario.models.server import Server


@dataclass(slots=True, eq=False)
class Request:
    """One request, with the times at which it has reached each point so far."""

    number: int
    prompt_len: int
    output_len: int
    uncomputed: int  # the tokens that a prefill has still to go through
    generated: int = 0  # as of when it last began to decode, or was evicted
    evictions: int = 0
    prefill_group: int = -1
    decode_group: int = -1
    arrival_s: float = math.nan
    started_s: float = math.nan
    prefilled_s: float = math.nan
    sent_s: float = math.nan  # when its KV cache set out
    first_token_s: float = math.nan
    end_s: float = math.nan


class Listener(Protocol):
    """Who is told of a request's progress."""

    def prefilled(self, request: Request) -> None:
        """Take a request whose prompt is done, from a group that does not decode."""

    def has_room(self, request: Request) -> None:
        """Send a request's KV cache, for which a decoding group has set blocks aside."""

    def finished(self, request: Request) -> None:
        """Take a request that has its last token."""


class Batcher:
    """Forms the batches of one group, and keeps the books of its paged KV cache.

    Decoding requests all advance together, so they are kept as sums and a step costs the same however many they are.
    After `begin_step`, the public counts say what the step holds. Blocks are counted over all the layers, since those
    with a sliding window take no more once it is full.
    """

    def __init__(self, server: Server, blocks: int, listener: Listener, decodes: bool, layers: CacheLayers) -> None:
        """Start with an empty cache, which has `blocks` for each of its layers."""
        self.waiting: deque[Request] = deque()
        self.arrived: list[Request] = []  # with their caches, from a prefill group
        self.decodes = self.context_tokens = self.prompt_tokens = 0
        self.prompt_pairs = 0.0
        self._server, self._listener, self._keeps_requests = server, listener, decodes
        self._block_tokens = server.block_tokens
        self._grows = not server.reserves_output
        self._whole, self._windowed, self._window_blocks = layers.in_blocks(server.block_tokens)
        self._free_blocks = blocks * layers.layers
        self._free_places = min(server.max_sequences, server.batch_tokens)
        self._prefilling: Request | None = None  # begun, with more to go
        self._completing: list[Request] = []  # those whose prompts end in this step
        self._clock = 0  # the decoding steps so far
        self._last_step: dict[Request, int] = {}  # of each decoding request, the newest last
        self._endings: list[tuple[int, int, int, Request]] = []  # a heap, in which evicted requests linger
        self._growing = [0] * server.block_tokens  # the blocks that are needed, by the clock modulo the block's size
        self._growth = 0  # their sum
        self._fillings: list[tuple[int, int, int, Request]] = []  # a heap like the endings, of windows that will fill

    def begin_step(self, now_s: float) -> int:
        """Choose what the next step runs, and return its tokens."""
        if self.arrived:
            for request in self.arrived:
                self._start_decoding(request)
            self.arrived.clear()
        while self._grows and self._free_blocks < self._growing[self._clock % self._block_tokens]:
            self._evict_newest()
        self.decodes, self.prompt_tokens, self.prompt_pairs = len(self._last_step), 0, 0.0
        if self._prefilling or self.waiting:
            self._add_prompts(now_s)
        return self.decodes + self.prompt_tokens

    def steps_alike(self) -> int:
        """Return how many steps, from this one, decode the same requests and surely have the blocks for it."""
        steps = self._endings[0][0] - self._clock
        if self._grows:
            if self._growth:
                steps = min(steps, self._free_blocks // self._growth * self._block_tokens)
            if self._fillings:
                steps = min(steps, self._fillings[0][0] - self._clock)
        return max(steps, 1)

    def end_steps(self, steps: int, now_s: float) -> None:
        """Account for the step that was begun, or for so many like it, and pass on the requests that are done."""
        if self.decodes:
            if self._grows:
                self._free_blocks -= self._blocks_taken_in(steps)
            self._clock += steps
            self.context_tokens += steps * self.decodes
            while self._fillings and self._fillings[0][0] <= self._clock:
                filled_at, _, evictions, request = heapq.heappop(self._fillings)
                if evictions == request.evictions:
                    self._add_growth(filled_at, -self._windowed)
            while self._endings and self._endings[0][0] <= self._clock:
                _, _, evictions, request = heapq.heappop(self._endings)
                if evictions == request.evictions:
                    self._stop_decoding(request)
                    self._finish(request, now_s)
        if self._completing:
            for request in self._completing:
                self._end_prompt(request, now_s)
            self._completing.clear()

    def release(self, request: Request) -> None:
        """Free the blocks of a prompt whose cache has been sent."""
        self._free_blocks += self._blocks_for(request.prompt_len)

    def _add_prompts(self, now_s: float) -> None:
        """Fill the step's budget with pieces of prompts, first come first served."""
        budget = self._server.batch_tokens - (0 if self._server.prefills_first else self.decodes)
        while self.prompt_tokens < budget and (request := self._prefilling or self._admit(now_s)):
            tokens = min(request.uncomputed, budget - self.prompt_tokens)
            cached = request.prompt_len + request.generated - request.uncomputed
            self.prompt_tokens += tokens
            self.prompt_pairs += tokens * (cached + tokens / 2)
            request.uncomputed -= tokens
            self._prefilling = request if request.uncomputed else None
            if not request.uncomputed:
                self._completing.append(request)
        if self.prompt_tokens and self._server.prefills_first:
            self.decodes = 0

    def _admit(self, now_s: float) -> Request | None:
        """Give waiting requests their blocks, up to the first that has a prompt to compute, and return that."""
        while self.waiting and self._free_places:
            request = self.waiting[0]
            # One whose cache comes from elsewhere has its first token, which it has yet to cache.
            blocks = self._blocks_held(request, request.prompt_len + request.generated - (not request.uncomputed))
            spoken_for = self._growing[self._clock % self._block_tokens] if self._grows else 0
            if blocks > self._free_blocks - spoken_for:
                break
            self.waiting.popleft()
            self._free_blocks -= blocks
            self._free_places -= 1
            if request.uncomputed:
                if not request.generated:
                    request.started_s = now_s
                return request
            self._listener.has_room(request)
        return None

    def _end_prompt(self, request: Request, now_s: float) -> None:
        request.generated += 1
        if request.generated == 1:
            request.prefilled_s = request.sent_s = request.first_token_s = now_s
        if request.generated == request.output_len:
            self._finish(request, now_s)
        elif self._keeps_requests:
            self._start_decoding(request)
        else:
            self._free_places += 1
            self._listener.prefilled(request)

    def _start_decoding(self, request: Request) -> None:
        cached = request.prompt_len + request.generated - 1
        self._last_step[request] = last_step = self._clock + request.output_len - request.generated
        heapq.heappush(self._endings, (last_step, request.number, request.evictions, request))
        self._add_growth(self._clock - cached, self._growing_layers(cached))
        filled_at = self._clock + self._window_blocks * self._block_tokens - cached
        if self._windowed and self._clock < filled_at <= last_step:
            heapq.heappush(self._fillings, (filled_at, request.number, request.evictions, request))
        self.context_tokens += cached

    def _stop_decoding(self, request: Request) -> None:
        request.generated = request.output_len - (self._last_step.pop(request) - self._clock)
        cached = request.prompt_len + request.generated - 1
        self._add_growth(self._clock - cached, -self._growing_layers(cached))
        self.context_tokens -= cached

    def _growing_layers(self, cached_tokens: int) -> int:
        is_full = cached_tokens >= self._window_blocks * self._block_tokens
        return self._whole if is_full else self._whole + self._windowed

    def _add_growth(self, step: int, blocks: int) -> None:
        """Note that so many more blocks are needed at a step, and again whenever a block's tokens have passed."""
        self._growing[step % self._block_tokens] += blocks
        self._growth += blocks

    def _evict_newest(self) -> None:
        """Drop a request's cache. It goes to the head of the queue, and all its tokens so far are computed again."""
        request = next(reversed(self._last_step))
        self._stop_decoding(request)
        self._leave(request)
        request.evictions += 1
        request.uncomputed = request.prompt_len + request.generated
        self.waiting.appendleft(request)

    def _finish(self, request: Request, now_s: float) -> None:
        self._leave(request)
        request.end_s = now_s
        self._listener.finished(request)

    def _leave(self, request: Request) -> None:
        self._free_blocks += self._blocks_held(request, request.prompt_len + request.generated - 1)
        self._free_places += 1

    def _blocks_held(self, request: Request, cached_tokens: int) -> int:
        reserves = self._keeps_requests and not self._grows
        return self._blocks_for(request.prompt_len + request.output_len - 1 if reserves else cached_tokens)

    def _blocks_for(self, tokens: int) -> int:
        blocks = math.ceil(tokens / self._block_tokens)
        return self._whole * blocks + self._windowed * min(blocks, self._window_blocks)

    def _blocks_taken_in(self, steps: int) -> int:
        first = self._clock % self._block_tokens
        if steps == 1:
            return self._growing[first]
        rounds, rest = divmod(steps, self._block_tokens)
        return rounds * self._growth + sum((self._growing * 2)[first : first + rest])
