"""Quantize the float stretches of a quantized graph, for chips that have no float16 to run them in."""

from __future__ import annotations

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.ranges import grid_range
from onnx_hone.analysis.units import data_inputs, is_float_operator
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, byte_size, dtype, is_float
from onnx_hone.graph.kinds import COMPARISONS, ELEMENTWISE
from onnx_hone.graph.nodes import Q, inputs, op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule
from onnx_hone.targets.grids import bounds, grid_over, input_grid, output_grid
from onnx_hone.targets.qnn_htp.accepted import OPERATORS
from onnx_hone.targets.qnn_htp.chips import chip_of

_WITHIN_INPUTS = frozenset((
    "AveragePool", "Concat", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Where",
))  # fmt: skip
_BOUNDED = {"Softmax": (0.0, 1.0), "LpNormalization": (-1.0, 1.0)}
_SAMPLED = (ELEMENTWISE & OPERATORS) - COMPARISONS - {"Cast", "Identity", "Tan", "Where"} | {"com.microsoft.Gelu"}
_WIDEST_ISLAND = 8


@rule(*_SAMPLED, *_WITHIN_INPUTS, *_BOUNDED, "ReduceSum", exactness=LOSSY, keeps_units=False)
def quantize_island(node: Node, g: Builder) -> Replacement:
    """On a chip without float16, a float result between quantized nodes gets the range that its inputs allow."""
    result = node.outputs[0]
    require(not chip_of(g.options).has_float16 and is_float(result) and not output_grid(result))
    (low, high), last = _range_of(node), _next_grid(result)
    require(op(node) in _BOUNDED or _keeps_half_the_bits(high - low, node, last))
    return round_trip(g, result, grid_over(g, low, high, last))


def _keeps_half_the_bits(width: float, node: Node, last: Quantization) -> bool:
    """What an Exp, a long sum or a mask can reach may be so far out that one step swallows all usual values."""
    computed = [input_grid(value) for value in data_inputs(node) if attempt(real_constant, value) is None]
    widest = max(grid_range(grid).width for grid in (last, *computed) if grid is not None)
    return width <= widest * 2 ** (last.code_type.bitwidth / 2)


def _next_grid(value: Value) -> Quantization:
    """The parameters of the Q at which the island ends. They must be fine enough for what lies on the way."""
    is_delicate = False
    for _ in range(_WIDEST_ISLAND):
        require(0 < use_count(value) - value.is_graph_output() <= _WIDEST_ISLAND)
        readers = value.consumers()
        require(all(op(reader) != Q for reader in readers) and is_float_operator(readers[0]))
        is_delicate |= any(_magnifies_small_values(reader, value) for reader in readers)
        value = readers[0].outputs[0]
        if (grid := output_grid(value)) is not None:
            require(grid.code_type.bitwidth > 8 or not is_delicate)
            return grid
    raise Unproved


def _magnifies_small_values(reader: Node, value: Value) -> bool:
    return op(reader) in ("Log", "Reciprocal") or (op(reader) == "Div" and reader.inputs[1] is value)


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
