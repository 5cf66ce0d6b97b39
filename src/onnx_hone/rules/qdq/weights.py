"""Quantize a float weight or bias that alone keeps an operator from being a unit."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.analysis.match import producer
from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.scales import LARGEST_BIAS_CODE, scale_and_zero_point
from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, constant, dtype, fixed, is_constant, rank, shape, static_shape
from onnx_hone.graph.nodes import DQ, attribute, maybe_input, op, operand, opset
from onnx_hone.graph.schemas import QDQ_HAS_AXIS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule

_FEWEST_WEIGHT_CODES = 64


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", exactness=LOSSY)
def quantize_weights(node: Node, g: Builder) -> Replacement:
    """The float weight or bias of a Conv, Gemm or MatMul between DQs and a Q is quantized, which makes a unit."""
    a, b, bias = operand(node, 0), operand(node, 1), maybe_input(node, 2)
    require(any(map(is_constant, (a, b, bias))), "it has no float weight or bias")
    require(not (is_constant(a) and is_constant(b)), "both of its operands are constants")
    like = Quantization.of(quantizer(node.outputs[0]))
    if is_constant(a) or is_constant(b):
        require(not comes_near_a_pole(node.outputs[0]), "a division or a logarithm would magnify its error")
    require(like.code_type.is_integer(), "its Q does not make integer codes")
    require(not like.extras, "its Q sets its own precision")
    if is_constant(a):  # A back end takes the first input for the activation, whose type is the output's.
        a = _quantized(a, like.code_type, None, 0, like, g)
    source = Quantization.of(producer(a, DQ))
    require(source.code_type == like.code_type, "its input and its output have different code types")
    require(source.is_per_tensor and source.is_increasing, "its input does not have one positive scale")
    offsets = np.zeros(()) if bias is None else real_constant(bias).astype(float) * attribute(node, "beta", 1)
    if is_constant(b):
        axis = _channel_axis(node, like)
        # With a finer scale than this, the bias would overflow its int32.
        finest = abs(offsets) / source.scale.item() / LARGEST_BIAS_CODE
        b = _quantized(b, _weight_type(like), axis, finest.max() if axis is None else finest, like, g)
    weight = Quantization.of(producer(b, DQ))
    if op(node) == "Gemm" and bias is not None and not weight.is_per_tensor:
        offsets = _by_channel(offsets, node)
    return g.like(node, a, b, bias and _quantized_bias(offsets, source, weight, g), beta=None)


def _by_channel(bias: Array, node: Node) -> Array:
    """A Gemm's bias may be one number, or a row."""
    require(bias.shape[:-1] in ((), (1,)), "its bias is a matrix")
    return np.broadcast_to(bias.ravel(), fixed(shape(node.outputs[0])[1:2]))


def _weight_type(activations: Quantization) -> DataType:
    """Unsigned weights cannot saturate the 16-bit sums of x86 kernels, and signed activations need signed ones."""
    return DataType.INT8 if activations.code_type.is_signed() else DataType.UINT8


def _channel_axis(node: Node, activations: Quantization) -> int | None:
    """A scale for each output channel, where that is widely supported: in a Conv with symmetric weights."""
    has_axis = activations.domain or opset(node) >= QDQ_HAS_AXIS
    return 0 if op(node) == "Conv" and has_axis and activations.code_type.is_signed() else None


def _quantized(
    weight: Value, code_type: DataType, axis: int | None, finest: ArrayLike, like: Quantization, g: Builder
) -> Value:
    """Signed codes lie symmetrically around zero, and unsigned ones span the weight's range."""
    array, real = constant(weight), dtype(weight)
    others = None if axis is None else tuple(other for other in range(rank(weight)) if other != axis)
    low, high = array.min(others, initial=0).astype(float), array.max(others, initial=0).astype(float)
    is_resolved = axis is not None or low == high or _FEWEST_WEIGHT_CODES * np.max(finest) <= high - low
    require(is_resolved, "one channel's bias is so large that its scale would round all the weights away")
    scale, zero_point = scale_and_zero_point(
        low, high, code_type, symmetric=code_type.is_signed(), scale_type=real, least_scale=finest
    )
    quantization = Quantization(code_type, g.constant(scale), g.constant(zero_point), axis, domain=like.domain)
    codes = g.computed(quantization.to_codes, weight, dtype=code_type, shape=static_shape(weight))
    return dequantize(g, codes, quantization)


def _quantized_bias(bias: Array, source: Quantization, weight: Quantization, g: Builder) -> Value:
    """Integer kernels add the bias to their sums as it is, so its scale must be the product of the other two."""
    require(
        weight.is_per_tensor or (not weight.block_size and bias.shape == weight.scale.shape),
        "its bias does not have one element for each scale of the weight",
    )
    product = source.scale.reshape(()).astype(float) * weight.scale.astype(float)
    scale = g.constant(product.reshape(()) if weight.is_per_tensor else product, source.scale_value)
    require(constant(scale).all(), "the scale of its bias would underflow to 0")
    codes = g.constant(np.rint(bias / constant(scale)), DataType.INT32)
    axis = None if weight.is_per_tensor else 0
    return dequantize(g, codes, Quantization(DataType.INT32, scale, None, axis, domain=source.domain))
