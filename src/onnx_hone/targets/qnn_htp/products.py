"""Matrix products in the forms that the HTP takes."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import is_constant, is_float, rank, static_shape
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra import numbers
from onnx_hone.targets.grids import input_grid, on_grid, output_grid, reshaped_input
from onnx_hone.targets.qnn_htp.refusals import argument_fault, has_refused_order


@rule("Gemm", exactness=ROUNDING, keeps_units=False)
def spell_out_gemm(gemm: Node, g: Builder) -> Replacement:
    """The alpha and beta of a Gemm become Muls."""
    alpha, beta, bias = attribute(gemm, "alpha"), attribute(gemm, "beta"), maybe_input(gemm, 2)
    require((alpha, beta) != (1, 1), "its alpha and beta are 1")
    require(is_float(operand(gemm)), "it does not work on floats")
    if bias is None and alpha == 1:
        return g.like(gemm, beta=None)
    a, b = (
        on_grid(g, g.Transpose(x, perm=[1, 0]), input_grid(x)) if attribute(gemm, flag) else x
        for x, flag in ((operand(gemm, 0), "transA"), (operand(gemm, 1), "transB"))
    )
    result = _times(g.MatMul(a, b), alpha, g)
    if bias is None or beta == 0:
        return result
    if beta != 1 and is_constant(bias):
        return g.Add(result, numbers.stored(numbers.product(numbers.finite(bias), np.array(beta), bias), bias, g))
    return g.Add(result, _times(bias, beta, g))


def _times(x: Value, factor: float, g: Builder) -> Value:
    return x if factor == 1 else g.Mul(x, g.constant(factor, x))


@rule("MatMul", exactness=ROUNDING, keeps_units=False)
def constant_factor_last(matmul: Node, g: Builder) -> Replacement:
    """A 16-bit constant times an asymmetric 16-bit tensor is computed the other way round, between Transposes."""
    require(has_refused_order(matmul), "the HTP takes its operands in this order")
    b, a = (on_grid(g, _turned(x, g), input_grid(x)) for x in inputs(matmul))
    return _turned(on_grid(g, g.like(matmul, a, b), output_grid(matmul.outputs[0])), g)


def _turned(x: Value, g: Builder) -> Value:
    count = rank(x)
    require(count >= 2, "an operand is a vector")
    return g.Transpose(x, perm=[*range(count - 2), count - 1, count - 2])


@rule("Einsum", exactness=ROUNDING, keeps_units=False)
def spell_out_einsum(einsum: Node, g: Builder) -> Replacement:
    """An Einsum of two tensors becomes a MatMul on 3 axes, between Transposes and Reshapes."""
    require(len(inputs(einsum)) == 2, "it does not have two inputs")
    require(argument_fault(einsum), "the HTP takes this equation")
    terms, arrow, result = attribute(einsum, "equation").replace(" ", "").partition("->")
    left, right = terms.split(",")
    require(arrow, "its equation has no arrow")
    require(
        all(len(set(term)) == len(term) and "." not in term for term in (left, right, result)),
        "its equation has an ellipsis, or repeats an axis",
    )
    require(set(left) ^ set(right) <= set(result), "it sums an axis that only one input has")
    sizes: dict[str, int] = {}
    for term, x in zip((left, right), inputs(einsum), strict=True):
        require(
            all(sizes.setdefault(axis, size) == size for axis, size in zip(term, static_shape(x), strict=True)),
            "it broadcasts an axis",
        )
    batch = [axis for axis in result if axis in left and axis in right]
    rows, columns = ([axis for axis in result if axis not in other] for other in (right, left))
    inner = [axis for axis in left if axis not in result]

    def arranged(x: Value, term: str, *parts: list[str]) -> Value:
        x = on_grid(g, _in_order(x, [*term], [axis for part in parts for axis in part], g), input_grid(x))
        return reshaped_input(g, x, [math.prod(sizes[axis] for axis in part) for part in parts])

    a = arranged(operand(einsum, 0), left, batch, rows, inner)
    b = arranged(operand(einsum, 1), right, batch, inner, columns)
    order = [*batch, *rows, *columns]
    product = on_grid(g, g.MatMul(a, b), output_grid(einsum.outputs[0]))
    return _in_order(reshaped_input(g, product, [sizes[axis] for axis in order]), order, [*result], g)


def _in_order(x: Value, before: list[str], after: list[str], g: Builder) -> Value:
    return x if before == after else g.Transpose(x, perm=[before.index(axis) for axis in after])
