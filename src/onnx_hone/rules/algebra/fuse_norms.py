"""Spelled-out normalizations become one operator. Their scale and bias then fold in as into any other weight.

Group and L2 normalizations stay spelled out: ONNX Runtime runs those operators slower than their parts.
"""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import is_filled_with, made_by, operands_where, producer, sole_producer
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import byte_size, dtype, fixed, is_constant, maybe_shape, rank, shape
from onnx_hone.graph.kinds import ELEMENTWISE
from onnx_hone.graph.nodes import inputs, maybe_input, op, operand
from onnx_hone.graph.perms import to_channels_first, to_channels_last
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.patterns.norms import Norm, norm
from onnx_hone.rules.algebra.patterns.view import OTHER_FORM, PLAIN
from onnx_hone.rules.reshaping import reshaped

_FEWEST_TO_TRANSPOSE = 32  # Shorter rows are normalized faster where they lie.
_FURTHEST_CONV = 6


@rule("Sqrt", "Pow", exactness=ROUNDING, level=2)
def fuse_layer_norm(anchor: Node, g: Builder) -> Replacement:
    """(x - mean) / sqrt(variance + epsilon)  ->  LayerNormalization, or InstanceNormalization over an image's axes"""
    last, found = _find(anchor)
    require(found.form == "layer", "it is an RMS normalization")
    x, end = found.x, rank(found.x) - 1
    if _is_instance_norm(found, last):
        normalized = _instance_norm(x, found.epsilon, g)
    elif end > 2 and found.axes == tuple(range(1, end)) and _has_pixels(x):  # The channels are last.
        image = g.Transpose(x, perm=to_channels_first(rank(x)))
        normalized = g.Transpose(_instance_norm(image, found.epsilon, g), perm=to_channels_last(rank(x)))
    else:
        normalized = _along_last_axes("LayerNormalization", found, g)
    return {last.outputs[0]: _finished(normalized, found, g)}


@rule("Sqrt", "Pow", exactness=ROUNDING, level=2)
def fuse_rms_norm(anchor: Node, g: Builder) -> Replacement:
    """x / sqrt(mean(x^2) + epsilon)  ->  RMSNormalization"""
    last, found = _find(anchor)
    require(found.form == "rms", "it is a layer normalization")
    return {last.outputs[0]: _finished(_along_last_axes("RMSNormalization", found, g), found, g)}


@rule("Mul", "Add", exactness=ROUNDING, level=2)
def operand_into_norm(node: Node, g: Builder) -> Replacement:
    """A scale or bias, constant or not, becomes the input of a LayerNormalization or RMSNormalization that has none."""
    kinds = ("LayerNormalization", "RMSNormalization") if op(node) == "Mul" else ("LayerNormalization",)
    other, normalized = operands_where(
        node, lambda value: made_by(value, *kinds, alone=True), "from a normalization that only it reads"
    )
    inner = producer(normalized, *kinds)
    x, scale = operand(inner, 0), operand(inner, 1)
    require(len(inner.outputs) == 1, "the normalization returns its statistics too")
    require(maybe_input(inner, 2) is None, "the normalization has a bias already")
    require(shape(other) == shape(scale), "the operand has another shape than the normalization's scale")
    require(dtype(scale) == dtype(x), "the normalization's scale has another type than its input")
    if op(node) == "Add":
        return g.like(inner, x, scale, other)
    require(is_filled_with(scale, 1), "the normalization has a scale already")
    return g.like(inner, x, other)


@rule("Add", exactness=ROUNDING, level=2)
def style_into_instance_norm(add: Node, g: Builder) -> Replacement:
    """A computed scale and bias for each channel become the inputs of an InstanceNormalization that has none."""
    bias, scaled = operands_where(add, _scaled_instance_norm, "a scaled InstanceNormalization")
    scale, inner = _scaled_instance_norm(scaled)
    x = operand(inner)
    require(
        is_filled_with(operand(inner, 1), 1) and is_filled_with(operand(inner, 2), 0),
        "the normalization has a scale or a bias already",
    )
    each_channel = (1, *fixed(shape(x)[1:2]), *[1] * (rank(x) - 2))
    require(
        all(shape(value) in (each_channel, each_channel[1:]) for value in (scale, bias)),
        "the scale or the bias does not have one element for each channel",
    )
    return g.like(inner, x, *(reshaped(g, value, each_channel[1:2]) for value in (scale, bias)))


