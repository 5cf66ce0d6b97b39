"""The output shapes of convolutions, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import Node

from onnx_hone.analysis.shapes.handlers import Sizes, as_shape, shape_of
from onnx_hone.analysis.shapes.windows import kernel_positions
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.facts import constant, facts, is_constant, maybe_shape, shape, static_shape
from onnx_hone.graph.nodes import attribute, maybe_input, positives


def _spatial(node: Node, name: str, default: int, count: int) -> Sequence[int]:
    found = attribute(node, name, None) or [default] * count
    require(len(found) == count, "an attribute does not have an entry for each axis of the image")
    return found


def _input_of_rank(node: Node, count: int) -> Shape:
    """The first input's shape, for an operator that only takes this rank."""
    known = facts(node.inputs[0])
    x = known.shape or tuple(facts(node.outputs[0]).unknown(("input", axis)) for axis in range(count))
    require(len(x) == count, "the input's rank does not fit the kernel's")
    return x


def _slide(node: Node, x: Shape, kernel: Sequence[int]) -> list[Dim | None]:
    count, mode, ceil = len(kernel), attribute(node, "auto_pad"), attribute(node, "ceil_mode", 0)
    strides, dilations = _spatial(node, "strides", 1, count), _spatial(node, "dilations", 1, count)
    require(min(strides) > 0, "a stride is not positive")
    if mode != "NOTSET" and "pads" in node.attributes and (mode != "VALID" or any(attribute(node, "pads"))):
        return [None] * count  # Given both, ONNX Runtime follows `auto_pad`, and onnx's inference `pads`.
    if mode.startswith("SAME"):
        # ONNX Runtime's pooling pads for the undilated kernel, and onnx's inference rounds up a second time.
        if max(dilations) > 1 or ceil:
            return [None] * count
        return [dims.floor_divide(size + (stride - 1), stride) for size, stride in zip(x[2:], strides, strict=True)]
    pads = [0] * 2 * count if mode == "VALID" else _spatial(node, "pads", 0, 2 * count)
    if ceil and mode == "VALID":
        return [None] * count
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    settled = (node.version or 0) >= 22
    return [
        kernel_positions(x[2 + i], reaches[i], strides[i], pads[i], pads[count + i], ceil, settled)
        for i in range(count)
    ]


@shape_of("Conv", "ConvInteger", "QLinearConv", "com.microsoft.QLinearConv")
def _conv(node: Node) -> Sizes:
    weight = static_shape(node.inputs[3 if node.op_type == "QLinearConv" else 1])
    require(len(weight) > 2, "the weight has no axis of an image")
    x = _input_of_rank(node, len(weight))
    if attribute(node, "channels_last", 0):
        return [x[0], *_slide(node, (x[0], x[-1], *x[1:-1]), weight[2:]), weight[0]]
    return [x[0], weight[0], *_slide(node, x, weight[2:])]


@shape_of("AveragePool", "LpPool", "MaxPool")
def _pool(node: Node) -> Sizes:
    kernel = attribute(node, "kernel_shape")
    x = _input_of_rank(node, len(kernel) + 2)
    return [*x[:2], *_slide(node, x, kernel)]


@shape_of("ConvTranspose")
def _conv_transpose(node: Node) -> Sizes:
    weight = static_shape(node.inputs[1])
    x, count = _input_of_rank(node, len(weight)), len(weight) - 2
    result: list[Dim | None] = [x[0], weight[1] * attribute(node, "group")]
    if "output_shape" in node.attributes or attribute(node, "auto_pad") != "NOTSET":
        return result + list(attribute(node, "output_shape", [None] * count))[-count:]
    strides, dilations = _spatial(node, "strides", 1, count), _spatial(node, "dilations", 1, count)
    extra, pads = _spatial(node, "output_padding", 0, count), _spatial(node, "pads", 0, 2 * count)
    for i in range(count):
        reach = (weight[2 + i] - 1) * dilations[i] + 1
        result.append((x[2 + i] - 1) * strides[i] + (extra[i] + reach - pads[i] - pads[count + i]))
    return result


@shape_of("Resize", "Upsample")
def _resize(node: Node) -> Sizes:
    x = shape(node.inputs[0])
    axes = positives(attribute(node, "axes", range(len(x))), len(x))
    wanted, scales = maybe_input(node, "sizes"), maybe_input(node, "scales")
    new: list[Dim | None] = [None] * len(axes)
    if wanted is not None and maybe_shape(wanted) != (0,):
        if attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch" and maybe_shape(wanted) == (len(axes),):
            new = list(as_shape(wanted))
    elif attribute(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize":
        factors = constant(scales).ravel().tolist() if is_constant(scales) else attribute(node, "scales", ())
        if len(factors) == len(axes):
            new = [_scaled(x[axis], factor) for axis, factor in zip(axes, factors, strict=True)]
    return [new[axes.index(axis)] if axis in axes else size for axis, size in enumerate(x)]


def _scaled(size: Dim, factor: float) -> Dim | None:
    if not math.isfinite(factor):
        return None
    if not isinstance(size, int):
        return size * int(factor) if factor == int(factor) else dims.opaque("scaled", (size, factor))
    in_float32 = int(np.float32(size) * np.float32(factor))
    return in_float32 if in_float32 == int(size * factor) else None
