"""Equal forms of a Resize, from the cheapest to the most general."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.quantization import real_constant
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, dtype, is_float, size, static_shape
from onnx_hone.graph.nodes import attribute, maybe_input, operand, opset, positives
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.axes import evaluated, mixed, picked, unit_rows
from onnx_hone.rules.reshaping import fixed_reshape, transposed

_FIRST_OPSET_WITH_MODES = 11


def factors(resize: Node) -> list[float] | None:
    """The scale of each axis, or None if the node is given sizes."""
    given = maybe_input(resize, "scales")
    return _for_all_axes(resize, real_constant(given), [1.0] * 8) if given is not None and size(given) else None


def resized_shape(resize: Node) -> list[int]:
    require(opset(resize) >= _FIRST_OPSET_WITH_MODES, "its opset does not say where it samples")
    require(attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    before, scales = static_shape(operand(resize)), factors(resize)
    if scales is None:
        return _for_all_axes(resize, real_constant(maybe_input(resize, "sizes")), list(before))
    return [int(np.float32(length) * np.float32(scale)) for length, scale in zip(before, scales, strict=True)]


def _for_all_axes(resize: Node, given: Array, others: list[Any]) -> list[Any]:
    count = len(static_shape(operand(resize)))
    axes = positives(attribute(resize, "axes", range(count)), count)
    require(given.shape == (len(axes),) and count <= len(others), "it has not one scale or size for each axis")
    by_axis = dict(zip(axes, given.tolist(), strict=True))
    return [by_axis.get(axis, others[axis]) for axis in range(count)]


def _resized_axes(resize: Node) -> list[int]:
    before, after, scales = static_shape(operand(resize)), resized_shape(resize), factors(resize)
    axes = [axis for axis, length in enumerate(before) if length != after[axis]]
    require(all(before) and all(after), "a tensor is empty")
    require(all(scale == 1 or i in axes for i, scale in enumerate(scales or ())), "it scales an axis to its old size")
    if attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize":
        starts, ends = real_constant(maybe_input(resize, "roi")).reshape(2, -1)
        require(not starts.any() and (ends == 1).all(), "it crops")
        require(not attribute(resize, "extrapolation_value"), "it may fill in a value")
    return axes


def _arguments(resize: Node, axes: list[int | None], sizes: list[int], g: Builder) -> dict[str, Any]:
    """For a copy on a tensor of these sizes. `axes` says which old axis each of them is, if it is resized."""
    after, scales = resized_shape(resize), factors(resize)
    is_cropping = attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize"
    nothing = g.constant([], DataType.FLOAT) if g.opset < 13 else None  # These inputs were not yet optional.
    roi = g.constant([0] * len(axes) + [1] * len(axes), DataType.FLOAT) if is_cropping else nothing
    arguments = {"roi": roi, "scales": nothing, "sizes": None} | ({"axes": None} if "axes" in resize.attributes else {})
    if scales is not None:
        return arguments | {"scales": [1 if axis is None else scales[axis] for axis in axes]}
    return arguments | {"sizes": [old if axis is None else after[axis] for axis, old in zip(axes, sizes, strict=True)]}


def _applied_to_rows(resize: Node, axis: int, rows: Array, g: Builder) -> Array:
    sizes = [1, *rows.shape, 1]
    arguments = _arguments(resize, [None, None, axis, None], sizes, g)
    return evaluated(g.like(resize, g.constant(rows.reshape(sizes)), **arguments))[0, :, :, 0]


def _nearest_indices(resize: Node, g: Builder) -> dict[int, Array]:
    require(attribute(resize, "mode") == "nearest", "it interpolates")
    ramps = {axis: np.arange(1, static_shape(operand(resize))[axis] + 1) for axis in _resized_axes(resize)}
    found = {axis: _applied_to_rows(resize, axis, ramp[None].astype(np.float32), g)[0] for axis, ramp in ramps.items()}
    require(all(places.all() for places in found.values()), "it samples outside of the tensor")
    return {axis: places.astype(int) - 1 for axis, places in found.items()}


@rule("Resize", exactness=EXACT, keeps_units=False)
def plain_nearest_resize(node: Node, g: Builder) -> Replacement:
    """A Resize that repeats each pixel a whole number of times gets the modes asymmetric and floor, and scales."""
    before, after, indices = static_shape(operand(node)), resized_shape(node), _nearest_indices(node, g)
    require(len(before) == 4 and min(indices, default=0) >= 2 and is_float(operand(node)), "it works on no image")
    for axis, places in indices.items():
        repeats = np.arange(before[axis]).repeat(after[axis] // before[axis])
        require(np.array_equal(places, repeats), "it does not repeat all pixels alike")
    plain = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    written = {key: attribute(node, key) for key in node.attributes if key != "mode"}
    require(written != plain, "it is the plainest already")
    scales = [new / old for old, new in zip(before, after, strict=True)]
    return g.Resize(operand(node), roi=g.constant([], DataType.FLOAT) if g.opset < 13 else None, scales=scales, **plain)


@rule("Resize", exactness=ROUNDING, keeps_units=False)
def resize_as_image(node: Node, g: Builder) -> Replacement:
    """A Resize along one or two axes runs on the last of four, between Transposes and Reshapes."""
    x, axes, after = operand(node), _resized_axes(node), resized_shape(node)
    before = static_shape(x)
    require(len(axes) in (1, 2) and is_float(x), "it does not resize floats along one or two axes")
    require(len(before) != 4 or axes[0] < 2, "it works on the last of four axes already")
    order = [*(axis for axis in range(len(before)) if axis not in axes), *axes]
    others, lengths = [before[axis] for axis in order[: -len(axes)]], [before[axis] for axis in axes]
    sizes = [*others[:1], *[1] * (not others), math.prod(others[1:]), *[1] * (2 - len(axes)), *lengths]
    arguments = _arguments(node, [*[None] * (4 - len(axes)), *axes], sizes, g)
    image = g.like(node, fixed_reshape(g, transposed(g, x, order), sizes), **arguments)
    return transposed(g, fixed_reshape(g, image, [after[axis] for axis in order]), np.argsort(order).tolist())


@rule("Resize", exactness=EXACT, keeps_units=False)
def resize_to_gathers(node: Node, g: Builder) -> Replacement:
    """A Resize to the nearest pixel becomes a Gather for each axis."""
    x = operand(node)
    for axis, indices in _nearest_indices(node, g).items():
        x = picked(x, axis, indices, g)
    return x


@rule("Resize", exactness=LOSSY, keeps_units=False)
def resize_to_products(node: Node, g: Builder) -> Replacement:
    """A Resize that interpolates becomes a MatMul for each axis. It is equal up to rounding if all is finite."""
    x = operand(node)
    require(dtype(x) in (DataType.FLOAT, DataType.FLOAT16), "it does not work on float32 or float16")
    for axis in _resized_axes(node):
        x = mixed(x, axis, _applied_to_rows(node, axis, unit_rows(static_shape(x)[axis]), g), g)
    return x
