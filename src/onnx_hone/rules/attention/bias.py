"""Turn an attention's masks into the one tensor that a fused operator adds to its scores."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.attention.description import Attention, Step
from onnx_hone.rules.reshaping import dynamic_reshape, expanded

# Adding a score to a float32 this low changes nothing, so it may be added to the score instead of replacing it.
ABSORBING = -1e30


def bias_of(attention: Attention, g: Builder) -> Value | None:
    """What the steps make of scores of 0. It broadcasts into the Softmax's input."""
    bias = None
    for step in attention.steps:
        bias = _after(step, bias, attention, g)
    return bias


def range_of(value: Value, g: Builder) -> Range:
    return g.memo("attention ranges", Ranges).of(value)


def other_operand(step: Step) -> Value:
    """The mask that the step adds, or the number that it puts in the place of scores."""
    first, second = operand(step.node, -2), operand(step.node, -1)
    return second if first is step.scores else first


def with_headroom(bias: Value, g: Builder) -> Value:
    """The bias with the lowest finite numbers raised to half of that, in the same order.

    ONNX Runtime's Attention makes zeros of a row that holds only the lowest number, where a Softmax makes it even.
    Its fused CUDA kernel multiplies by log2(e), which must not overflow.
    """
    lowest = float(dtype(bias).min)
    return bias if range_of(bias, g).low >= lowest / 2 else compress_low_end(bias, 1 / 4, lowest / 4, g)


def compress_low_end(bias: Value, slope: float, offset: float, g: Builder) -> Value:
    """Max(bias, slope * bias + offset): only very low numbers change, and -infinity stays."""

    def numbers(array: Array) -> Array:
        return np.maximum(array, array * slope + offset)

    if is_constant(bias):
        return g.computed(numbers, bias, dtype=dtype(bias), shape=static_shape(bias))
    if (where := made_by(bias, "Where")) and all(map(is_constant, where.inputs[1:])):
        return g.Where(operand(where), *(compress_low_end(operand(where, index), slope, offset, g) for index in (1, 2)))
    return g.Max(bias, g.Add(g.Mul(bias, g.constant(slope, bias)), g.constant(offset, bias)))


def in_four_axes(bias: Value, attention: Attention, g: Builder, is_full: bool) -> Value:
    """The bias as [batch, heads, queries, keys]. Unless `is_full`, the first two may be 1."""
    sources, leading = tensors_of(attention), shape(operand(attention.softmax))[:-2]
    lengths, whole = attention.lengths, (attention.batch, attention.heads)
    if leading != whole and (rank(bias) > 4 or any(size != 1 for size in shape(bias)[:-2])):
        return dynamic_reshape(g, expanded(g, bias, (*leading, *lengths), sources), (*whole, *lengths), sources)
    return expanded(g, bias, (*(whole if is_full else (1, 1, *shape(bias)[:-2])[-2:]), *lengths), sources)


def tensors_of(attention: Attention) -> list[Value]:
    """Those from which its sizes can be read, and which outlive it."""
    if attention.caches is None:
        return [attention.query.tensor, attention.key.tensor, attention.value.tensor]
    return [attention.query.tensor, attention.caches[0].past, attention.caches[0].new.tensor]


def is_causal(bias: Value, attention: Attention) -> bool:
    """Whether it does nothing but hide later keys from each query, where there are as many of both."""
    length = attention.query.length
    if not is_constant(bias) or attention.key.length != length or shape(bias)[-2:] != (length, length):
        return False
    array, visible = constant(bias).astype(np.float64), np.tri(static_shape(bias)[-1], dtype=bool)
    return bool(np.where(visible, array == 0, array <= ABSORBING).all())


def may_mask_whole_rows(bias: Value, g: Builder) -> bool:
    """Whether a row may be all -infinity, of which a Softmax makes NaN."""
    if is_constant(bias) and rank(bias):
        return not np.isfinite(constant(bias)).any(axis=-1).all()
    return range_of(bias, g).low == -np.inf


def _after(step: Step, bias: Value | None, attention: Attention, g: Builder) -> Value | None:
    node, name = step.node, op(step.node)
    if name == "Cast":
        return bias
    if name in ("Where", "Max"):
        _require_absorbing(other_operand(step), g)
    if name in ("Add", "Sub") and bias is None:
        return other_operand(step) if name == "Add" else g.Neg(other_operand(step))
    if name == "Where" and bias is None:
        bias = g.constant(0, step.scores)
    if bias is None:
        return None
    if name in RESHAPES:
        sources, lengths = tensors_of(attention), attention.lengths
        whole = expanded(g, bias, (*shape(step.scores)[:-2], *lengths), sources)
        return dynamic_reshape(g, whole, (*shape(node.outputs[0])[:-2], *lengths), sources)
    return g.like(node, *(bias if value is step.scores else value for value in node.inputs))


def _require_absorbing(fill: Value, g: Builder) -> None:
    limit = ABSORBING if dtype(fill) == DataType.FLOAT else -np.inf
    require(range_of(fill, g).high <= limit, "its mask replaces scores by a number that real scores could reach")
