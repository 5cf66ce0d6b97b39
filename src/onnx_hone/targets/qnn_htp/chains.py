"""Read a chain of quantized operators as if its Q and DQ pairs were not there."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.units import KEEP_PARAMETERS
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import Array, is_constant, is_float, size
from onnx_hone.graph.kinds import MOVEMENT, RESHAPES
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand
from onnx_hone.rewrite.grids import bounds, input_grid
from onnx_hone.rules.algebra.patterns.view import View

_MOST_PAIRS = 4
_REORDERING = RESHAPES | {"Identity", "Transpose"}
# A constant that is stored more coarsely than this could be meant for anything.
_LARGEST_ERROR = 0.02


def _before_pair(value: Value) -> Value | None:
    """x, if the value is DQ(Q(x))."""
    dq = value.producer()
    q = operand(dq).producer() if dq is not None and op(dq) == DQ else None
    if q is None or op(q) != Q:
        return None
    grid = input_grid(value)
    return operand(q) if grid is not None and grid == Quantization.of(q) else None


def grids_before(value: Value) -> list[Quantization]:
    """The parameters of the pairs that the value has just passed."""
    grids: list[Quantization] = []
    while len(grids) < _MOST_PAIRS and (before := _before_pair(value)) is not None and not is_constant(before):
        grids.append(Quantization.of(value.producer()))
        value = before
    return grids


def clamp_before(value: Value) -> tuple[float, float]:
    """The range to which those pairs clamp, give or take a step."""
    ranges = [(bounds(grid), float(grid.scale.item())) for grid in grids_before(value)]
    low = max((low - step for (low, _), step in ranges), default=-float("inf"))
    return low, min((high + step for (_, high), step in ranges), default=float("inf"))


def may_hide_relu(value: Value) -> bool:
    """Quantizers drop a Relu in front of a Q that has no negative values."""
    return any(bounds(grid)[0] == 0 for grid in grids_before(value))


def has_own_range(source: Value) -> bool:
    """Whether its Q was calibrated on it. A part of a tensor keeps the range of the whole."""
    while op(node := source.producer()) in _REORDERING and node is not None:
        source = QUANTIZED.source(operand(node))
    return op(node) not in KEEP_PARAMETERS | MOVEMENT | {"Resize", "Sigmoid", "Softmax"}


def numbers_of(source: Value) -> Array:
    """The contents of a constant, be it float, stored as codes, or still to be quantized."""
    before = _before_pair(source)
    if before is None:
        return real_constant(source)
    grid = Quantization.of(source.producer())
    return grid.to_values(grid.to_codes(real_constant(before)))


class QuantizedView(View):
    def source(self, value: Value) -> Value:
        for _ in grids_before(value):
            value = _before_pair(value) or value
        return value

    def is_shared(self, source: Value) -> bool:
        return use_count(self._last_copy(source)) > 1

    def reader(self, source: Value) -> Node | None:
        return sole_reader(self._last_copy(source))

    def is_constant(self, source: Value) -> bool:
        dq = source.producer()
        if dq is not None and op(dq) == DQ:
            return is_constant(dq.inputs[0]) or is_constant(_before_pair(source))
        return is_constant(source)

    def number(self, source: Value) -> float | None:
        return float(numbers_of(source).item()) if self.is_constant(source) and size(source) == 1 else None

    def error(self, source: Value) -> float:
        grid, number = input_grid(source), self.number(source)
        rounding = float(grid.scale.item()) / 2 / abs(number) if grid is not None and number else 0.0
        return super().error(source) + min(rounding, _LARGEST_ERROR)

    def equals(self, source: Value, number: float) -> bool:
        found = self.number(source)
        return found is not None and abs(found - number) <= self.error(source) * abs(number)

    @staticmethod
    def _last_copy(value: Value) -> Value:
        for _ in range(2 * _MOST_PAIRS):
            reader = sole_reader(value)
            if reader is None or op(reader) not in (Q, DQ) or reader.inputs[0] is not value:
                break
            value = reader.outputs[0]
        return value


QUANTIZED = QuantizedView()


@dataclass(frozen=True)
class Chain:
    """The operands inside of a recognized pattern, as its nodes read them."""

    copies_of_x: list[Value]
    inner: list[Value]

    @staticmethod
    def between(x: Value, last: Node) -> Chain:
        chain, pending = Chain([], []), [last]
        while pending:
            for value in filter(is_float, inputs(pending.pop())):
                source = QUANTIZED.source(value)
                if source is x:
                    chain.copies_of_x.append(value)
                elif not QUANTIZED.is_constant(source) and value not in chain.inner:
                    node = source.producer()
                    if node is None:
                        raise Unproved("the operators read a second graph input")
                    chain.inner.append(value)
                    pending.append(node)
        return chain

    @property
    def is_quantized(self) -> bool:
        return any(map(grids_before, self.inner)) or len(set(self.copies_of_x)) > 1

    @property
    def x(self) -> Value:
        """The copy with the finest scale. One that may have passed a Relu is no copy of one that has not."""
        if len(set(map(may_hide_relu, self.copies_of_x))) > 1:
            raise Unproved("only some copies of the input may have passed a Relu that the quantizer dropped")
        require(self.copies_of_x, "the operators work on integers")
        return min(self.copies_of_x, key=lambda value: ((grid := input_grid(value)) and grid.scale.item()) or 0)
