"""Fused attention and rotary embeddings, spelled out in standard operators. Each follows ONNX Runtime's CPU kernel."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, fixed, rank, shape
from onnx_hone.graph.nodes import attribute, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.attention import spelled
from onnx_hone.rules.attention.spelled import as_rows, by_head, hidden_unless

_MASK_FILTER_VALUE = -10000.0


@rule("Attention", exactness=ROUNDING)
def spell_out_attention(node: Node, g: Builder) -> Replacement:
    """The standard's Attention becomes MatMuls and a Softmax."""
    require_known(
        node,
        inputs=6,
        attributes="is_causal kv_num_heads q_num_heads scale softcap",
        ignored="qk_matmul_output_mode softmax_precision",
    )
    query = by_head(operand(node, 0), attribute(node, "q_num_heads", 0), g)
    key, value = (by_head(operand(node, index), attribute(node, "kv_num_heads", 0), g) for index in (1, 2))
    require(dtype(value) == dtype(query), "its values have another type than its queries")
    bias, past = maybe_input(node, 3), maybe_input(node, 4)
    key, value = _appended(past, key, g), _appended(maybe_input(node, 5), value, g)
    if bias is not None:
        are_fixed = isinstance(shape(bias)[-1], int) and isinstance(shape(key)[2], int)
        require(not are_fixed or shape(bias)[-1] == shape(key)[2], "its mask is shorter than its keys")
        require(dtype(bias) in (DataType.BOOL, dtype(query)), "its mask has another type than its queries")
        bias = hidden_unless(bias, None, query, g) if dtype(bias) == DataType.BOOL else bias
    if attribute(node, "is_causal"):
        # Releases of the standard and of ONNX Runtime disagree on where the diagonal starts otherwise.
        is_aligned = past is not None or shape(query)[2] == shape(key)[2]
        require(is_aligned, "it is causal, and has no cache but not as many queries as keys")
        bias = hidden_unless(spelled.not_later(query, key, past, g), bias, query, g)
    scores = spelled.scores_of(query, key, attribute(node, "scale", 0), attribute(node, "softcap"), g)
    result = spelled.mixed(scores if bias is None else g.Add(scores, bias), value, g)
    if bias is not None and maybe_input(node, 3) is not None:  # A row in which every key is hidden gives zeros.
        sees_a_key = g.Greater(g.ReduceMax(bias, axes=[-1]), g.constant(float(dtype(bias).min), bias))
        result = g.Where(sees_a_key, result, g.constant(0, result))
    return [result if rank(operand(node)) == 4 else as_rows(result, g), key, value][: len(node.outputs)]


@rule("com.microsoft.MultiHeadAttention", exactness=ROUNDING)
def spell_out_multi_head_attention(node: Node, g: Builder) -> Replacement:
    """MultiHeadAttention becomes MatMuls and a Softmax."""
    require_known(node, inputs=8, attributes="mask_filter_value num_heads scale unidirectional")
    require(maybe_input(node, 2) is not None, "its queries, keys and values are packed in one tensor")
    parts, heads = [operand(node, index) for index in range(3)], attribute(node, "num_heads")
    if (bias := maybe_input(node, 3)) is not None:
        widths = fixed([shape(part)[-1] * (heads if rank(part) == 4 else 1) for part in parts])
        biases = g.ops("Split", bias, count=3, split=widths, axis=0)
        # Keys and values that come by head are a cache, which has its bias already.
        parts = [part if rank(part) == 4 else g.Add(part, own) for part, own in zip(parts, biases, strict=True)]
    query, key, value = (by_head(part, heads, g) for part in parts)
    past = maybe_input(node, 6)
    key, value = _appended(past, key, g), _appended(maybe_input(node, 7), value, g)
    result = _masked_attention(node, (query, key, value), past, maybe_input(node, 4), g)
    return [result, key, value][: len(node.outputs)]


