"""Make a unit of a Where that chooses between a quantized tensor and a float scalar."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import require
from onnx_hone.graph.facts import constant, dtype, is_constant, scalar, static_shape
from onnx_hone.graph.nodes import DQ, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, per_tensor
from onnx_hone.rewrite.rule import EXACT, Replacement, rule


@rule("Where", exactness=EXACT)
def quantize_where_scalar(where: Node, g: Builder) -> Replacement:
    """A constant scalar in a Where between a DQ and a Q gets a DQ that gives its exact value, which makes a unit."""
    condition, a, b = (operand(where, index) for index in range(3))
    tensor, number = (b, a) if is_constant(a) else (a, b)
    like = Quantization.of(producer(tensor, DQ))
    require(like.code_type.is_integer(), "its DQ does not read integer codes")
    require(not like.extras, "its DQ has another output type than its scale")
    # ONNX Runtime fuses any such unit, and then fails to load it if it has more than one scale.
    require(
        like.is_per_tensor and Quantization.of(quantizer(where.outputs[0])).is_per_tensor,
        "its DQ or Q has several scales",
    )
    quantized = _exactly_quantized(number, like, g)
    return g.like(where, condition, *(quantized if branch is number else branch for branch in (a, b)))


def _exactly_quantized(number: Value, like: Quantization, g: Builder) -> Value:
    """On the grid of `like` if it lies there, and otherwise one step from the zero point of a grid of its own."""
    value = float(scalar(number))
    require(math.isfinite(value), "its scalar is not finite")
    if like.is_increasing:
        codes = like.to_codes(constant(number))
        if like.to_values(codes).item() == value:
            return dequantize(g, g.constant(codes), like)
    require(
        value == 0 or abs(value) >= float(dtype(number).tiny),
        "its scalar is subnormal, and hardware may flush such a scale to zero",
    )
    zero_point = int(value < 0 and not like.code_type.is_signed())
    code = np.full(static_shape(number), zero_point + int(np.sign(value)))
    return dequantize(g, g.constant(code, like.code_type), per_tensor(g, abs(value) or 1, zero_point, like))
