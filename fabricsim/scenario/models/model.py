"""A transformer's shape, and the three ways to name one."""

import functools
import os
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from fabricsim.catalog.loader import canonical_name, entry
from fabricsim.errors import ScenarioError
from fabricsim.scenario.base import MAY_READ_FILES, Section, resolve_path
from fabricsim.scenario.models.config_keys import MAX_LAYERS
from fabricsim.scenario.models.hugging_face import read_config
from fabricsim.scenario.units import Count, Index, Tokens

MAX_EXPERTS = 65536
MAX_WEIGHTS = 10**16


class ModelShape(Section):
    """The dimensions of a transformer, from which its work, traffic and memory follow."""

    layers: Count = Field(le=MAX_LAYERS)
    """Transformer layers."""
    hidden: Count
    """Width of the residual stream."""
    ffn_hidden: Count
    """Width inside the MLP, or inside each expert."""
    heads: Count
    """Query heads."""
    kv_heads: Count | None = None
    """Key and value heads; by default `heads`."""
    head_dim: Count | None = None
    """Width of a query or key head; by default hidden ÷ heads."""
    value_dim: Count | None = None
    """Width of a value head; by default `head_dim`."""
    vocab: Count
    """Tokens in the vocabulary."""
    gated_mlp: bool = True
    """Whether the MLP has three matrices, as SwiGLU does, or two."""
    tied_embeddings: bool = False
    """Whether the output head reuses the embedding's weights."""
    learned_positions: Index = 0
    """Rows of a learned position embedding."""
    experts: Index = Field(0, le=MAX_EXPERTS)
    """Routed experts per layer; 0 in a dense model."""
    top_k: Index = 1
    """Routed experts that each token visits."""
    expert_groups: Count = Field(1, le=256)
    """Equal runs into which the routed experts are divided, for group-limited routing."""
    top_groups: Count | None = None
    """Groups from which one token's experts come; by default all."""
    shared_experts: Index = 0
    """Experts that every token visits."""
    shared_ffn_hidden: Count | None = None
    """Width inside each shared expert; by default `ffn_hidden`."""
    dense_layers: Index | tuple[Index, ...] = 0
    """Layers of a mixture of experts that have a plain MLP: how many lead, or a list of their indices."""
    dense_ffn_hidden: Count | None = None
    """Width inside the MLP of `dense_layers`; by default `ffn_hidden`."""
    kv_lora_rank: Index = 0
    """Latent attention: width of the compressed keys and values."""
    q_lora_rank: Index = 0
    """Latent attention: width of the compressed queries, if they are compressed."""
    rope_dim: Index = 0
    """Latent attention: the part of `head_dim` that carries position and bypasses the compression."""
    sliding_window: Tokens | None = None
    """Tokens that a query sees; by default all before it."""
    global_layers: tuple[Index, ...] = ()
    """Indices of the layers that ignore `sliding_window`."""
    sparse_attention: bool = False
    """The window's tokens are chosen among all before, so the KV cache keeps them all."""

    @property
    def key_heads(self) -> int:
        """Return the number of key and value heads, which by default is that of the query heads."""
        return self.kv_heads or self.heads

    @property
    def key_width(self) -> int:
        """Return the width of one head's keys, which by default is `hidden` over `heads`."""
        return self.head_dim or self.hidden // self.heads

    @property
    def value_width(self) -> int:
        """Return the width of one head's values, which by default is that of its keys."""
        return self.value_dim or self.key_width

    @property
    def attention_width(self) -> int:
        """Return the width of one token's queries and values, over all heads."""
        return self.heads * (self.key_width + self.value_width)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        """Refuse widths whose products, as bytes, would not fit into 64 bits. The count is rough."""
        shared = self.shared_experts * (self.shared_ffn_hidden or self.ffn_hidden)
        mlp = max(self.experts, 1) * self.ffn_hidden + shared + (self.dense_ffn_hidden or 0)
        attention = 2 * (self.hidden + self.kv_lora_rank + self.q_lora_rank) * self.attention_width
        embeddings = self.hidden * (self.vocab + self.learned_positions)
        weights = self.layers * (attention + 3 * self.hidden * mlp) + embeddings
        if weights > MAX_WEIGHTS:
            raise ScenarioError(f"about {weights:.0e} parameters are past the limit of {MAX_WEIGHTS:.0e}.")
        return self

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        if self.head_dim is None and self.hidden % self.heads:
            raise ScenarioError(
                f"hidden {self.hidden} is not divisible by {self.heads} heads. Give `head_dim`.", ("heads",)
            )
        if self.heads % self.key_heads:
            raise ScenarioError(f"{self.heads} heads are not divisible by {self.kv_heads} kv_heads.", ("kv_heads",))
        if self.rope_dim >= self.key_width:
            raise ScenarioError(
                f"rope_dim {self.rope_dim} is a part of head_dim {self.key_width}, so must be smaller.", ("rope_dim",)
            )
        self._needs("kv_lora_rank", "q_lora_rank", "rope_dim")
        self._needs("sliding_window", "global_layers", "sparse_attention")
        self._check_indices("global_layers", self.global_layers)
        return self

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        if not (1 <= self.top_k <= self.experts if self.experts else self.top_k <= 1):
            raise ScenarioError(
                f"a token cannot visit {self.top_k} of {self.experts} experts. Keep top_k between 1 and `experts`.",
                ("top_k",),
            )
        self._check_groups()
        self._needs("experts", "shared_experts", "dense_layers")
        self._needs("shared_experts", "shared_ffn_hidden")
        self._needs("dense_layers", "dense_ffn_hidden")
        dense = self.dense_layers
        self._check_indices("dense_layers", dense if isinstance(dense, tuple) else (dense - 1,))
        return self

    def _check_groups(self) -> None:
        groups, picked = self.expert_groups, self.top_groups or self.expert_groups
        if groups > 1 and (not self.experts or self.experts % groups):
            raise ScenarioError(f"{self.experts} experts do not make {groups} equal groups.", ("expert_groups",))
        if picked > groups:
            raise ScenarioError(f"a token cannot pick {picked} of {groups} expert_groups.", ("top_groups",))
        if self.experts and self.top_k * groups > self.experts * picked:
            raise ScenarioError(
                f"{picked} of the {groups} groups hold fewer than the {self.top_k} experts that a token visits.",
                ("top_groups",),
            )

    def _needs(self, required: str, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) and not getattr(self, required):
                raise ScenarioError(f"this has no effect without `{required}`. Give that, or remove this.", (key,))

    def _check_indices(self, key: str, indices: tuple[int, ...]) -> None:
        if indices and max(indices) >= self.layers:
            raise ScenarioError(f"there is no layer {max(indices)}: the layers are 0 to {self.layers - 1}.", (key,))


