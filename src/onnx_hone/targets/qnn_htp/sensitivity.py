"""How far a rounding error grows on its way through the graph."""

from __future__ import annotations

import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Range, Ranges, grid_range
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import byte_size, is_float
from onnx_hone.graph.kinds import ELEMENTWISE, MOVEMENT, names
from onnx_hone.graph.nodes import DQ, Q, inputs, op
from onnx_hone.rewrite.grids import input_grid, output_grid

# The share of its range by which a result may move. That is four steps of 8 bits.
_LARGEST_EFFECT = 1 / 64
# An error of this many steps is like a Q's own.
_LOST_STEPS = 2
_MOST_READERS = 32
_POINTS = 5
# How much these pass on of an error in their input.
_GAINS = {"Softmax": 0.25} | dict.fromkeys(MOVEMENT | names("""
    AveragePool Concat GlobalAveragePool GlobalMaxPool LogSoftmax MaxPool Pad ReduceMax ReduceMean ReduceMin Resize
"""), 1.0)  # fmt: skip
# These mix many elements, whose errors mostly cancel.
_NORMS = names("InstanceNormalization LayerNormalization LpNormalization")
_MIXING = _NORMS | names("Conv ConvTranspose Gemm MatMul")
# A normalization makes quiet rows loud. An error of this many steps of its input swamps them.
_SWAMPING_STEPS = 32


class _Error(NamedTuple):
    value: Value
    reach: Range
    size: float
    is_past_q: bool = False


def require_small_effect(value: Value, reach: Range, size: float) -> None:
    """Give up unless an error of this size, in a value of this range, stays small behind every reader.

    It is followed through a Q whose steps are much finer. There, only proof of harm counts.
    """
    pending, visits = deque([_Error(value, reach, size)]), itertools.count()
    while pending:
        error = pending.popleft()
        for reader in error.value.consumers():
            try:
                require(next(visits) < _MOST_READERS, "too many nodes lie before the next Q")
                share, later = _passed_on(error, reader)
            except Unproved:
                if error.is_past_q:
                    continue
                raise
            require(share <= _LARGEST_EFFECT, "a later node, such as a Log or a division, would magnify its rounding")
            pending += later


def _passed_on(error: _Error, reader: Node) -> tuple[float, list[_Error]]:
    """The share of its range by which the reader's result moves if that is final, and the errors that go on."""
    result = reader.outputs[0]
    if op(reader) in (Q, DQ):
        grid = input_grid(result)
        is_lost = grid is not None and error.size <= _LOST_STEPS * grid.scale.item()
        return 0, [] if is_lost else [error._replace(value=result, is_past_q=True)]
    grid, before = output_grid(result), input_grid(error.value)
    if op(reader) in _NORMS and before is not None and error.size > _SWAMPING_STEPS * before.scale.item():
        return math.inf, []
    if op(reader) in ("Shape", "Size") or (grid is not None and op(reader) in _MIXING):
        return 0, []
    require(is_float(result), "a comparison or a cast reads it, which a rounding may flip")
    reach = Ranges({error.value: error.reach}).of(result)
    limits = reach if grid is None else grid_range(grid)
    size = _grown(reader, error.value, error.reach, error.size, limits)
    is_final = grid is not None or result.is_graph_output()
    require(limits.is_bounded or not is_final, "an output on the way has no bounds")
    if math.isinf(size):
        return math.inf, []
    share = size / limits.width if is_final and limits.width else 0
    return share, [_Error(output, reach.clamped(*limits), size, error.is_past_q) for output in reader.outputs]


def _grown(reader: Node, value: Value, reach: Range, error: float, limits: Range) -> float:
    """The error behind the reader, where its result saturates at these limits."""
    if op(reader) == "ReduceSum":
        return error * math.sqrt(byte_size(value) / max(byte_size(reader.outputs[0]), 1))
    if op(reader) in _GAINS:
        return error * _GAINS[op(reader)]
    require(op(reader) in ELEMENTWISE or "Gelu" in op(reader), "it is not known what a later node makes of a rounding")
    others = {other: Ranges().of(other) for other in inputs(reader) if other is not value and is_float(other)}
    require(all(found.is_bounded for found in (reach, *others.values())), "an operand of a later node has no bounds")
    require(len(others) <= 2, "a later node has too many operands")

    def behind(inner: Range, points: tuple[float, ...]) -> Range:
        operands = {other: Range(point, point) for other, point in zip(others, points, strict=True)}
        return Ranges({value: inner, **operands}).of(reader.outputs[0])

    worst = 0.0
    for points in itertools.product(*(_extremes(found) for found in others.values())):
        for point in {*np.linspace(reach.low, reach.high, _POINTS).tolist(), *_extremes(reach)}:
            near = behind(Range(point - error, point + error).clamped(*reach), points)
            is_new_nan = near.may_be_nan and not behind(Range(point, point), points).may_be_nan
            is_infinite = not near.clamped(*limits).is_bounded
            worst = max(worst, math.inf if is_new_nan or is_infinite else near.clamped(*limits).width / 2)
    return worst


def _extremes(found: Range) -> set[float]:
    """Its ends, and numbers ever nearer to 0: a quotient of a large number may saturate, and hide the error."""
    return {min(max(end * share, found.low), found.high) for end in found for share in (1, 1 / 16, 1 / 256, 0)}
