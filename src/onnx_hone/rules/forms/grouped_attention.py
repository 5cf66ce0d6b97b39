"""GroupQueryAttention, spelled out in standard operators.

It has no mask. Each batch entry has a length, and its cache is a buffer in which that many rows count.
"""

from __future__ import annotations

from onnx_ir import DataType, Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, fixed, maybe_shape, shape
from onnx_hone.graph.nodes import attribute, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.attention import spelled
from onnx_hone.rules.attention.spelled import as_rows, by_head, length_of
from onnx_hone.rules.forms.fused_attention import require_known

_ATTRIBUTES = "causal do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap"
# ONNX Runtime writes these out with their defaults.
_SWITCHED_OFF = {"smooth_softmax": (-1, 0), "k_quant_type": ("NONE",), "v_quant_type": ("NONE",), "causal": (1,)}


@rule("com.microsoft.GroupQueryAttention", exactness=ROUNDING)
def spell_out_group_query_attention(node: Node, g: Builder) -> Replacement:
    """GroupQueryAttention becomes a rotary embedding, an update of the cache, MatMuls and a Softmax."""
    require_known(node, inputs=11, attributes=_ATTRIBUTES, ignored=" ".join([*_SWITCHED_OFF, "qk_norm_epsilon"]))
    for name, values in _SWITCHED_OFF.items():
        require(attribute(node, name, values[0]) in values, f"the rule does not know what its {name} does")
    require(maybe_input(node, 9) is None, "it is given positions, which its kernels read in different ways")
    query, key, value = _by_heads(node, g)
    count = length_of(query, 2, g)
    ends = g.Add(_column(operand(node, 5), g), g.constant(1, DataType.INT64))
    longest = g.Reshape(g.Cast(operand(node, 6), to=DataType.INT64), shape=[1])
    # In the first prompt, shorter entries are padded on the right and nothing is cached.
    starts = g.Where(g.Equal(longest, count), g.constant(0, DataType.INT64), g.Sub(ends, count))
    places = g.Add(starts, spelled.positions(query, 2, g))
    if attribute(node, "do_rotary", 0):
        cos, sin = (g.Gather(operand(node, index), places, axis=0) for index in (7, 8))
        query, key = (spelled.rotated(x, cos, sin, attribute(node, "rotary_interleaved", 0), g) for x in (query, key))

    past = maybe_input(node, 3)
    capacity = longest if past is None else g.Max(longest, length_of(past, 2, g))
    slots = spelled.counted(g.Squeeze(capacity, axes=[0]), g)
    key, value = (_updated(maybe_input(node, 3 + i), new, slots, starts, g) for i, new in enumerate((key, value)))

    age = g.Sub(g.Unsqueeze(places, axes=[1, 3]), slots)
    visible = g.And(g.Greater(age, g.constant(-1, age)), g.Less(slots, g.Unsqueeze(ends, axes=[1, 2])))
    if (window := attribute(node, "local_window_size", -1)) >= 0:
        visible = g.And(visible, g.Less(age, g.constant(window, age)))
    scores = spelled.scores_of(query, key, attribute(node, "scale", 0), attribute(node, "softcap", 0), g)
    bias = maybe_input(node, 10)
    if bias is not None:  # It has a column for each token, and none for the cache's spare rows.
        bias = g.Gather(bias, g.Min(slots, g.Sub(longest, g.constant(1, longest))), axis=3)
    result = spelled.mixed(g.Add(scores, spelled.hidden_unless(visible, bias, scores, g)), value, g)
    return [as_rows(result, g), key, value][: len(node.outputs)]


def _by_heads(node: Node, g: Builder) -> list[Value]:
    heads, groups = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    if maybe_input(node, 1) is not None:
        return [by_head(operand(node, index), count, g) for index, count in enumerate((heads, groups, groups))]
    packed = by_head(operand(node), heads + 2 * groups, g)
    return list(g.ops("Split", packed, count=3, split=[heads, groups, groups], axis=1))


def _column(lengths: Value, g: Builder) -> Value:
    """[batch, 1], from that or from [batch]."""
    return g.Reshape(g.Cast(lengths, to=DataType.INT64), shape=[-1, 1])


def _updated(past: Value | None, new: Value, slots: Value, starts: Value, g: Builder) -> Value:
    """The cache: in each batch entry the past up to its start, then the new rows, then zeros."""
    _, groups, _, size = shape(new)
    joined, offset = new, g.Sub(slots, starts)
    rows = g.Min(offset, length_of(new, 2, g))
    if past is not None:
        require(dtype(past) == dtype(new) and maybe_shape(past), "its cache is quantized, or of unknown rank")
        joined = g.Concat(new, past, axis=2)
        spare = g.Add(length_of(new, 2, g), length_of(past, 2, g))
        later = g.Where(g.Less(offset, length_of(new, 2, g)), offset, spare)
        rows = g.Where(g.Less(slots, starts), g.Add(slots, length_of(new, 2, g)), later)
    with_zeros = g.Pad(joined, pads=[0, 0, 0, 0, 0, 0, 1, 0])
    indices = g.Expand(g.Unsqueeze(rows, axes=[1, 3]), shape=fixed([1, groups, 1, size]))
    return g.GatherElements(with_zeros, indices, axis=2)
