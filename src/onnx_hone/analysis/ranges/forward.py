"""Work out a value's range from those of all that leads to it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx_ir import Node, TensorType, Value

from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.ranges import elementwise, movement, sums  # noqa: F401 - They fill the table.
from onnx_hone.analysis.ranges.handlers import HANDLERS, Handler, Operands
from onnx_hone.analysis.ranges.interval import Range, hull
from onnx_hone.errors import attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import INDEX_TYPES, byte_size, dtype, facts, is_constant, is_float
from onnx_hone.graph.nodes import DQ, inputs, op

_LARGEST_READ_BYTES = 1 << 20
_MOST_NEARBY = 16
# Their results do not depend on the elements of their inputs.
_ON_SIZES = frozenset(("ArgMax", "ArgMin", "ConstantOfShape", "NonZero", "Shape", "Size"))


class Ranges:
    """Answers are worked out when asked for and remembered, so all of them together take linear time.

    A value in `observed` has the range given there, and whatever is derived from it says `is_observed`. Large constants
    and the weights of products are read only with `read_weights`. After an edit that changes values, make a new one.
    """

    def __init__(
        self, observed: Mapping[Value, Range | tuple[float, float]] | None = None, read_weights: bool = False
    ) -> None:
        self._reads_weights = read_weights
        self._known = {value: replace(hull(ends), is_observed=True) for value, ends in (observed or {}).items()}

    def of(self, value: Value) -> Range:
        pending = [value]
        while pending:
            last = pending[-1]
            missing = [] if last in self._known else [other for other in _sources(last) if other not in self._known]
            pending += missing
            if not missing:
                self._look_up(pending.pop())
        return self._known[value]

    @staticmethod
    def nearby(value: Value) -> Range:
        """What the last few nodes prove. That takes constant time, so it may be asked at every node, between edits."""
        ranges, found = Ranges(), [value]
        for later in itertools.islice(found, _MOST_NEARBY):
            found += [source for source in dict.fromkeys(_sources(later)) if source not in found]
        ranges._known = {far: Range.of_type(far.dtype) for far in found[_MOST_NEARBY:] if _sources(far)}
        return ranges.of(value)

    def _look_up(self, value: Value) -> Range:
        """The range of a value whose sources are known."""
        if value not in self._known:
            with np.errstate(all="ignore"):
                found = attempt(self._work_out, value)
            self._known[value] = found or Range.of_type(value.dtype if type(value.type) is TensorType else None)
        return self._known[value]

    def _work_out(self, value: Value) -> Range | None:
        node, kind = value.producer(), dtype(value)
        require(is_float(value) or kind.is_integer(), "it holds no numbers")
        stored = node.inputs[0] if node is not None and op(node) == DQ else value
        if is_constant(stored) and (self._reads_weights or byte_size(stored) <= _LARGEST_READ_BYTES):
            return Range.of_array(real_constant(value))
        if node is not None and op(node) == DQ:
            grid = Quantization.of(node)
            return grid_range(grid).stored_as(kind).or_nan(not grid.code_type.is_integer())
        handler = _handler(value)
        return self._computed(value, node, handler) if node is not None and handler is not None else None

    def _computed(self, value: Value, node: Node, handler: Handler) -> Range:
        operands = Operands(node, self._look_up, self._reads_weights, [])
        found = handler(node, operands).or_nan(any(asked.may_be_nan for asked in operands.asked))
        elements = facts(value).elements
        if elements is not None and elements.size and dtype(value) in INDEX_TYPES:  # Shape inference knows each one.
            found = found.clamped(min(map(dims.lower, elements.flat)), max(map(dims.upper, elements.flat)))
        return replace(found.stored_as(dtype(value)), is_observed=any(asked.is_observed for asked in operands.asked))


def grid_range(quantization: Quantization) -> Range:
    """All that the codes can stand for."""
    with np.errstate(all="ignore"):
        low, high = quantization.value_range
    require(low.size, "it has no scale")
    return hull([float(low.min()), float(high.max())])


def _handler(value: Value) -> Handler | None:
    name = op(value.producer())
    return HANDLERS.get((name, 0 if name == "Split" else value.index() or 0))


def _sources(value: Value) -> list[Value]:
    """The computed values that the range may rest on. Constants wait until a handler asks for them."""
    node = value.producer()
    if node is None or op(node) in _ON_SIZES or _handler(value) is None:
        return []
    return [source for source in inputs(node) if _handler(source) is not None]
