"""The MLP half of a layer: one dense MLP, or a mixture of experts."""

import math

from fabricsim.llm.counts import dense_width, shared_width
from fabricsim.llm.kernels import VALUE_BYTES, Product, soft_max
from fabricsim.llm.operators import (
    Batch,
    Operator,
    column_linear,
    elementwise,
    local_linear,
    matrix,
    norm,
    residual,
    row_linear,
    transfers,
)
from fabricsim.llm.work import Exchange, Phase, token_exchange


def mlp_half(batch: Batch, has_experts: bool) -> list[Operator]:
    """Return the operators of a layer's MLP half: a dense MLP, or shared and routed experts."""
    if not has_experts:
        return [norm(batch), *_dense(batch, dense_width(batch.shape)), residual(batch)]
    shared = _dense(batch, shared_width(batch.shape)) if batch.shape.shared_experts else []
    if shared and batch.sums_experts:  # the routed experts' all-reduce takes the shared ones' output too
        shared[-1] = shared[-1]._replace(forward=tuple(Phase(phase.compute_s) for phase in shared[-1].forward))
    return [norm(batch), *shared, *_routed(batch), residual(batch)]


def _dense(batch: Batch, width: int) -> list[Operator]:
    columns = batch.per_tp(width)
    return [
        column_linear(batch, batch.shape.hidden, columns * _branches(batch)),
        _activation(batch, batch.tokens * columns),
        row_linear(batch, columns),
    ]


def _branches(batch: Batch) -> int:
    return 2 if batch.shape.gated_mlp else 1


def _activation(batch: Batch, outputs: float) -> Operator:
    inputs = outputs * _branches(batch)
    return elementwise(batch, inputs + outputs, 2 * inputs + outputs, inputs)


def _routed(batch: Batch) -> list[Operator]:
    shape, layout = batch.shape, batch.layout
    router = local_linear(matrix(batch, Product(batch.residual_tokens, shape.hidden, shape.experts), quantized=False))
    router = router._replace(forward=(*router.forward, Phase(batch.kernels.gpu.kernels.routing_s)))
    if batch.sums_experts or (layout.ep == 1 and layout.expert_tp == layout.tp and not batch.sequence_parallel):
        # Every GPU already has every token, so the experts are cut like a dense MLP.
        total = batch.exchange("tp", "all-reduce", batch.activation_bytes)
        experts = _experts(batch, batch.tokens * shape.top_k / layout.ep * batch.routing.busiest_load)
        return [router, *transfers(None, total), *experts, *transfers(total, None)]
    if batch.sequence_parallel:
        return [router, *_dispatched(batch)]
    # Each GPU of the tensor-parallel group dispatches only its slice of the tokens that they all hold.
    whole = batch.exchange("tp", "all-gather", batch.activation_bytes)
    return [router, *transfers(None, whole), *_dispatched(batch), *transfers(whole, None)]


def _dispatched(batch: Batch) -> list[Operator]:
    layout, routing = batch.layout, batch.routing
    sent = batch.tokens / layout.tp * batch.shape.top_k
    received = sent * layout.expert_tp * routing.busiest_load * batch.expert_load
    token_bytes = batch.shape.hidden * VALUE_BYTES
    out, back = _token_exchanges(batch)
    is_sorted = out is not None and routing.dispatcher.sorts_by_expert
    gather, scatter = (
        batch.exchange("expert_tp", op, sent * layout.expert_tp * token_bytes)
        for op in ("all-gather", "reduce-scatter")
    )
    # NCCL sends runs of a buffer. The other dispatchers pick out each token as they send it.
    needs_runs = routing.dispatcher.uses_nccl if out else gather is not None
    by_destination = [_sort(batch, sent)] if needs_runs else []
    return [
        *by_destination,
        *transfers(out, back),
        *transfers(gather, scatter),
        *_experts(batch, received, is_sorted),
        *transfers(scatter, gather),
        *transfers(back, out),
        *by_destination,
    ]


def _token_exchanges(batch: Batch) -> tuple[Exchange | None, Exchange | None]:
    """Return a layer's dispatch and combine. Only servers quantize what they dispatch, and not through NCCL."""
    if batch.layout.ep == 1:
        return None, None
    routing, values = batch.routing, batch.tokens / batch.layout.tp * batch.shape.hidden
    value_bytes = VALUE_BYTES if batch.trains or routing.dispatcher.uses_nccl else batch.kernels.format.sent_bytes
    return (
        token_exchange(routing, values * value_bytes, combine=False),
        token_exchange(routing, values * VALUE_BYTES, combine=True),
    )


def _experts(batch: Batch, tokens: float, is_sorted: bool = False) -> list[Operator]:
    """Return the operators of a GPU's experts on all the tokens routed to them, which they need sorted by expert."""
    shape, layout = batch.shape, batch.layout
    held = batch.routing.held_experts
    columns = math.ceil(shape.ffn_hidden / layout.expert_tp)
    # Few tokens, as in decoding, leave some experts' weights unread.
    candidates = tokens * layout.ep / shape.top_k
    busy = min(tokens, held * (1 - (1 - shape.top_k / (shape.experts + batch.routing.redundant_experts)) ** candidates))

    def grouped(inputs: int, outputs: int) -> Operator:
        weights = matrix(batch, Product(tokens / busy, inputs, outputs, max(busy, 1)), grouped=held > 1)
        # The host issues each expert's kernels only once it has learnt the counts of tokens, so it cannot run ahead.
        host_s = held * batch.kernels.software.expert_launch_s
        weights = weights._replace(
            forward_s=soft_max(weights.forward_s, host_s),
            input_gradient_s=soft_max(weights.input_gradient_s, host_s),
            weight_gradient_s=soft_max(weights.weight_gradient_s, host_s),
        )
        return local_linear(weights)._replace(dense_parameters=0, expert_parameters=held * weights.parameters)

    by_expert = [_sort(batch, tokens)] if held > 1 and not is_sorted else []
    return [
        *by_expert,
        grouped(shape.hidden, columns * _branches(batch)),
        _activation(batch, tokens * columns),
        grouped(columns, shape.hidden),
        *by_expert,
    ]


def _sort(batch: Batch, tokens: float) -> Operator:
    phases = (Phase(batch.kernels.sort_s(tokens * batch.shape.hidden)),)
    return Operator(phases, phases)
