"""ONNX Runtime's own normalizations and Gelus, spelled out. Other rules fuse them again where the opset allows."""

from __future__ import annotations

import math

from onnx_ir import DataType, Node, Value

from onnx_hone.graph.facts import dtype, rank
from onnx_hone.graph.nodes import attribute, maybe_input, op, operand, positive
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule

_SKIP_LAYER_NORM = "com.microsoft.SkipLayerNormalization"
_SKIP_EPSILON, _EPSILON = 1e-12, 1e-5


@rule(_SKIP_LAYER_NORM, "com.microsoft.SkipSimplifiedLayerNormalization", exactness=ROUNDING)
def spell_out_skip_norm(node: Node, g: Builder) -> Replacement:
    """SkipLayerNormalization and SkipSimplifiedLayerNormalization become an Add and a normalization."""
    is_centred = op(node) == _SKIP_LAYER_NORM
    total = g.Add(plus(operand(node, 0), maybe_input(node, 4 if is_centred else 3), g), operand(node, 1))
    normal = normalized(total, [-1], attribute(node, "epsilon", _SKIP_EPSILON), is_centred, g)
    result = plus(g.Mul(normal, operand(node, 2)), maybe_input(node, 3) if is_centred else None, g)
    return [result, None, None, total][: len(node.outputs)]


@rule("SimplifiedLayerNormalization", exactness=ROUNDING)
def spell_out_simplified_norm(node: Node, g: Builder) -> Replacement:
    """SimplifiedLayerNormalization becomes x / sqrt(mean(x^2) + epsilon) * scale."""
    x, scale, axis = operand(node, 0), operand(node, 1), attribute(node, "axis", -1)
    axes = [-1] if axis == -1 else list(range(positive(axis, rank(x)), rank(x)))
    normal = normalized(widened(x, g), axes, attribute(node, "epsilon", _EPSILON), False, g)
    return g.Mul(as_type(normal, dtype(scale), g), scale)


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", exactness=ROUNDING)
def spell_out_microsoft_gelu(node: Node, g: Builder) -> Replacement:
    """ONNX Runtime's Gelu, BiasGelu and FastGelu become the bias and the formula with Erf or Tanh."""
    return gelu(plus(operand(node), maybe_input(node, 1), g), node.op_type == "FastGelu", g)


def gelu(x: Value, with_tanh: bool, g: Builder) -> Value:
    if with_tanh:
        cubic = g.Mul(g.Pow(x, g.constant(3, x)), g.constant(0.044715, x))
        curve = g.Tanh(g.Mul(g.Add(x, cubic), g.constant(math.sqrt(2 / math.pi), x)))
    else:
        curve = g.Erf(g.Div(x, g.constant(math.sqrt(2), x)))
    return g.Mul(g.Mul(x, g.constant(0.5, x)), g.Add(curve, g.constant(1, x)))


@rule("com.microsoft.QuickGelu", exactness=ROUNDING)
def spell_out_quick_gelu(node: Node, g: Builder) -> Replacement:
    """QuickGelu becomes x * Sigmoid(alpha * x)."""
    x = operand(node)
    return g.Mul(x, g.Sigmoid(g.Mul(x, g.constant(attribute(node, "alpha", 1.702), x))))


def plus(x: Value, bias: Value | None, g: Builder) -> Value:
    return x if bias is None else g.Add(x, bias)


def as_type(x: Value, kind: DataType, g: Builder) -> Value:
    return x if dtype(x) == kind else g.Cast(x, to=kind)


def widened(x: Value, g: Builder) -> Value:
    return x if dtype(x) == DataType.DOUBLE else as_type(x, DataType.FLOAT, g)


def normalized(x: Value, axes: list[int], epsilon: float, is_centred: bool, g: Builder) -> Value:
    """The statistics are in float32 at the least, as in the operators, since a square soon overflows float16."""
    wide = widened(x, g)
    if is_centred:
        wide = g.Sub(wide, g.ReduceMean(wide, axes=axes))
    spread = g.Add(g.ReduceMean(g.Pow(wide, g.constant(2, wide)), axes=axes), g.constant(epsilon, wide))
    return as_type(g.Div(wide, g.Sqrt(spread)), dtype(x), g)
