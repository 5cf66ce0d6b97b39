"""Matrix products in the forms that the HTP takes."""

from __future__ import annotations

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import is_constant, is_float, rank
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra import numbers
from onnx_hone.rules.forms.einsum import spelled_out
from onnx_hone.targets.grids import input_grid, on_grid, output_grid
from onnx_hone.targets.qnn_htp.operator_limits import has_odd_quantized_bias
from onnx_hone.targets.qnn_htp.unit_limits import has_refused_order


@rule("Gemm", exactness=ROUNDING, keeps_units=False)
def spell_out_gemm(gemm: Node, g: Builder) -> Replacement:
    """The alpha and beta of a Gemm become Muls, and a quantized bias that is no row becomes an Add."""
    alpha, beta, bias = attribute(gemm, "alpha"), attribute(gemm, "beta"), maybe_input(gemm, 2)
    require(
        (alpha, beta) != (1, 1) or attempt(has_odd_quantized_bias, gemm),
        "its alpha and beta are 1, and its bias is a row",
    )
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
    """An Einsum becomes MatMuls on 3 axes, between Transposes and Reshapes."""
    return spelled_out(einsum, g, lambda product: on_grid(g, product, output_grid(einsum.outputs[0])))
