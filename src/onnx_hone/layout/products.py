"""Transposes around matrix products."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.graph.nodes import attribute, operand, permutation
from onnx_hone.layout.perms import matrix_swap
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.match import made_by
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule


def _before_swap(value: Value) -> Value | None:
    """x, if the value is the matrix x transposed."""
    transpose = made_by(value, "Transpose")
    return operand(transpose) if transpose is not None and permutation(transpose) == matrix_swap(2) else None


@rule("Gemm", exactness=ROUNDING)
def transpose_into_gemm(node: Node, g: Builder) -> Replacement:
    """A Transpose in front of a Gemm becomes its `transA` or `transB`."""
    a, b = operand(node, 0), operand(node, 1)
    if x := _before_swap(a):
        return g.like(node, x, transA=int(not attribute(node, "transA")))
    if x := _before_swap(b):
        return g.like(node, a, x, transB=int(not attribute(node, "transB")))
    return None
