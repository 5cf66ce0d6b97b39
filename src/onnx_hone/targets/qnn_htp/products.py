"""Matrix products in the forms that the HTP takes."""

from __future__ import annotations

import math

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.units import dequantizer
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import dtype, is_float, rank, static_shape
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, operand
from onnx_hone.graph.perms import matrix_swap
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import input_grid, on_grid, output_grid, reshaped_input, reshaped_output
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.contractions import gemm_to_matmul
from onnx_hone.rules.forms.einsum import spelled_out
from onnx_hone.targets.qnn_htp.operator_limits import has_odd_quantized_bias, is_reshaped_to_five_axes, lacks_only_q
from onnx_hone.targets.qnn_htp.unit_limits import has_refused_order


@rule("Gemm", exactness=ROUNDING, keeps_units=False)
def spell_out_gemm(gemm: Node, g: Builder) -> Replacement:
    """The alpha and beta of a Gemm become Muls, and a quantized bias that is no row becomes an Add. A Gemm that
    lacks only its Q becomes a MatMul.
    """
    alpha, beta, bias = attribute(gemm, "alpha"), attribute(gemm, "beta"), maybe_input(gemm, 2)
    # An int32 bias is turned into floats, which is enough.
    dq = dequantizer(bias)
    stays_refused = lacks_only_q(gemm) and not (dq and dtype(operand(dq)) == DataType.INT32)
    require(
        (alpha, beta) != (1, 1) or attempt(has_odd_quantized_bias, gemm) or stays_refused,
        "its alpha and beta are 1, its bias is a row, and it has its Q",
    )
    require(is_float(operand(gemm)), "it does not work on floats")
    if bias is None and alpha == 1 and beta != 1:
        return g.like(gemm, beta=None)
    return gemm_to_matmul.function(gemm, g)


@rule("MatMul", exactness=ROUNDING, keeps_units=False)
def constant_factor_last(matmul: Node, g: Builder) -> Replacement:
    """A 16-bit constant times an asymmetric 16-bit tensor is computed the other way round, between Transposes."""
    require(has_refused_order(matmul), "the HTP takes its operands in this order")
    b, a = (on_grid(g, _transposed(x, g), input_grid(x)) for x in inputs(matmul))
    return _transposed(on_grid(g, g.like(matmul, a, b), output_grid(matmul.outputs[0])), g)


@rule("MatMul", exactness=EXACT, keeps_units=False)
def flatten_product(matmul: Node, g: Builder) -> Replacement:
    """A product of 4 axes and a matrix runs on 2 if its result is reshaped to 5, on which the compiler may crash."""
    require(is_reshaped_to_five_axes(matmul), "it is no such product")
    *rows, depth = static_shape(operand(matmul))
    product = g.like(matmul, reshaped_input(g, operand(matmul), [math.prod(rows), depth]))
    return reshaped_output(g, product, matmul.outputs[0])


def _transposed(x: Value, g: Builder) -> Value:
    count = rank(x)
    require(count >= 2, "an operand is a vector")
    return g.Transpose(x, perm=matrix_swap(count))


@rule("Einsum", exactness=ROUNDING, keeps_units=False)
def spell_out_einsum(einsum: Node, g: Builder) -> Replacement:
    """An Einsum becomes MatMuls on 3 axes, between Transposes and Reshapes."""
    return spelled_out(einsum, g, lambda product: on_grid(g, product, output_grid(einsum.outputs[0])))
