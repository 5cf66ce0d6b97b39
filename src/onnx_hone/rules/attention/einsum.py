"""An Einsum of matrices as a MatMul, so that attention which is written with Einsums is recognized like any other."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import is_constant, rank, shape
from onnx_hone.graph.nodes import inputs
from onnx_hone.rewrite.builder import Builder


def as_matmul(einsum: Node, g: Builder) -> Value:
    operands = inputs(einsum)
    require(len(operands) == 2 and not any(map(is_constant, operands)), "it is no product of two computed tensors")
    (first, second), result = einsum_terms(einsum)
    is_plain = all(len(set(term)) == len(term) == rank(operands[0]) for term in (first, second, result))
    free = [axis for axis in result if (axis in first) != (axis in second)]
    inner = [axis for axis in first if axis not in result]
    require(is_plain and len(free) == 2 and len(inner) == 1 and inner[0] in second, "it is no product of matrices")
    sides = [(operands[0], first), (operands[1], second)]
    (left, left_axes), (right, right_axes) = sides if free[0] in first else reversed(sides)
    is_full = shape(left)[left_axes.index(inner[0])] == shape(right)[right_axes.index(inner[0])]
    require(is_full, "the axis that it sums over may be broadcast")
    batch = [axis for axis in result if axis not in free]
    left = g.Transpose(left, perm=[left_axes.index(axis) for axis in (*batch, free[0], *inner)])
    right = g.Transpose(right, perm=[right_axes.index(axis) for axis in (*batch, *inner, free[1])])
    return g.Transpose(g.MatMul(left, right), perm=[[*batch, *free].index(axis) for axis in result])
