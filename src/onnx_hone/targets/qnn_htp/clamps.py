"""Find a Relu or Clip that a quantizer has folded into a Q inside of a normalization, where fusing would lose it.

A Q does not say whether its range was calibrated or is a clamp's. So each sign of a clamp counts as one.
"""

from __future__ import annotations

import graphlib
import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Range, Ranges, grid_range, hull
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import shape, static_shape
from onnx_hone.graph.kinds import ELEMENTWISE
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.rules.algebra.patterns.norms import Norm, norm
from onnx_hone.targets.qnn_htp.chains import (
    QUANTIZED,
    Chain,
    clamp_before,
    grids_before,
    has_own_range,
    may_hide_relu,
    numbers_of,
)

# Calibration by percentiles or by error may cut this share off a range.
_LEEWAY = 0.1
_USUAL_ELEMENTS = 8192
# The share of usual rows' energy that a Q may cut off, which is 38 dB.
_LARGEST_CUT = 1.6e-4
# A mean that was not calibrated is taken to stay within this share of its input's range.
_USUAL_MEAN = Range(0, 0.5)
_TINY = 1e-30


def require_no_clamp(found: Norm, chain: Chain) -> None:
    """Give up if a Q between the input and the last node may stand for a clamp."""
    is_positive = found.form != "layer" and may_hide_relu(chain.x)
    for value in signed_values(found, chain):
        require(is_positive or not may_hide_relu(value), "a Q among the operators may stand for a dropped Relu")
        require(not _cuts_usual_rows(value, is_positive), "a Q among the operators cuts off usual values, as a Clip")
    finest = _stored_range(chain.x)
    for copy in chain.copies_of_x:
        is_alike = not grids_before(copy) or _stored_range(copy).is_within(*_with_leeway(finest))
        require(is_alike, "the operators read their input with different ranges, as if through a Clip")
    ranges = dict.fromkeys(chain.copies_of_x, finest)
    makers = {value: node for value in chain.inner if (node := QUANTIZED.source(value).producer()) is not None}
    for value in _in_order(makers):
        operands = {
            other: ranges.get(other) or _constant_range(other, makers[value]) for other in inputs(makers[value])
        }
        possible, stored = Ranges(operands).of(makers[value].outputs[0]), _stored_range(value)
        if not possible.is_within(*_with_leeway(stored)):
            require(not _has_round_width(value), "a Q among the operators has the round range of a dropped Clip")
            reached = _reached(value, makers[value], operands, found.x)
            require(reached.is_within(*_with_leeway(stored)), "a Q among the operators is narrower than its input")
        ranges[value] = possible.clamped(*stored)
        if _is_mean_of(makers[value], found.x):
            require(not _is_one_sided(value, finest), "the Q of the mean may stand for a dropped Relu")
            if finest.is_within(*_with_leeway(ranges[value])):
                ranges[value] = finest * _USUAL_MEAN


def signed_values(found: Norm, chain: Chain) -> list[Value]:
    """The values of the chain that have the size of x, and are neither squares nor an expanded length."""

    def is_positive(node: Node | None) -> bool:
        if node is None:
            return False
        return op(node) in ("Expand", "Pow") or len(set(map(QUANTIZED.source, inputs(node)))) == 1

    sized = [value for value in chain.inner if shape(value) == shape(found.x)]
    return [value for value in sized if not is_positive(QUANTIZED.source(value).producer())]


def _in_order(makers: dict[Value, Node]) -> list[Value]:
    needs = {value: [other for other in inputs(node) if other in makers] for value, node in makers.items()}
    return list(graphlib.TopologicalSorter(needs).static_order())


def _stored_range(value: Value) -> Range:
    """What the pairs that the value has just passed let through."""
    stored = Range()
    for grid in grids_before(value):
        stored = stored.clamped(*grid_range(grid))
    # A root or a length is 0 only by rounding, and dividing by it keeps the sign.
    return stored.clamped(_TINY, math.inf) if stored.low == 0 else stored


def _with_leeway(stored: Range) -> Range:
    if not stored.is_bounded:
        return stored
    step = stored.width / 255
    return Range(stored.low - _LEEWAY * abs(stored.low) - step, stored.high + _LEEWAY * abs(stored.high) + step)


def _constant_range(value: Value, reader: Node) -> Range:
    numbers = attempt(numbers_of, value)
    if numbers is None:
        return Range()
    return Range.of_array(np.round(2 * numbers) / 2 if op(reader) == "Pow" else numbers)


def _has_round_width(value: Value) -> bool:
    """The width of a calibrated range has three digits or fewer only by chance."""
    widths = (grid_range(grid).width for grid in grids_before(value))
    return any(width > 0.05 and math.isclose(width, float(f"{width:.3g}"), rel_tol=2e-7) for width in widths)


def _is_mean_of(node: Node, x: Value) -> bool:
    return op(node) in ("ReduceMean", "GlobalAveragePool") and QUANTIZED.operand(node) is x


def _is_one_sided(mean: Value, x: Range) -> bool:
    """Whether the mean goes far to one side and never to the other, though its input reaches about as far on both."""
    stored = _stored_range(mean)
    low, high = (abs(end) <= _TINY for end in stored)
    is_balanced = (low and -x.low > x.high / 4) or (high and x.high > -x.low / 4)
    return is_balanced and stored.width > x.width / 32


def _reached(value: Value, node: Node, operands: dict[Value, Range], x: Value) -> Range:
    """What the result was seen to reach at least, given that calibration saw each operand at its ends."""
    earliest = [grid_range(grid) for grid in grids_before(value)[1:]]
    ends = [end for found in earliest for end in found]
    for operand in operands if op(node) in ELEMENTWISE else ():
        source, grids = QUANTIZED.source(operand), grids_before(operand)
        if not grids or (source is x and not has_own_range(x)):
            continue
        copies = [other for other in operands if QUANTIZED.source(other) is source]
        step = max(float(grid.scale.item()) for grid in grids)
        for end in _stored_range(operand):
            if abs(end) > step:
                seen = Range(end - step, end + step)
                result = Ranges(operands | dict.fromkeys(copies, seen)).of(node.outputs[0])
                ends.append(Range(0, 0).clamped(*result).low)
    return hull([0, *ends])


def _cuts_usual_rows(value: Value, is_positive: bool) -> bool:
    """Whether the value is normalized, and rows of normally distributed numbers would saturate it."""
    found = attempt(norm, QUANTIZED.source(value).producer(), QUANTIZED)
    if found is None or not grids_before(value):
        return False
    length = static_shape(value)[-1]
    gains = np.ones(1) if found.scale is None else numbers_of(found.scale).ravel()
    rows = np.random.default_rng(0).standard_normal((max(_USUAL_ELEMENTS // length, 16), length))
    rows = abs(rows) if is_positive else rows - rows.mean(-1, keepdims=True) * (found.form == "layer")
    rows = rows / np.sqrt((rows**2).mean(-1, keepdims=True)) * (gains if gains.size in (1, length) else gains.max())
    return bool(((rows - rows.clip(*clamp_before(value))) ** 2).sum() > _LARGEST_CUT * (rows**2).sum())
