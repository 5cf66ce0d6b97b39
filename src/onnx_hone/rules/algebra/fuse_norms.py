"""Spelled-out normalizations become one operator. Their scale and bias then fold in as into any other weight."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.nodes import attribute, maybe_input, op, operand, reduced_axes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.match import is_filled_with, made_by, operands_where, producer, sole_producer
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.patterns.norms import Norm, norm, root_of
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.shapes.facts import byte_size, dtype, fixed, is_constant, rank, shape

_FIRST_OPSET_WITH_LAYER_NORM = 17


@rule("Sqrt", "Pow", exactness=ROUNDING, level=2)
def fuse_layer_norm(anchor: Node, g: Builder) -> Replacement:
    """(x - mean) / sqrt(variance + epsilon)  ->  LayerNormalization, or InstanceNormalization over an image's axes"""
    last, found = _find(anchor)
    require(found.form == "layer")
    x, count = found.x, rank(found.x)
    is_spatial = found.axes == tuple(range(2, count))
    if is_spatial and (count > 3 or not _can_be_layer_norm(found, g)) and isinstance(shape(x)[1], int):
        channels = fixed(shape(x)[1:2])
        require(channels[0] > 0)
        scale, bias = g.constant(np.ones(channels), x), g.constant(np.zeros(channels), x)
        normalized = g.InstanceNormalization(x, scale, bias, epsilon=found.epsilon)
    else:
        normalized = _along_last_axes("LayerNormalization", found, g)
    return {last.outputs[0]: _finished(normalized, found, g)}


@rule("Sqrt", "Pow", exactness=ROUNDING, level=2)
def fuse_rms_norm(anchor: Node, g: Builder) -> Replacement:
    """x / sqrt(mean(x^2) + epsilon)  ->  RMSNormalization"""
    last, found = _find(anchor)
    require(found.form == "rms")
    return {last.outputs[0]: _finished(_along_last_axes("RMSNormalization", found, g), found, g)}


@rule("Sqrt", exactness=ROUNDING, level=2)
def fuse_reduce_l2(node: Node, g: Builder) -> Replacement:
    """sqrt(sum(x^2))  ->  ReduceL2

    The division that may follow stays: LpNormalization has no epsilon, and gives 0 where the division gives NaN.
    """
    total = sole_producer(operand(node), "ReduceSum")
    x, axes = root_of(operand(total), PLAIN), reduced_axes(total)
    require(bool(axes) and dtype(x) == DataType.FLOAT)  # ONNX Runtime sums float16 squares in another precision.
    return g.ReduceL2(x, axes=axes, keepdims=attribute(total, "keepdims"))


@rule("Mul", "Add", exactness=ROUNDING, level=2)
def variable_into_norm(node: Node, g: Builder) -> Replacement:
    """A computed scale or bias becomes the input of a LayerNormalization or RMSNormalization that has none."""
    kinds = ("LayerNormalization", "RMSNormalization") if op(node) == "Mul" else ("LayerNormalization",)
    normalized, variable = operands_where(node, lambda value: made_by(value, *kinds, alone=True))
    inner = producer(normalized, *kinds)
    x, scale = operand(inner, 0), operand(inner, 1)
    require(len(inner.outputs) == 1 and maybe_input(inner, 2) is None and not is_constant(variable))
    require(shape(variable) == shape(scale) and dtype(scale) == dtype(x))
    if op(node) == "Add":
        return g.like(inner, x, scale, variable)
    return g.like(inner, x, variable) if is_filled_with(scale, 1) else None


def _find(anchor: Node) -> tuple[Node, Norm]:
    require(op(anchor) == "Sqrt" or not is_filled_with(operand(anchor, 1), 2))
    try:
        last, found = PLAIN.first_match(anchor, norm)
    except Unproved:
        last, found = _find_distributed(anchor)
    require(dtype(found.x) != DataType.DOUBLE)  # The operators keep epsilon, and their statistics, in float32.
    return last, found


def _find_distributed(anchor: Node) -> tuple[Node, Norm]:
    """In TensorFlow's form two nodes read the factor, so the way to the end forks."""
    factor = anchor.outputs[0]
    for _ in range(2):
        if (reader := sole_reader(factor)) is not None:
            factor = reader.outputs[0]
    require(use_count(factor) == 2 and not factor.is_graph_output())
    return PLAIN.first_match(factor.consumers()[0], norm)


def _can_be_layer_norm(found: Norm, g: Builder) -> bool:
    """Whether LayerNormalization is there, and the length of its scale is known."""
    return g.opset >= _FIRST_OPSET_WITH_LAYER_NORM and isinstance(shape(found.x)[-1], int)


def _along_last_axes(op_type: str, found: Norm, g: Builder) -> Value:
    """The operator normalizes the last axes, so others are brought there and back."""
    x, count = found.x, rank(found.x)
    sizes = fixed([shape(x)[axis] for axis in found.axes])
    require(all(sizes))
    order = [axis for axis in range(count) if axis not in found.axes] + list(found.axes)
    is_in_place = order == sorted(order)
    ones = g.computed(lambda: np.ones(sizes), dtype=dtype(x), shape=sizes)
    require(g.can_afford(byte_size(ones)))
    moved = x if is_in_place else g.Transpose(x, perm=order)
    result = g.op(op_type, moved, ones, axis=-len(sizes), epsilon=found.epsilon)
    return result if is_in_place else g.Transpose(result, perm=np.argsort(order))


def _finished(normalized: Value, found: Norm, g: Builder) -> Value:
    scaled = normalized if found.scale is None else g.Mul(normalized, found.scale)
    return scaled if found.bias is None else g.Add(scaled, found.bias)
