"""Standard operators in terms of simpler ones."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import INDEX_TYPES, constant, dtype, is_float, rank, scalar, shape, static_shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, maybe_input, op, operand, opset, positive, reduced_axes
from onnx_hone.graph.schemas import GROUP_NORM_SCALES_CHANNELS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.reshaping import fixed_reshape, transposed


@rule("Mish", "Swish", exactness=ROUNDING, keeps_units=False)
def spell_out_gate(node: Node, g: Builder) -> Replacement:
    """Mish and Swish become x times their gate."""
    x = operand(node)
    if op(node) == "Mish":
        return g.Mul(x, g.Tanh(g.Softplus(x)))
    alpha = attribute(node, "alpha")
    return g.Mul(x, g.Sigmoid(x if alpha == 1 else g.Mul(x, g.constant(alpha, x))))


@rule("Max", "Min", "Sum", exactness=ROUNDING, keeps_units=False)
def two_operands_at_a_time(node: Node, g: Builder) -> Replacement:
    """A Max, Min or Sum of one tensor is that tensor, and one of several becomes a chain."""
    require(len(node.inputs) != 2, "it has two operands")
    return functools.reduce(functools.partial(g.op, "Add" if op(node) == "Sum" else op(node)), inputs(node))


@rule("Mean", exactness=ROUNDING, keeps_units=False)
def mean_to_sum(node: Node, g: Builder) -> Replacement:
    """A Mean becomes the sum of its operands, divided by their number."""
    total = functools.reduce(g.Add, inputs(node))
    return g.Div(total, g.constant(len(node.inputs), total)) if node.inputs[1:] else total


@rule("ReduceLogSumExp", exactness=ROUNDING, keeps_units=False)
def spell_out_log_sum_exp(node: Node, g: Builder) -> Replacement:
    """A ReduceLogSumExp becomes the operators that define it, with the maximum taken off first."""
    x, axes = operand(node), reduced_axes(node)
    require(axes and is_float(x) and 0 not in shape(x), "it reduces no floats")
    largest = float(dtype(x).max)  # An infinite maximum would give NaN.
    peak = g.Clip(g.ReduceMax(x, axes=axes, keepdims=1), min=-largest, max=largest)
    result = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(x, peak)), axes=axes, keepdims=1)), peak)
    return result if attribute(node, "keepdims") else g.Squeeze(result, axes=axes)


@rule("GroupNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_group_norm(node: Node, g: Builder) -> Replacement:
    """A GroupNormalization becomes an InstanceNormalization of its groups, a Mul and an Add."""
    (x, scale, bias), groups = inputs(node), attribute(node, "num_groups")
    sizes = static_shape(x)
    require(opset(node) >= GROUP_NORM_SCALES_CHANNELS, "its opset has a scale for each group")
    grouped = fixed_reshape(g, x, [sizes[0], groups, math.prod(sizes[1:]) // groups])
    ones, zeros = (g.constant(np.full(groups, number), x) for number in (1, 0))
    normal = fixed_reshape(g, g.InstanceNormalization(grouped, ones, zeros, epsilon=attribute(node, "epsilon")), sizes)
    scale, bias = (fixed_reshape(g, weight, [sizes[1], *[1] * len(sizes[2:])]) for weight in (scale, bias))
    return g.Add(g.Mul(normal, scale), bias)


@rule("BatchNormalization", "InstanceNormalization", exactness=ROUNDING, keeps_units=False)
def normalize_volume_as_image(node: Node, g: Builder) -> Replacement:
    """A BatchNormalization or InstanceNormalization on more than 4 axes runs on 4, between Reshapes."""
    sizes = static_shape(operand(node))
    require(len(sizes) > 4 and not any(map(use_count, node.outputs[1:])), "it has at most 4 axes, or further outputs")
    image = fixed_reshape(g, operand(node), [*sizes[:2], math.prod(sizes[2:-1]), sizes[-1]])
    return fixed_reshape(g, g.like(node, image), sizes)


@rule("LayerNormalization", "RMSNormalization", exactness=EXACT, keeps_units=False)
def expand_norm_weights(node: Node, g: Builder) -> Replacement:
    """A LayerNormalization's or RMSNormalization's scale or bias that broadcasts gets the normalized axes' shape."""
    (x, *weights), axis = inputs(node), axis_of(node)
    sizes = static_shape(x)[axis:]
    require(any(static_shape(weight) != sizes for weight in weights), "its weights have that shape")
    require(all(set(shape(weight)[: -len(sizes)]) <= {1} for weight in weights), "its weights differ between rows")
    return g.copy(node, x, *(fixed_reshape(g, g.Expand(weight, shape=list(sizes)), sizes) for weight in weights))


