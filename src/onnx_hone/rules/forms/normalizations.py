"""The standard's normalizations, spelled out. Its own functions take the variance as a difference, which cancels."""

from __future__ import annotations

from onnx_ir import DataType, Node, Value

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import dtype, fixed, rank, shape
from onnx_hone.graph.kinds import uses_batch_statistics
from onnx_hone.graph.nodes import attribute, axis_of, inputs, ints, maybe_input, op, operand, opset, positives
from onnx_hone.graph.schemas import AXES_MAY_BE_NEGATIVE, GROUP_NORM_SCALES_CHANNELS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.fused_layers import as_type, normalized, plus, widened
from onnx_hone.rules.reshaping import dynamic_reshape

_VARIANCE_NORM_EPSILON = 1e-9


@rule("SimplifiedLayerNormalization", exactness=EXACT, keeps_units=False)
def standard_rms_norm(node: Node, g: Builder) -> Replacement:
    """ONNX Runtime's SimplifiedLayerNormalization becomes the standard's RMSNormalization, from opset 23."""
    arguments = {name: attribute(node, name, None) for name in ("axis", "epsilon", "stash_type")}
    return g.RMSNormalization(*inputs(node), **arguments)


@rule("LayerNormalization", "RMSNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_layer_norm(node: Node, g: Builder) -> Replacement:
    """LayerNormalization and RMSNormalization become means, a Sqrt and a Div."""
    x, scale, epsilon = operand(node, 0), operand(node, 1), attribute(node, "epsilon", 1e-5)
    axes = (
        [-1] if attribute(node, "axis", -1) == -1 and g.opset >= AXES_MAY_BE_NEGATIVE else _axes_from(axis_of(node), x)
    )
    result = as_type(normalized(widened(x, g), axes, epsilon, op(node) == "LayerNormalization", g), dtype(scale), g)
    result = plus(g.Mul(result, scale), maybe_input(node, 2), g)
    if not any(map(use_count, node.outputs[1:])):
        return result
    wide = as_type(x, DataType(attribute(node, "stash_type", DataType.FLOAT)), g)
    mean = g.ReduceMean(wide, axes=axes)
    centred = g.Sub(wide, mean)
    variance = g.ReduceMean(g.Mul(centred, centred), axes=axes)
    return [result, mean, g.Reciprocal(g.Sqrt(g.Add(variance, g.constant(epsilon, wide))))][: len(node.outputs)]


@rule("InstanceNormalization", "GroupNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_channel_norm(node: Node, g: Builder) -> Replacement:
    """InstanceNormalization and GroupNormalization become means, a Sqrt and a Div."""
    (x, scale, bias), epsilon = inputs(node), attribute(node, "epsilon")
    if op(node) == "InstanceNormalization":
        require(rank(x) > 2, "it has no axes to normalize")
        return _affine(normalized(x, _axes_from(2, x), epsilon, True, g), scale, bias, g)
    is_per_group = opset(node) < GROUP_NORM_SCALES_CHANNELS
    narrows = not is_per_group and dtype(x) == DataType.DOUBLE and attribute(node, "stash_type") != DataType.DOUBLE
    require(not narrows, "its stash_type rounds doubles to a narrower type, which the replacement would not")
    return group_normalized(x, scale, bias, attribute(node, "num_groups"), epsilon, g, is_per_group)


def group_normalized(
    x: Value, scale: Value, bias: Value, groups: int, epsilon: float, g: Builder, is_per_group: bool = False
) -> Value:
    (channels,) = fixed(shape(x)[1:2])
    rows = dynamic_reshape(g, x, (shape(x)[0], groups, channels // groups * dims.product(shape(x)[2:])), [x])
    result = normalized(rows, [2], epsilon, True, g)
    if is_per_group:
        return dynamic_reshape(g, _affine(result, scale, bias, g), shape(x), [x])
    return _affine(dynamic_reshape(g, result, shape(x), [x]), scale, bias, g)


@rule("BatchNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_batch_norm(node: Node, g: Builder) -> Replacement:
    """A BatchNormalization that does not train becomes a Sub, a Mul and an Add."""
    require(not uses_batch_statistics(node), "it is in training mode")
    require(attribute(node, "spatial", 1) and rank(operand(node)) > 1, "its statistics are not those of channels")
    x = widened(operand(node), g)  # Neither a usual epsilon nor the statistics need fit into float16.
    scale, bias, mean, variance = (as_type(value, dtype(x), g) for value in inputs(node)[1:])
    factor = g.Div(scale, g.Sqrt(g.Add(variance, g.constant(attribute(node, "epsilon"), x))))
    return as_type(_affine(g.Sub(x, _by_channel(mean, x, g)), factor, bias, g), dtype(operand(node)), g)


@rule("MeanVarianceNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_variance_norm(node: Node, g: Builder) -> Replacement:
    """MeanVarianceNormalization becomes means, a Sqrt and a Div."""
    x = widened(operand(node), g)
    axes = positives(ints(node, "axes"), rank(x))
    require(axes, "it names no axes")
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    deviation = g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=axes))
    epsilon = g.constant(attribute(node, "epsilon", _VARIANCE_NORM_EPSILON), x)
    return as_type(g.Div(centred, g.Add(deviation, epsilon)), dtype(operand(node)), g)


@rule("LpNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_lp_norm(node: Node, g: Builder) -> Replacement:
    """LpNormalization becomes a sum and a Div. A vector of length 0 gives zeros."""
    x, axes, power = operand(node), [axis_of(node)], attribute(node, "p")
    require(power in (1, 2), "its p is neither 1 nor 2")
    wide = widened(x, g)
    length = g.ReduceSum(g.Abs(wide), axes=axes) if power == 1 else g.Sqrt(g.ReduceSum(g.Mul(wide, wide), axes=axes))
    zero = g.constant(0, wide)
    return as_type(g.Where(g.Equal(length, zero), zero, g.Div(wide, length)), dtype(x), g)


def _axes_from(first: int, x: Value) -> list[int]:
    return list(range(first, rank(x)))


def _affine(x: Value, scale: Value, bias: Value, g: Builder) -> Value:
    return g.Add(g.Mul(x, _by_channel(scale, x, g)), _by_channel(bias, x, g))


def _by_channel(vector: Value, x: Value, g: Builder) -> Value:
    return g.Unsqueeze(vector, axes=list(range(1, rank(x) - 1))) if rank(x) > 2 else vector
