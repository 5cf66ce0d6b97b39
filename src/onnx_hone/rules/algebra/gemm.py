"""Make a Gemm of a matrix product and what is added to it."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.match import made_by, operands_where, producer
from onnx_hone.errors import require
from onnx_hone.graph.facts import is_float, rank, shape
from onnx_hone.graph.nodes import maybe_input, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.numbers import adds_epsilon


@rule("Add", exactness=ROUNDING)
def matmul_add_to_gemm(node: Node, g: Builder) -> Replacement:
    """MatMul(a, b) + c  ->  Gemm(a, b, c), for matrices."""
    addend, product = operands_where(
        node,
        lambda value: _lacks_addend(made_by(value, "Gemm", "MatMul", alone=True)),
        "from a MatMul or Gemm without a bias that only it reads",
    )
    inner = producer(product, "Gemm", "MatMul")
    a, b = operand(inner, 0), operand(inner, 1)
    require(inner.graph is node.graph, "the product is in another graph")
    require(is_float(product), "it does not work on floats")
    require(rank(a) == rank(b) == 2, "the operands of the product are not both matrices")
    require(rank(addend) <= 2, "the addend has more than 2 axes")
    # The addend may broadcast to the product, but not the product to the addend.
    require(
        all(size in (1, full) for size, full in zip(shape(addend)[::-1], shape(product)[::-1], strict=False)),
        "the addend may broadcast the product to a larger shape",
    )
    require(not adds_epsilon(node), "it adds an epsilon, which a Gemm may lose by starting its sum with it")
    return g.Gemm(a, b, addend) if op(inner) == "MatMul" else g.like(inner, a, b, addend, beta=None)


def _lacks_addend(node: Node | None) -> bool:
    return node is not None and maybe_input(node, 2) is None