@rule("Attention", exactness=EXACT, keeps_units=False)
def additive_attention_mask(node: Node, g: Builder) -> Replacement:
    """The boolean mask of an Attention becomes one that is added: 0, or minus infinity."""
    mask, query = operand(node, "attn_mask"), operand(node)
    require(dtype(mask) == DataType.BOOL, "its mask is added already")
    return g.copy(node, attn_mask=g.Where(mask, g.constant(0, query), g.constant(-math.inf, query)))


@rule("GRU", "LSTM", exactness=EXACT, keeps_units=False)
def drop_recurrent_defaults(node: Node, g: Builder) -> Replacement:
    """A GRU or LSTM loses activations that are the default ones, and lengths that are those of the whole sequences."""
    usual = ["Sigmoid", "Tanh", "Tanh"][: 2 if op(node) == "GRU" else 3]
    if list(attribute(node, "activations", ())) in (usual, usual * 2):
        return g.copy(node, activations=None)
    steps = shape(operand(node))[attribute(node, "layout", 0)]
    require((constant(maybe_input(node, "sequence_lens")) == steps).all(), "some sequences end early")
    return g.copy(node, sequence_lens=None)


@rule("TopK", exactness=EXACT, keeps_units=False)
def top_k_of_last_axis(node: Node, g: Builder) -> Replacement:
    """A TopK along another axis, or of the smallest elements, becomes one of the largest along the last axis."""
    x, axis, is_largest = operand(node), axis_of(node), attribute(node, "largest", 1)
    order = list(range(rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    require(axis != rank(x) - 1 or not is_largest, "it does so already")
    require(is_largest or is_float(x), "the least integer has no negative")
    turned = transposed(g, x if is_largest else g.Neg(x), order)
    found, places = g.copy(node, turned, axis=-1, **({} if is_largest else {"largest": None}))
    return [transposed(g, found if is_largest else g.Neg(found), order), transposed(g, places, order)]


@rule("OneHot", exactness=EXACT, keeps_units=False)
def one_hot_to_where(node: Node, g: Builder) -> Replacement:
    """A OneHot of integers becomes comparisons with a range, and a Where."""
    indices, depth, (off, on) = operand(node), int(scalar(operand(node, 1))), constant(operand(node, 2))
    require(dtype(indices) in INDEX_TYPES and g.opset >= 11, "its indices are floats, or may not count from the end")
    require(g.can_afford(16 * depth), "its range would make the file too large")
    axis = positive(attribute(node, "axis"), rank(indices) + 1)
    column, classes = g.Unsqueeze(indices, axes=[axis]), np.arange(depth).reshape(-1, *[1] * (rank(indices) - axis))
    is_hot = g.Or(*(g.Equal(column, g.constant(numbers, indices)) for numbers in (classes, classes - depth)))
    return g.Where(is_hot, g.constant(on), g.constant(off))


@rule("ScatterElements", "ScatterND", exactness=ROUNDING, keeps_units=False)
def scatter_without_reduction(node: Node, g: Builder) -> Replacement:
    """A scatter with a reduction, to distinct constant indices, becomes a gather, arithmetic and a plain scatter."""
    (x, indices, updates), reduction = inputs(node), attribute(node, "reduction", "none")
    require(reduction != "none" and dtype(x) != DataType.BOOL, "it has no reduction of numbers")
    places, sizes = constant(indices), static_shape(x)
    require(places.size and all(sizes), "a tensor is empty")
    if op(node) == "ScatterND":
        rows = places.reshape(-1, places.shape[-1]) % sizes[: places.shape[-1]]
        are_distinct, old = len(np.unique(rows, axis=0)) == len(rows), g.GatherND(x, indices)
    else:
        axis = axis_of(node)
        are_distinct = bool(np.diff(np.sort(places % sizes[axis], axis), axis=axis).all())
        old = g.GatherElements(x, indices, axis=axis)
    require(are_distinct, "it updates an element twice")
    return g.like(node, x, indices, g.op(reduction.capitalize(), old, updates), reduction=None)
