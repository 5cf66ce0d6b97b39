"""Operators that move or count elements, in terms of others."""

from __future__ import annotations

import math

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import require
from onnx_hone.graph.facts import INDEX_TYPES, constant, dtype, rank, scalar, shape
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.reshaping import dynamic_reshape, reordered, size_list
from onnx_hone.rules.structure.slices import parts_as_slices

_MOST_COPIES = 64


@rule("Trilu", exactness=EXACT, keeps_units=False)
def trilu_to_comparison(node: Node, g: Builder) -> Replacement:
    """A Trilu of free size, or with a computed diagonal, becomes a Where that compares rows with columns."""
    x, diagonal = operand(node), maybe_input(node, 1)
    rows, columns = (_positions(x, axis, g) for axis in (-2, -1))
    offsets = g.Sub(columns, g.Unsqueeze(rows, axes=[1]))
    limit = g.constant(0, DataType.INT64) if diagonal is None else diagonal
    require(rank(limit) <= 1, "its diagonal has several axes")
    dropped = g.Less(offsets, limit) if attribute(node, "upper") else g.Greater(offsets, limit)
    return g.And(x, g.Not(dropped)) if dtype(x) == DataType.BOOL else g.Where(dropped, g.constant(0, x), x)


def _positions(x: Value, axis: int, g: Builder) -> Value:
    zero, one = (g.constant(number, DataType.INT64) for number in (0, 1))
    return g.Range(zero, g.Gather(g.Shape(x), indices=axis, axis=0), one)


@rule("Range", exactness=EXACT, keeps_units=False)
def range_to_cumsum(node: Node, g: Builder) -> Replacement:
    """A Range of integers with a constant step becomes a CumSum of that step."""
    start, limit, step = inputs(node)
    require(dtype(start) in INDEX_TYPES, "it does not count in int32 or int64")
    stride = constant(step).item()
    require(stride, "its step is 0")
    low, high = (g.Cast(end, to=DataType.INT64) for end in ((start, limit) if stride > 0 else (limit, start)))
    distance = g.Sub(high, low)
    count = g.Div(g.Add(distance, g.constant([abs(stride) - 1], distance)), g.constant(abs(stride), distance))
    return _running_steps(start, step, count, g)


@rule("Range", exactness=ROUNDING, keeps_units=False)
def float_range_to_cumsum(node: Node, g: Builder) -> Replacement:
    """A Range of floats whose step is a power of two becomes a CumSum. Runtimes disagree on the length of others."""
    start, limit, step = inputs(node)
    require(dtype(start) in (DataType.FLOAT, DataType.DOUBLE), "it does not count in float32 or float64")
    require(abs(math.frexp(scalar(step))[0]) == 0.5, "its step is not a power of two")
    count = g.Cast(g.Ceil(g.Div(g.Sub(limit, start), step)), to=DataType.INT64)
    return _running_steps(start, step, g.Reshape(count, shape=[1]), g)


def _running_steps(start: Value, step: Value, count: Value, g: Builder) -> Value:
    zero = g.constant(0, count)
    steps = g.Expand(step, g.Where(g.Less(count, zero), zero, count))
    return g.Add(g.CumSum(steps, axis=0, exclusive=1), start)


@rule("Split", exactness=EXACT, keeps_units=False)
def split_to_slices(node: Node, g: Builder) -> Replacement:
    """A Split into parts of fixed or given lengths becomes Slices."""
    return parts_as_slices(node, g)


@rule("Flatten", "Squeeze", "Unsqueeze", exactness=EXACT, keeps_units=False)
def plain_reshape(node: Node, g: Builder) -> Replacement:
    """Flatten, Squeeze and Unsqueeze become a Reshape."""
    x, wanted = operand(node), shape(node.outputs[0])
    if (target := constant_target(shape(x), wanted, ())) is not None:
        return g.Reshape(x, shape=target)
    return g.Reshape(x, size_list(g, wanted, [x]), allowzero=1)


@rule("DepthToSpace", "SpaceToDepth", exactness=EXACT, keeps_units=False)
def shuffle_to_transpose(node: Node, g: Builder) -> Replacement:
    """DepthToSpace and SpaceToDepth become a Transpose between Reshapes."""
    x, side, result = operand(node), attribute(node, "blocksize"), node.outputs[0]
    require(rank(x) == 4, "its input is not an image")
    are_blocks_first = attribute(node, "mode", "DCR") == "DCR"
    deep, wide = (x, result) if op(node) == "DepthToSpace" else (result, x)
    sizes = dict(zip("nchwyx", (shape(x)[0], shape(wide)[1], *shape(deep)[2:], side, side), strict=True))
    orders = ["nyxchw" if are_blocks_first else "ncyxhw", "nchywx"]
    before, after = orders if deep is x else reversed(orders)
    blocks = dynamic_reshape(g, x, tuple(sizes[axis] for axis in before), [x])
    return dynamic_reshape(g, reordered(g, blocks, before, after), shape(result), [x])


@rule("Tile", exactness=EXACT, keeps_units=False)
def tile_to_concat(node: Node, g: Builder) -> Replacement:
    """A Tile with constant repeats becomes a Concat for each axis."""
    x, repeats = operand(node), constant(operand(node, 1)).tolist()
    require(all(0 < count <= _MOST_COPIES for count in repeats), f"it makes no copy, or more than {_MOST_COPIES}")
    for axis, count in enumerate(repeats):
        x = x if count == 1 else g.Concat(*[x] * count, axis=axis)
    return x
