"""Bounds on the elements of a float tensor that hold for every input, up to rounding."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.units import clamp_bounds
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import byte_size, dtype, is_constant, is_float
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import DQ, attribute, inputs, op, operand

_DEEPEST = 16
_LARGEST_READ_BYTES = 1 << 20


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def clamped(self, low: float, high: float) -> Range:
        return Range(min(max(self.low, low), high), min(max(self.high, low), high))


def grid_range(quantization: Quantization) -> Range:
    """All that the codes can stand for."""
    low, high = quantization.value_range
    require(low.size)
    return _hull([low.min(), high.max()])


_FIXED = {
    **dict.fromkeys(("Cos", "Erf", "Sign", "Sin", "Softsign", "Tanh"), Range(-1, 1)),
    **dict.fromkeys(("HardSigmoid", "Hardmax", "Sigmoid", "Softmax"), Range(0, 1)),
    **dict.fromkeys(("Exp", "Softplus"), Range(0)),
}
# Each output element lies between two elements of the first input.
_BETWEEN = MOVEMENT | {"GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin"}


class Ranges:
    """Remembers its answers, so asking about values in the graph's order takes linear time."""

    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}

    def of(self, value: Value, depth: int = _DEEPEST) -> Range:
        if value not in self._known:
            try:
                require(depth and is_float(value))
                self._known[value] = self._work_out(value, depth - 1)
            except Unproved:
                self._known[value] = Range()
        return self._known[value]

    def _work_out(self, value: Value, depth: int) -> Range:
        node = value.producer()
        stored = node.inputs[0] if node is not None and op(node) == DQ else value
        if is_constant(stored) and 0 < byte_size(stored) <= _LARGEST_READ_BYTES:
            array = real_constant(value).astype(float)
            return _hull([array.min(), array.max()])
        if node is None:
            return Range()
        if op(node) == DQ:
            return grid_range(Quantization.of(node))
        return _FIXED.get(op(node)) or self._from_operands(node, depth)

    def _from_operands(self, node: Node, depth: int) -> Range:
        def of(index: int) -> Range:
            return self.of(operand(node, index), depth)

        match op(node):
            case name if name in _BETWEEN:
                return of(0)
            case "Resize" if _interpolates(node):
                return of(0)
            case "AveragePool":  # Padding may count as zeros.
                return _hull([*of(0), 0])
            case "Relu" | "Clip":
                return of(0).clamped(*clamp_bounds(node))
            case "Concat" | "Where":
                return _hull(end for value in filter(is_float, inputs(node)) for end in self.of(value, depth))
            case "Cast" if dtype(operand(node)) == DataType.BOOL:
                return Range(0, 1)
            case "Abs":
                return Range(0, of(0).magnitude)
            case "Sqrt":
                return _hull(math.sqrt(max(end, 0)) for end in of(0))
            case "Add":
                return _hull([of(0).low + of(1).low, of(0).high + of(1).high])
            case "Sub":
                return _hull([of(0).low - of(1).high, of(0).high - of(1).low])
            case "Mul":
                return _hull(a * b for a in of(0) for b in of(1))
            case "Div" if of(1).low > 0 or of(1).high < 0:
                return _hull(a / b for a in of(0) for b in of(1))
        return Range()


def _interpolates(resize: Node) -> bool:
    """A cubic overshoots, and a crop fills in a value of its own."""
    is_crop = attribute(resize, "coordinate_transformation_mode", "") == "tf_crop_and_resize"
    return attribute(resize, "mode") != "cubic" and not is_crop


def _hull(ends: Iterable[float]) -> Range:
    numbers = list(map(float, ends))
    require(not any(map(math.isnan, numbers)))
    return Range(min(numbers), max(numbers))
