"""Operators that hand on their input as it is."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import is_filled_with
from onnx_hone.errors import require
from onnx_hone.graph.dims import LARGEST_SIZE, lower
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import maybe_shape, shape
from onnx_hone.graph.kinds import RESHAPES, is_random
from onnx_hone.graph.nodes import attribute, axis_of, inputs, maybe_input, op, operand, opset, sizes, windows
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule


@rule("Identity", exactness=EXACT)
def identity(node: Node, g: Builder) -> Replacement:
    """Identity(x) -> x"""
    return operand(node)


@rule("Dropout", exactness=EXACT)
def inference_dropout(node: Node, g: Builder) -> Replacement:
    """A Dropout that does not train is its input, and its mask is all true."""
    x = operand(node)
    require(not is_random(node), "it may be in training mode")
    if not any(map(use_count, node.outputs[1:])):
        return x
    require(opset(node) >= 12, "its mask is read, which is not defined before opset 12")
    return [x, g.Expand(g.constant(True, DataType.BOOL), g.Shape(x))]


@rule(*RESHAPES, "Expand", "Tile", exactness=EXACT)
def same_shape(node: Node, g: Builder) -> Replacement:
    """A Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape is removed."""
    x = operand(node)
    only_ones = op(node) == "Tile" and is_filled_with(operand(node, 1), 1)
    require(only_ones or shape(x) == shape(node.outputs[0]), "it is not proved to keep the shape")
    return x


@rule("Slice", exactness=EXACT)
def whole_slice(node: Node, g: Builder) -> Replacement:
    """A Slice that keeps every element in order is removed."""
    x = operand(node)
    if maybe_shape(x) is None:
        require(set(sizes(node, "starts")) == {0}, "it does not start at 0")
        require(set(sizes(node, "steps", [1])) == {1}, "it has a step other than 1")
        require(all(lower(end) >= LARGEST_SIZE for end in sizes(node, "ends")), "it may end before its axis does")
        return x
    require(shape(x) == shape(node.outputs[0]), "it is not proved to keep every element")
    require(all(step > 0 or shape(x)[axis] == 1 for axis, (_, _, step) in windows(node).items()), "it reverses an axis")
    return x


@rule("Pad", exactness=EXACT)
def empty_pad(node: Node, g: Builder) -> Replacement:
    """A Pad that adds nothing is removed."""
    require(all(amount == 0 for amount in sizes(node, "pads")), "its pads are not all 0")
    return operand(node)


@rule("Resize", "Upsample", exactness=EXACT)
def same_size_resize(node: Node, g: Builder) -> Replacement:
    """A Resize by a factor of 1 is removed."""
    x, scales = operand(node), maybe_input(node, "scales")
    require(shape(x) == shape(node.outputs[0]), "it is not proved to keep the shape")
    # These two modes move the samples even then, and so does a scale such as 1.1 that rounds to the same size.
    require(
        attribute(node, "coordinate_transformation_mode", "") not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"),
        "its coordinate_transformation_mode moves the samples",
    )
    if scales is None or maybe_shape(scales) == (0,):
        require(set(attribute(node, "scales", [1])) == {1}, "a scale is not 1")
        return x
    require(is_filled_with(scales, 1), "its scales are not proved to be 1")
    return x


@rule("Concat", "Split", exactness=EXACT)
def single_part(node: Node, g: Builder) -> Replacement:
    """A Concat of one input, or a Split into one output, is removed."""
    require(len(node.inputs if op(node) == "Concat" else node.outputs) == 1, "it has several parts")
    return operand(node)


@rule("Concat", exactness=EXACT)
def empty_concat_input(node: Node, g: Builder) -> Replacement:
    """A Concat loses the inputs that are empty along its axis."""
    axis = axis_of(node)
    parts = [part for part in inputs(node) if (maybe_shape(part) or ())[axis : axis + 1] != (0,)]
    require(0 < len(parts) < len(node.inputs), "no input is proved to be empty, or all are")
    return g.Concat(*parts, axis=attribute(node, "axis"))