class ResolvedModel(NamedTuple):
    """A model's shape, with warnings about what its source has that the shape leaves out."""

    shape: ModelShape
    warnings: tuple[str, ...] = ()


def resolve_model(model: str | ModelShape) -> ResolvedModel:
    """Return the shape of a model that is given inline, by its name in the catalog or as a config.json."""
    if isinstance(model, ModelShape):
        return ResolvedModel(model)
    return _from_config(Path(model)) if _is_config_path(model) else _from_catalog(model)


@functools.cache
def _from_catalog(name: str) -> ResolvedModel:
    figures = entry("models", name)
    del figures["source"]
    return ResolvedModel(ModelShape.model_validate(figures))


def _from_config(path: Path) -> ResolvedModel:
    figures, warnings = read_config(path)
    try:
        return ResolvedModel(ModelShape.model_validate(figures), warnings)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error") or first["msg"]
        where = "".join(f"{part}: " for part in first["loc"][:1])
        raise ScenarioError(f"{path} describes an impossible model: {where}{cause}") from None


def _is_config_path(name: str) -> bool:
    return name.lower().endswith(".json")


def _check_name_or_path(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    if not MAY_READ_FILES.get() and not _is_config_path(str(value)):
        return canonical_name("models", str(value))
    path = resolve_path(value, info)
    if not _is_config_path(str(value)):
        if isinstance(value, str) and not os.path.isfile(path / "config.json"):  # noqa: PTH113 (never raises)
            try:
                return canonical_name("models", value)
            except ScenarioError as error:
                raise ScenarioError(f"{error.message} Or give the path of its Hugging Face config.json.") from None
        path /= "config.json"
    _from_config(path)
    return str(path)


Model = Annotated[str | ModelShape, BeforeValidator(_check_name_or_path)]
