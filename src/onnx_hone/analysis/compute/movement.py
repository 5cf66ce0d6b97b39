"""Data movement in numpy, on constants and on the symbolic contents of shape tensors alike."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx_ir import Node

from onnx_hone.analysis.shapes.windows import index_range
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, constant, elements, fixed, is_constant, static_shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, op, operand, permutation, windows

Mover = Callable[[list[Array]], Array]
MOVED = RESHAPES | {"Concat", "Expand", "Gather", "Identity", "Slice", "Split", "Tile", "Transpose"}


def data_count(node: Node) -> int:
    """How many of the first inputs are data. The rest say how to move it."""
    return len(node.inputs) if op(node) == "Concat" else 1


def mover(node: Node, output: int = 0) -> Mover:
    """A function from the node's data inputs to one output. It holds no reference to the graph and cannot fail."""
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[output])
    match op(node):
        case "Transpose":
            perm = permutation(node)
            return lambda data: data[0].transpose(perm)
        case "Expand":
            np.broadcast_shapes(before, after)
            return lambda data: np.broadcast_to(data[0], after)
        case "Tile":
            repeats = [new // max(old, 1) for old, new in zip(before, after, strict=True)]
            return lambda data: np.tile(data[0], repeats)
        case "Concat":
            axis = axis_of(node)
            require(
                len({static_shape(v)[:axis] + static_shape(v)[axis + 1 :] for v in node.inputs}) == 1,
                "its inputs differ in size along another axis",
            )
            return lambda data: np.concatenate(data, axis)
        case "Gather":
            axis, indices = axis_of(node), _indices(node)
            require(
                indices.size == 0 or -before[axis] <= indices.min() <= indices.max() < before[axis],
                "an index is out of range",
            )
            return lambda data: np.take(data[0], indices.ravel(), axis).reshape(after)
        case "Slice":
            index = [slice(None)] * len(before)
            for axis, (start, end, step) in windows(node).items():
                begin, stop = fixed((start, end))
                kept = index_range(before[axis], begin, stop, step)
                index[axis] = slice(kept.start, None if kept.stop < 0 else kept.stop, step) if kept else slice(0)
            return lambda data: data[0][tuple(index)]
        case "Split":
            axis = axis_of(node)
            first = sum(static_shape(value)[axis] for value in node.outputs[:output])
            part = (slice(None),) * axis + (slice(first, first + after[axis]),)
            return lambda data: data[0][part]
    require(np.prod(before) == np.prod(after), "it changes the number of elements")
    return lambda data: data[0].reshape(after)


def _indices(gather: Node) -> Array:
    indices = operand(gather, 1)
    if is_constant(indices):
        return constant(indices)
    return np.array(fixed(elements(indices).ravel().tolist()), np.int64)
