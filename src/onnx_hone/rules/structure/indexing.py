"""Gathers and scatters whose indices are regular enough for a simpler operator."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by, sole_producer
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import constant, dtype, elements, fixed, is_constant, maybe_shape, rank, scalar, shape, size
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import attribute, axis_of, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import reshaped
from onnx_hone.rules.structure.ramps import Ramp, coordinates, flat_positions, ramp
from onnx_hone.rules.structure.sizes import holds_sizes
from onnx_hone.rules.structure.slices import sliced, window_of


@rule("Gather", exactness=EXACT)
def gather_all(node: Node, g: Builder) -> Replacement:
    """A Gather of every index in order becomes a Reshape, or is removed."""
    x, indices = operand(node), operand(node, 1)
    length = shape(x)[axis_of(node)]
    require(size(indices) == length, "it does not have as many indices as the axis is long")
    require(
        (length == 1 and is_constant(indices) and scalar(indices) == -1) or ramp(indices).counts_up_to(length),
        "its indices are not 0, 1, 2 and so on",
    )
    flattening = made_by(x, *RESHAPES)  # Free sizes that it has multiplied cannot be told apart after it.
    return reshaped(g, operand(flattening) if flattening else x, shape(node.outputs[0]))


@rule("Gather", exactness=EXACT)
def gather_to_slice(node: Node, g: Builder) -> Replacement:
    """A Gather of evenly spaced constant indices becomes a Slice."""
    x, indices, axis = operand(node), operand(node, 1), axis_of(node)
    require(is_constant(indices) and rank(indices) == 1, "its indices are not a constant list")
    require(not holds_sizes(node.outputs[0]), "it is part of a shape computation")
    run = ramp(indices)
    first, step, count = fixed((run.offset, *run.strides, *run.sizes))
    require(step or count == 1, "it repeats one index")
    return _taken(g, x, axis, range(first, first + (step or 1) * count, step or 1))


@rule(*RESHAPES, exactness=EXACT)
def gather_keeps_axis(node: Node, g: Builder) -> Replacement:
    """A Gather of one index whose axis is then put back becomes a Slice."""
    gather = sole_producer(operand(node), "Gather")
    x, index, axis = operand(gather), scalar(operand(gather, 1)), axis_of(gather)
    require(
        shape(node.outputs[0]) == (*shape(x)[:axis], 1, *shape(x)[axis + 1 :]), "it does not put the gathered axis back"
    )
    require(not holds_sizes(node.outputs[0]), "it is part of a shape computation")
    return _taken(g, x, axis, range(index, index + 1))


@rule("Gather", exactness=EXACT)
def gather_of_range(node: Node, g: Builder) -> Replacement:
    """A Gather of a Range that counts upwards from a constant becomes a Slice."""
    start, limit, step = (operand(sole_producer(operand(node, 1), "Range"), index) for index in range(3))
    require(dtype(limit) == DataType.INT64 and rank(limit) == 0, "the Range's limit is not an int64 scalar")
    require(scalar(start) >= 0 and scalar(step) > 0, "the Range does not count upwards from 0 or more")
    # A Slice would count a negative limit from the end.
    require(dims.lower(elements(limit).item()) >= 0, "the Range's limit may be negative")
    ends = g.Unsqueeze(limit, axes=[0])
    return g.Slice(operand(node), starts=[scalar(start)], ends=ends, axes=[axis_of(node)], steps=[scalar(step)])


@rule("Gather", exactness=EXACT)
def gathers_to_split(node: Node, g: Builder) -> Replacement:
    """Three or more Gathers of one index each, which together take a whole axis, become a Reshape and a Split."""
    x, axis = operand(node), axis_of(node)
    require(_single_index(node) == 0, "its index is not the scalar 0, from which the rule starts")
    require(axis + 1 < rank(x), "it gathers along the last axis")
    require(not holds_sizes(node.outputs[0]), "it is part of a shape computation")
    (count,), inner, asked = fixed([shape(x)[axis]]), shape(x)[axis + 1], g.memo("unstacked", set[tuple[Value, int]])
    require(3 <= count <= use_count(x), "the axis is shorter than 3, or has more indices than the tensor has readers")
    require((x, axis) not in asked, "the Gathers of this axis were looked at already")
    asked.add((x, axis))
    siblings = [n for n in x.consumers() if op(n) == "Gather" and n.graph is node.graph and n.inputs[0] is x]
    by_index = {_single_index(sibling): sibling.outputs[0] for sibling in siblings if axis_of(sibling) == axis}
    require(all(index in by_index for index in range(count)), "some index of the axis has no Gather")
    joined = reshaped(g, x, (*shape(x)[:axis], count * inner, *shape(x)[axis + 2 :]))
    if isinstance(inner, int):
        parts = g.ops("Split", joined, count=count, axis=axis, split=[inner] * count)
    else:
        # From then on ONNX Runtime refuses to share out an empty axis.
        require(g.opset < 18, "the parts have no fixed size, which a Split needs from opset 18 on")
        parts = g.ops("Split", joined, count=count, axis=axis)
    return {by_index[index]: part for index, part in enumerate(parts)}


@rule("GatherND", exactness=EXACT)
def gather_nd_all(node: Node, g: Builder) -> Replacement:
    """A GatherND of every position in order becomes a Reshape, or is removed."""
    x, indices = operand(node), operand(node, 1)
    require(not attribute(node, "batch_dims", 0), "it has batch_dims")
    (depth,) = fixed(shape(indices)[-1:])
    positions = flat_positions(indices, shape(x)[:depth])
    require(
        positions.counts_up_to(dims.product(shape(x)[:depth])), "its indices do not go through every position in order"
    )
    return reshaped(g, x, positions.sizes + shape(x)[depth:])


@rule("GatherND", exactness=EXACT)
def gather_nd_to_gather(node: Node, g: Builder) -> Replacement:
    """A GatherND whose constant indices choose along one axis only becomes a Gather."""
    x, indices = operand(node), constant(operand(node, 1))
    axis = indices.shape[-1] - 1
    require(not attribute(node, "batch_dims", 0), "it has batch_dims")
    require(shape(x)[:axis] == indices.shape[:-1][:axis] == (1,) * axis, "its indices choose along several axes")
    require(np.isin(indices[..., :-1], (0, -1)).all(), "its indices choose along several axes")
    return g.Gather(x, g.constant(indices[(0,) * axis][..., -1]), axis=axis)


@rule("GatherElements", exactness=EXACT)
def gather_elements_to_gather(node: Node, g: Builder) -> Replacement:
    """A GatherElements whose constant indices are the same in every row becomes a Gather."""
    x, indices, axis = operand(node), constant(operand(node, 1)), axis_of(node)
    require(indices.size, "it has no indices")
    require(
        shape(x)[:axis] + shape(x)[axis + 1 :] == indices.shape[:axis] + indices.shape[axis + 1 :],
        "its indices differ from its data in size along another axis",
    )
    rows = np.moveaxis(indices, axis, -1).reshape(-1, indices.shape[axis])
    require((rows == rows[0]).all(), "its indices differ from row to row")
    return g.Gather(x, g.constant(rows[0]), axis=axis)


@rule("ScatterND", exactness=EXACT)
def scatter_to_concat(node: Node, g: Builder) -> Replacement:
    """A ScatterND that overwrites everything is its updates. One that overwrites a slice becomes a Concat."""
    x, indices, updates = (operand(node, index) for index in range(3))
    require(attribute(node, "reduction", "none") == "none", "it has a reduction")
    columns = coordinates(indices)
    block = _block(columns) + shape(x)[len(columns) :]
    partial = [axis for axis, column in enumerate(columns) if (column.offset, block[axis]) != (0, shape(x)[axis])]
    if not partial:
        return reshaped(g, updates, block)
    require(len(partial) == 1, "it overwrites a part of several axes")
    axis = partial[0]
    start, length, total = fixed((columns[axis].offset, block[axis], shape(x)[axis]))
    require(-total <= start <= (0 if start < 0 else total) - length, "its indices are out of range, or change sign")
    start %= total
    before, after = (
        [sliced(g, x, {axis: (a, b, 1)})] if a < b else [] for a, b in ((0, start), (start + length, total))
    )
    return g.Concat(*before, reshaped(g, updates, block), *after, axis=axis)


def _block(columns: list[Ramp]) -> tuple[Dim, ...]:
    """The sizes of the box whose positions the coordinates go through, once and in order."""
    require(columns, "its indices have no coordinates")
    sizes = columns[0].sizes
    moving = [axis for axis, length in enumerate(sizes) if length != 1]
    block: list[Dim] = []
    for column in columns:
        if not column.is_flat:
            require(
                moving and column.strides == tuple(int(axis == moving[0]) for axis in range(len(sizes))),
                "its indices do not go through a block in order",
            )
        block.append(1 if column.is_flat else sizes[moving.pop(0)])
    require(not moving, "its indices repeat a position")
    return tuple(block)


def _single_index(gather: Node) -> int | None:
    """The constant scalar index of a Gather, counted from the front."""
    indices, length = operand(gather, 1), shape(operand(gather))[axis_of(gather)]
    if not is_constant(indices) or maybe_shape(indices) != () or not isinstance(length, int):
        return None
    return int(scalar(indices) + (length if scalar(indices) < 0 else 0))


def _taken(g: Builder, x: Value, axis: int, indices: range) -> Value:
    """A Slice that takes the same as a Gather of these indices. On a free axis, its length would not be known."""
    (length,), (low, high) = fixed([shape(x)[axis]]), sorted((indices[0], indices[-1]))
    shift = length if low < 0 else 0
    require(low + shift >= 0 and high + shift < length, "an index is out of range, or the indices change sign")
    return sliced(g, x, {axis: window_of(range(indices.start + shift, indices.stop + shift, indices.step))})
