"""Keep a node's neighbourhood quantized while a target's rule builds in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.units import dequantizer, quantizer
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import Array, static_shape
from onnx_hone.graph.schemas import MICROSOFT, QDQ_HAS_16_BITS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, per_tensor, round_trip, spanning


def input_grid(value: Value | None) -> Quantization | None:
    """The parameters of the DQ that makes the value, if they are plain ones."""
    return _plain(dequantizer(value))


def output_grid(value: Value) -> Quantization | None:
    """The parameters of the Q that alone reads the value, if they are plain ones."""
    return _plain(quantizer(value))


def _plain(node: Node | None) -> Quantization | None:
    grid = attempt(Quantization.of, node)
    is_plain = grid and grid.is_per_tensor and grid.code_type.is_integer() and grid.is_increasing and grid.keeps_codes
    return grid if is_plain else None


def on_grid(g: Builder, value: Value, grid: Quantization | None) -> Value:
    return value if grid is None else round_trip(g, value, grid)


def reshaped_input(g: Builder, value: Value, sizes: Sequence[int]) -> Value:
    """The value in another shape, and behind a DQ if it was."""
    require(all(sizes), "a tensor is empty")
    if static_shape(value) == tuple(sizes):
        return value
    return on_grid(g, g.Reshape(value, shape=list(sizes)), input_grid(value))


def reshaped_output(g: Builder, new: Value, old: Value) -> Value:
    """A new result in the shape of the old one, with a copy of the old one's Q in between."""
    sizes = static_shape(old)
    require(all(sizes), "a tensor is empty")
    return new if static_shape(new) == sizes else g.Reshape(on_grid(g, new, output_grid(old)), shape=list(sizes))


def bounds(grid: Quantization) -> tuple[float, float]:
    low, high = grid.value_range
    return low.item(), high.item()


def middle_code(grid: Quantization) -> int:
    return (int(sum(grid.code_range)) + 1) // 2


def grid_over(g: Builder, low: float, high: float, like: Quantization, symmetric: bool = False) -> Quantization:
    """Parameters that span the range and 0. Signed codes do so symmetrically."""
    return spanning(g, low, high, like, symmetric or like.code_type.is_signed())


def retyped(grid: Quantization, code_type: DataType, g: Builder) -> Quantization:
    """Parameters of a type with as many bits or more, which have a code for each value of these."""
    steps = 2 ** (code_type.bitwidth - grid.code_type.bitwidth)
    zero_point = (int(grid.zero_point.item()) - int(grid.code_type.min)) * steps + int(code_type.min)
    domain = MICROSOFT if code_type.bitwidth == 16 and g.opset < QDQ_HAS_16_BITS else grid.domain
    return per_tensor(g, grid.scale.item() / steps, zero_point, replace(grid, code_type=code_type, domain=domain))


def stored_on(g: Builder, numbers: Array, grid: Quantization) -> Value:
    """The DQ of a new constant."""
    return dequantize(g, g.constant(grid.to_codes(numbers)), grid)


def stored_on_own_grid(g: Builder, numbers: Array, like: Quantization, symmetric: bool = False) -> Value:
    """The DQ of a new constant, with parameters that span its own range."""
    return stored_on(g, numbers, grid_over(g, float(numbers.min()), float(numbers.max()), like, symmetric))
