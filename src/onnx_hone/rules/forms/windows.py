"""Equal forms of poolings and Pads, from the cheapest to the most general."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, dtype, fixed, static_shape
from onnx_hone.graph.nodes import attribute, number, op, operand, padding
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.axes import evaluated, mixed, picked, unit_rows
from onnx_hone.rules.reshaping import fixed_reshape

_WIDEST_WINDOW = 16


def _along(pool: Node, axes: Sequence[int | None]) -> dict[str, Any]:
    """The window's attributes for these of its axes. None stands for an axis that is not pooled."""
    require(not any(map(use_count, pool.outputs[1:])), "its indices are read")
    count = len(attribute(pool, "kernel_shape"))
    found = {}
    for key in {"dilations", "kernel_shape", "pads", "strides"} & set(pool.attributes):
        starts, given = (0, count) if key == "pads" else (0,), attribute(pool, key)
        found[key] = [int(key != "pads") if axis is None else given[at + axis] for at in starts for axis in axes]
    return dict(sorted(found.items()))


def _windows(pool: Node, g: Builder) -> list[Array]:
    """For each pooled axis, the weight of each position in each window."""
    require(dtype(operand(pool)) in (DataType.FLOAT, DataType.FLOAT16), "it does not work on float32 or float16")
    rows = (g.constant(unit_rows(length)[None]) for length in static_shape(operand(pool))[2:])
    found = [evaluated(g.like(pool, each, **_along(pool, [axis])))[0] for axis, each in enumerate(rows)]
    require(all(each.size and (each > 0).any(0).all() for each in found), "a window holds nothing but padding")
    return found


@rule("AveragePool", "MaxPool", exactness=ROUNDING, keeps_units=False)
def pool_to_global(pool: Node, g: Builder) -> Replacement:
    """A pooling whose one window holds the whole image becomes a global one."""
    windows = _windows(pool, g)
    require(all(each.shape[1] == 1 and each.all() for each in windows), "no one window holds the whole image")
    if op(pool) == "MaxPool":
        return g.GlobalMaxPool(operand(pool))
    mean, share = g.GlobalAveragePool(operand(pool)), float(np.prod([each.sum(dtype=float) for each in windows]))
    return mean if np.isclose(share, 1, rtol=1e-6, atol=0) else g.Mul(mean, g.constant(share, mean))


@rule("AveragePool", "LpPool", "MaxPool", exactness=ROUNDING, keeps_units=False)
def pool_volume_in_planes(pool: Node, g: Builder) -> Replacement:
    """A pooling over three axes becomes one over the last two and one over the first, between Reshapes."""
    before, after = static_shape(operand(pool)), static_shape(pool.outputs[0])
    require(len(before) == 5, "it does not pool three axes")
    batch, channels, depth, *plane = before
    planes = g.like(pool, fixed_reshape(g, operand(pool), [batch, channels * depth, *plane]), **_along(pool, [1, 2]))
    columns = fixed_reshape(g, planes, [batch, channels, depth, after[3] * after[4]])
    return fixed_reshape(g, g.like(pool, columns, **_along(pool, [0, None])), after)


@rule("MaxPool", exactness=EXACT, keeps_units=False)
def max_pool_to_gathers(pool: Node, g: Builder) -> Replacement:
    """A MaxPool becomes, for each axis, the Max of one Gather for each place in its window."""
    x = operand(pool)
    for axis, weights in enumerate(_windows(pool, g), 2):
        members = [np.flatnonzero(window > 0) for window in weights.T]
        width = max(map(len, members))
        require(width <= _WIDEST_WINDOW, "its window is too wide")
        places = np.stack([np.resize(window, width) for window in members], 1)
        x = functools.reduce(g.Max, [picked(x, axis, indices, g) for indices in places])
    return x


@rule("AveragePool", exactness=LOSSY, keeps_units=False)
def average_pool_to_products(pool: Node, g: Builder) -> Replacement:
    """An AveragePool becomes a MatMul for each axis. It is equal up to rounding if all is finite."""
    x = operand(pool)
    for axis, weights in enumerate(_windows(pool, g), 2):
        x = mixed(x, axis, weights, g)
    return x


def _cropped(pad: Node, g: Builder) -> tuple[Value, list[tuple[int, int]]]:
    """The input less what negative amounts take off, and the amounts that are left."""
    x, amounts = operand(pad), [fixed(pair) for pair in padding(pad)]
    for axis, (before, after) in enumerate(amounts):
        start, end = max(-before, 0), static_shape(x)[axis] + min(after, 0)
        require(start < end, "nothing is left of its input")
        x = g.Slice(x, starts=[start], ends=[end], axes=[axis]) if min(before, after) < 0 else x
    return x, [(max(before, 0), max(after, 0)) for before, after in amounts]


@rule("Pad", exactness=EXACT, keeps_units=False)
def pad_to_concat(pad: Node, g: Builder) -> Replacement:
    """A Pad with a constant becomes a Concat with constants for each axis."""
    require(attribute(pad, "mode") == "constant", "it is not in constant mode")
    filler, (x, amounts) = number(pad, "constant_value", 0), _cropped(pad, g)
    added = np.prod(static_shape(pad.outputs[0])) - np.prod(static_shape(x))
    require(g.can_afford(int(added * dtype(x).itemsize)), "the constants would make the file too large")
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            x = g.Concat(*_border(x, axis, before, filler, g), x, *_border(x, axis, after, filler, g), axis=axis)
    return x


def _border(x: Value, axis: int, length: int, filler: float, g: Builder) -> list[Value]:
    sizes = list(static_shape(x))
    sizes[axis] = length
    return [g.constant(np.full(sizes, filler, dtype(x).numpy()))] if length else []


@rule("Pad", exactness=EXACT, keeps_units=False)
def pad_to_gathers(pad: Node, g: Builder) -> Replacement:
    """A Pad that repeats, reflects or wraps its input becomes a Gather for each axis."""
    mode = attribute(pad, "mode")
    require(mode in ("edge", "reflect", "wrap"), "it is in constant mode")
    x, amounts = _cropped(pad, g)
    for axis, (length, pair) in enumerate(zip(static_shape(x), amounts, strict=True)):
        require(mode == "edge" or max(pair) <= length - (mode == "reflect"), "it pads by more than the axis holds")
        x = picked(x, axis, np.pad(np.arange(length), pair, mode), g)
    return x
