"""Transposes around matrix products."""

from __future__ import annotations

from typing import NamedTuple

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, sole_producer
from onnx_hone.analysis.units import has_same_parameters
from onnx_hone.errors import require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import is_constant, is_float, rank, shape
from onnx_hone.graph.nodes import DQ, Q, attribute, maybe_input, op, operand, permutation
from onnx_hone.graph.perms import Perm, identity, matrix_swap, permuted
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.layout.cost import typical_sizes
from onnx_hone.rules.layout.links import Step, constant_behind, requantized, steps_between, take_steps
from onnx_hone.rules.layout.ports import normalized


def _before_swap(value: Value) -> Value | None:
    """x, if the value is the matrix x transposed."""
    transpose = made_by(value, "Transpose")
    return operand(transpose) if transpose is not None and permutation(transpose) == matrix_swap(2) else None


@rule("Gemm", "MatMul", exactness=ROUNDING)
def transpose_into_gemm(node: Node, g: Builder) -> Replacement:
    """A Transpose in front of a Gemm, or of a MatMul of two float matrices, becomes a Gemm's `transA` or `transB`."""
    a, b = operand(node, 0), operand(node, 1)
    plain_a, plain_b = _before_swap(a), _before_swap(b)
    require(plain_a or plain_b, "no operand is a transposed matrix")
    flags = {
        name: int(bool(attribute(node, name, 0)) != (plain is not None))
        for name, plain in (("transA", plain_a), ("transB", plain_b))
    }
    if op(node) == "Gemm":
        return g.like(node, plain_a or a, plain_b or b, **flags)
    require(rank(a) == rank(b) == 2 and is_float(a), "its operands are not both float matrices")
    require(g.opset >= 11, "a Gemm needs a bias before opset 11")
    require(
        not made_by(b, DQ), "its weight is quantized, and runtimes have their fastest kernels for that under MatMul"
    )
    return g.Gemm(plain_a or a, plain_b or b, **flags)


@rule("Transpose", exactness=ROUNDING)
def transpose_of_gemm(node: Node, g: Builder) -> Replacement:
    """Transpose(Gemm(A, B)) -> Gemm(B, A) with both transposed by its flags, if it has no bias."""
    gemm = sole_producer(operand(node), "Gemm")
    require(permutation(node) == matrix_swap(2), "it does not swap the two axes")
    require(maybe_input(gemm, 2) is None, "the Gemm has a bias")
    flags = {"transA": int(not attribute(gemm, "transB")), "transB": int(not attribute(gemm, "transA"))}
    return g.like(gemm, operand(gemm, 1), operand(gemm, 0), **flags)


class _Side(NamedTuple):
    """An operand or the result of a MatMul, with the links that it takes now and with the operands swapped."""

    value: Value  # At the far end of the links.
    elements: int
    has_transpose: bool
    swapped: list[Step]


@rule("MatMul", exactness=ROUNDING)
def swap_matmul(node: Node, g: Builder) -> Replacement:
    """A @ B  ->  Transpose(Transpose(B) @ Transpose(A)), where fewer elements are then transposed in all."""
    requantizers, transpose = _transpose_behind(node.outputs[0])
    require(
        transpose or any(made_by(value, "Transpose", alone=True) for value in node.inputs),
        "it has no Transpose of its own before or behind it",
    )
    require(min(map(rank, node.inputs)) >= 2, "an operand is a vector")
    require(
        constant_behind(operand(node, 1)) is None,
        "its right operand is a weight, which runtimes pack only on that side",
    )
    a, b, result = _operand_side(operand(node, 0)), _operand_side(operand(node, 1)), _result_side(node, transpose)
    sides = a, b, result
    saved = sum(s.elements * (s.has_transpose - sum(name == "Transpose" for name, _ in s.swapped)) for s in sides)
    require(saved > 0, "swapping would transpose no fewer elements")
    require(
        sum(len(side.swapped) - side.has_transpose for side in sides if side.elements) <= 0,
        "swapping would take more nodes",
    )
    product = g.like(
        node, *(requantized(g, take_steps(g, s.value, s.swapped)) if s.swapped else s.value for s in (b, a))
    )
    for requantizer in requantizers:
        product = g.like(requantizer, product)
    return {result.value: take_steps(g, product, result.swapped)}


def _transpose_behind(value: Value) -> tuple[list[Node], Node | None]:
    """The Transpose that alone reads the value, if any, and the Q and DQ per tensor in between."""
    between, reader = [], sole_reader(value)
    if reader is not None and op(reader) == Q and reader.inputs[0] is value:
        dq = sole_reader(reader.outputs[0])
        if dq is not None and op(dq) == DQ and has_same_parameters(dq, reader):
            between, reader = [reader, dq], sole_reader(dq.outputs[0])
    is_found = reader is not None and op(reader) == "Transpose" and reader.graph is value.graph
    return (between, reader) if is_found else ([], None)


def _operand_side(value: Value) -> _Side:
    swap, transpose = matrix_swap(rank(value)), made_by(value, "Transpose", alone=True)
    x, perm = (value, swap) if transpose is None else (operand(transpose), permuted(permutation(transpose), swap))
    require(rank(x) == len(perm), "a perm does not fit its tensor's rank")
    elements = 0 if is_constant(x) and use_count(x) == 1 else typical_sizes().elements(shape(x))  # That one folds.
    return _Side(x, elements, transpose is not None, _steps(shape(x), identity(len(perm)), perm))


def _result_side(matmul: Node, transpose: Node | None) -> _Side:
    sizes = shape(matmul.outputs[0])
    wanted = identity(len(sizes)) if transpose is None else permutation(transpose)
    require(len(wanted) == len(sizes), "a perm does not fit its tensor's rank")
    steps = _steps(sizes, matrix_swap(len(sizes)), wanted)
    return _Side((transpose or matmul).outputs[0], typical_sizes().elements(sizes), transpose is not None, steps)


def _steps(sizes: Shape, have: Perm, want: Perm) -> list[Step]:
    return steps_between(sizes, have, normalized(sizes, want))
