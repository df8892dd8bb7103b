"""How a serving job's GPUs divide into replicas, and how much KV cache each has room for."""

import functools
import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fabricsim.arrays import Ints
from fabricsim.errors import ScenarioError, under_key
from fabricsim.llm.counts import LayerKind, layer_kinds
from fabricsim.llm.kv_cache import CacheLayers, cache_layers
from fabricsim.llm.layout import Layout
from fabricsim.llm.memory import RUNTIME_BYTES, Memory
from fabricsim.llm.pools import Degrees, Equipment, Pool, cache_routes, plan_pools
from fabricsim.scenario.jobs.serving import ServingJob
from fabricsim.scenario.models.model import resolve_model
from fabricsim.scenario.models.precision import FORMATS
from fabricsim.scenario.models.server import Server, server_named
from fabricsim.text.quantities import size


@dataclass(frozen=True, eq=False)
class Replicas:
    """A pool as replicas: sets of neighbouring GPUs that step together.

    A replica has `pp` stages, and each stage has one or more tensor-parallel *groups*, which attend to sequences of
    their own. It keeps `pp` batches in flight, each with an equal part of the cache.
    """

    pool: Pool

    @functools.cached_property
    def stage_layout(self) -> Layout:
        """The layout of one stage of one replica."""
        layout = self.pool.layout
        gpus = math.lcm(layout.tp, layout.ep * layout.expert_tp)
        return Layout(gpus, tp=layout.tp, ep=layout.ep, expert_tp=layout.expert_tp, has_experts=layout.has_experts)

    @property
    def stages(self) -> int:
        """The number of pipeline stages."""
        return self.pool.layout.pp

    @property
    def groups(self) -> int:
        """The number of tensor-parallel groups in a stage."""
        return self.stage_layout.dp

    @property
    def count(self) -> int:
        """The number of replicas."""
        return len(self.ranks)

    @functools.cached_property
    def ranks(self) -> Ints:
        """The job's ranks, by replica, stage and position in the stage."""
        ranks = self.pool.first_rank + np.arange(self.pool.layout.gpus)
        return ranks.reshape(-1, self.stages, self.stage_layout.gpus)

    @functools.cached_property
    def layers(self) -> list[range]:
        """The layers of each stage."""
        bounds = (stage * self.pool.batch.shape.layers // self.stages for stage in range(self.stages + 1))
        return [range(first, end) for first, end in pairwise(bounds)]

    def kinds_of(self, stage: int) -> Counter[LayerKind]:
        """Count a stage's layers of each kind."""
        kinds = layer_kinds(self.pool.batch.shape)
        return Counter(kinds[layer] for layer in self.layers[stage])

    @functools.cached_property
    def cache_layers(self) -> CacheLayers:
        """The layers of the stage that windows relieve the least, since a sequence needs room on every stage."""
        stages = (cache_layers(self.pool.batch.shape, layers) for layers in self.layers)
        return max(stages, key=lambda stage: stage.whole / stage.layers)

    def holds(self, tokens: Ints) -> NDArray[np.bool_]:
        """Return whether a sequence of each length fits in the cache alone."""
        block_tokens = self.pool.server.block_tokens
        return self.cache_layers.in_blocks(block_tokens).kept_tokens(-(-tokens // block_tokens)) <= self.cache_blocks

    @property
    def layer_token_bytes(self) -> int:
        """What one token of one layer takes in each GPU's cache."""
        return self.pool.cache_width * self.pool.cache_value_bytes

    @functools.cached_property
    def cache_blocks(self) -> int:
        """The blocks of cache that each batch of a group has in each layer."""
        server, gpu = self.pool.server, self.pool.batch.kernels.gpu
        tokens = min(
            (server.memory_share * gpu.memory_bytes - sum(parts.values())) / (len(layers) * self.layer_token_bytes)
            for layers, parts in zip(self.layers, self._fixed_bytes, strict=True)
        )
        return max(0, int(tokens / self.stages / server.block_tokens))

    @property
    def cache_tokens(self) -> int:
        """The tokens that those blocks hold."""
        return self.cache_blocks * self.pool.server.block_tokens

    @functools.cached_property
    def memory(self) -> Memory:
        """What the fullest GPU holds."""
        cache_bytes = self.stages * self.cache_tokens * self.layer_token_bytes
        parts = (
            {**fixed, "kv_cache": len(layers) * cache_bytes}
            for layers, fixed in zip(self.layers, self._fixed_bytes, strict=True)
        )
        return Memory(max(parts, key=lambda part: sum(part.values())), self.pool.batch.kernels.gpu.memory_bytes)

    def check_fits(self) -> None:
        """Refuse a layout whose weights leave no room for a cache."""
        if not self.cache_blocks:
            share, memory = self.pool.server.memory_share, self.memory
            raise ScenarioError(
                f"the weights and workspace take {size(memory.total_bytes)} on a GPU, and the engine may use only "
                f"{size(share * memory.capacity_bytes)}, so no KV cache fits. Raise tp, ep or pp, or use fp8.",
                ("tp",),
            )

    @functools.cached_property
    def _fixed_bytes(self) -> list[dict[str, int]]:
        """By stage, what a GPU holds besides the cache."""
        pool, parts = self.pool, []
        batch = pool.step_batch(pool.server.batch_tokens, has_prompts=True)
        blocks = {kind: pool.layer(batch, kind, lambda _: 0.0) for kind in set(layer_kinds(batch.shape))}
        for stage in range(self.stages):
            layers = [blocks[kind] for kind in self.kinds_of(stage).elements()]
            first = [pool.embedding(batch)] if stage == 0 else []
            last = [pool.head(1)] if stage == self.stages - 1 else []
            weight_bytes = pool.weight_bytes((*first, *layers, *last))
            activation_bytes = max(block.saved_bytes for block in layers)
            parts.append({"weights": weight_bytes, "activations": activation_bytes, "runtime": RUNTIME_BYTES})
        return parts


class CacheRoute(NamedTuple):
    """The part of a sequence's KV cache that one GPU of a prefill group sends to one of a decoding group."""

    src_stage: int
    src_position: int
    dst_stage: int
    dst_position: int
    token_bytes: float


@dataclass(frozen=True)
class Deployment:
    """The plan of a serving job: the replicas that prefill and those that decode, which may be the same."""

    job: ServingJob
    prefill: Replicas
    decode: Replicas
    warnings: tuple[str, ...] = ()

    @property
    def disaggregated(self) -> bool:
        """Whether prefill runs on GPUs of its own."""
        return self.prefill is not self.decode

    @property
    def pools(self) -> list[Replicas]:
        """The job's pools, in the order of their ranks."""
        return [self.prefill, self.decode] if self.disaggregated else [self.decode]

    @property
    def server(self) -> Server:
        """The serving engine, with the job's own settings."""
        return self.decode.pool.server

    @functools.cached_property
    def cache_routes(self) -> list[CacheRoute]:
        """How a sequence's cache goes from any prefill group to any decoding group."""
        routes, within_stages = [], cache_routes(self.prefill.pool, self.decode.pool)
        for (src_stage, ours), (dst_stage, theirs) in product(*(enumerate(pool.layers) for pool in self.pools)):
            token_bytes = len(set(ours) & set(theirs)) * self.decode.layer_token_bytes
            if token_bytes:
                routes += [
                    CacheRoute(src_stage, src, dst_stage, dst, share * token_bytes) for src, dst, share in within_stages
                ]
        return routes

    def sent_tokens(self, prompt_len: int) -> int:
        """Return the tokens of a prompt's cache that the mean layer sends, which are those within its window."""
        cache = self._cache_layers
        return math.ceil(cache.kept_tokens(prompt_len)) if cache.windowed else prompt_len

    @functools.cached_property
    def _cache_layers(self) -> CacheLayers:
        return cache_layers(self.decode.pool.batch.shape)

    def cache_ends(self, src_group: int, dst_groups: Ints | int) -> tuple[Ints, Ints]:
        """Return the ranks at both ends of each cache route, to one group after another.

        Groups are counted through all the replicas of their pool.
        """
        src_stage, src, dst_stage, dst, _ = map(np.array, zip(*self.cache_routes, strict=True))
        receivers = np.reshape(dst_groups, (-1, 1))
        senders = np.full_like(receivers, src_group)
        return _ranks_of(self.prefill, senders, src_stage, src), _ranks_of(self.decode, receivers, dst_stage, dst)


def plan_serving(job: ServingJob, equipment: Equipment, server: Server | None = None) -> Deployment:
    """Divide a job's GPUs into pools of replicas. `server` stands in for the job's engine, for fitting."""
    whole, asked = Degrees(len(equipment.domain_of_rank), job.tp, job.ep, job.pp), job.prefill
    prefill = Degrees(asked.gpus, asked.tp or job.tp, asked.ep or job.ep, asked.pp or job.pp) if asked else None
    pools = plan_pools(job, server_of(job, server), equipment, whole, prefill, has_fp8_cache(job))
    prefilling = decoding = Replicas(pools.decode)
    decoding.check_fits()
    if asked:
        prefilling = Replicas(pools.prefill)
        with under_key("prefill"):
            prefilling.check_fits()
    return Deployment(job, prefilling, decoding, pools.warnings)


def server_of(job: ServingJob, server: Server | None = None) -> Server:
    """Return the job's engine, or another, with the settings that the job changes."""
    settings = {name: getattr(job, name) for name in ("batch_tokens", "max_sequences", "memory_share")}
    given = {name: value for name, value in settings.items() if value is not None}
    return (server or server_named(job.software)).model_copy(update=given)


def has_fp8_cache(job: ServingJob) -> bool:
    """Return whether the job caches 8-bit values. Quantized checkpoints mostly do, except with latent attention."""
    if job.kv_precision:
        return job.kv_precision == "fp8"
    return FORMATS[job.precision].bits < 16 and not resolve_model(job.model).shape.kv_lora_rank


def _ranks_of(replicas: Replicas, groups: Ints, stage: Ints, position: Ints) -> Ints:
    replica, within = np.divmod(groups, replicas.groups)
    return np.ravel(replicas.ranks[replica, stage, within * replicas.stage_layout.tp + position])
