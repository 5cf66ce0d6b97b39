"""Write an attention as one operator. The Transposes and Reshapes around it cancel against those that were there."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Value

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import dtype, shape
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.attention.bias import (
    bias_of,
    in_four_axes,
    is_causal,
    may_mask_whole_rows,
    range_of,
    tensors_of,
    with_headroom,
)
from onnx_hone.rules.attention.description import Attention, Cache, Heads
from onnx_hone.rules.attention.hidden_rows import may_hide_a_row, without_hidden_queries
from onnx_hone.rules.masks.hidden_rows import absorbing_level
from onnx_hone.rules.reshaping import dynamic_reshape


def as_multi_head_attention(attention: Attention, g: Builder) -> dict[Value, Value]:
    """The form that the kernels of all providers take.

    DirectML's does not broadcast the bias, and ignores `unidirectional`. GroupQueryAttention is never written: it
    takes a length for each batch entry in place of a mask, and so cannot express padding on the left.
    """
    caches = attention.caches if attention.key.repeats == 1 else None
    bias = bias_of(attention, g)
    needs_guard = attention.zeroes_masked_rows and bias is not None and may_mask_whole_rows(bias, g)
    query, key, value = (_as_rows(heads, attention, g, repeats=heads.repeats) for heads in _operands(attention, caches))
    if bias is not None:
        query = _zero_hidden_queries(query, bias, attention, g)
        bias = in_four_axes(with_headroom(bias, g), attention, g, is_full=True)
    rows, *presents = g.ops(
        "MultiHeadAttention",
        query,
        key,
        value,
        None,
        None,
        bias,
        *(cache.past for cache in caches or ()),
        count=3 if caches else 1,
        domain=MICROSOFT,
        num_heads=attention.heads,
        scale=attention.scale,
    )
    if needs_guard:
        rows = g.Where(g.IsNaN(rows), g.constant(0, rows), rows)
    return _replacements(attention, rows, caches, presents, g)


def as_standard_attention(attention: Attention, g: Builder) -> dict[Value, Value]:
    caches = attention.caches
    operands = _operands(attention, caches)
    sizes = (attention.batch, *(heads.length for heads in operands))
    reason = "ONNX Runtime's Attention refuses empty tensors, and a size may be 0. Fix the sizes with --dim"
    require(all(dims.lower(size) > 0 for size in sizes), reason)
    bias = bias_of(attention, g)
    hides_later_keys = bias is not None and caches is None and is_causal(bias, attention)
    query, key, value = (_as_rows(heads, attention, g) for heads in operands)
    if bias is not None and not hides_later_keys:
        is_safe = attention.zeroes_masked_rows or not may_mask_whole_rows(bias, g)
        require(is_safe, "its mask may be -infinity along a row, which gives NaN here and zeros in the operator")
        query = _zero_hidden_queries(query, bias, attention, g)
        bias = in_four_axes(with_headroom(bias, g), attention, g, is_full=False)
    rows, *presents = g.ops(
        "Attention",
        query,
        key,
        value,
        None if hides_later_keys else bias,
        *(cache.past for cache in caches or ()),
        count=3 if caches else 1,
        q_num_heads=attention.heads,
        kv_num_heads=attention.heads // attention.key.repeats,
        scale=attention.scale,
        is_causal=1 if hides_later_keys else None,
    )
    return _replacements(attention, rows, caches, presents, g)


def _operands(attention: Attention, caches: Sequence[Cache] | None) -> list[Heads]:
    return [attention.query, *([cache.new for cache in caches] if caches else [attention.key, attention.value])]


def _zero_hidden_queries(query: Value, bias: Value, attention: Attention, g: Builder) -> Value:
    """The kernels add a float16 mask in float32, where it does not absorb the scores as it did."""
    level = absorbing_level(DataType.FLOAT16)
    if dtype(bias) != DataType.FLOAT16 or range_of(bias, g).low > level or not may_hide_a_row(bias, level):
        return query
    small = in_four_axes(bias, attention, g, is_full=False)
    return without_hidden_queries(query, g.constant(0, query), small, attention.heads, g)


def _as_rows(heads: Heads, attention: Attention, g: Builder, repeats: int = 1) -> Value:
    """[batch, length, heads * size]"""
    count = attention.heads // heads.repeats
    x = dynamic_reshape(g, heads.tensor, (attention.batch, count, *shape(heads.tensor)[-2:]), tensors_of(attention))
    x = g.Transpose(x, perm=[0, 3, 1, 2] if heads.is_transposed else [0, 2, 1, 3])
    if repeats > 1:
        x = g.Expand(g.Unsqueeze(x, axes=[3]), shape=[1, 1, 1, repeats, 1])
    return g.Reshape(x, shape=[0, 0, count * repeats * heads.size])


def _replacements(
    attention: Attention, rows: Value, caches: Sequence[Cache] | None, presents: Sequence[Value], g: Builder
) -> dict[Value, Value]:
    old, order = attention.mixing.result, [0, 2, 3, 1] if attention.mixing.is_swapped else [0, 2, 1, 3]
    by_head = g.Transpose(g.Reshape(rows, shape=[0, 0, attention.heads, attention.value.size]), perm=order)
    result = dynamic_reshape(g, by_head, shape(old), tensors_of(attention))
    return {old: result} | {cache.present: new for cache, new in zip(caches or (), presents, strict=True)}
