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
    require(not is_random(node))
    if not any(map(use_count, node.outputs[1:])):
        return x
    require(opset(node) >= 12)  # Before it, the mask of a Dropout that does not train is not defined.
    return [x, g.Expand(g.constant(True, DataType.BOOL), g.Shape(x))]


@rule(*RESHAPES, "Expand", "Tile", exactness=EXACT)
def same_shape(node: Node, g: Builder) -> Replacement:
    """A Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape goes."""
    x = operand(node)
    only_ones = op(node) == "Tile" and is_filled_with(operand(node, 1), 1)
    return x if only_ones or shape(x) == shape(node.outputs[0]) else None


@rule("Slice", exactness=EXACT)
def whole_slice(node: Node, g: Builder) -> Replacement:
    """A Slice that keeps every element in order goes."""
    x = operand(node)
    if maybe_shape(x) is None:
        require(set(sizes(node, "starts")) == {0} and set(sizes(node, "steps", [1])) == {1})
        return x if all(lower(end) >= LARGEST_SIZE for end in sizes(node, "ends")) else None
    require(shape(x) == shape(node.outputs[0]))
    return x if all(step > 0 or shape(x)[axis] == 1 for axis, (_, _, step) in windows(node).items()) else None


@rule("Pad", exactness=EXACT)
def empty_pad(node: Node, g: Builder) -> Replacement:
    """A Pad that adds nothing goes."""
    return operand(node) if all(amount == 0 for amount in sizes(node, "pads")) else None


@rule("Resize", "Upsample", exactness=EXACT)
def same_size_resize(node: Node, g: Builder) -> Replacement:
    """A Resize by a factor of 1 goes."""
    x, scales = operand(node), maybe_input(node, "scales")
    require(shape(x) == shape(node.outputs[0]))
    # These two modes move the samples even then, and so does a scale such as 1.1 that rounds to the same size.
    require(attribute(node, "coordinate_transformation_mode", "") not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"))
    if scales is None or maybe_shape(scales) == (0,):
        return x if set(attribute(node, "scales", [1])) == {1} else None
    return x if is_filled_with(scales, 1) else None


@rule("Concat", "Split", exactness=EXACT)
def single_part(node: Node, g: Builder) -> Replacement:
    """A Concat of one input or a Split into one output goes."""
    return operand(node) if len(node.inputs if op(node) == "Concat" else node.outputs) == 1 else None


@rule("Concat", exactness=EXACT)
def empty_concat_input(node: Node, g: Builder) -> Replacement:
    """A Concat does without the inputs that have no length."""
    axis = axis_of(node)
    parts = [part for part in inputs(node) if (maybe_shape(part) or ())[axis : axis + 1] != (0,)]
    return g.Concat(*parts, axis=attribute(node, "axis")) if 0 < len(parts) < len(node.inputs) else None
