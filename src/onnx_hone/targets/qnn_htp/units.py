"""Give the operands of a quantized operator the types and scales with which the HTP takes it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.analysis.quantization import Quantization, quantized_constant, real_constant
from onnx_hone.analysis.units import data_inputs, dequantizer, keeps_parameters, missing_qdq
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.facts import dtype, is_constant, is_float, size, static_shape
from onnx_hone.graph.kinds import PRODUCTS
from onnx_hone.graph.nodes import inputs, maybe_input, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import bounds, grid_over, input_grid, output_grid, stored_on, stored_on_own_grid
from onnx_hone.rewrite.qdq import per_tensor, round_trip
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, rule
from onnx_hone.targets.qnn_htp.accepted import NO_UNIT_FOR, NORMS
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.norms import stored_bias, stored_scale
from onnx_hone.targets.qnn_htp.unit_limits import has_wide_slope_across_rows, weight_fault

# Each result is one of the inputs' elements.
_CHOOSING = frozenset(("Concat", "Gather", "GatherElements", "Max", "Min", "Where"))
_UNSIGNED = {DataType.INT8: DataType.UINT8, DataType.INT16: DataType.UINT16}
# A constant's rounding may move the result by this many of its steps.
_MOST_STEPS = 2


@rule(*_CHOOSING, "Add", "Div", "Mul", "Pow", "PRelu", "Sub", exactness=LOSSY, keeps_units=False)
def quantize_operands(node: Node, g: Builder) -> Replacement:
    """A float or per-channel constant that alone keeps an operator from being a unit gets one scale."""
    result = output_grid(node.outputs[0])
    data = data_inputs(node)
    loose = {value for value in data if _is_float_constant(value) or _has_many_scales(value)}
    if result is None or not loose or not all(value in loose or input_grid(value) for value in data):
        raise Unproved("a float or per-channel constant is not all that keeps it from being a node unit")
    require(
        op(node) in ("Gather", "GatherElements", "Where") or len(loose) < len(set(data)),
        "all of its operands are constants",
    )
    new = {value: _operand(node, value, result, g) for value in dict.fromkeys(data) if value in loose}
    return g.like(node, *(new.get(value, value) for value in inputs(node)))


def _is_float_constant(value: Value | None) -> bool:
    return is_constant(value) and is_float(value)


def _has_many_scales(value: Value) -> bool:
    found = attempt(quantized_constant, value)
    return found is not None and not found[1].is_per_tensor


def _operand(node: Node, value: Value, result: Quantization, g: Builder) -> Value:
    source = value if is_constant(value) else quantized_constant(value)[0]
    require(
        g.can_afford(math.prod(static_shape(value)) * result.code_type.bitwidth // 8, source),
        "a quantized copy of the constant would make the file too large",
    )
    numbers = real_constant(value)
    require(numbers.size and not np.isnan(numbers).any(), "the constant is empty, or holds a NaN")
    if op(node) in _CHOOSING or keeps_parameters(node):  # The Q behind it rounds them in just this way.
        return stored_on(g, numbers, result)
    require(np.isfinite(numbers).all(), "no code stands for an infinite constant")
    low, high = float(numbers.min()), float(numbers.max())
    if low == high and low:  # One step from 0 is exact, which an exponent has to be.
        zero_point = int(low < 0 and not result.code_type.is_signed())
        return stored_on(g, numbers, per_tensor(g, abs(low), zero_point, result))
    grid = grid_over(g, low, high, result)
    others = [input_grid(other) for other in inputs(node) if other is not value]
    gain = max(max(map(abs, bounds(other))) for other in others if other) if op(node) in ("Mul", "PRelu") else 1
    require(op(node) not in ("Div", "Pow"), "rounding a divisor or an exponent could move the result far")
    require(not comes_near_a_pole(node.outputs[0]), "a division or a logarithm would magnify the constant's rounding")
    require(
        gain * grid.scale.item() / 2 <= _MOST_STEPS * result.scale.item(),
        "rounding the constant would move the result by several steps",
    )
    return stored_on(g, numbers, grid)


@rule(*NO_UNIT_FOR[DataType.INT8], *NO_UNIT_FOR[DataType.INT16], exactness=EXACT, keeps_units=False)
def unsigned_codes(node: Node, g: Builder) -> Replacement:
    """An operator that the HTP has only for unsigned codes gets those, with the zero points moved."""
    data = data_inputs(node)[: 1 if op(node) in NORMS else None]
    grids = [Quantization.of(dequantizer(value)) for value in data]
    require(
        grids and grids[0].code_type in _UNSIGNED and op(node) in NO_UNIT_FOR[grids[0].code_type],
        "the HTP takes its codes as they are",
    )
    require(not missing_qdq(node), "it lacks a DQ or a Q")
    require(not keeps_parameters(node), "it only moves codes")
    new = {value: round_trip(g, value, _unsigned(input_grid(value), g)) for value in dict.fromkeys(data)}
    result = g.like(node, *(value and new.get(value, value) for value in node.inputs))
    return round_trip(g, result, _unsigned(output_grid(node.outputs[0]), g)) if is_float(result) else result


def _unsigned(grid: Quantization | None, g: Builder) -> Quantization:
    if grid is None or grid.code_type not in _UNSIGNED:
        raise Unproved("a DQ or Q around it does not have signed codes with one scale")
    code_type = _UNSIGNED[grid.code_type]
    zero_point = g.constant(np.full(grid.scale.shape, int(grid.zero_point.item()) - grid.code_type.min), code_type)
    return replace(grid, code_type=code_type, zero_point_value=zero_point)


@rule(*NORMS, exactness=LOSSY, keeps_units=False)
def quantize_norm_weights(node: Node, g: Builder) -> Replacement:
    """The scale and bias of a normalization between a DQ and a Q get the types with which it is a unit."""
    x, scale, bias = input_grid(operand(node)), operand(node, 1), maybe_input(node, 2)
    if x is None or not output_grid(node.outputs[0]) or not size(scale):
        raise Unproved("it is not between a DQ and a Q with one scale each, or it is empty")
    grid = input_grid(scale)
    is_scale_fit = grid is not None and not weight_fault(node, 1, grid, x, chip_of(g.options))
    is_bias_fit = bias is None or ((dq := dequantizer(bias)) is not None and dtype(operand(dq)) == DataType.INT32)
    require(not (is_scale_fit and is_bias_fit), "its scale and bias have the right types already")
    scale = scale if is_scale_fit else stored_scale(real_constant(scale), x, g)
    return g.copy(node, operand(node), scale, bias and stored_bias(real_constant(bias), x, scale, g))


@rule("PRelu", exactness=LOSSY, keeps_units=False)
def narrow_slope(node: Node, g: Builder) -> Replacement:
    """The 16-bit slope of a PRelu gets 8 bits where the compiler fails on it."""
    grid = input_grid(operand(node, 1))
    if grid is None or not has_wide_slope_across_rows(node):
        raise Unproved("it has no 16-bit slope, or one along the last axis")
    slope = stored_on_own_grid(g, real_constant(operand(node, 1)), replace(grid, code_type=DataType.UINT8))
    return g.like(node, operand(node), slope)


@rule(*PRODUCTS, exactness=LOSSY, keeps_units=False)
def requantize_wide_weights(node: Node, g: Builder) -> Replacement:
    """A 16-bit weight that the chip refuses is made symmetric, or is handed to `quantize_weights` to get 8 bits."""
    x, (_, weight), result = input_grid(operand(node)), quantized_constant(node.inputs[1]), output_grid(node.outputs[0])
    if x is None or result is None or x.code_type != result.code_type or weight.code_type.bitwidth != 16:
        raise Unproved("it has no 16-bit weight, or is not between a DQ and a Q of one type")
    chip, bias = chip_of(g.options), maybe_input(node, 2)
    require(weight_fault(node, 1, weight, x, chip), "the chip takes its weight as it is")
    if chip.has_16_bit_weights and x.code_type.bitwidth == 16:
        scale = stored_scale(real_constant(node.inputs[1]), x, g)
        return g.like(node, operand(node), scale, bias and stored_bias(real_constant(bias), x, scale, g, of_norm=False))
    return g.like(node, operand(node), *(in_float(value, g) for value in inputs(node)[1:]))


def in_float(value: Value, g: Builder) -> Value:
    if is_constant(value):
        return value
    codes, grid = quantized_constant(value)
    return g.computed(grid.to_values, codes, dtype=dtype(value), shape=static_shape(value))
