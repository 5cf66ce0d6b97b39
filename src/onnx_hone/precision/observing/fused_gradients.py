"""The gradients of the fused operators that decoders are built from. Several of their outputs are read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.facts import Array
from onnx_hone.graph.nodes import attribute, maybe_input
from onnx_hone.precision.observing.recorder import Recording

# For the first inputs. None for one that needs none, as a product's weight.
Gradients = list[Array | None]

_SUM = 3  # The output of a skip normalization that carries the residual stream on.


def attention_gradients(
    query: Array, key: Array, value: Array, of_result: Array, scale: float, hidden: Array | None = None
) -> tuple[Array, Array, Array]:
    """All are [..., token, channel]. `hidden` says which keys each query does not see."""
    weights = (query * scale) @ key.mT
    if hidden is not None:
        np.copyto(weights, -np.inf, where=hidden)
    weights -= weights.max(-1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(-1, keepdims=True)
    of_scores = of_result @ value.mT
    of_scores -= np.vecdot(of_scores, weights)[..., None]
    of_scores *= weights
    return of_scores @ key * scale, of_scores.mT @ query * scale, weights.mT @ of_result


def _skip_norm(node: Node, outputs: Gradients, run: Recording) -> Gradients:
    is_centered, of_sum = "Simplified" not in node.op_type, outputs[_SUM] if len(outputs) > _SUM else None
    require(run.shape(node.inputs[0]) == run.shape(node.inputs[1]), "its skip is broadcast")
    if outputs[0] is None:
        return [of_sum, of_sum]
    bias = maybe_input(node, 4 if is_centered else 3)
    x = run[node.inputs[0]] + run[node.inputs[1]] + (0 if bias is None else run[bias])
    scaled = outputs[0] * run[node.inputs[2]]
    if is_centered:
        x, scaled = x - x.mean(-1, keepdims=True), scaled - scaled.mean(-1, keepdims=True)
    variance = np.square(x).mean(-1, keepdims=True) + attribute(node, "epsilon", 1e-12)
    found = (scaled - x * ((scaled * x).mean(-1, keepdims=True) / variance)) / np.sqrt(variance)
    return [found if of_sum is None else found + of_sum] * 2


def _grouped_attention(node: Node, outputs: Gradients, run: Recording) -> Gradients:
    """The keys and values are taken from the cache that it returns. A batch is taken to have no padding."""
    require(outputs[0] is not None and all(value in run for value in node.outputs[1:3]), "its cache is not known")
    require(
        len(outputs) > 2 and all(value is None for value in node.inputs[9:]),
        "it has no cache, or positions, a bias or a sink",
    )
    assert outputs[0] is not None
    heads, groups, total = attribute(node, "num_heads"), attribute(node, "kv_num_heads"), run[node.inputs[6]].item()
    key, value = (run[cache][:, :, None, :total] for cache in node.outputs[1:3])
    (batch, tokens, _), width = outputs[0].shape, key.shape[-1]
    require(0 < tokens <= total == key.shape[-2], "its cache does not hold the tokens")

    def apart(rows: Array) -> Array:
        """As [batch, group, head, token, channel]."""
        rows = rows[..., : heads * width].reshape(batch, tokens, groups, -1, width)
        return np.moveaxis(rows, 1, 3)

    positions, window = np.arange(total - tokens, total), attribute(node, "local_window_size", -1)
    distances = positions[:, None] - np.arange(total)
    hidden = (distances < 0) | (distances >= (window if window > 0 else total))
    query, scale = _rotated(apart(run[node.inputs[0]]), node, positions, 1, run), attribute(node, "scale", 0)
    of_query, *of_cache = attention_gradients(query, key, value, apart(outputs[0]), scale or width**-0.5, hidden)
    of_key, of_value = (
        (inner.sum(2) + (0 if outer is None else outer[:, :, :total]))[:, :, -tokens:]
        for inner, outer in zip(of_cache, outputs[1:], strict=False)
    )
    parts = _rotated(of_query, node, positions, -1, run), _rotated(of_key, node, positions, -1, run), of_value
    found = [np.moveaxis(part, -2, 1).reshape(batch, tokens, -1) for part in parts]
    return [np.concatenate(found, -1)] if maybe_input(node, 1) is None else [*found]


def _rotated(x: Array, attention: Node, positions: Array, direction: int, run: Recording) -> Array:
    if not attribute(attention, "do_rotary", 0):
        return x
    cos, sin = run[attention.inputs[7]][positions], direction * run[attention.inputs[8]][positions]
    half, result = cos.shape[-1], x.copy()
    if attribute(attention, "rotary_interleaved", 0):
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    a, b = x[..., first], x[..., second]
    result[..., first], result[..., second] = a * cos - b * sin, a * sin + b * cos
    return result


FUSED: dict[str, Callable[[Node, Gradients, Recording], Gradients]] = {
    "com.microsoft.GroupQueryAttention": _grouped_attention,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