def _scaled_instance_norm(value: Value) -> tuple[Value, Node]:
    scale, normalized = operands_where(
        sole_producer(value, "Mul"),
        lambda x: sole_producer(x, "InstanceNormalization"),
        "from an InstanceNormalization that only it reads",
    )
    return scale, producer(normalized, "InstanceNormalization")


def _find(anchor: Node) -> tuple[Node, Norm]:
    require(
        op(anchor) == "Sqrt" or not is_filled_with(operand(anchor, 1), 2),
        "it is a square, and the rule starts from the root",
    )
    try:
        last, found = PLAIN.first_match(anchor, norm)
    except Unproved:
        if (distributed := attempt(_find_distributed, anchor)) is None:
            raise
        last, found = distributed
    require(
        dtype(found.x) != DataType.DOUBLE,
        "it works on doubles, and the operators keep epsilon and their statistics in float32",
    )
    return last, found


def _find_distributed(anchor: Node) -> tuple[Node, Norm]:
    """In TensorFlow's form two nodes read the factor, so the way to the end forks."""
    factor = anchor.outputs[0]
    for _ in range(2):
        if (reader := sole_reader(factor)) is not None:
            factor = reader.outputs[0]
    require(use_count(factor) == 2 and not factor.is_graph_output(), OTHER_FORM)
    return PLAIN.first_match(factor.consumers()[0], norm)


def _is_instance_norm(found: Norm, last: Node) -> bool:
    """Over all axes after the second it could be either operator. The one that can hold the scale is chosen."""
    sizes = shape(found.x)
    if found.axes != tuple(range(2, len(sizes))) or not isinstance(sizes[1], int) or not sizes[1]:
        return False
    if not all(isinstance(size, int) for size in sizes[2:]):
        return True
    scale, reader = found.scale, sole_reader(last.outputs[0])
    if scale is None and reader is not None and op(reader) == "Mul":
        scale = next(filter(is_constant, reader.inputs), None)
    return len(sizes) > 3 if scale is None else shape(scale)[-1:] == (1,)


def _instance_norm(x: Value, epsilon: float, g: Builder) -> Value:
    channels = fixed(shape(x)[1:2])
    is_fed = x.is_graph_input() and x.graph is g.model.graph and dtype(x) == DataType.FLOAT
    # The crash spares the caller's own array, which has an address even when empty.
    require(_has_pixels(x) or is_fed, "the image may be empty, which can crash ONNX Runtime's InstanceNormalization")
    scale, bias = g.constant(np.ones(channels), x), g.constant(np.zeros(channels), x)
    return g.InstanceNormalization(x, scale, bias, epsilon=epsilon)


def _has_pixels(x: Value, depth: int = _FURTHEST_CONV) -> bool:
    """ONNX Runtime's InstanceNormalization can crash on an empty image. Its convolutions refuse to make one."""
    node, sizes = x.producer(), maybe_shape(x)
    if op(node) in ("Conv", "ConvTranspose") or (sizes and all(dims.lower(size) > 0 for size in sizes[1:])):
        return True
    if node is None or not sizes or not depth or op(node) not in ELEMENTWISE:
        return False
    alike = [value for value in inputs(node)[:2] if (maybe_shape(value) or ())[1:] == sizes[1:]]
    return any(_has_pixels(value, depth - 1) for value in alike)


def _along_last_axes(op_type: str, found: Norm, g: Builder) -> Value:
    """The operator normalizes the last axes, so others are brought there and back."""
    x, count = found.x, rank(found.x)
    sizes = fixed([shape(x)[axis] for axis in found.axes])
    require(all(sizes), "a normalized axis is empty")
    order = [axis for axis in range(count) if axis not in found.axes] + list(found.axes)
    is_in_place = order == sorted(order)
    require(
        is_in_place or math.prod(sizes) >= _FEWEST_TO_TRANSPOSE,
        "the normalized axes are not last, and too short for Transposes to pay",
    )
    ones = g.computed(lambda: np.ones(sizes), dtype=dtype(x), shape=sizes)
    require(g.can_afford(byte_size(ones)), "a scale of ones would make the file too large")
    moved = x if is_in_place else g.Transpose(x, perm=order)
    result = g.op(op_type, moved, ones, axis=-len(sizes), epsilon=found.epsilon)
    return result if is_in_place else g.Transpose(result, perm=np.argsort(order))


def _finished(normalized: Value, found: Norm, g: Builder) -> Value:
    scaled = normalized if found.scale is None else g.Mul(normalized, found.scale)
    return scaled if found.bias is None else g.Add(scaled, found.bias)
