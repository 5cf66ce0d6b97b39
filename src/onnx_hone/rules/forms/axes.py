"""Work along one axis with a constant table, which can say whatever a Resize, a Pad or a pooling does there."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, constant, dtype, rank, static_shape
from onnx_hone.graph.nodes import inputs
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.reshaping import transposed

_LONGEST_AXIS = 2048


def unit_rows(length: int) -> Array:
    """The identity matrix. What a linear operator makes of its rows is the operator's own matrix."""
    require(0 < length <= _LONGEST_AXIS, "an axis is empty, or too long for a table")
    return np.eye(length, dtype=np.float32)


def evaluated(draft: Value) -> Array:
    """What ONNX Runtime computes for a new node on constants. Tables made so follow it in every corner."""
    node = draft.producer()
    assert node is not None
    return run_node(node, [constant(value) for value in inputs(node)])[0]


def picked(x: Value, axis: int, indices: Array, g: Builder) -> Value:
    if np.array_equal(indices, np.arange(static_shape(x)[axis])):
        return x
    return g.Gather(x, g.constant(indices, DataType.INT32), axis=axis)


def mixed(x: Value, axis: int, matrix: Array, g: Builder) -> Value:
    """x times a matrix that has a row for each position along the axis."""
    if np.array_equal(matrix, np.eye(len(matrix))):
        return x
    require(g.can_afford(matrix.nbytes), "its matrix would make the file too large")
    order = list(range(rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return transposed(g, g.MatMul(transposed(g, x, order), g.constant(matrix.astype(dtype(x).numpy()))), order)
