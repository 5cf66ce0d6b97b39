"""Ranges of the operators that choose among elements, and of sizes and indices."""

from __future__ import annotations

import functools
import math
import operator

from onnx_ir import Node

from onnx_hone.analysis.ranges.handlers import Operands, bounds, count_range, size_range
from onnx_hone.analysis.ranges.interval import Range, hull
from onnx_hone.analysis.shapes.windows import may_pool_only_padding
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import maybe_shape, shape
from onnx_hone.graph.kinds import MOVEMENT, is_random
from onnx_hone.graph.nodes import attribute, axis_of, op, reduced_axes

_RESIZE_ROUNDINGS = 16


@bounds(*MOVEMENT, "Compress", "Dropout", "GlobalMaxPool", "ReverseSequence", "TopK", "Unique")
def _picked(node: Node, x: Operands) -> Range:
    require(not is_random(node), "a Dropout in training scales its input")
    return x[0]


@bounds("MaxPool")
def _pooled(node: Node, x: Operands) -> Range:
    require(not may_pool_only_padding(node), "a window may hold nothing but padding")
    return x[0]


@bounds("ReduceMax", "ReduceMin")
def _extreme(node: Node, x: Operands) -> Range:
    if count_range([shape(node.inputs[0])[axis] for axis in reduced_axes(node)]).low:
        return x[0]
    whole = Range.of_type(x.type)
    return x[0] | hull([whole.low if op(node) == "ReduceMax" else whole.high])  # That of no elements.


@bounds("Concat")
def _joined(node: Node, x: Operands) -> Range:
    return functools.reduce(operator.or_, x.all())


@bounds("Where")
def _chosen(node: Node, x: Operands) -> Range:
    return x[1] | x[2]


@bounds("ScatterElements", "ScatterND")
def _scattered(node: Node, x: Operands) -> Range:
    require(attribute(node, "reduction", "none") in ("none", "max", "min"), "it adds or multiplies its updates")
    return x[0] | x[2]


@bounds("Pad")
def _padded(node: Node, x: Operands) -> Range:
    return x[0] | x.get(2, attribute(node, "value", 0)) if attribute(node, "mode") == "constant" else x[0]


@bounds("Trilu")
def _triangle(node: Node, x: Operands) -> Range:
    return x[0] | Range(0, 0)


@bounds("OneHot")
def _one_hot(node: Node, x: Operands) -> Range:
    return x[2]


@bounds("ConstantOfShape")
def _filled(node: Node, x: Operands) -> Range:
    return Range.of_array(attribute(node, "value").numpy()) if "value" in node.attributes else Range(0, 0)


@bounds("Resize")
def _resized(node: Node, x: Operands) -> Range:
    is_crop = attribute(node, "coordinate_transformation_mode", "") == "tf_crop_and_resize"
    require(attribute(node, "mode") != "cubic" and not is_crop, "a cubic overshoots, and a crop fills in a value")
    if attribute(node, "mode") == "nearest":
        return x[0]
    require(x.rounding and not attribute(node, "antialias", 0), "its weights need not sum to 1 exactly")
    return x[0].widened(_RESIZE_ROUNDINGS * x.rounding * x[0].magnitude).or_nan(not x[0].is_bounded)


@bounds("Shape")
def _sizes(node: Node, x: Operands) -> Range:
    sizes = maybe_shape(node.inputs[0])
    return functools.reduce(operator.or_, map(size_range, sizes)) if sizes else Range(0, dims.LARGEST_SIZE)


@bounds("Size")
def _count(node: Node, x: Operands) -> Range:
    return count_range(shape(node.inputs[0]))


@bounds("NonZero")
def _coordinates(node: Node, x: Operands) -> Range:
    return _indices_below(_sizes(node, x))


@bounds("ArgMax", "ArgMin")
@bounds("TopK", output=1)
def _places(node: Node, x: Operands) -> Range:
    return _indices_below(size_range(shape(node.inputs[0])[axis_of(node)]))


def _indices_below(size: Range) -> Range:
    return Range(0, max(size.high - 1, 0))


@bounds("Range")
def _ramp(node: Node, x: Operands) -> Range:
    require(x.type.is_integer(), "a ramp of floats gathers rounding errors")
    start, limit, step = x.all()
    if step.low > 0:
        return Range(start.low, max(start.low, limit.high - 1))
    return (start | limit).clamped(-math.inf, start.high if step.high < 0 else math.inf)
