"""Build Q and DQ nodes, and their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx_ir import DataType, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.scales import scale_and_zero_point
from onnx_hone.graph.facts import dtype, static_shape
from onnx_hone.graph.nodes import DQ, Q
from onnx_hone.rewrite.builder import Builder


def quantize(g: Builder, value: Value, quantization: Quantization) -> Value:
    """The output of a new Q."""
    arguments = {name: quantization.extras[name] for name in ("saturate", "precision") if name in quantization.extras}
    zero_point = quantization.zero_point_value
    if zero_point is None and quantization.code_type != DataType.UINT8:
        zero_point = g.constant(quantization.zero_point)
    return g.op(Q, value, quantization.scale_value, zero_point, **_layout(quantization), **arguments)


def dequantize(g: Builder, codes: Value, quantization: Quantization) -> Value:
    """The output of a new DQ."""
    arguments = {"output_dtype": quantization.extras.get("real_type"), **_layout(quantization)}
    return g.op(DQ, codes, quantization.scale_value, quantization.zero_point_value, **arguments)


def round_trip(g: Builder, value: Value, quantization: Quantization) -> Value:
    """The value behind a new Q and a new DQ."""
    return dequantize(g, quantize(g, value, quantization), quantization)


def per_tensor(g: Builder, scale: float, zero_point: int, like: Quantization) -> Quantization:
    """New parameters with the types and the domain of `like`."""
    values = g.constant(scale, dtype(like.scale_value)), g.constant(zero_point, like.code_type)
    return Quantization(like.code_type, *values, domain=like.domain)


def spanning(g: Builder, low: float, high: float, like: Quantization, symmetric: bool = False) -> Quantization:
    """New parameters that span the range and 0, with the types and the domain of `like`."""
    arrays = scale_and_zero_point(low, high, like.code_type, symmetric=symmetric, scale_type=dtype(like.scale_value))
    return Quantization(like.code_type, g.constant(arrays[0]), g.constant(arrays[1]), domain=like.domain)


def transposed_parameters(g: Builder, perm: Sequence[int], quantization: Quantization) -> Quantization:
    """The parameters of the tensor after a Transpose."""
    if quantization.axis is None:
        return quantization
    moved = quantization.along(perm.index(quantization.axis % len(perm)))
    if not quantization.block_size:
        return moved

    def turned(blocks: Value) -> Value:
        sizes = [static_shape(blocks)[axis] for axis in perm]
        return g.computed(lambda array: array.transpose(perm), blocks, dtype=dtype(blocks), shape=sizes)

    zero_point = quantization.zero_point_value and turned(quantization.zero_point_value)
    return replace(moved, scale_value=turned(quantization.scale_value), zero_point_value=zero_point)


def _layout(quantization: Quantization) -> dict[str, Any]:
    return {"domain": quantization.domain, "axis": quantization.axis, "block_size": quantization.block_size or None}