@rule("com.microsoft.Attention", exactness=ROUNDING)
def spell_out_microsoft_attention(node: Node, g: Builder) -> Replacement:
    """ONNX Runtime's Attention becomes its projection, MatMuls and a Softmax."""
    require_known(node, inputs=6, attributes="mask_filter_value num_heads qkv_hidden_sizes scale unidirectional")
    joined = g.MatMul(operand(node, 0), operand(node, 1))
    if (bias := maybe_input(node, 2)) is not None:
        joined = g.Add(joined, bias)
    widths = attribute(node, "qkv_hidden_sizes", None) or [fixed(shape(joined)[2:])[0] // 3] * 3
    parts = g.ops("Split", joined, count=3, split=list(widths), axis=2)
    query, key, value = (by_head(part, attribute(node, "num_heads"), g) for part in parts)
    past = None
    if (both := maybe_input(node, 4)) is not None:
        past, past_value = (g.Gather(both, indices=index, axis=0) for index in (0, 1))
        key, value = _appended(past, key, g), _appended(past_value, value, g)
    result = _masked_attention(node, (query, key, value), past, maybe_input(node, 3), g)
    if len(node.outputs) == 1:
        return result
    return [result, g.Concat(g.Unsqueeze(key, axes=[0]), g.Unsqueeze(value, axes=[0]), axis=0)]


@rule("RotaryEmbedding", exactness=ROUNDING)
def spell_out_rotary_embedding(node: Node, g: Builder) -> Replacement:
    """The standard's RotaryEmbedding becomes products with cosines and sines."""
    cos, sin, places = operand(node, 1), operand(node, 2), maybe_input(node, 3)
    if places is not None:
        cos, sin = g.Gather(cos, places, axis=0), g.Gather(sin, places, axis=0)
    return _rotary_embedding(node, attribute(node, "num_heads", 0), cos, sin, g)


@rule("com.microsoft.RotaryEmbedding", exactness=ROUNDING)
def spell_out_microsoft_rotary_embedding(node: Node, g: Builder) -> Replacement:
    """ONNX Runtime's RotaryEmbedding becomes products with cosines and sines."""
    require_known(node, inputs=4, attributes="interleaved num_heads rotary_embedding_dim", ignored="scale")
    x, places, table = operand(node, 0), operand(node, 1), operand(node, 2)
    if rank(places) < 2:  # It is the position of the first token.
        places = g.Unsqueeze(g.Add(spelled.positions(x, rank(x) - 2, g), places), axes=[0])
    width, pairs = fixed([shape(x)[-1], shape(table)[1]])
    require(pairs, "it has no angles")
    heads = attribute(node, "num_heads", 0) if attribute(node, "rotary_embedding_dim", 0) else width // (2 * pairs)
    return _rotary_embedding(
        node, heads, g.Gather(table, places, axis=0), g.Gather(operand(node, 3), places, axis=0), g
    )


def require_known(node: Node, inputs: int, attributes: str, ignored: str = "") -> None:
    """Later releases add inputs and attributes to these operators. One that is 0 or empty switches nothing on."""
    require(all(value is None for value in node.inputs[inputs:]), "it has an input that the rule does not know")
    for name, found in node.attributes.items():
        is_known = name in attributes.split() or name in ignored.split()
        require(is_known or not found.value, f"the rule does not know its attribute {name}")


def _appended(past: Value | None, new: Value, g: Builder) -> Value:
    return new if past is None else g.Concat(past, new, axis=2)


def _masked_attention(
    node: Node, by_heads: Sequence[Value], past: Value | None, mask: Value | None, g: Builder
) -> Value:
    query, key, value = by_heads
    bias = None
    if mask is not None:
        filtered = g.constant(max(attribute(node, "mask_filter_value", _MASK_FILTER_VALUE), dtype(query).min), query)
        bias = g.Where(_unpadded(mask, key, g), g.constant(0, query), filtered)
    if attribute(node, "unidirectional", 0):
        is_aligned = shape(key)[2] == shape(query)[2] + (0 if past is None else shape(past)[2])
        require(is_aligned, "it is causal, and not proved to have as many new keys as queries")
        bias = hidden_unless(spelled.not_later(query, key, past, g), bias, query, g)
    if (added := maybe_input(node, 5)) is not None:
        bias = added if bias is None else g.Add(bias, added)
    scores = spelled.scores_of(query, key, attribute(node, "scale", 0), 0, g)
    return as_rows(spelled.mixed(scores if bias is None else g.Add(scores, bias), value, g), g)


def _unpadded(mask: Value, key: Value, g: Builder) -> Value:
    """Which keys are no padding, from a mask of ones and zeros or from the length of each batch entry."""
    if rank(mask) == 1:
        require(shape(mask)[0] == shape(key)[0], "its mask is not proved to be one length for each batch entry")
        return g.Less(g.Cast(spelled.positions(key, 2, g), to=dtype(mask)), g.Unsqueeze(mask, axes=[1, 2, 3]))
    require(rank(mask) in (2, 3), "its mask has four axes")
    return g.Greater(g.Unsqueeze(mask, axes=[1, 2] if rank(mask) == 2 else [1]), g.constant(0, mask))


def _rotary_embedding(node: Node, heads: int, cos: Value, sin: Value, g: Builder) -> Value:
    x, pairs = operand(node), attribute(node, "rotary_embedding_dim", 0) // 2
    if pairs and pairs != shape(cos)[2]:
        cos, sin = (g.Slice(angles, starts=[0], ends=[pairs], axes=[2]) for angles in (cos, sin))
    turned = spelled.rotated(by_head(x, heads, g), cos, sin, attribute(node, "interleaved", 0), g)
    return turned if rank(x) == 4 else as_rows(turned, g)
