"""Give float constants and float stretches in a quantized graph a quantization that the HTP takes."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.compute.runtime import run_node
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.kinds import COMPARISONS, ELEMENTWISE
from onnx_hone.graph.nodes import Q, inputs, maybe_input, op, operand
from onnx_hone.qdq.quantization import Quantization, quantized_constant, real_constant
from onnx_hone.qdq.units import data_inputs, dequantizer, is_float_operator, keeps_parameters, why_not_enclosed
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule
from onnx_hone.rules.algebra.patterns.view import attempt
from onnx_hone.shapes.facts import Array, byte_size, dtype, is_constant, is_float, size, static_shape
from onnx_hone.targets.grids import bounds, grid_over, input_grid, output_grid, stored_on
from onnx_hone.targets.qnn_htp.accepted import NORMS, OPERATORS, PRODUCTS
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.norms import stored_bias, stored_scale
from onnx_hone.targets.qnn_htp.refusals import weight_fault

# Each result is one of the inputs' elements.
_CHOOSING = frozenset(("Concat", "Gather", "GatherElements", "Max", "Min", "Where"))
_WITHIN_INPUTS = frozenset((
    "AveragePool", "Concat", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Where",
))  # fmt: skip
_BOUNDED = {"Softmax": (0.0, 1.0), "LpNormalization": (-1.0, 1.0)}
_SAMPLED = (ELEMENTWISE & OPERATORS) - COMPARISONS - {"Cast", "Identity", "Where"} | {"com.microsoft.Gelu"}
_WIDEST_ISLAND = 8
# A constant's rounding may move the result by this many of its steps.
_MOST_STEPS = 2


@rule(*_CHOOSING, "Add", "Div", "Mul", "Pow", "PRelu", "Sub", exactness=LOSSY, keeps_units=False)
def quantize_operands(node: Node, g: Builder) -> Replacement:
    """A float or per-channel constant that alone keeps an operator from being a unit gets one scale."""
    result = output_grid(node.outputs[0])
    data = data_inputs(node)
    loose = {value for value in data if _is_float_constant(value) or _has_many_scales(value)}
    if result is None or not loose or not all(value in loose or input_grid(value) for value in data):
        return None
    require(op(node) in ("Gather", "GatherElements", "Where") or len(loose) < len(set(data)))
    new = {value: _operand(node, value, result, g) for value in dict.fromkeys(data) if value in loose}
    return g.like(node, *(new.get(value, value) for value in inputs(node)))


def _is_float_constant(value: Value | None) -> bool:
    return is_constant(value) and is_float(value)


def _has_many_scales(value: Value) -> bool:
    found = attempt(quantized_constant, value)
    return found is not None and not found[1].is_per_tensor


def _operand(node: Node, value: Value, result: Quantization, g: Builder) -> Value:
    source = value if is_constant(value) else quantized_constant(value)[0]
    require(g.can_afford(math.prod(static_shape(value)) * result.code_type.bitwidth // 8, source))
    numbers = real_constant(value)
    require(numbers.size and not np.isnan(numbers).any())
    if op(node) in _CHOOSING or keeps_parameters(node):  # The Q behind it rounds them in just this way.
        return stored_on(g, numbers, result)
    low, high = float(numbers.min()), float(numbers.max())
    if low == high and low:  # One step from 0 is exact, which an exponent has to be.
        zero_point = int(low < 0 and not result.code_type.is_signed())
        return stored_on(g, numbers, Quantization.per_tensor(g, abs(low), zero_point, result))
    grid = grid_over(g, low, high, result)
    others = [input_grid(other) for other in inputs(node) if other is not value]
    gain = max(max(map(abs, bounds(other))) for other in others if other) if op(node) in ("Mul", "PRelu") else 1
    require(op(node) not in ("Div", "Pow") and gain * grid.scale.item() / 2 <= _MOST_STEPS * result.scale.item())
    return stored_on(g, numbers, grid)


@rule(*NORMS, exactness=LOSSY, keeps_units=False)
def quantize_norm_weights(node: Node, g: Builder) -> Replacement:
    """The scale and bias of a normalization between a DQ and a Q get the types with which it is a unit."""
    x, scale, bias = input_grid(operand(node)), operand(node, 1), maybe_input(node, 2)
    if x is None or not output_grid(node.outputs[0]) or not size(scale):
        return None
    grid = input_grid(scale)
    is_scale_fit = grid is not None and not weight_fault(node, 1, grid, x, chip_of(g.options))
    is_bias_fit = bias is None or ((dq := dequantizer(bias)) is not None and dtype(operand(dq)) == DataType.INT32)
    require(not (is_scale_fit and is_bias_fit))
    scale = scale if is_scale_fit else stored_scale(real_constant(scale), x, g)
    return g.copy(node, operand(node), scale, bias and stored_bias(real_constant(bias), x, scale, g))


@rule(*PRODUCTS, exactness=LOSSY, keeps_units=False)
def narrow_weights(node: Node, g: Builder) -> Replacement:
    """A 16-bit weight that the chip cannot take is turned back into floats, for `quantize_weights` to give it 8."""
    x, (_, weight), result = input_grid(operand(node)), quantized_constant(node.inputs[1]), output_grid(node.outputs[0])
    if x is None or result is None or x.code_type != result.code_type or weight.code_type.bitwidth != 16:
        return None
    require(weight_fault(node, 1, weight, x, chip_of(g.options)))
    return g.like(node, operand(node), *(_in_float(value, g) for value in inputs(node)[1:]))


@rule(*PRODUCTS, *NORMS, "BatchNormalization", exactness=LOSSY, keeps_units=False)
def dequantize_float_weights(node: Node, g: Builder) -> Replacement:
    """An operator that runs in float gets floats for its int32 bias, and for small weights with several scales."""
    require(not dequantizer(node.inputs[0]) or not output_grid(node.outputs[0]))
    require(why_not_enclosed(node))
    new = {}
    for value in inputs(node):
        codes, grid = attempt(quantized_constant, value) or (None, None)
        if grid is not None and (grid.code_type == DataType.INT32 or not grid.is_per_tensor):
            new[value] = _in_float(value, g) if g.can_afford(byte_size(value), codes) else value
    require(any(old is not value for old, value in new.items()))
    return g.copy(node, *(value and new.get(value, value) for value in node.inputs))


def _in_float(value: Value, g: Builder) -> Value:
    if is_constant(value):
        return value
    codes, grid = quantized_constant(value)
    return g.computed(grid.to_values, codes, dtype=dtype(value), shape=static_shape(value))


@rule(*_SAMPLED, *_WITHIN_INPUTS, *_BOUNDED, "ReduceSum", exactness=LOSSY, keeps_units=False)
def quantize_island(node: Node, g: Builder) -> Replacement:
    """On a chip without float16, a float result between quantized nodes gets the range that its inputs allow."""
    result = node.outputs[0]
    require(not chip_of(g.options).has_float16 and is_float(result) and not output_grid(result))
    low, high = _range_of(node)
    return grid_over(g, low, high, _next_grid(result)).round_trip(g, result)


def _next_grid(value: Value) -> Quantization:
    """The parameters of the Q at which the island ends."""
    for _ in range(_WIDEST_ISLAND):
        require(0 < use_count(value) - value.is_graph_output() <= _WIDEST_ISLAND)
        readers = value.consumers()
        require(all(op(reader) != Q for reader in readers) and is_float_operator(readers[0]))
        value = readers[0].outputs[0]
        if (grid := output_grid(value)) is not None:
            return grid
    raise Unproved


def _range_of(node: Node) -> tuple[float, float]:
    data = data_inputs(node)
    require(len(data) <= 2 or op(node) in _WITHIN_INPUTS)
    samples = [_samples(value, 1025 if len(data) == 1 else 65) for value in data]
    if op(node) in _BOUNDED:
        return _BOUNDED[op(node)]
    if op(node) in _SAMPLED:
        axes = dict(zip(data, np.meshgrid(*samples), strict=True))
        samples = run_node(node, [axes[value] if value in axes else real_constant(value) for value in inputs(node)])
    count = byte_size(data[0]) // max(byte_size(node.outputs[0]), 1) if op(node) == "ReduceSum" else 1
    numbers = np.concatenate([array.ravel() for array in samples]).astype(float) * count
    require(np.isfinite(numbers).all())
    return numbers.min(), numbers.max()


def _samples(value: Value, count: int) -> Array:
    """Numbers from all over the range of a quantized value or a constant, with its ends and those nearest to 0."""
    numbers = attempt(real_constant, value)
    if numbers is None:
        grid = input_grid(value)
        if grid is None:
            raise Unproved
        numbers = np.append(np.linspace(*bounds(grid), count), 0)
    numbers = np.unique(numbers)
    require(numbers.size)
    zero = np.searchsorted(numbers, 0)
    places = np.append(np.linspace(0, numbers.size - 1, count).astype(int), [zero - 1, zero])
    return numbers[np.unique(places.clip(0, numbers.size - 1))].astype(dtype(value).numpy())
