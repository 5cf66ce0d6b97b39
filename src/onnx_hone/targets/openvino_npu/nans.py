"""Tell where a quantized model works only because a Q gives some code for a NaN, or keeps one from arising."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.divisors import divisor
from onnx_hone.analysis.quantization import Quantization, is_real_constant
from onnx_hone.analysis.ranges import Range, Ranges, grid_range
from onnx_hone.errors import attempt
from onnx_hone.graph.facts import FLOAT16_MAX
from onnx_hone.graph.kinds import ELEMENTWISE, MOVEMENT, names
from onnx_hone.graph.nodes import DQ, inputs, op
from onnx_hone.targets.openvino_npu.decisions import QdqPair

_ENDING_AT_ONE = names("Acos Acosh Asin Atanh")
_UNDEFINED_SOMEWHERE = _ENDING_AT_ONE | names("Div Log Pow Reciprocal Sqrt")
_LONGEST_FORMULA = 16
_LEAST_FLOAT16 = 2.0**-24


def may_swallow_nan(pair: QdqPair) -> bool:
    return _follows_infinite_scale(pair.source) or _formula_may_give_nan(pair.source)


def may_prevent_nan(pair: QdqPair) -> bool:
    """Whether a float formula behind it may count on an end other than 0, as Sqrt(1 - p) does."""
    readers = list(pair.dq.outputs[0].consumers())
    for reader in itertools.islice(readers, _LONGEST_FORMULA):
        if op(reader) in ELEMENTWISE or op(reader) in MOVEMENT:
            readers += reader.outputs[0].consumers()
    found = set(map(op, readers))
    return not found.isdisjoint(_UNDEFINED_SOMEWHERE if found & {"Add", "Sub", "Sum"} else _ENDING_AT_ONE)


def least_divisor(pair: QdqPair) -> float:
    """A floor for a divisor whose codes start at 0, or else 0.

    Its Q may stand for a Clip at a tiny number, as in an L2 norm. The Q behind the Div then hides the NaN of 0 / 0.
    """
    grid, values = pair.quantization, [pair.dq.outputs[0]]
    for value in itertools.islice(values, _LONGEST_FORMULA):
        if any(divisor(reader) is value for reader in value.consumers()):
            is_fit = grid.is_per_tensor and not grid.value_range[0].any() and grid.scale.item() > _LEAST_FLOAT16
            return _LEAST_FLOAT16 if is_fit else 0
        values += [reader.outputs[0] for reader in value.consumers() if op(reader) in MOVEMENT]
    return 0


def _follows_infinite_scale(value: Value) -> bool:
    """Quantizers give one to a mask of -inf, and its DQ makes NaN of the zero point."""
    _, ends = _formula(value, lambda node: op(node) != DQ)
    grids = (attempt(Quantization.of, end.producer()) for end in ends)
    return any(grid is not None and not np.isfinite(grid.scale).all() for grid in grids)


def _formula_may_give_nan(value: Value) -> bool:
    """An earlier pair may round a divisor to 0, or a variance below it. A constant may be rounded to infinity."""
    nodes, ends = _formula(value, lambda node: op(node) in ELEMENTWISE)
    pairs = {end: attempt(QdqPair.making, end) for end in ends if not is_real_constant(end)}
    has_infinity = any(math.isinf(Ranges().of(end).magnitude) for end in ends if is_real_constant(end))
    if not has_infinity and (not any(pairs.values()) or _UNDEFINED_SOMEWHERE.isdisjoint(map(op, nodes))):
        return False
    usual = Range(-FLOAT16_MAX, FLOAT16_MAX)
    ranges = {end: usual if pair is None else grid_range(pair.quantization) for end, pair in pairs.items()}
    return Ranges(ranges).of(value).may_be_nan


def _formula(result: Value, is_part: Callable[[Node], bool]) -> tuple[list[Node], list[Value]]:
    """The last few nodes of this kind that lead to the value, and what they start from."""
    nodes: list[Node] = []
    pending, ends = [result], []
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is not None and is_part(node) and len(nodes) < _LONGEST_FORMULA:
            nodes.append(node)
            pending += inputs(node)
        else:
            ends.append(value)
    return nodes, ends
